package overlay

import (
	"net/netip"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// entry is one of the three things that the kernel holds for a peer. Only the
// fields of its kind are set.
type entry struct {
	route     netip.Prefix
	neighbour netip.Addr // the next hop of the route, which has the MAC
	remote    netip.Addr // where frames for the MAC are sent
	mac       string
}

// entries maps what the kernel holds to the function that deletes it.
type entries map[entry]func() error

func (e endpoint) entries() []entry {
	return []entry{{route: e.PodCIDR}, {neighbour: e.PodCIDR.Addr(), mac: e.MAC}, {remote: e.Address, mac: e.MAC}}
}

// compare finds the peers that lack an entry, and the entries that no peer
// accounts for. Flannel alone would remove only what it saw leave while it ran.
func compare(peers []endpoint, present entries) (missing []endpoint, stray []entry) {
	wanted := map[entry]bool{}
	for _, peer := range peers {
		complete := true
		for _, e := range peer.entries() {
			wanted[e] = true
			if _, ok := present[e]; !ok {
				complete = false
			}
		}
		if !complete {
			missing = append(missing, peer)
		}
	}
	for e := range present {
		if !wanted[e] {
			stray = append(stray, e)
		}
	}
	return missing, stray
}

func readEntries(link netlink.Link, network netip.Prefix) (entries, error) {
	family := netlink.FAMILY_V6
	if network.Addr().Is4() {
		family = netlink.FAMILY_V4
	}
	found := entries{}
	routes, err := netlink.RouteList(link, family)
	if err != nil {
		return nil, err
	}
	for _, route := range routes {
		if route.Dst != nil && route.Gw != nil && network.Contains(toAddr(route.Dst.IP)) {
			bits, _ := route.Dst.Mask.Size()
			found[entry{route: netip.PrefixFrom(toAddr(route.Dst.IP), bits)}] = func() error { return netlink.RouteDel(&route) }
		}
	}
	for _, table := range []int{family, unix.AF_BRIDGE} {
		neighbours, err := netlink.NeighList(link.Attrs().Index, table)
		if err != nil {
			return nil, err
		}
		for _, n := range neighbours {
			if n.State&netlink.NUD_PERMANENT == 0 {
				continue
			}
			e := entry{neighbour: toAddr(n.IP), mac: n.HardwareAddr.String()}
			if table == unix.AF_BRIDGE {
				e.neighbour, e.remote = netip.Addr{}, e.neighbour
			}
			found[e] = func() error { return netlink.NeighDel(&n) }
		}
	}
	return found, nil
}
