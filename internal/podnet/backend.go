package podnet

import (
	"cmp"
	"net/netip"
	"slices"

	"muster/internal/finding"
	"muster/internal/roster"
)

// Backend is how pods reach other nodes: one of the roster's backends.
type Backend string

// The backends.
const (
	Mesh   Backend = roster.Mesh
	VXLAN  Backend = roster.VXLAN
	HostGW Backend = roster.HostGW
	// WireGuard is the mesh on another port.
	WireGuard Backend = roster.WireGuard
	// OtherCNI leaves the pods' interfaces and routes to a CNI of the user's.
	OtherCNI Backend = roster.NoBackend
)

// MoveToMesh is the fix for a node that its cluster's backend cannot reach.
var MoveToMesh = "on a server, run " + finding.Command("muster", "config", "set", "flannel-backend", roster.Mesh)

// IsMesh reports whether it is the mesh, under either name.
func (b Backend) IsMesh() bool { return roster.IsMesh(string(b)) }

// Port is the UDP port on which nodes receive pods' packets, or zero. primary is an address of the cluster's first family.
func (b Backend) Port(primary netip.Addr) uint16 {
	if b == VXLAN {
		return OverlayPort
	}
	return b.meshPort(primary)
}

func (b Backend) meshPort(primary netip.Addr) uint16 {
	switch b {
	case Mesh:
		return MeshPort
	case WireGuard:
		return familyOf(primary).wireGuardPort
	}
	return 0
}

// PortOf is Port for the cluster.
func PortOf(settings roster.Settings) uint16 {
	return Backend(settings.Backend()).Port(settings.ClusterCIDRs[0].Addr())
}

// NeededPorts are the UDP ports that must be free before a node starts.
func (b Backend) NeededPorts() []uint16 {
	// The mesh holds its port across a restart.
	held := b.IsMesh() && slices.ContainsFunc(append([]string{MeshDevice}, flannelWireGuard...), linkExists)
	if port := b.Port(netip.IPv4Unspecified()); port != 0 && !held {
		return []uint16{port}
	}
	return nil
}

// EchoAddress is an address in a node's pod range that the node itself answers
// by way of the backend. With another CNI there is none.
func (b Backend) EchoAddress(podCIDR netip.Prefix) netip.Addr {
	switch b {
	case OtherCNI:
		return netip.Addr{}
	case HostGW:
		return Gateway(podCIDR)
	}
	return podCIDR.Addr()
}

// HostAddresses are where a node's pods reach its DNS and its balancer, one for each family.
func (b Backend) HostAddresses(node Peer) []netip.Addr {
	var found []netip.Addr
	for _, podCIDR := range node.PodCIDRs {
		if b != OtherCNI {
			found = append(found, Gateway(podCIDR))
		} else if own := familyOf(podCIDR.Addr()).addresses(node.Addresses); len(own) > 0 {
			found = append(found, own[0])
		}
	}
	return found
}

// PeerOf is the member as the pod network sees it under the cluster's settings.
func PeerOf(member roster.Peer, settings roster.Settings) Peer {
	peer := Peer{
		ID: member.ID, Name: member.Name, Addresses: member.Addresses, Own: member.Addresses, External: member.External, PodCIDRs: member.PodCIDRs,
		WireGuardKey: member.WireGuardKey, PlainWireGuard: !member.Mesh, Server: member.Role == roster.Server, Former: Backend(member.FormerBackend),
	}
	// Only packets that are wrapped can cross NAT.
	if backend := cmp.Or(peer.Former, Backend(settings.Backend())); settings.OverlayIsExternal() && (backend == VXLAN || backend.IsMesh()) {
		peer.Addresses = slices.Concat(member.External, member.Addresses)
	}
	return peer
}

// AddressFor is where the peer receives packets for one of its pod ranges.
func (p Peer) AddressFor(podCIDR netip.Prefix) netip.Addr {
	if addresses := familyOf(podCIDR.Addr()).addresses(p.Addresses); len(addresses) > 0 {
		return addresses[0]
	}
	return netip.Addr{}
}
