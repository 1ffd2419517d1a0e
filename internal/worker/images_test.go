package worker

import (
	"context"
	"net/netip"
	"testing"

	"muster/internal/host"
	"muster/internal/plan/plantest"
	"muster/internal/podnet"
	"muster/internal/roster"
	"muster/internal/roster/rostertest"
	"muster/internal/testkit"
	"muster/internal/wire"
)

func TestWhoIsANeighbour(t *testing.T) {
	var peers []roster.Peer
	for name, addr := range map[string]string{"self": "192.168.1.2", "new": "192.168.1.3", "near": "192.168.1.4", "twin": "192.168.1.5", "walled": "192.168.1.6", "cloud": "203.0.113.1"} {
		peers = append(peers, roster.Peer{ID: name, Name: name, Machine: roster.Machine{Addresses: rostertest.Addresses(addr)}})
	}
	ways := []podnet.Way{
		{To: "near", Direct: true, Address: netip.MustParseAddrPort("192.168.1.4:8473")},
		{To: "twin", Direct: true, Address: netip.MustParseAddrPort("198.51.100.7:8473")}, {To: "walled", Relay: "cloud", Fix: "let UDP pass"},
	}
	testkit.Equal(t, neighbours("self", peers, []host.Interface{{Name: "eth0", Prefixes: rostertest.Prefixes("192.168.1.2/24")}}, ways), []string{"near", "new"})
}

func TestANeighbourThatIsOffIsNotAsked(t *testing.T) {
	for _, c := range []struct {
		servers []wire.Caller
		want    []string
	}{
		{[]wire.Caller{onlineServer{"far", "on", "self"}}, []string{"on"}},
		// With no server in reach, any may be on.
		{nil, []string{"off", "on"}},
	} {
		images := Images{Servers: func() []wire.Caller { return c.servers }}
		testkit.Equal(t, images.online(t.Context(), []string{"off", "on"}), c.want)
	}
}

func TestOnlyAPullThatNeighboursMayServeWaitsForAServer(t *testing.T) {
	m, asked := plantest.First(t, "a b c"), 0
	images := Images{
		Node: m.Node, View: &m.Keeper.View,
		Ways: func(context.Context) []podnet.Way { return nil },
		Interfaces: func() ([]host.Interface, error) {
			return []host.Interface{{Name: "eth0", Prefixes: []netip.Prefix{netip.PrefixFrom(m.Node.Self.Addresses[0], 16)}}}, nil
		},
		Servers: func() []wire.Caller {
			asked++
			return nil
		},
	}
	testkit.Equal(t, []int{len(images.sources(t.Context(), false).Neighbours), asked}, []int{0, 0})
	testkit.Equal(t, []int{len(images.sources(t.Context(), true).Neighbours), asked}, []int{2, 1})
}
