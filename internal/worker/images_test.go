package worker

import (
	"net/netip"
	"testing"

	"muster/internal/host"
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
