package overlay

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"sync"

	"github.com/flannel-io/flannel/pkg/backend"
	"github.com/flannel-io/flannel/pkg/backend/vxlan"
	"github.com/vishvananda/netlink"
)

// tunnel is flannel's backend for one IP family. Each family has its own,
// because flannel would give both the same MTU though IPv6 headers are larger.
type tunnel struct {
	leases *leases // nil until the backend runs
	index  int     // of the device that the backend holds
	stop   context.CancelFunc
}

func (t *tunnel) follow(ctx context.Context, wanted tunnelPlan) error {
	link, err := t.ensureDevice(ctx, wanted.Device)
	if err != nil {
		return err
	}
	present, err := readEntries(link, wanted.Device.Network)
	if err != nil {
		return err
	}
	missing, stray := compare(wanted.Peers, present)
	var errs []error
	for _, e := range stray {
		errs = append(errs, present[e]())
	}
	t.leases.announce(ctx, missing)
	return errors.Join(errs...)
}

func (t *tunnel) ensureDevice(ctx context.Context, wanted device) (netlink.Link, error) {
	link, err := netlink.LinkByName(wanted.name())
	if _, absent := errors.AsType[netlink.LinkNotFoundError](err); err != nil && !absent {
		return nil, err
	}
	usable := err == nil && matches(link, wanted)
	if usable && t.leases != nil && t.leases.device == wanted && t.index == link.Attrs().Index && isConfigured(link, wanted) {
		return link, nil
	}
	if t.leases != nil {
		t.stop()
		t.leases = nil
	}
	// Flannel would adopt a device whose MAC or MTU is out of date.
	if err == nil && !usable {
		if err := netlink.LinkDel(link); err != nil {
			return nil, err
		}
	}
	return t.start(ctx, wanted)
}

func (t *tunnel) start(ctx context.Context, wanted device) (netlink.Link, error) {
	source := &leases{device: wanted, announced: make(chan []endpoint)}
	// No interface is named, so the routing table picks the way to each peer.
	underlay := &backend.ExternalInterface{Iface: &net.Interface{}}
	if address := wanted.Self.Address; address.Is4() {
		underlay.ExtAddr = address.AsSlice()
	} else {
		underlay.ExtV6Addr = address.AsSlice()
	}
	vxlanBackend, err := vxlan.New(source, underlay)
	if err != nil {
		return nil, err
	}
	network, err := vxlanBackend.RegisterNetwork(ctx, &sync.WaitGroup{}, source.config())
	if err != nil {
		return nil, err
	}
	link, err := netlink.LinkByName(wanted.name())
	if err != nil {
		return nil, err
	}
	ctx, t.stop = context.WithCancel(ctx)
	t.leases, t.index = source, link.Attrs().Index
	go network.Run(ctx)
	return link, nil
}

func matches(link netlink.Link, wanted device) bool {
	v, ok := link.(*netlink.Vxlan)
	return ok && v.MTU == wanted.MTU && v.Port == wanted.Port &&
		v.HardwareAddr.String() == wanted.Self.MAC && toAddr(v.SrcAddr) == wanted.Self.Address
}

func isConfigured(link netlink.Link, wanted device) bool {
	addresses, err := netlink.AddrList(link, netlink.FAMILY_ALL)
	return err == nil && link.Attrs().Flags&net.FlagUp != 0 &&
		slices.ContainsFunc(addresses, func(a netlink.Addr) bool { return toAddr(a.IP) == wanted.Self.PodCIDR.Addr() })
}

func toAddr(ip net.IP) netip.Addr {
	address, _ := netip.AddrFromSlice(ip)
	return address.Unmap()
}
