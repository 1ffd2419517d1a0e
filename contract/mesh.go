package contract

import (
	"net/netip"
	"time"
)

// MeshPlan is the file that the "mesh" process follows. The "network" child reads it too, for the nodes' aliases.
type MeshPlan struct {
	Device MeshDevice `json:"device"`
	MTU    int        `json:"mtu"`
	// Inside are the cluster's own ranges, where no path between nodes may lead.
	Inside []netip.Prefix `json:"inside"`
	Self   MeshPeer       `json:"self"`
	Peers  []MeshPeer     `json:"peers"`
}

// MeshDevice is all that is fixed when the process starts.
type MeshDevice struct {
	Name  string `json:"name"`
	Index int    `json:"index"`
	// Kernel is set on a device of the kernel's WireGuard. Any other is a tun device.
	Kernel  bool   `json:"kernel"`
	Port    uint16 `json:"port"`
	Key     string `json:"key"`
	KeyFile string `json:"keyFile"`
}

// MeshPeer is one node's end of the mesh.
type MeshPeer struct {
	ID   MemberID `json:"id"`
	Name string   `json:"name"`
	Key  string   `json:"key"`
	// Addresses are the node's own and External those under which the outside knows it.
	Addresses []netip.Addr   `json:"addresses"`
	External  []netip.Addr   `json:"external,omitempty"`
	PodCIDRs  []netip.Prefix `json:"podCIDRs"`
	Server    bool           `json:"server,omitempty"`
	// Plain, if set, is the one address of a node that speaks nothing but WireGuard.
	Plain netip.Addr `json:"plain,omitzero"`
}

// Alias is the address in the node's pod range that stands for its own address of that family, which may be private or not unique.
func (p MeshPeer) Alias(own netip.Addr) (netip.Addr, bool) {
	for _, podCIDR := range p.PodCIDRs {
		if podCIDR.Addr().Is4() == own.Is4() && !p.Plain.IsValid() {
			return podCIDR.Masked().Addr(), true
		}
	}
	return netip.Addr{}, false
}

// MeshRequest is the line of JSON with which a connection to the process's socket begins. With no Relay, it is answered by MeshPaths.
type MeshRequest struct {
	// Relay hands the process a server's relay. The connection carries frames from then on.
	Relay *MeshRelay `json:"relay,omitempty"`
	// Retry has the process look for a direct path to that peer now.
	Retry MemberID `json:"retry,omitzero"`
}

// MeshRelay describes a connection to a server's relay.
type MeshRelay struct {
	Server MemberID `json:"server"`
	// At is where the server was reached, and From is where it saw the connection come from.
	At   netip.Addr `json:"at,omitzero"`
	From netip.Addr `json:"from,omitzero"`
	// Pulse is the longest that either end stays silent.
	Pulse time.Duration `json:"pulse"`
}

// MeshPaths are those that were last seen to work.
type MeshPaths struct {
	Paths []MeshPath `json:"paths"`
}

// MeshPath leads to a peer: straight to Address, or else by way of the server Relay.
type MeshPath struct {
	Peer      MemberID       `json:"peer"`
	Address   netip.AddrPort `json:"address,omitzero"`
	Relay     MemberID       `json:"relay,omitzero"`
	RoundTrip time.Duration  `json:"roundTrip"`
	// Obstacle is why a relayed path is not direct. It is empty while the search goes on.
	Obstacle Obstacle `json:"obstacle,omitempty"`
}

// Obstacle is what keeps two nodes from a direct path.
type Obstacle string

// The obstacles.
const (
	Blocked        Obstacle = "blocked"
	SmallMTU       Obstacle = "small-mtu"
	NoCommonFamily Obstacle = "no-common-family"
)
