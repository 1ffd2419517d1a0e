package plan

import (
	"net/netip"
	"slices"

	"muster/internal/host"
)

// chooseAddresses returns at most one address in each family: of the candidate
// lists, in order, the first that one of the interfaces holds.
func chooseAddresses(interfaces []host.Interface, candidates ...[]netip.Addr) []netip.Addr {
	var chosen []netip.Addr
	for _, addr := range slices.Concat(candidates...) {
		sameFamily := func(other netip.Addr) bool { return other.Is4() == addr.Is4() }
		if host.Holds(interfaces, addr) && !slices.ContainsFunc(chosen, sameFamily) {
			chosen = append(chosen, addr)
		}
	}
	return chosen
}

// Addresses prefers those that the user named, then those of the interface that
// the node joined by, then those that it had. Only if it may roam, or to fill in
// a second family, does it look further, starting at the interface of source.
func (p *Plan) Addresses(interfaces []host.Interface, source netip.Addr, roam bool) []netip.Addr {
	var former []netip.Addr
	if p.Joined() {
		former = p.Identity.Membership.Self.Addresses
	}
	home := slices.DeleteFunc(slices.Clone(interfaces), func(candidate host.Interface) bool { return candidate.Name != p.Local.Interface })
	atHome := chooseAddresses(home, former, host.PickAddresses(home, netip.Addr{}))
	kept := chooseAddresses(interfaces, p.Local.NodeIPs, []netip.Addr{p.Local.BindAddress}, atHome, former)
	if len(kept) > 0 {
		source = kept[0]
	} else if !roam {
		return nil
	}
	return chooseAddresses(interfaces, kept, host.PickAddresses(interfaces, source))
}
