package overlay

import (
	"context"
	"errors"
	"fmt"
	"net"

	"github.com/flannel-io/flannel/pkg/backend"
	"github.com/flannel-io/flannel/pkg/backend/hostgw"
	"github.com/flannel-io/flannel/pkg/lease"
	"github.com/vishvananda/netlink"

	"muster/contract"
)

// hostGWKind routes each peer's range to that peer. Its device is the host's own interface.
type hostGWKind struct{}

func (hostGWKind) fits(contract.Endpoint) bool                         { return true }
func (hostGWKind) settings(contract.Device) []byte                     { return nil }
func (hostGWKind) leaseData(contract.Device, contract.Endpoint) []byte { return nil }
func (hostGWKind) intact(netlink.Link, contract.Device) bool           { return true }

func (hostGWKind) register(ctx context.Context, source *leases) (backend.Network, error) {
	link, err := netlink.LinkByName(source.device.Name)
	if err != nil {
		return nil, err
	}
	network, err := source.register(ctx, hostgw.New, &net.Interface{Index: link.Attrs().Index})
	if err != nil {
		return nil, err
	}
	routed, ok := network.(*backend.RouteNetwork)
	if !ok {
		return nil, fmt.Errorf("flannel's host-gw network is a %T", network)
	}
	// These routes do not go with a device, so a mark tells them from the administrator's.
	marked := func(plain func(*lease.Lease) *netlink.Route) func(*lease.Lease) *netlink.Route {
		return func(l *lease.Lease) *netlink.Route {
			route := plain(l)
			route.Protocol = netlink.RouteProtocol(source.device.RouteProtocol)
			return route
		}
	}
	routed.GetRoute, routed.GetV6Route = marked(routed.GetRoute), marked(routed.GetV6Route)
	return routed, nil
}

func (hostGWKind) entriesOf(e contract.Endpoint) []entry {
	return []entry{{route: e.PodCIDR, remote: e.Address}}
}

func (hostGWKind) readEntries(_ netlink.Link, d contract.Device) (entries, error) {
	routes, err := netlink.RouteListFiltered(familyOf(d), &netlink.Route{Protocol: netlink.RouteProtocol(d.RouteProtocol)}, netlink.RT_FILTER_PROTOCOL)
	found := entries{}
	for _, route := range routes {
		if route.Dst != nil && d.Network.Contains(toAddr(route.Dst.IP)) {
			found[entry{route: toPrefix(*route.Dst), remote: toAddr(route.Gw)}] = func() error { return netlink.RouteDel(&route) }
		}
	}
	return found, err
}

func (k hostGWKind) remove(d contract.Device) error {
	routes, err := k.readEntries(nil, d)
	for _, remove := range routes {
		err = errors.Join(err, remove())
	}
	return err
}
