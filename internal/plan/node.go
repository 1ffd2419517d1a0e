package plan

import (
	"net/netip"
	"time"

	"muster/internal/address"
	"muster/internal/config"
	"muster/internal/link"
	"muster/internal/pki"
	"muster/internal/podnet"
	"muster/internal/roster"
	"muster/internal/state"
)

// Node is what one run of a member is. It never changes: a new address or a switched add-on begins another run.
type Node struct {
	Config *config.Config
	Paths  state.Paths
	Key    pki.Key
	Self   roster.Peer
	// Local are the node's own settings in force, and Settings the cluster's, with Given, this machine's word on them, laid over.
	Local           state.Remembered
	Settings, Given roster.Settings
	// Door is where a server listens.
	Door    netip.AddrPort
	Started time.Time
}

// OwnDoor is how a server reaches itself.
func (n *Node) OwnDoor() address.Endpoint {
	if n.Door.Addr().IsUnspecified() {
		return address.FromAddrPort(netip.AddrPortFrom(link.Localhost, n.Door.Port()))
	}
	return address.FromAddrPort(n.Door)
}

// Backend is the cluster's as the run began. It may move since, but never to or from another CNI.
func (n *Node) Backend() podnet.Backend { return podnet.Backend(n.Settings.Backend()) }
