package podnet

import (
	"cmp"
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"

	"muster/contract"
	"muster/internal/finding"
)

const (
	ethernetMTU = 1500
	// minIPv6MTU is the size below which the kernel takes IPv6 off a device.
	minIPv6MTU = 1280
)

// planFile has a directory to itself, because the directory is what is watched.
func (n Network) planFile() string { return n.Paths.InRun("overlay", "plan.json") }

// overlayPlan has a tunnel of each of flannel's backends that is in use, for each family in which the node has an address and pods.
func (n Network) overlayPlan(peers []Peer, links underlay) contract.OverlayPlan {
	plan := contract.OverlayPlan{Tunnels: []contract.Tunnel{}}
	for _, backend := range []Backend{VXLAN, HostGW} {
		for _, f := range families {
			if d, ok := n.device(backend, f, links); ok && n.uses(backend) {
				plan.Tunnels = append(plan.Tunnels, contract.Tunnel{Device: d, Peers: n.endpoints(peers, f, d)})
			} else if ok {
				plan.Retired = append(plan.Retired, d)
			}
		}
	}
	return plan
}

func (n Network) device(backend Backend, f family, links underlay) (contract.Device, bool) {
	network, _ := f.prefix(n.ClusterCIDRs)
	self, ok := endpointOf(backend, n.Self, f, network)
	// Behind one-to-one NAT, peers send to an address that this host cannot send from.
	way, own := wire{mtu: ethernetMTU}, f.addresses(n.Self.Addresses)
	if i := slices.IndexFunc(own, func(a netip.Addr) bool { return links[a].mtu > 0 }); i >= 0 {
		self.Address, way = own[i], links[own[i]]
	}
	d := contract.Device{Backend: string(backend), Name: way.name, Network: network, MTU: way.mtu, Self: self}
	if backend == VXLAN {
		d.Name, d.Port, d.MTU, d.VNI = f.vxlanDevice, OverlayPort, way.mtu-f.vxlanOverhead, vni
	} else {
		d.RouteProtocol = routeProtocol
	}
	if f == ipv6 {
		d.MTU = max(d.MTU, minIPv6MTU) // the outer packets are then fragmented
	}
	return d, ok
}

// endpoints are the peers to which this node sends by the device.
func (n Network) endpoints(peers []Peer, f family, d contract.Device) []contract.Endpoint {
	found, backend := []contract.Endpoint{}, Backend(d.Backend)
	for _, peer := range peers {
		if e, ok := endpointOf(backend, peer, f, d.Network); ok && n.backendTo(peer) == backend && peer.ID != n.Self.ID && !e.PodCIDR.Overlaps(d.Self.PodCIDR) {
			found = append(found, e)
		}
	}
	slices.SortFunc(found, func(a, b contract.Endpoint) int { return a.PodCIDR.Compare(b.PodCIDR) })
	return found
}

// backendTo is one that both ends have. A peer keeps this node's former one for as long as this node does.
func (n Network) backendTo(peer Peer) Backend {
	if theirs := cmp.Or(peer.Former, n.Self.Former, n.Backend); n.uses(theirs) {
		return theirs
	}
	return n.Backend
}

func endpointOf(backend Backend, peer Peer, f family, network netip.Prefix) (contract.Endpoint, bool) {
	podCIDR, ok := f.prefix(peer.PodCIDRs)
	e := contract.Endpoint{Node: peer.Name, Address: peer.AddressFor(podCIDR), PodCIDR: podCIDR}
	if backend == VXLAN {
		e.MAC = deviceMAC(peer.ID, f.vxlanDevice).String()
	}
	return e, ok && e.Address.IsValid() && network.Contains(podCIDR.Addr())
}

// podMTU is the largest packet that fits every tunnel, and the mesh unless that is zero, since a pod has one
// interface for both families.
func podMTU(tunnels []contract.Tunnel, meshMTU int) int {
	if len(tunnels) == 0 {
		return cmp.Or(meshMTU, ethernetMTU-meshOverhead)
	}
	mtu, floor := cmp.Or(meshMTU, tunnels[0].Device.MTU), 0
	for _, t := range tunnels {
		mtu = min(mtu, t.Device.MTU)
		if t.Device.Network.Addr().Is6() {
			floor = minIPv6MTU
		}
	}
	return max(mtu, floor)
}

// CheckVXLAN fails until flannel has set a device up for each family.
func (n Network) CheckVXLAN() error {
	for _, podCIDR := range n.Self.PodCIDRs {
		if link, err := netlink.LinkByName(familyOf(podCIDR.Addr()).vxlanDevice); err != nil || link.Attrs().Flags&net.FlagUp == 0 {
			return finding.New(finding.HostUnsupported, "this node cannot follow the cluster to VXLAN, and keeps the backend that it had").
				WithFix("install this kernel's module vxlan, and free UDP port %d; or move the cluster back", OverlayPort)
		}
	}
	return nil
}
