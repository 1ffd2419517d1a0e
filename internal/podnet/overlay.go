package podnet

import (
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
)

const (
	ethernetMTU = 1500
	// minIPv6MTU is the size below which the kernel takes IPv6 off a device.
	minIPv6MTU = 1280
)

// plan is the file that the node program's overlay package follows.
type plan struct {
	Tunnels []tunnel `json:"tunnels"`
}

type tunnel struct {
	Device device     `json:"device"`
	Peers  []endpoint `json:"peers"`
}

type device struct {
	Network netip.Prefix `json:"network"`
	VNI     int          `json:"vni"`
	Port    int          `json:"port"`
	MTU     int          `json:"mtu"`
	Self    endpoint     `json:"self"`
}

type endpoint struct {
	Address netip.Addr   `json:"address"`
	PodCIDR netip.Prefix `json:"podCIDR"`
	MAC     string       `json:"mac"`
}

// planFile has a directory to itself, because the directory is what is watched.
func (n Network) planFile() string { return n.Paths.InRun("overlay", "plan.json") }

// underlay gives the MTU of the interface that holds each of the host's addresses.
type underlay map[netip.Addr]int

func readUnderlay() (underlay, error) {
	addresses, err := uninterrupted(func() ([]netlink.Addr, error) { return netlink.AddrList(nil, netlink.FAMILY_ALL) })
	if err != nil {
		return nil, err
	}
	found := underlay{}
	for _, address := range addresses {
		if address.Scope != int(netlink.SCOPE_UNIVERSE) {
			continue // every pod's veth has a link-local address
		}
		link, err := netlink.LinkByIndex(address.LinkIndex)
		if err != nil {
			continue // it has just been deleted
		}
		mtu := link.Attrs().MTU
		if link.Attrs().Flags&net.FlagLoopback != 0 {
			mtu = ethernetMTU // the loopback's own says nothing about the wire
		}
		found[toPrefix(address.IPNet).Addr()] = mtu
	}
	return found, nil
}

// tunnels plans one tunnel for each family in which the node has an address and pods.
func (n Network) tunnels(peers []Peer, links underlay) []tunnel {
	tunnels := []tunnel{}
	for _, f := range families {
		network, _ := f.prefix(n.ClusterCIDRs)
		self, ok := endpointOf(n.Self, f, network)
		if !ok {
			continue
		}
		// Behind one-to-one NAT, peers send to an address that this host cannot send from.
		mtu, own := ethernetMTU, f.addresses(n.Self.Addresses)
		if i := slices.IndexFunc(own, func(a netip.Addr) bool { return links[a] > 0 }); i >= 0 {
			self.Address, mtu = own[i], links[own[i]]
		}
		t := tunnel{Device: device{network, vni, OverlayPort, mtu - f.overhead, self}, Peers: []endpoint{}}
		for _, peer := range peers {
			if e, ok := endpointOf(peer, f, network); ok && peer.ID != n.Self.ID && !e.PodCIDR.Overlaps(self.PodCIDR) {
				t.Peers = append(t.Peers, e)
			}
		}
		slices.SortFunc(t.Peers, func(a, b endpoint) int { return a.PodCIDR.Compare(b.PodCIDR) })
		if f == ipv6 {
			t.Device.MTU = max(t.Device.MTU, minIPv6MTU) // the outer packets are then fragmented
		}
		tunnels = append(tunnels, t)
	}
	return tunnels
}

func endpointOf(peer Peer, f family, network netip.Prefix) (endpoint, bool) {
	addresses := f.addresses(peer.Addresses)
	podCIDR, ok := f.prefix(peer.PodCIDRs)
	if !ok || len(addresses) == 0 || !network.Contains(podCIDR.Addr()) {
		return endpoint{}, false
	}
	return endpoint{addresses[0], podCIDR, deviceMAC(peer.ID, f.overlay).String()}, true
}

// podMTU is the largest packet that fits every tunnel, since a pod has one
// interface for both families.
func podMTU(tunnels []tunnel) int {
	if len(tunnels) == 0 {
		return ethernetMTU - ipv6.overhead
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
