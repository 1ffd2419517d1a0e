package roster_test

import (
	"testing"
	"time"

	"muster/internal/roster"
	"muster/internal/roster/rostertest"
	"muster/internal/testkit"
)

func TestServerThatLeftHasTheKeysUntilItSaysOtherwise(t *testing.T) {
	now := rostertest.Epoch
	for name, c := range map[string]struct {
		words   []roster.KeysFate
		exposed bool
	}{
		"wiped": {[]roster.KeysFate{roster.KeysWiped}, false}, "kept": {[]roster.KeysFate{roster.KeysKept}, true},
		"silent": {nil, true}, "of two minds": {[]roster.KeysFate{roster.KeysKept, roster.KeysWiped}, true},
	} {
		state, _ := rostertest.Servers("a b")
		state.Bury("b", roster.Left, now)
		state.Sweep(now.Add(time.Minute))
		testkit.Equal(t, state.Cluster.Keys.Exposure(), nil)
		for _, word := range c.words {
			state.Farewell("b", word)
		}
		if state.Sweep(now.Add(time.Hour)); (state.Cluster.Keys.Exposure() != nil) != c.exposed {
			t.Errorf("%s: the exposure is %v", name, state.Cluster.Keys.Exposure())
		}
	}
}

func TestServerThatWasRemovedCannotTalkItsWayOut(t *testing.T) {
	state, _ := rostertest.Servers("a b")
	state.Bury("b", "it was stolen", rostertest.Epoch)
	state.Farewell("b", roster.KeysWiped)
	testkit.Equal(t, state.Cluster.Keys.Signing.Compromised(), true)
}

func TestOnlyTokensThatAdmitServersEndWithAnExposure(t *testing.T) {
	state, _ := rostertest.Servers("a")
	roles := map[string]roster.Role{"server": roster.Server, roster.SharedForAll: "", "agent": roster.Agent, roster.SharedForAgents: roster.Agent}
	for id, role := range roles {
		testkit.OK(t, state.AddToken(roster.Token{ID: id, Role: role}))
	}
	state.EndServerTokens(rostertest.Epoch)
	for id, role := range roles {
		testkit.Equal(t, state.Tokens[id].Dead(rostertest.Epoch) == nil, role == roster.Agent)
	}
}

func TestWhoMayLoseDataToARestore(t *testing.T) {
	at := func(hour int) time.Time { return rostertest.Epoch.Add(time.Duration(hour) * time.Hour) }
	original := roster.Generation{ID: "original"}
	trial := original.Child("spare", false, at(1))
	trial.Rollback = roster.Rollback{At: trial.Began, Revision: 7}
	recovered, confirmed := trial.Child("spare", false, at(2)), trial.Overtaking(at(2))

	testkit.Equal(t, trial.RollsBack(original), true)
	testkit.Equal(t, original.Child("s1", false, at(1)).RollsBack(original), false)
	// A recovery of the trial is no more the original's heir than the trial was.
	testkit.Equal(t, recovered.RollsBack(original), true)
	testkit.Equal(t, recovered.RollsBack(trial), false)
	testkit.Equal(t, confirmed.RollsBack(original), false)
	testkit.Equal(t, confirmed.Child("spare", false, at(3)).RollsBack(original), false)

	// The original can call back those that followed the trial, even with a slow clock.
	testkit.Equal(t, trial.YieldsTo(original, false), false)
	testkit.Equal(t, trial.YieldsTo(original.Overtaking(at(0), trial), true), true)
}

func TestKubeconfigIssuedAfterTheBackupCanStillBeRevoked(t *testing.T) {
	restored, presence := rostertest.Servers("a")
	later := restored.Clone()
	testkit.OK(t, later.AddKubeconfig(roster.Kubeconfig{ID: "late", User: "ada"}))
	restored.EditCluster(func(c *roster.Cluster) { c.Generation = c.Generation.Child("a", false, rostertest.Epoch) })
	restored.Recall(later.Departed(), presence)
	testkit.Equal(t, len(testkit.Must(restored.RevokeKubeconfigs("ada", rostertest.Epoch))), 1)
	restored.Recall(later.Departed(), presence)
	testkit.Equal(t, restored.Kubeconfigs["late"].Revoked, rostertest.Epoch)
}

func TestWithdrawingASettingTurnsItsProtectionOn(t *testing.T) {
	state, _ := rostertest.Servers("a")
	state.Adjust(roster.Settings{Disabled: []string{roster.NetworkPolicy, roster.ServiceLB}, RoutedNetworks: rostertest.Prefixes("192.0.2.0/24")})
	state.Cluster.BackupSettings = map[string]string{"etcd-disable-snapshots": "true", "etcd-snapshot-retention": "9"}
	before := state.Clone()
	state.Withdraw([]string{"disable-network-policy", "routed-networks", "etcd-disable-snapshots"})
	testkit.Equal(t, state.Cluster.Settings.Disabled, []string{roster.ServiceLB})
	testkit.Equal(t, state.Cluster.Settings.RoutedNetworks, nil)
	testkit.Equal(t, state.Cluster.BackupSettings, map[string]string{"etcd-snapshot-retention": "9"})
	testkit.Equal(t, len(before.Cluster.BackupSettings)+len(before.Cluster.Settings.Disabled), 4)
}

func TestRestoreDoesNotBringBackASecretThatWasReplaced(t *testing.T) {
	withSecret := func(secret string, hour int, generation string) *roster.State {
		state, _ := rostertest.Servers("a")
		state.Cluster.Generation.ID = generation
		testkit.OK(t, state.AddToken(roster.Token{ID: roster.SharedForAll, Verifier: []byte(secret), Created: rostertest.Epoch.Add(time.Duration(hour) * time.Hour)}))
		return state
	}
	for backedUp, want := range map[int]string{1: "on the server that returns", 3: "in the backup"} {
		restored := withSecret("in the backup", backedUp, "restored")
		restored.Recall(withSecret("on the server that returns", 2, "first").Departed(), roster.Nobody{})
		testkit.Equal(t, string(restored.Tokens[roster.SharedForAll].Verifier), want)
	}
}
