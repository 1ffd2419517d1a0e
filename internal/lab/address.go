package lab

import (
	"net/netip"

	"muster/internal/finding"
)

// Family says which IP versions a lab or a host has addresses in.
type Family string

// The families.
const (
	IPv4 Family = "ipv4"
	IPv6 Family = "ipv6"
	Dual Family = "dual"
)

// ParseFamily accepts the name of a family.
func ParseFamily(name string) (Family, error) {
	if f := Family(name); f == IPv4 || f == IPv6 || f == Dual {
		return f, nil
	}
	return "", finding.New(finding.ConfigInvalid, "%.64q is not an IP family", name).WithFix("choose ipv4, ipv6 or dual")
}

// Segment is one of the switch's networks, and the name of its bridge.
type Segment string

// The segments. The switch is the gateway of each.
const (
	// LAN is where hosts are unless they ask otherwise.
	LAN Segment = "lan"
	// NAT reaches the others under the gateway's address, and cannot be reached.
	NAT Segment = "nat"
	// Annex is a second network, routed to the LAN with no translation.
	Annex Segment = "annex"
	// Site is the network behind a Router. All have the same range, as homes do.
	Site Segment = "site"
)

var segments = []Segment{LAN, NAT, Annex}

const (
	gatewayNumber   = 1
	firstHostNumber = 11
	// MaxAddresses limits the hosts of a lab, plus the times that they are renumbered.
	MaxAddresses = 240
)

// addresses returns the addresses that end in number, IPv4 first.
func (s Segment) addresses(family Family, number int) []netip.Prefix {
	ranges := map[Segment][2]string{
		LAN:   {"192.0.2.0/24", "fd00:1ab::/64"},
		NAT:   {"198.51.100.0/24", "fd00:1ab:1::/64"},
		Annex: {"203.0.113.0/24", "fd00:1ab:2::/64"},
		Site:  {"192.168.1.0/24", "fd00:1ab:3::/64"},
	}
	var prefixes []netip.Prefix
	for _, text := range ranges[s] {
		network := netip.MustParsePrefix(text)
		if family != Dual && network.Addr().Is4() != (family == IPv4) {
			continue
		}
		bytes := network.Addr().AsSlice()
		bytes[len(bytes)-1] = byte(number)
		address, _ := netip.AddrFromSlice(bytes)
		prefixes = append(prefixes, netip.PrefixFrom(address, network.Bits()))
	}
	return prefixes
}

// Numbered returns the segment's addresses that end in number, IPv4 first.
func (s Segment) Numbered(family Family, number int) []netip.Addr {
	return bare(s.addresses(family, number))
}

// Gateways returns the switch's own addresses on the segment.
func (s Segment) Gateways(family Family) []netip.Addr { return s.Numbered(family, gatewayNumber) }

func (h *hostRecord) prefixes() []netip.Prefix { return h.Segment.addresses(h.Family, h.Number) }

func bare(prefixes []netip.Prefix) []netip.Addr {
	addresses := make([]netip.Addr, len(prefixes))
	for i, prefix := range prefixes {
		addresses[i] = prefix.Addr()
	}
	return addresses
}

func (r *record) nextNumber() (int, error) {
	if r.Numbered >= MaxAddresses {
		return 0, finding.New(finding.CIDRExhausted, "the lab has given out all of its %d addresses", MaxAddresses).
			WithFix("start another lab")
	}
	r.Numbered++
	return firstHostNumber + r.Numbered - 1, nil
}
