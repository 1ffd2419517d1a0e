package identity

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"muster/internal/host"
	"muster/internal/latest"
	"muster/internal/loop"
	"muster/internal/plan"
	"muster/internal/podnet"
	"muster/internal/state"
)

// homePatience is how long a node waits for its own interface to get an address
// again, as from DHCP, before it makes do with another interface.
const homePatience = time.Minute

// changePatience outlasts the moment for which a network manager takes an address away, only to give it back.
const changePatience = time.Second

// Addresses follows the machine's own.
type Addresses struct {
	Env    *loop.Env
	Plan   *plan.Plan
	Node   *plan.Node
	Record *state.Record
}

// Run begins a new run when the machine is renumbered, since nearly
// every component has the address in its configuration. Pods keep running.
func (a *Addresses) Run(ctx context.Context) {
	now := awaitRenumbering(ctx, a.Node.Self.Addresses, a.current, host.WatchAddresses(ctx))
	if now == nil {
		return
	}
	a.Env.Log.Info(fmt.Sprintf("this machine's address has changed from %v to %v", a.Node.Self.Addresses, now))
	a.Env.Fail(a.Record.Change(func(saved *state.Membership) { saved.Self.Addresses = now }))
	a.Env.End(loop.ErrRestart)
}

// awaitRenumbering returns the addresses that have replaced own, or nil once ctx has ended.
func awaitRenumbering(ctx context.Context, own []netip.Addr, current func(roam bool) ([]netip.Addr, bool), changes <-chan struct{}) []netip.Addr {
	var lostAt time.Time
	for {
		roam := !lostAt.IsZero() && time.Since(lostAt) > homePatience
		now, good := current(roam)
		if !slices.Equal(now, own) {
			if !latest.Sleep(ctx, changePatience) {
				return nil
			}
			if later, _ := current(roam); slices.Equal(later, now) {
				return now
			}
			continue
		}
		pause := loop.CheckInterval
		if good {
			lostAt, pause = time.Time{}, time.Hour
		} else if lostAt.IsZero() {
			lostAt = time.Now()
		}
		if !latest.Sleep(ctx, pause, changes) {
			return nil
		}
	}
}

// Interfaces returns the machine's, less the cluster's floating addresses.
func (a *Addresses) Interfaces() []host.Interface {
	interfaces, _ := host.Interfaces()
	return host.Without(interfaces, a.Record.Get().Cluster.FloatingAddresses())
}

// current keeps the last good ones, and reports false, while the machine has none that fit.
func (a *Addresses) current(roam bool) ([]netip.Addr, bool) {
	self, settings, found := a.Node.Self, a.Record.Get().Cluster.Settings, a.Plan.Addresses(a.Interfaces(), netip.Addr{}, roam)
	addresses, err := settings.Place(self.Role, self.PodCIDRs, found, nil)
	for i, address := range addresses {
		// An address that is only late, as after a boot, gets no stand-in.
		if settings.IsStandIn(address) && !settings.IsStandIn(self.Addresses[i]) {
			_, err = settings.Fit(found, nil)
		}
	}
	if misnamed := a.Plan.CheckNodeIPs(); misnamed != nil {
		err = misnamed
	}
	a.Env.Board.Set("addresses", err)
	if err != nil {
		return a.Node.Self.Addresses, false
	}
	return addresses, true
}

// settle fixes the node's addresses for this run, and notes its interface the first time.
func (a *Addresses) settle() {
	addresses, _ := a.current(false)
	a.Node.Self.Machine = a.Plan.Machine(addresses)
	if a.Node.Backend() != podnet.OtherCNI && !a.Node.Self.NoPods {
		a.Node.Self.WireGuardKey = podnet.WireGuardPublicKey(a.Node.Key)
	}
	for _, candidate := range a.Interfaces() {
		if host.Holds([]host.Interface{candidate}, addresses[0]) && (a.Plan.Local.Interface == "" || a.Node.Config.Given("node-ip")) {
			a.Plan.Local.Interface = candidate.Name
		}
	}
}
