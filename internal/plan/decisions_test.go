package plan

import (
	"net/netip"
	"strings"
	"testing"

	"muster/internal/finding"
	"muster/internal/host"
	"muster/internal/roster"
	"muster/internal/roster/rostertest"
	"muster/internal/state"
	"muster/internal/testkit"
)

func TestANodeKeepsItsAddressWhileItHasIt(t *testing.T) {
	interfaces := []host.Interface{
		{Name: "eth0", Default: true, Prefixes: rostertest.Prefixes("192.0.2.5/24", "2001:db8::5/64")},
		{Name: "wg0", Prefixes: rostertest.Prefixes("198.51.100.5/24")},
	}
	for _, c := range []struct{ name, named, home, former, source, want string }{
		{name: "the default route's", want: `["192.0.2.5","2001:db8::5"]`},
		{name: "the one that reached the server", source: "198.51.100.5", want: `["198.51.100.5","2001:db8::5"]`},
		{name: "the former one", former: "198.51.100.5", source: "192.0.2.5", want: `["198.51.100.5","2001:db8::5"]`},
		{name: "the named one", named: "192.0.2.5", former: "198.51.100.5", want: `["192.0.2.5","2001:db8::5"]`},
		{name: "another once those are gone", named: "203.0.113.1", former: "203.0.113.2", want: `["192.0.2.5","2001:db8::5"]`},
		{name: "a new one on its own interface", home: "wg0", former: "198.51.100.4", want: `["198.51.100.5","2001:db8::5"]`},
		{name: "its own interface's once that is back", home: "wg0", former: "192.0.2.5", want: `["198.51.100.5","2001:db8::5"]`},
		{name: "none while it waits for its own interface", home: "eth1", former: "203.0.113.2", want: `null`},
	} {
		parse := func(text string) netip.Addr { addr, _ := netip.ParseAddr(text); return addr }
		p := Plan{Local: state.Remembered{NodeIPs: []netip.Addr{parse(c.named)}, Interface: c.home}, Identity: state.Identity{Membership: &state.Membership{}}}
		p.Identity.Membership.Self.Addresses = []netip.Addr{parse(c.former)}
		if got := testkit.JSON(p.Addresses(interfaces, parse(c.source), c.home == "")); got != c.want {
			t.Errorf("%s: got %s, want %s", c.name, got, c.want)
		}
	}
}

func TestWhichUpgradesOfAServerAreRefused(t *testing.T) {
	peer := func(role roster.Role, kubernetes string) []roster.Peer {
		return []roster.Peer{{ID: "other", Name: "other", Role: role, Machine: roster.Machine{Kubernetes: kubernetes}}}
	}
	for name, c := range map[string]struct {
		had     string
		peers   []roster.Peer
		refusal string
	}{
		"the next minor":                {"v1.36.4", peer(roster.Agent, "v1.34.0"), ""},
		"an earlier patch":              {"v1.37.9", nil, ""},
		"a restart amid an upgrade":     {"v1.37.0", peer(roster.Server, "v1.38.0"), ""},
		"catching up":                   {"v1.36.0", peer(roster.Server, "v1.38.0"), ""},
		"back":                          {"v1.38.0", nil, "cannot go back"},
		"over a minor":                  {"v1.35.0", nil, "one minor version"},
		"away from another server":      {"v1.36.0", peer(roster.Server, "v1.35.0"), "until other has been upgraded"},
		"out of an agent's reach":       {"v1.36.0", peer(roster.Agent, "v1.33.0"), "until other has been upgraded"},
		"a kubelet of no known version": {"v1.36.0", peer(roster.Agent, ""), ""},
	} {
		err := upgradeProblem("self", state.Build{Muster: "v0.1.0", Kubernetes: c.had}, c.peers, "v1.37.1")
		if (err == nil) != (c.refusal == "") || err != nil && !strings.Contains(finding.From(err).Text(), c.refusal) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}
