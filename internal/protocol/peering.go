package protocol

import (
	"net/netip"

	"muster/internal/addon/manifests"
	"muster/internal/backup"
	"muster/internal/join"
	"muster/internal/roster"
	"muster/internal/wire"
)

// What servers ask of one another over the peering, besides Online.
const (
	Sighting Request[SightingRequest, SightingReply] = "sighting"
	// Heard asks for the members that the receiver has heard lately: each one's instance by its ID.
	Heard Request[wire.None, map[string]string] = "heard"
	// Stragglers asks which nodes that joined after the restored backup are asking the receiver.
	Stragglers Request[wire.None, StragglerList] = "stragglers"
	// FailedJoins asks for the attempts that did not end in a join.
	FailedJoins   Request[wire.None, []join.Attempt] = "failed-joins"
	GivenSettings Request[wire.None, ServerSettings] = "given-settings"
	// Gated is answered once the receiver's gate has that revision of the roster.
	Gated Request[int64, wire.None] = "gated"

	Backups      Request[wire.None, []backup.Entry] = "backups"
	VerifyBackup Request[string, backup.Verified]   = "verify-backup"
	RecoveryKeys Request[wire.None, string]         = "recovery-keys"

	ListManifests    Request[wire.None, ManifestList]    = "list-manifests"
	ReadManifest     Request[ManifestFile, ManifestFile] = "read-manifest"
	ManifestsChanged Request[wire.None, wire.None]       = "manifests-changed"
)

// The requests after which the stream carries something else.
const (
	// Etcd leads to the receiver's peer socket, and EtcdClient to its client socket.
	Etcd       = "etcd"
	EtcdClient = "etcd-client"
	// Relay leads to a member that is attached to the receiver.
	Relay = "relay"
)

// SightingRequest asks whether an instance of a member, other than Except, is attached.
type SightingRequest struct {
	ID     string `json:"id"`
	Except string `json:"except"`
}

// SightingReply is the answer to that.
type SightingReply struct {
	Seen   bool       `json:"seen"`
	Source netip.Addr `json:"source,omitzero"`
}

// relayRequest asks a server to pass a request on to a member that is attached to it.
type relayRequest struct {
	ID string `json:"id"`
}

// StragglerList is the answer to Stragglers.
type StragglerList struct {
	Stragglers []roster.Straggler `json:"stragglers"`
}

// ServerSettings are those of the cluster's that one server's own flags and files set.
type ServerSettings struct {
	Server   string          `json:"server"`
	Settings roster.Settings `json:"settings"`
	Backups  backup.Settings `json:"backups,omitempty"`
}

// ManifestList is what a server has in its manifests folder.
type ManifestList struct {
	Entries []manifests.Entry `json:"entries"`
}

// ManifestFile has no Text as a request.
type ManifestFile struct {
	Name string `json:"name"`
	Text []byte `json:"text,omitempty"`
}
