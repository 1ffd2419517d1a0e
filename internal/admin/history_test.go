package admin

import (
	"fmt"
	"net/netip"
	"testing"
	"time"

	"muster/internal/finding"
	"muster/internal/join"
	"muster/internal/roster"
	"muster/internal/roster/rostertest"
	"muster/internal/testkit"
)

func minute(n int) time.Time { return rostertest.Epoch.Add(time.Duration(n) * time.Minute) }

func refusedAt(n int, name, token string, code finding.Code) join.Attempt {
	return join.Attempt{Last: minute(n), Count: 2, Source: netip.MustParseAddr("192.0.2.9"), Name: name, Token: token, Outcome: join.Refused, Finding: finding.New(code, "no")}
}

func TestHistoryMergesTheRosterAndEveryServersRefusals(t *testing.T) {
	members := roster.NewState()
	members.Members["1"] = &roster.Member{Peer: roster.Peer{Name: "gone"}, Phase: roster.Removed, Joined: minute(1), Removal: &roster.Removal{At: minute(5), Reason: "it left"}}
	members.Members["2"] = &roster.Member{Peer: roster.Peer{Name: "halfway"}, Phase: roster.Reserved, Joined: minute(6)}
	var got []string
	for _, event := range eventsOf(members, []join.Attempt{refusedAt(2, "pi", "", finding.TokenUnknown), refusedAt(3, "pi", "", finding.TokenUnknown)}) {
		got = append(got, fmt.Sprint(event.At.Minute(), " ", event.Name, " ", event.Kind, " ", event.Tries))
	}
	testkit.Equal(t, got, []string{"5 gone removed 0", "3 pi refused 4", "1 gone joined 0"})
}

func TestArrival(t *testing.T) {
	failed := []join.Attempt{refusedAt(1, "old", "", finding.TokenUnknown), refusedAt(3, "typo", "", finding.TokenUnknown), refusedAt(4, "pi", "t", finding.NameInUse)}
	for name, c := range map[string]struct {
		failed   []join.Attempt
		joined   bool
		standing standing
		want     string
	}{
		"nobody":                 {want: " 0 [] []"},
		"a wrong token":          {failed: failed[:2], want: " 0 [] [typo]"},
		"refused":                {failed: failed, want: "pi 1 [name-in-use: no] [typo]"},
		"in after the refusal":   {failed: failed, joined: true, want: "pi-2 2 [] []"},
		"held up after the join": {joined: true, standing: standing{online: true, findings: []*finding.Finding{finding.New(finding.DiskFull, "full")}}, want: "pi-2 3 [disk-full: full] []"},
		"ready":                  {joined: true, standing: standing{online: true, ready: true}, want: "pi-2 4 [] []"},
	} {
		members := roster.NewState()
		if c.joined {
			members.Members["1"] = &roster.Member{Peer: roster.Peer{ID: "1", Name: "pi-2"}, Phase: roster.Active, Token: "t", Joined: minute(5)}
		}
		arrival := arrivalOf(members, &roster.Token{ID: "t", Role: roster.Agent, Created: minute(2)}, c.failed, func(string) standing { return c.standing })
		done, strangers := 0, []string{}
		for done < len(arrival.Stages) && arrival.Stages[done].Done {
			done++
		}
		for _, event := range arrival.Strangers {
			strangers = append(strangers, event.Name)
		}
		if got := fmt.Sprint(arrival.Name, " ", done, " ", arrival.Findings, " ", strangers); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}
