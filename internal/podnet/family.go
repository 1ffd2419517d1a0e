package podnet

import (
	"fmt"
	"net"
	"net/netip"
	"strings"
)

// family is what differs between IPv4 and IPv6.
type family struct {
	bits        int
	nft         string
	nftAddress  string
	vxlanDevice string
	// vxlanOverhead is the outer IP and UDP headers, and then VXLAN's and Ethernet's.
	vxlanOverhead int
	wireGuardPort uint16
	everywhere    netip.Prefix
	multicast     netip.Prefix
}

var (
	ipv4 = family{
		bits: 32, nft: "ip", nftAddress: "ipv4_addr",
		vxlanDevice: Overlay4, vxlanOverhead: 50, wireGuardPort: 51820,
		everywhere: netip.MustParsePrefix("0.0.0.0/0"), multicast: netip.MustParsePrefix("224.0.0.0/4"),
	}
	ipv6 = family{
		bits: 128, nft: "ip6", nftAddress: "ipv6_addr",
		vxlanDevice: Overlay6, vxlanOverhead: 70, wireGuardPort: 51821,
		everywhere: netip.MustParsePrefix("::/0"), multicast: netip.MustParsePrefix("ff00::/8"),
	}
	families = []family{ipv4, ipv6}
)

func familyOf(address netip.Addr) family {
	if address.Is4() {
		return ipv4
	}
	return ipv6
}

// addresses keeps the family's own, in plain form. Peers choose their addresses,
// and a zone is free text that must not reach the rules.
func (f family) addresses(all []netip.Addr) []netip.Addr {
	var kept []netip.Addr
	for _, address := range all {
		if address = address.Unmap().WithZone(""); address.BitLen() == f.bits {
			kept = append(kept, address)
		}
	}
	return kept
}

func (f family) prefixes(all []netip.Prefix) (kept []netip.Prefix) {
	for _, prefix := range all {
		if prefix.IsValid() && prefix.Addr().BitLen() == f.bits {
			kept = append(kept, prefix.Masked())
		}
	}
	return kept
}

func (f family) prefix(all []netip.Prefix) (netip.Prefix, bool) {
	if kept := f.prefixes(all); len(kept) > 0 {
		return kept[0], true
	}
	return netip.Prefix{}, false
}

func join[T fmt.Stringer](values []T, separator string) string {
	words := make([]string, len(values))
	for i, value := range values {
		words[i] = value.String()
	}
	return strings.Join(words, separator)
}

func toIPNet(p netip.Prefix) *net.IPNet {
	return &net.IPNet{IP: p.Addr().AsSlice(), Mask: net.CIDRMask(p.Bits(), p.Addr().BitLen())}
}

func toPrefix(n *net.IPNet) netip.Prefix {
	if n == nil {
		return netip.Prefix{}
	}
	address, _ := netip.AddrFromSlice(n.IP)
	bits, _ := n.Mask.Size()
	return netip.PrefixFrom(address.Unmap(), bits)
}
