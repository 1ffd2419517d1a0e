package api

import (
	"muster/internal/address"
)

// SettingRequest is a setting as it was typed.
type SettingRequest struct{ Key, Value string }

// EndpointRequest describes an endpoint to add.
type EndpointRequest struct {
	Address  address.Endpoint
	Floating bool
}

// Endpoints lists the ways to the API.
type Endpoints struct {
	Endpoints []Endpoint `json:"endpoints"`
}

// Endpoint is one of them.
type Endpoint struct {
	Address string `json:"address"`
	// Kind is "floating", "endpoint", "tls-san" or "server".
	Kind string `json:"kind"`
	// Server is the one that has the address now, where Muster knows.
	Server string `json:"server,omitempty"`
}
