package cluster

import (
	"reflect"
	"strings"
	"testing"

	"muster/internal/finding"
)

func TestPlanCheck(t *testing.T) {
	for _, c := range []struct {
		plan Plan
		ok   bool
	}{
		{Plan{Servers: 1}, true},
		{Plan{Servers: MaxServers, Agents: MaxAgents, Images: []string{"cluster.go"}}, true},
		{Plan{}, false},
		{Plan{Servers: MaxServers + 1}, false},
		{Plan{Servers: 1, Agents: -1}, false},
		{Plan{Servers: 1, Agents: MaxAgents + 1}, false},
		{Plan{Servers: 1, Images: []string{"absent.tar"}}, false},
		{Plan{Servers: 1, Images: []string{"."}}, false},
	} {
		if err := c.plan.Check(); (err == nil) != c.ok || err != nil && !finding.Is(err, finding.ConfigInvalid) {
			t.Errorf("%+v: got %v", c.plan, err)
		}
	}
}

func TestLoggedErrorsRecoversWhatWasPrinted(t *testing.T) {
	want := finding.New(finding.NameInUse, `"pi-4" belongs to another machine`).
		With("holder", "192.0.2.14, last seen 2 s ago").With("last line", "two words").With("fingerprint", "ab cd").SeenBy("s1")
	warning := finding.New(finding.NodeOffline, "a2 is offline").With("since", "noon")
	got := LoggedErrors("starting\n12:00:01 " + want.Text() + warning.Text())
	if len(got) != 1 || !reflect.DeepEqual(got[0], want) {
		t.Errorf("got %+v, want %+v", got, *want)
	}
}

func FuzzLoggedErrors(f *testing.F) {
	f.Add("    fix        early\n✗ port-in-use  6443\n    fix        stop it\n    \n")
	f.Fuzz(func(t *testing.T, log string) {
		for _, found := range LoggedErrors(log) {
			if !strings.Contains(log, "✗ "+string(found.Code)) || !strings.Contains(log, found.Summary) {
				t.Fatalf("%+v is not in the log", found)
			}
		}
	})
}
