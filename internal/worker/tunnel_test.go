package worker

import (
	"net/netip"
	"testing"

	"muster/internal/plan"
	"muster/internal/roster"
	"muster/internal/roster/rostertest"
)

func TestANodeDialsOnlyWhatIsItsOwn(t *testing.T) {
	m := Tunnel{Node: &plan.Node{Self: roster.Peer{PodCIDRs: rostertest.Prefixes("10.42.1.0/24"), Machine: roster.Machine{Addresses: rostertest.Addresses("192.0.2.9")}}}}
	for to, want := range map[string]bool{
		"127.0.0.1:10250": true, "10.42.1.7:443": true, "192.0.2.9:8443": true,
		"127.0.0.1:22": false, "10.42.2.7:443": false, "192.0.2.10:10250": false,
	} {
		if m.mayDial(netip.MustParseAddrPort(to)) != want {
			t.Errorf("may it dial %s? want %v", to, want)
		}
	}
}
