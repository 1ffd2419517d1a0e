package overlay

import (
	"context"
	"errors"
	"net"
	"sync"

	"github.com/flannel-io/flannel/pkg/backend"
	"github.com/flannel-io/flannel/pkg/ip"
	"github.com/flannel-io/flannel/pkg/lease"
	"github.com/flannel-io/flannel/pkg/subnet"

	"muster/contract"
)

// leases is flannel's subnet.Manager for one device. The roster hands out the
// pod ranges, so a lease is never negotiated and never expires.
type leases struct {
	device    contract.Device
	announced chan []lease.Event
}

// register makes one of flannel's backends, and has it set the device up.
func (l *leases) register(ctx context.Context, newBackend backend.BackendCtor, link *net.Interface) (backend.Network, error) {
	underlay := &backend.ExternalInterface{Iface: link}
	if address := l.device.Self.Address; address.Is4() {
		underlay.ExtAddr, underlay.IfaceAddr = address.AsSlice(), address.AsSlice()
	} else {
		underlay.ExtV6Addr, underlay.IfaceV6Addr = address.AsSlice(), address.AsSlice()
	}
	made, err := newBackend(l, underlay)
	if err != nil {
		return nil, err
	}
	return made.RegisterNetwork(ctx, &sync.WaitGroup{}, l.config())
}

// announce has flannel write, or delete, the kernel's entries for the peers.
func (l *leases) announce(ctx context.Context, what lease.EventType, peers []contract.Endpoint) {
	if len(peers) == 0 {
		return
	}
	var events []lease.Event
	for _, peer := range peers {
		events = append(events, lease.Event{Type: what, Lease: l.leaseOf(peer)})
	}
	select {
	case l.announced <- events:
	case <-ctx.Done():
	}
}

func (l *leases) config() *subnet.Config {
	d := l.device
	config := &subnet.Config{BackendType: d.Backend, Backend: kindOf(d).settings(d)}
	if d.Network.Addr().Is4() {
		config.EnableIPv4, config.Network = true, ip.FromIPNet(toIPNet(d.Network))
	} else {
		config.EnableIPv6, config.IPv6Network = true, ip.FromIP6Net(toIPNet(d.Network))
	}
	return config
}

func (l *leases) leaseOf(e contract.Endpoint) lease.Lease {
	data := kindOf(l.device).leaseData(l.device, e)
	if e.Address.Is4() {
		return lease.Lease{
			EnableIPv4: true,
			Subnet:     ip.FromIPNet(toIPNet(e.PodCIDR)),
			Attrs:      lease.LeaseAttrs{BackendType: l.device.Backend, PublicIP: ip.FromIP(e.Address.AsSlice()), BackendData: data},
		}
	}
	return lease.Lease{
		EnableIPv6: true,
		IPv6Subnet: ip.FromIP6Net(toIPNet(e.PodCIDR)),
		Attrs:      lease.LeaseAttrs{BackendType: l.device.Backend, PublicIPv6: ip.FromIP6(e.Address.AsSlice()), BackendV6Data: data},
	}
}

func (l *leases) Name() string { return "Muster's roster" }

func (l *leases) GetNetworkConfig(context.Context) (*subnet.Config, error) { return l.config(), nil }

func (l *leases) GetStoredMacAddresses(context.Context) (v4, v6 string) {
	return l.byFamily(l.device.Self.MAC)
}

func (l *leases) GetStoredPublicIP(context.Context) (v4, v6 string) {
	return l.byFamily(l.device.Self.Address.String())
}

func (l *leases) byFamily(value string) (v4, v6 string) {
	if l.device.Network.Addr().Is4() {
		return value, ""
	}
	return "", value
}

func (l *leases) AcquireLease(context.Context, *lease.LeaseAttrs) (*lease.Lease, error) {
	return new(l.leaseOf(l.device.Self)), nil
}

func (l *leases) WatchLeases(ctx context.Context, receiver chan []lease.LeaseWatchResult) error {
	defer close(receiver)
	for {
		var events []lease.Event
		select {
		case <-ctx.Done():
			return nil
		case events = <-l.announced:
		}
		select {
		case <-ctx.Done():
			return nil
		case receiver <- []lease.LeaseWatchResult{{Events: events}}:
		}
	}
}

// The rest of the interface serves flannel's own main, and no backend calls it.

func (l *leases) RenewLease(context.Context, *lease.Lease) error { return errors.ErrUnsupported }

func (l *leases) CompleteLease(context.Context, *lease.Lease, *sync.WaitGroup) error {
	return errors.ErrUnsupported
}

func (l *leases) WatchLease(context.Context, ip.IP4Net, ip.IP6Net, chan []lease.LeaseWatchResult) error {
	return errors.ErrUnsupported
}

func (l *leases) HandleSubnetFile(string, *subnet.Config, bool, ip.IP4Net, ip.IP6Net, int) error {
	return errors.ErrUnsupported
}
