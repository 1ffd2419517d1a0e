package api

import (
	"time"

	"muster/internal/address"
	"muster/internal/finding"
	"muster/internal/roster"
)

// UserLifetime is that of a kubeconfig, unless another is asked for.
const UserLifetime = 365 * 24 * time.Hour

// KubeconfigRequest describes one to make. With no User it is an administrator's.
type KubeconfigRequest struct {
	User     string
	Groups   []string
	Lifetime time.Duration
	// Server is the address to put in it, if the user gave one.
	Server []address.Endpoint
}

// Kubeconfigs lists them, oldest first.
type Kubeconfigs struct {
	Kubeconfigs []Kubeconfig `json:"kubeconfigs"`
}

// Kubeconfig describes one.
type Kubeconfig struct {
	roster.Kubeconfig
	// State is "valid", "revoked", "expired" or "superseded".
	State string `json:"state"`
}

// Certificates lists this node's own, then the authorities that it trusts.
type Certificates struct {
	Certificates []Certificate `json:"certificates"`
}

// Certificate describes one.
type Certificate struct {
	Name   string `json:"name"`
	Holder string `json:"holder"`
	// Issuer is the authority's purpose and the start of its pin, or "retired".
	Issuer    string    `json:"issuer"`
	Serial    string    `json:"serial"`
	NotAfter  time.Time `json:"notAfter"`
	Authority bool      `json:"authority,omitempty"`
}

// Progress is how far a rotation has come.
type Progress struct {
	// Step is empty between rotations.
	Step roster.Step `json:"step"`
	// Key is the ID of the one in use.
	Key   string    `json:"key"`
	Since time.Time `json:"since,omitzero"`
	// Waiting names the members that have yet to apply the step.
	Waiting  []string           `json:"waiting"`
	Findings []*finding.Finding `json:"findings"`
}

// Encryption is the state of Secrets at rest.
type Encryption struct {
	Progress
	// Secrets counts them by the ID of the key that each is stored under.
	Secrets map[string]int `json:"secrets"`
}
