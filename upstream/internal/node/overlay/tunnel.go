package overlay

import (
	"context"
	"errors"
	"maps"
	"net"
	"slices"

	"github.com/flannel-io/flannel/pkg/backend"
	"github.com/flannel-io/flannel/pkg/lease"
	"github.com/vishvananda/netlink"

	"muster/contract"
)

// backendKind is what differs between flannel's backends.
type backendKind interface {
	// fits reports whether the endpoint has what the backend needs, besides an address and a range.
	fits(contract.Endpoint) bool
	// settings and leaseData are in the backend's own JSON.
	settings(contract.Device) []byte
	leaseData(contract.Device, contract.Endpoint) []byte
	// register has flannel set the device up.
	register(context.Context, *leases) (backend.Network, error)
	// intact reports whether a device that was set up still is.
	intact(netlink.Link, contract.Device) bool
	entriesOf(contract.Endpoint) []entry
	readEntries(netlink.Link, contract.Device) (entries, error)
	// remove deletes what the backend has left.
	remove(contract.Device) error
}

// kinds go by flannel's names, which its leases must carry.
var kinds = map[string]backendKind{"vxlan": vxlanKind{}, "host-gw": hostGWKind{}}

// tunnel is flannel's backend for one IP family. Each family has its own,
// because flannel would give both the same MTU though IPv6 headers are larger.
type tunnel struct {
	leases *leases // nil until the backend runs
	index  int     // of the device that the backend holds
	stop   context.CancelFunc
	// told holds the peers that the running backend knows.
	told map[contract.Endpoint]bool
}

func (t *tunnel) follow(ctx context.Context, wanted contract.Tunnel) error {
	kind := kindOf(wanted.Device)
	link, err := t.ensureDevice(ctx, wanted.Device)
	if err != nil {
		return err
	}
	present, err := kind.readEntries(link, wanted.Device)
	if err != nil {
		return err
	}
	current := map[contract.Endpoint]bool{}
	for _, peer := range wanted.Peers {
		current[peer] = true
	}
	// This backend alone restores its routes, until it is told that their peers have left.
	var left []contract.Endpoint
	if kind == (hostGWKind{}) {
		left = slices.DeleteFunc(slices.Collect(maps.Keys(t.told)), func(peer contract.Endpoint) bool { return current[peer] })
	}
	missing, stray := compare(kind, slices.Concat(wanted.Peers, left), present)
	var errs []error
	for _, e := range stray {
		errs = append(errs, present[e]())
	}
	for _, peer := range missing {
		delete(t.told, peer)
	}
	t.leases.announce(ctx, lease.EventRemoved, left)
	t.leases.announce(ctx, lease.EventAdded, slices.DeleteFunc(slices.Clone(wanted.Peers), func(peer contract.Endpoint) bool { return t.told[peer] }))
	t.told = current
	return errors.Join(errs...)
}

func (t *tunnel) ensureDevice(ctx context.Context, wanted contract.Device) (netlink.Link, error) {
	link, err := netlink.LinkByName(wanted.Name)
	if _, absent := errors.AsType[netlink.LinkNotFoundError](err); err != nil && !absent {
		return nil, err
	}
	if err == nil && t.leases != nil && t.leases.device == wanted && t.index == link.Attrs().Index && kindOf(wanted).intact(link, wanted) {
		return link, nil
	}
	if t.leases != nil {
		t.stop()
		t.leases, t.told = nil, nil
	}
	return t.start(ctx, wanted)
}

func (t *tunnel) start(ctx context.Context, wanted contract.Device) (netlink.Link, error) {
	source := &leases{device: wanted, announced: make(chan []lease.Event)}
	network, err := kindOf(wanted).register(ctx, source)
	if err != nil {
		return nil, err
	}
	link, err := netlink.LinkByName(wanted.Name)
	if err != nil {
		return nil, err
	}
	ctx, t.stop = context.WithCancel(ctx)
	t.leases, t.index = source, link.Attrs().Index
	go network.Run(ctx)
	return link, nil
}

// isConfigured takes a listing that a new pod has interrupted for a yes: the next round asks again.
func isConfigured(link netlink.Link, wanted contract.Device) bool {
	addresses, err := netlink.AddrList(link, familyOf(wanted))
	return link.Attrs().Flags&net.FlagUp != 0 &&
		(err != nil || slices.ContainsFunc(addresses, func(a netlink.Addr) bool { return toAddr(a.IP) == wanted.Self.PodCIDR.Addr() }))
}
