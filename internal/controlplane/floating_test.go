package controlplane

import (
	"net/netip"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"muster/internal/address"
	"muster/internal/host"
	"muster/internal/latest"
	"muster/internal/loop/looptest"
	"muster/internal/plan/plantest"
	"muster/internal/roster"
	"muster/internal/testkit"
)

// fakeLAN lets an address expire as the kernel does.
type fakeLAN struct {
	mu        sync.Mutex
	expires   time.Time
	lapses    int
	announced int
}

func (l *fakeLAN) Place(addr netip.Addr) (host.Floating, bool) {
	return host.Floating{Address: addr, Interface: "eth0"}, true
}

func (l *fakeLAN) Hold(host.Floating) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.expires.IsZero() && time.Now().After(l.expires) {
		l.lapses++
	}
	l.expires = time.Now().Add(host.FloatingLifetime)
	return nil
}

func (l *fakeLAN) Announce(host.Floating) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.announced++
	return nil
}

func (l *fakeLAN) Release(host.Floating) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.expires = time.Time{}
}

func (l *fakeLAN) want(t *testing.T, held bool, announced int) {
	t.Helper()
	l.mu.Lock()
	defer l.mu.Unlock()
	testkit.Equal(t, []any{time.Now().Before(l.expires), l.announced, l.lapses}, []any{held, announced, 0})
}

func TestFloatingAddressGoesWithTheLead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, lan, lead := plantest.First(t, "a b"), &fakeLAN{}, &latest.Value[roster.Lead]{}
		env, _ := looptest.Env(t)
		view := m.Keeper.View.Get()
		view.Cluster.Endpoints = []roster.Endpoint{{
			Address: address.FromAddrPort(netip.MustParseAddrPort("192.0.2.100:6443")), Floating: netip.MustParsePrefix("0.0.0.0/0"),
		}}
		m.Keeper.View.Set(view)
		stop := testkit.Go(t, (&Floating{Env: env, Node: m.Node, View: &m.Keeper.View, Lead: lead, Works: func(string) bool { return true }, LANs: lan}).Run)
		leads := func(id string, span time.Duration) {
			lead.Set(roster.Lead{Leader: id})
			looptest.Pass(span)
		}
		leads("b", time.Minute)
		lan.want(t, false, 0)
		leads("a", time.Minute)
		lan.want(t, true, announcements)
		// A server that is cut off knows of no leader, and another may be taking the address.
		leads("", 0)
		lan.want(t, false, announcements)
		leads("a", time.Minute)
		lan.want(t, true, 2*announcements)
		stop()
		lan.want(t, false, 2*announcements)
	})
}
