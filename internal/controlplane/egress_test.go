package controlplane

import (
	"testing"

	"muster/internal/address"
	"muster/internal/roster"
	"muster/internal/roster/rostertest"
	"muster/internal/testkit"
)

func TestTunnelTo(t *testing.T) {
	members, presence := rostertest.Servers("a:down b gone:removed")
	for id, pods := range map[string]string{"a": "10.42.0.0/24", "b": "10.42.1.0/24", "gone": "10.42.2.0/24"} {
		members.Edit(id, func(m *roster.Member) {
			m.Addresses, m.PodCIDRs = rostertest.Addresses("192.0.2.9"), rostertest.Prefixes(pods)
		})
	}
	for target, want := range map[string]string{
		"a:10250": "a 127.0.0.1:10250", "10.42.0.7:443": "a 10.42.0.7:443", "192.0.2.9:8443": "b a 192.0.2.9:8443",
		"a:443": "", "gone:10250": "", "10.42.2.7:443": "", "example.com:443": "",
	} {
		got := ""
		holders, to := tunnelsTo(members, testkit.Must(address.Parse(target)), presence.Connected)
		for _, member := range holders {
			got += member.Name + " "
		}
		if len(holders) > 0 {
			got += to.String()
		}
		if got != want {
			t.Errorf("%s goes to %q, want %q", target, got, want)
		}
	}
}
