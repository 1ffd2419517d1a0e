package node

import (
	"net/netip"
	"testing"

	"muster/internal/address"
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
		p := plan{local: state.Remembered{NodeIPs: []netip.Addr{parse(c.named)}, Interface: c.home}, identity: state.Identity{Membership: &state.Membership{}}}
		p.identity.Membership.Self.Addresses = []netip.Addr{parse(c.former)}
		if got := testkit.JSON(p.addresses(interfaces, parse(c.source), c.home == "")); got != c.want {
			t.Errorf("%s: got %s, want %s", c.name, got, c.want)
		}
	}
}

func TestTunnelTo(t *testing.T) {
	members, presence := rostertest.Servers("a:down b gone:removed")
	for id, pods := range map[string]string{"a": "10.42.0.0/24", "b": "10.42.1.0/24", "gone": "10.42.2.0/24"} {
		members.Edit(id, func(m *roster.Member) {
			m.Addresses, m.PodCIDRs = rostertest.Addresses("192.0.2.9"), rostertest.Prefixes(pods)
		})
	}
	for target, want := range map[string]string{
		"a:10250": "a 127.0.0.1:10250", "10.42.0.7:443": "a 10.42.0.7:443", "192.0.2.9:8443": "b 192.0.2.9:8443",
		"a:443": "", "gone:10250": "", "10.42.2.7:443": "", "example.com:443": "",
	} {
		got := ""
		if member, to := tunnelTo(members, testkit.Must(address.Parse(target)), presence.Connected); member != nil {
			got = member.Name + " " + to.String()
		}
		if got != want {
			t.Errorf("%s goes to %q, want %q", target, got, want)
		}
	}
}

func TestANodeDialsOnlyWhatIsItsOwn(t *testing.T) {
	m := member{self: roster.Peer{PodCIDRs: rostertest.Prefixes("10.42.1.0/24"), Machine: roster.Machine{Addresses: rostertest.Addresses("192.0.2.9")}}}
	for to, want := range map[string]bool{
		"127.0.0.1:10250": true, "10.42.1.7:443": true, "192.0.2.9:8443": true,
		"127.0.0.1:22": false, "10.42.2.7:443": false, "192.0.2.10:10250": false,
	} {
		if m.mayDial(netip.MustParseAddrPort(to)) != want {
			t.Errorf("may it dial %s? want %v", to, want)
		}
	}
}

func TestOnlyProxyVariablesReachContainerd(t *testing.T) {
	environ := []string{"MUSTER_TOKEN=secret", "https_proxy=a", "HTTP_PROXY=b", "NO_PROXY=c", "MUSTER_CLUSTER_PROXY=d", "NOTIFY_SOCKET=e"}
	testkit.Equal(t, proxyVariables(environ), []string{"https_proxy=a", "HTTP_PROXY=b", "NO_PROXY=c"})
}
