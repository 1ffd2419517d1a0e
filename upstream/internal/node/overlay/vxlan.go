package overlay

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"

	"github.com/flannel-io/flannel/pkg/backend"
	"github.com/flannel-io/flannel/pkg/backend/vxlan"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"muster/contract"
)

// vxlanOverhead is what flannel takes off the MTU that it is given, in either family.
const vxlanOverhead = 50

// vxlanKind wraps pods' packets in UDP.
type vxlanKind struct{}

func (vxlanKind) fits(e contract.Endpoint) bool {
	mac, err := net.ParseMAC(e.MAC)
	return err == nil && mac.String() == e.MAC
}

func (vxlanKind) settings(d contract.Device) []byte {
	return fmt.Appendf(nil, `{"vni":%d,"port":%d,"mtu":%d}`, d.VNI, d.Port, d.MTU+vxlanOverhead)
}

func (vxlanKind) leaseData(d contract.Device, e contract.Endpoint) []byte {
	return fmt.Appendf(nil, `{"VNI":%d,"VtepMAC":%q}`, d.VNI, e.MAC)
}

func (vxlanKind) register(ctx context.Context, source *leases) (backend.Network, error) {
	// Flannel would adopt a device whose MAC or MTU is out of date.
	if link, err := netlink.LinkByName(source.device.Name); err == nil && !vxlanMatches(link, source.device) {
		if err := netlink.LinkDel(link); err != nil {
			return nil, err
		}
	}
	// No interface is named, so the routing table picks the way to each peer.
	return source.register(ctx, vxlan.New, &net.Interface{})
}

func (vxlanKind) intact(link netlink.Link, d contract.Device) bool {
	return vxlanMatches(link, d) && isConfigured(link, d)
}

func vxlanMatches(link netlink.Link, wanted contract.Device) bool {
	v, ok := link.(*netlink.Vxlan)
	return ok && v.MTU == wanted.MTU && v.Port == wanted.Port &&
		v.HardwareAddr.String() == wanted.Self.MAC && toAddr(v.SrcAddr) == wanted.Self.Address
}

func (vxlanKind) entriesOf(e contract.Endpoint) []entry {
	return []entry{{route: e.PodCIDR}, {neighbour: e.PodCIDR.Addr(), mac: e.MAC}, {remote: e.Address, mac: e.MAC}}
}

func (vxlanKind) readEntries(link netlink.Link, d contract.Device) (entries, error) {
	found := entries{}
	routes, err := netlink.RouteList(link, familyOf(d))
	if err != nil {
		return nil, err
	}
	for _, route := range routes {
		if route.Dst != nil && route.Gw != nil && d.Network.Contains(toAddr(route.Dst.IP)) {
			found[entry{route: toPrefix(*route.Dst)}] = func() error { return netlink.RouteDel(&route) }
		}
	}
	for _, table := range []int{familyOf(d), unix.AF_BRIDGE} {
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

func (vxlanKind) remove(d contract.Device) error {
	link, err := netlink.LinkByName(d.Name)
	if _, absent := errors.AsType[netlink.LinkNotFoundError](err); absent {
		return nil
	} else if err != nil {
		return err
	}
	return netlink.LinkDel(link)
}
