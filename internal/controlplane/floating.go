package controlplane

import (
	"context"
	"errors"
	"net/netip"
	"slices"

	"muster/internal/host"
	"muster/internal/join"
	"muster/internal/latest"
	"muster/internal/loop"
	"muster/internal/plan"
	"muster/internal/roster"
)

// announcements is how many renewals in a row also tell the LAN, in case one packet is lost.
const announcements = 3

// LANs are the networks that this machine is on. host.LANs is the real one.
type LANs interface {
	// Place returns the address with the interface that it belongs on, if there is one.
	Place(netip.Addr) (host.Floating, bool)
	Hold(host.Floating) error
	Announce(host.Floating) error
	Release(host.Floating)
}

// Floating holds the floating addresses that fall to this server.
type Floating struct {
	Env  *loop.Env
	Node *plan.Node
	View latest.View[join.View]
	Lead latest.View[roster.Lead]
	// Works reports whether a server's etcd does.
	Works func(id string) bool
	LANs  LANs

	// held counts each address's renewals.
	held map[host.Floating]int
}

// Run lets go of them when ctx ends.
func (f *Floating) Run(ctx context.Context) {
	f.held = map[host.Floating]int{}
	f.Env.Keep(ctx, loop.New("floating addresses", host.FloatingLifetime/4, func(context.Context) error { return f.hold(f.due()) }, f.Lead, f.View))
	_ = f.hold(nil)
}

func (f *Floating) hold(due []host.Floating) (err error) {
	for floating := range f.held {
		if !slices.Contains(due, floating) {
			f.LANs.Release(floating)
			delete(f.held, floating)
		}
	}
	for _, floating := range due {
		if f.held[floating]++; f.held[floating] == 1 {
			f.Env.Log.Info("taking the floating address " + floating.Address.String())
		}
		if err = errors.Join(err, f.LANs.Hold(floating)); f.held[floating] <= announcements {
			err = errors.Join(err, f.LANs.Announce(floating))
		}
	}
	return err
}

// Holder returns the ID of the server that is to have the endpoint's address.
func (f *Floating) Holder(endpoint roster.Endpoint) string {
	return roster.FloatingHolder(endpoint, f.View.Get().Peers, f.Lead.Get().Leader, f.Works)
}

func (f *Floating) due() (due []host.Floating) {
	for _, endpoint := range f.View.Get().Cluster.Endpoints {
		if endpoint.Floating == (netip.Prefix{}) || f.Holder(endpoint) != f.Node.Self.ID {
			continue
		}
		addr, _ := endpoint.Address.Addr()
		if floating, placed := f.LANs.Place(addr); placed {
			due = append(due, floating)
		}
	}
	return due
}
