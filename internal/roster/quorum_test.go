package roster_test

import (
	"net/netip"
	"strings"
	"testing"

	"muster/internal/address"
	"muster/internal/finding"
	"muster/internal/roster"
	"muster/internal/roster/rostertest"
	"muster/internal/testkit"
)

func TestRemovingAServer(t *testing.T) {
	for _, c := range []struct {
		servers string
		want    string
	}{
		{"a", "refused"},
		{"a b:learner", "refused"},
		{"a b", "leaving"},
		{"a b:leaving", "refused"},
		{"a b c", "leaving"},
		{"a b c:down", "refused"},
		{"a b c:broken", "refused"},
		{"a:broken b c", "leaving"},
		{"a:down b c:broken", "refused"},
		{"a:down b c", "removed"},
		{"a:learner b c:down d", "removed"},
		{"a b c:leaving", "leaving"},
		{"a b c d:down", "leaving"},
		{"a b c d:down e:down", "refused"},
		{"a:down b c d e:down", "removed"},
	} {
		state, presence := rostertest.Servers(c.servers)
		err := state.Remove("a", "a reason", rostertest.Epoch, presence)
		got := "refused"
		if a := state.Members["a"]; a.Phase == roster.Removed {
			got = "removed"
		} else if a.Leaving != "" {
			got = "leaving"
		}
		if got != c.want || (got == "refused") != finding.Is(err, finding.QuorumAtRisk) {
			t.Errorf("removing a from %q: %s with %v, want %s", c.servers, got, err, c.want)
		}
	}
}

func TestToleranceAndItsWarning(t *testing.T) {
	for servers, want := range map[string]struct {
		tolerance int
		warning   string
	}{
		"a":                 {0, ""},
		"a b:learner":       {0, ""},
		"a b":               {0, "third server"},
		"a b c":             {1, ""},
		"a b c:down":        {0, "2 running of 3"},
		"a b c:broken":      {0, "2 running of 3"},
		"a b:down c:down":   {-1, "b, c"},
		"a b c d":           {1, ""},
		"a b c d e":         {2, ""},
		"a b c d:down e:up": {1, ""},
	} {
		state, presence := rostertest.Servers(servers)
		quorum := roster.Count(state.Peers(), presence.Works)
		warning := quorum.Warning()
		if quorum.Tolerance() != want.tolerance || (warning == nil) != (want.warning == "") || (warning != nil && !strings.Contains(warning.Text(), want.warning)) {
			t.Errorf("%q: tolerance %d and %v, want %+v", servers, quorum.Tolerance(), warning, want)
		}
	}
}

func TestDeletedNodeOfANeededServerIsMadeAgain(t *testing.T) {
	for _, servers := range []string{"a b c:down", "a b c:broken"} {
		state, presence := rostertest.Servers(servers)
		state.Edit("a", func(m *roster.Member) { m.NodeUID = "uid" })
		state.NodeDeleted("", "uid", rostertest.Epoch, presence)
		if a := state.Members["a"]; a.Phase != roster.Active || a.Leaving != "" || a.NodeUID != "" {
			t.Errorf("of %q, the server is %+v", servers, a)
		}
	}
}

func TestFloatingHolder(t *testing.T) {
	state, presence := rostertest.Servers("a:down b c d:learner")
	for id, addr := range map[string]string{"a": "192.0.2.1", "b": "192.0.2.2", "c": "198.51.100.3", "d": "192.0.2.4"} {
		state.Edit(id, func(m *roster.Member) { m.Addresses = rostertest.Addresses(addr) })
	}
	endpoint := roster.Endpoint{Floating: netip.MustParsePrefix("192.0.2.0/24")}
	for leader, want := range map[string]string{"": "", "a": "a", "b": "b", "c": "b"} {
		testkit.Equal(t, roster.FloatingHolder(endpoint, state.Peers(), leader, presence.Connected), want)
	}
}

func TestEndpointsAndNames(t *testing.T) {
	state, _ := rostertest.Servers("a")
	at := func(text string) roster.Endpoint { return roster.Endpoint{Address: testkit.Must(address.Parse(text))} }
	state.Adjust(roster.Settings{TLSSANs: []string{"*.example.com", "localhost", "old.example.com", "2001:db8::1"}})
	testkit.OK(t, state.AddEndpoint(at("lb.example.com:8443")))
	testkit.OK(t, state.AddEndpoint(at("LB.example.com:443")))
	testkit.OK(t, state.RemoveEndpoint("old.example.com"))
	testkit.Code(t, state.RemoveEndpoint("old.example.com"), finding.NotFound)
	testkit.Equal(t, testkit.JSON(state.Cluster.Entrances(7443)), `["lb.example.com:443","[2001:db8::1]:7443"]`)
	testkit.Equal(t, state.Cluster.Hosts(), []string{"*.example.com", "2001:db8::1", "localhost", "lb.example.com"})
}
