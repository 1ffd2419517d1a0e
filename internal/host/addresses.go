package host

import (
	"net/netip"
	"regexp"
	"slices"
)

// machineOnly matches the links that container and VM software makes for its
// guests. No other machine can reach their addresses.
var machineOnly = regexp.MustCompile(`^(docker|br-[0-9a-f]{12}$|podman|nerdctl|cni|virbr|lxcbr|lxdbr|incusbr|mpqemubr|vboxnet|vmnet|kube-|nodelocaldns|cilium_|cali|tunl)`)

// PickAddresses chooses a node's addresses: at most one IPv4, then at most one
// IPv6. They come from the interface that holds toward, the local address of a
// connection to a server; failing that, from the one with the default route,
// or the first that other machines could reach. A family that it lacks is
// taken from any interface with a default route.
func PickAddresses(interfaces []Interface, toward netip.Addr) []netip.Addr {
	toward = toward.Unmap().WithZone("")
	var candidates []netip.Prefix
	if i := slices.IndexFunc(interfaces, func(i Interface) bool { return i.holds(toward) }); i >= 0 {
		// The first address on toward's network, rather than toward itself,
		// which may be a privacy address or a floating one.
		for _, prefix := range interfaces[i].Prefixes {
			if prefix.Contains(toward) {
				candidates = append(candidates, prefix)
			}
		}
		candidates = append(candidates, interfaces[i].Prefixes...)
	} else if primary, found := primaryInterface(interfaces); found {
		candidates = append(candidates, primary.Prefixes...)
	}
	for _, other := range interfaces {
		if other.Default {
			candidates = append(candidates, other.Prefixes...)
		}
	}
	var picked []netip.Addr
	for _, inFamily := range []func(netip.Addr) bool{netip.Addr.Is4, netip.Addr.Is6} {
		if i := slices.IndexFunc(candidates, func(p netip.Prefix) bool { return inFamily(p.Addr()) }); i >= 0 {
			picked = append(picked, candidates[i].Addr())
		}
	}
	return picked
}

func primaryInterface(interfaces []Interface) (primary Interface, found bool) {
	i := slices.IndexFunc(interfaces, func(i Interface) bool { return i.Default })
	if i < 0 {
		i = slices.IndexFunc(interfaces, func(i Interface) bool { return !machineOnly.MatchString(i.Name) })
	}
	if i < 0 {
		return Interface{}, false
	}
	return interfaces[i], true
}

// Networks returns each network that the interfaces are on, once.
func Networks(interfaces []Interface) []netip.Prefix {
	var networks []netip.Prefix
	for _, i := range interfaces {
		for _, prefix := range i.Prefixes {
			if !slices.Contains(networks, prefix.Masked()) {
				networks = append(networks, prefix.Masked())
			}
		}
	}
	return networks
}

// Holds reports whether a is an address of one of the interfaces.
func Holds(interfaces []Interface, a netip.Addr) bool {
	return slices.ContainsFunc(interfaces, func(i Interface) bool { return i.holds(a.Unmap().WithZone("")) })
}

func (i Interface) holds(a netip.Addr) bool {
	return slices.ContainsFunc(i.Prefixes, func(p netip.Prefix) bool { return p.Addr() == a })
}
