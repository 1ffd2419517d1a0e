package protocol

import (
	"muster/internal/finding"
	"muster/internal/roster"
	"muster/internal/version"
)

// Upgrade is what a server asks of a member. It may be repeated, and is answered at once.
const Upgrade Request[UpgradeOrder, UpgradeStanding] = "upgrade"

// UpgradeFile is what a member asks of a server, with a FileRequest. The content follows the reply as bulk data.
const UpgradeFile = "upgrade-file"

// UpgradeOrder asks a member how it stands towards an upgrade.
type UpgradeOrder struct {
	Upgrade string `json:"upgrade"`
	// Files are only for the answer. What the member fetches and installs is what its own view of the roster names.
	Files []roster.UpgradeFile `json:"files"`
	// Begin is Fetching or Installing, for a member whose turn has come that far.
	Begin roster.Stage `json:"begin,omitempty"`
}

// UpgradeStanding is the answer.
type UpgradeStanding struct {
	version.Release
	// Current is set if the member runs the upgrade's binary.
	Current bool `json:"current,omitempty"`
	// Refusal is why it takes no part, Unfit why it cannot take any of these files, and Trouble why it is not healthy.
	Refusal *finding.Finding `json:"refusal,omitempty"`
	Unfit   *finding.Finding `json:"unfit,omitempty"`
	Trouble *finding.Finding `json:"trouble,omitempty"`

	// Holds is set once it has its file, or a server all of them. Until then Fetched counts bytes, and Stalled says why no more come.
	Holds   bool             `json:"holds,omitempty"`
	Fetched int64            `json:"fetched,omitempty"`
	Stalled *finding.Finding `json:"stalled,omitempty"`

	// Trial is Installing, Upgraded or Failed, once it has begun to try the binary.
	Trial   roster.Stage     `json:"trial,omitempty"`
	Failure *finding.Finding `json:"failure,omitempty"`
}

// FileRequest names one of an upgrade's files, and how much of it the member has.
type FileRequest struct {
	Upgrade string `json:"upgrade"`
	Digest  string `json:"digest"`
	Offset  int64  `json:"offset"`
}
