package contract

import "net/netip"

// OverlayPlan is the file by which the "network" child sets up the overlay.
type OverlayPlan struct {
	Tunnels []Tunnel `json:"tunnels"`
	// Retired are the devices of the backends that are not in use. What they have left is removed.
	Retired []Device `json:"retired,omitempty"`
}

// Tunnel is the overlay of one IP family.
type Tunnel struct {
	Device Device     `json:"device"`
	Peers  []Endpoint `json:"peers"`
}

// Device is all that is fixed when a backend starts.
type Device struct {
	// Backend is flannel's name for it.
	Backend string       `json:"backend"`
	Name    string       `json:"name"`
	Network netip.Prefix `json:"network"`
	Port    int          `json:"port,omitempty"`
	MTU     int          `json:"mtu"`
	Self    Endpoint     `json:"self"`

	VNI           int `json:"vni,omitempty"`
	RouteProtocol int `json:"routeProtocol,omitempty"`
}

// Endpoint is one node's end of a tunnel.
type Endpoint struct {
	// Node names it in the supervisor's findings, and is not in the file.
	Node    string       `json:"-"`
	Address netip.Addr   `json:"address"`
	PodCIDR netip.Prefix `json:"podCIDR"`
	MAC     string       `json:"mac,omitempty"`
}
