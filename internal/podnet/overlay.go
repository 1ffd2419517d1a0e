package podnet

import (
	"net/netip"
	"slices"

	"muster/contract"
)

const (
	ethernetMTU = 1500
	// minIPv6MTU is the size below which the kernel takes IPv6 off a device.
	minIPv6MTU = 1280
)

// planFile has a directory to itself, because the directory is what is watched.
func (n Network) planFile() string { return n.Paths.InRun("overlay", "plan.json") }

// tunnels plans one tunnel for each family in which the node has an address and pods.
func (n Network) tunnels(peers []Peer, links underlay) []contract.Tunnel {
	tunnels := []contract.Tunnel{}
	for _, f := range families {
		if d, ok := n.device(f, links); ok {
			tunnels = append(tunnels, contract.Tunnel{Device: d, Peers: n.endpoints(peers, f, d)})
		}
	}
	return tunnels
}

func (n Network) device(f family, links underlay) (contract.Device, bool) {
	network, _ := f.prefix(n.ClusterCIDRs)
	self, ok := n.endpointOf(n.Self, f, network)
	// Behind one-to-one NAT, peers send to an address that this host cannot send from.
	way, own := wire{mtu: ethernetMTU}, f.addresses(n.Self.Addresses)
	if i := slices.IndexFunc(own, func(a netip.Addr) bool { return links[a].mtu > 0 }); i >= 0 {
		self.Address, way = own[i], links[own[i]]
	}
	c := n.Backend.carrier(f)
	d := contract.Device{Backend: string(n.Backend), Name: c.device, Network: network, Port: int(c.port), MTU: way.mtu - c.overhead, Self: self}
	if f == ipv6 {
		d.MTU = max(d.MTU, minIPv6MTU) // the outer packets are then fragmented
	}
	switch n.Backend {
	case VXLAN:
		d.VNI = vni
	case HostGW:
		d.Name, d.RouteProtocol = way.name, routeProtocol
	case WireGuard:
		d.Backend, d.KeyFile = "wireguard", n.wireGuardKeyFile()
	}
	return d, ok
}

func (n Network) endpoints(peers []Peer, f family, d contract.Device) []contract.Endpoint {
	found := []contract.Endpoint{}
	for _, peer := range peers {
		if e, ok := n.endpointOf(peer, f, d.Network); ok && peer.ID != n.Self.ID && !e.PodCIDR.Overlaps(d.Self.PodCIDR) {
			found = append(found, e)
		}
	}
	slices.SortFunc(found, func(a, b contract.Endpoint) int { return a.PodCIDR.Compare(b.PodCIDR) })
	// WireGuard has one peer for a key, so two that claim the same would displace each other for ever.
	claimed := map[string]bool{d.Self.Key: true}
	return slices.DeleteFunc(found, func(e contract.Endpoint) bool {
		taken := e.Key != "" && claimed[e.Key]
		claimed[e.Key] = true
		return taken
	})
}

func (n Network) endpointOf(peer Peer, f family, network netip.Prefix) (contract.Endpoint, bool) {
	podCIDR, ok := f.prefix(peer.PodCIDRs)
	e := contract.Endpoint{Node: peer.Name, Address: peer.AddressFor(podCIDR), PodCIDR: podCIDR}
	switch n.Backend {
	case VXLAN:
		e.MAC = deviceMAC(peer.ID, f.vxlan.device).String()
	case WireGuard:
		e.Key, ok = peer.WireGuardKey, ok && isWireGuardKey(peer.WireGuardKey)
	}
	return e, ok && e.Address.IsValid() && network.Contains(podCIDR.Addr())
}

// podMTU is the largest packet that fits every tunnel, since a pod has one
// interface for both families.
func podMTU(tunnels []contract.Tunnel) int {
	if len(tunnels) == 0 {
		return ethernetMTU - ipv6.wireGuard.overhead
	}
	mtu, floor := tunnels[0].Device.MTU, 0
	for _, t := range tunnels {
		mtu = min(mtu, t.Device.MTU)
		if t.Device.Network.Addr().Is6() {
			floor = minIPv6MTU
		}
	}
	return max(mtu, floor)
}
