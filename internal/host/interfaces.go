package host

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// Interface is a network interface that could carry a node's traffic.
type Interface struct {
	Name string
	MTU  int
	// Prefixes holds its addresses, each with the length of its network.
	// Stable ones come before temporary and deprecated ones.
	Prefixes []netip.Prefix
	// Default says that a default route of either family leaves through it.
	Default bool
}

// Interfaces lists those that are up and have a usable global address, except
// loopback and Muster's own. The ones with a default route come first, in the
// order of those routes' preference.
func Interfaces() ([]Interface, error) {
	links, err := listLinks()
	if err != nil {
		return nil, fmt.Errorf("list network interfaces: %w", err)
	}
	addresses, err := dump(func() ([]netlink.Addr, error) { return netlink.AddrList(nil, netlink.FAMILY_ALL) })
	if err != nil {
		return nil, fmt.Errorf("list addresses: %w", err)
	}
	var routes []netlink.Route
	for _, family := range []int{netlink.FAMILY_V4, netlink.FAMILY_V6} {
		defaults, err := dump(func() ([]netlink.Route, error) {
			// An unset destination selects the default routes, but of one family only.
			return netlink.RouteListFiltered(family, &netlink.Route{}, netlink.RT_FILTER_DST)
		})
		if err != nil {
			return nil, fmt.Errorf("list routes: %w", err)
		}
		routes = append(routes, defaults...)
	}
	return describe(links, addresses, defaultLinks(routes)), nil
}

func listLinks() ([]netlink.Link, error) { return dump(netlink.LinkList) }

// dump asks again when the kernel's table changed while it was being read.
func dump[T any](list func() ([]T, error)) (items []T, err error) {
	for range 10 {
		if items, err = list(); !errors.Is(err, netlink.ErrDumpInterrupted) {
			break
		}
	}
	return items, err
}

// defaultLinks returns the indexes of the links that the routes use, IPv4
// before IPv6 and then by metric.
func defaultLinks(routes []netlink.Route) []int {
	slices.SortStableFunc(routes, func(a, b netlink.Route) int {
		return cmp.Or(cmp.Compare(a.Family, b.Family), cmp.Compare(a.Priority, b.Priority))
	})
	var indexes []int
	for _, route := range routes {
		if route.Type != unix.RTN_UNICAST {
			continue
		}
		indexes = append(indexes, route.LinkIndex)
		for _, hop := range route.MultiPath {
			indexes = append(indexes, hop.LinkIndex)
		}
	}
	return indexes
}

func describe(links []netlink.Link, addresses []netlink.Addr, defaults []int) []Interface {
	names := map[int]string{}
	for _, link := range links {
		names[link.Attrs().Index] = link.Attrs().Name
	}
	rank := func(link netlink.Link) int {
		if i := slices.Index(defaults, link.Attrs().Index); i >= 0 {
			return i
		}
		return len(defaults) + link.Attrs().Index
	}
	slices.SortFunc(links, func(a, b netlink.Link) int { return cmp.Compare(rank(a), rank(b)) })
	var interfaces []Interface
	for _, link := range links {
		attrs := link.Attrs()
		if attrs.Flags&net.FlagUp == 0 || attrs.Flags&net.FlagLoopback != 0 || isOwnLink(attrs.Name) || isOwnLink(names[attrs.MasterIndex]) {
			continue
		}
		if prefixes := usablePrefixes(addresses, attrs.Index); len(prefixes) > 0 {
			interfaces = append(interfaces, Interface{attrs.Name, attrs.MTU, prefixes, slices.Contains(defaults, attrs.Index)})
		}
	}
	return interfaces
}

func usablePrefixes(addresses []netlink.Addr, link int) []netip.Prefix {
	var stable, passing []netip.Prefix
	for _, a := range addresses {
		if a.LinkIndex != link || a.IPNet == nil || a.Scope != unix.RT_SCOPE_UNIVERSE || a.Flags&(unix.IFA_F_TENTATIVE|unix.IFA_F_DADFAILED) != 0 {
			continue
		}
		ip, _ := netip.AddrFromSlice(a.IP)
		if !ip.IsGlobalUnicast() {
			continue
		}
		bits, _ := a.Mask.Size()
		prefix := netip.PrefixFrom(ip.Unmap(), bits)
		// For IPv4 the temporary flag means "secondary", which also goes last.
		if a.Flags&(unix.IFA_F_TEMPORARY|unix.IFA_F_DEPRECATED) != 0 {
			passing = append(passing, prefix)
		} else {
			stable = append(stable, prefix)
		}
	}
	return append(stable, passing...)
}

// isOwnLink recognises the pod bridge, and the overlay's link for each family.
func isOwnLink(name string) bool {
	return name == "muster0" || name == "muster-mesh" || strings.HasPrefix(name, "flannel.") || strings.HasPrefix(name, "flannel-v6.") || strings.HasPrefix(name, "flannel-wg")
}

// InterfaceNames are those of Interfaces.
func InterfaceNames() (names []string) {
	interfaces, _ := Interfaces()
	for _, candidate := range interfaces {
		names = append(names, candidate.Name)
	}
	return names
}
