package roster_test

import (
	"testing"
	"time"

	"muster/internal/finding"
	"muster/internal/roster"
	"muster/internal/roster/rostertest"
	"muster/internal/testkit"
	"muster/internal/version"
)

func serversOfThisBuild(description string) (*roster.State, rostertest.Presence) {
	state, presence := rostertest.Servers(description)
	for _, member := range state.Members {
		member.Muster = version.Muster
	}
	return state, presence
}

func TestWhichServerMayBecomeAnAgent(t *testing.T) {
	for description, want := range map[string]finding.Code{"a b c": "", "a b": "", "a": finding.QuorumAtRisk, "a b c:broken": finding.QuorumAtRisk} {
		state, presence := serversOfThisBuild(description)
		testkit.Code(t, state.Demote(state.Members["a"], rostertest.Epoch, presence), want)
	}
	state, presence := serversOfThisBuild("a b c")
	state.Members["c"].Muster = "older"
	testkit.Code(t, state.Demote(state.Members["a"], rostertest.Epoch, presence), finding.VersionSkew)
}

func TestDemotedServerStaysAndAccountsForItsKeys(t *testing.T) {
	for fate, exposed := range map[roster.KeysFate]bool{roster.KeysWiped: false, roster.KeysKept: true, "": true} {
		state, presence := serversOfThisBuild("a b c")
		testkit.OK(t, state.Demote(state.Members["a"], rostertest.Epoch, presence))
		testkit.Equal(t, state.Members["a"].Role, roster.Server)
		state.Bury("a", state.Members["a"].Leaving, rostertest.Epoch)
		if fate != "" {
			state.Farewell("a", fate)
		}
		state.Sweep(rostertest.Epoch.Add(time.Hour))
		if a := state.Members["a"]; a.Phase != roster.Active || a.Role != roster.Agent || a.Voter || a.OwesFarewell() {
			t.Errorf("it is %+v", a)
		}
		testkit.Equal(t, state.Cluster.Keys.Exposure() != nil, exposed)
	}
}

func TestRemovalOvertakesADemotion(t *testing.T) {
	state, presence := serversOfThisBuild("a b c")
	testkit.OK(t, state.Demote(state.Members["a"], rostertest.Epoch, presence))
	testkit.OK(t, state.Remove("a", "it was removed", rostertest.Epoch, presence))
	state.Bury("a", state.Members["a"].Leaving, rostertest.Epoch)
	testkit.Equal(t, state.Members["a"].Phase, roster.Removed)
}

func TestOnlyAServerTokenPromotes(t *testing.T) {
	w := newWorld()
	w.join(t, "a", rostertest.Agent("pi-4"))
	key, application := w.member("a").Key, roster.Application{Role: roster.Server, Machine: roster.Machine{Port: 6443, NoEtcd: true}}
	promote := func(role roster.Role) error {
		token := roster.TokenFor([]byte(role))
		token.Role, token.MaxUses = role, 1
		if w.Tokens[token.ID] == nil {
			testkit.OK(t, w.AddToken(token))
		}
		return testkit.Err(w.Promote(key, token.ID, application, w.now, roster.Nobody{}))
	}
	testkit.Code(t, testkit.Err(w.Promote(key, "", application, w.now, roster.Nobody{})), finding.TokenUnknown)
	testkit.Code(t, promote(roster.Agent), finding.TokenWrongRole)
	testkit.Equal(t, w.member("a").Role, roster.Agent)
	testkit.OK(t, promote(roster.Server))
	testkit.OK(t, promote(roster.Server))
	testkit.Equal(t, []any{w.member("a").Role, w.member("a").Voter, w.Tokens[w.member("a").Token].Uses}, []any{roster.Server, false, 1})

	stillAnAgent := roster.Machine{Addresses: w.member("a").Addresses}
	testkit.OK(t, testkit.Err(w.Attach(key, stillAnAgent, w.now, roster.Nobody{})))
	testkit.Equal(t, []any{w.member("a").Port, w.member("a").NoEtcd, w.AttachedAs(w.member("a").ID, stillAnAgent)}, []any{uint16(6443), true, true})
}

func TestFailingBackupsBecomeAnError(t *testing.T) {
	failure := finding.New(finding.S3Unavailable, "it denies access").SeenBy("s1")
	record, standing := roster.Backups{Failure: failure, FailingSince: rostertest.Epoch}, []*finding.Finding{failure.AsWarning(), finding.New(finding.DiskSlow, "slow")}
	for after, want := range map[time.Duration]int{time.Minute: 0, 2 * time.Hour: 1} {
		testkit.Equal(t, len(finding.Errors(record.Escalate(standing, rostertest.Epoch.Add(after)))), want)
	}
}
