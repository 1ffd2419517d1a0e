package api

import (
	"time"

	"muster/internal/finding"
	"muster/internal/roster"
	"muster/internal/version"
	"muster/internal/wire"
)

// The operations on an upgrade. Only GetUpgrade goes beyond the control socket.
const (
	// WeighUpgrade makes the checks of StartUpgrade, and changes nothing.
	WeighUpgrade Operation[UpgradeRequest, Upgrade]      = "upgrade-weigh"
	StartUpgrade Operation[UpgradeRequest, Upgrade]      = "upgrade-start"
	SteerUpgrade Operation[roster.UpgradePhase, Upgrade] = "upgrade-steer"
	GetUpgrade   Operation[wire.None, Upgrade]           = "upgrade-status"
)

// UpgradeRequest describes files that the caller has examined.
type UpgradeRequest struct {
	version.Release
	roster.UpgradeOptions
	Files []roster.UpgradeFile
	// Paths has the absolute path of each file, by its digest.
	Paths map[string]string
}

// The states of an Upgrade that the roster does not have, beside its phases.
const (
	NoUpgrade      roster.UpgradePhase = "none"
	UpgradePlanned roster.UpgradePhase = "planned"
)

// Upgrade is the latest, or one that is planned.
type Upgrade struct {
	ID    string              `json:"id,omitempty"`
	State roster.UpgradePhase `json:"state"`
	version.Release
	Started time.Time `json:"started,omitzero"`
	By      string    `json:"by,omitempty"`
	Backup  string    `json:"backup,omitempty"`
	// Nodes has the servers first.
	Nodes []UpgradeNode `json:"nodes"`
	// Findings say what has stopped it, what it waits for, and whom it leaves out.
	Findings []*finding.Finding `json:"findings"`
}

// UpgradeNode is a member's part in it.
type UpgradeNode struct {
	Name   string       `json:"name"`
	Role   roster.Role  `json:"role"`
	Arch   string       `json:"arch"`
	Muster string       `json:"muster"`
	Online bool         `json:"online"`
	Stage  roster.Stage `json:"stage"`
}
