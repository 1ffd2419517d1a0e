package overlay

import (
	"net"
	"net/netip"

	"muster/contract"
)

// entry is one of the things that the kernel holds for a peer. Only the fields
// of its kind are set.
type entry struct {
	route     netip.Prefix
	neighbour netip.Addr // the next hop of the route, which has the MAC
	remote    netip.Addr // where packets for the route, or frames for the MAC, are sent
	mac       string
}

// entries maps what the kernel holds to the function that deletes it.
type entries map[entry]func() error

// compare finds the peers that lack an entry, and the entries that no peer
// accounts for. Flannel alone would remove only what it saw leave while it ran.
func compare(kind backendKind, peers []contract.Endpoint, present entries) (missing []contract.Endpoint, stray []entry) {
	wanted := map[entry]bool{}
	for _, peer := range peers {
		complete := true
		for _, e := range kind.entriesOf(peer) {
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

func toAddr(ip net.IP) netip.Addr {
	address, _ := netip.AddrFromSlice(ip)
	return address.Unmap()
}

func toPrefix(n net.IPNet) netip.Prefix {
	bits, _ := n.Mask.Size()
	return netip.PrefixFrom(toAddr(n.IP), bits)
}

func toIPNet(p netip.Prefix) *net.IPNet {
	return &net.IPNet{IP: p.Addr().AsSlice(), Mask: net.CIDRMask(p.Bits(), p.Addr().BitLen())}
}
