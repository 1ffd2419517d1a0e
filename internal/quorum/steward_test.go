package quorum

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"muster/internal/finding"
	"muster/internal/loop"
	"muster/internal/loop/looptest"
	"muster/internal/roster"
	"muster/internal/testkit"
)

func TestLoneServerLeadsOnlyWhileItsEtcdLives(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := startServer(t, "a")
		testkit.Equal(t, r.steward.Lead().Get(), roster.Lead{Leader: "a", Term: 2, Own: true})
		r.kill("a", true)
		testkit.Equal(t, r.steward.Lead().Get(), roster.Lead{Term: 2})
		testkit.Equal(t, slices.Contains(looptest.Codes(r.env), finding.QuorumLost), true)
		testkit.Equal(t, r.votes.Standing().Quorum, false)
		r.kill("a", false)
		testkit.Equal(t, r.steward.Lead().Get().Own, true)
		testkit.Equal(t, looptest.Codes(r.env), nil)
	})
}

func TestVotesAreThoseOfWorkingMembers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := startServer(t, "a b c")
		testkit.Equal(t, r.votes.Count().Tolerance(), 1)
		r.kill("c", true)
		testkit.Equal(t, r.votes.Count().Missing, []string{"c"})
		testkit.Equal(t, looptest.Codes(r.env), []finding.Code{finding.QuorumAtRisk})
	})
}

func TestServerThatLeavesIsOutOfEtcdBeforeItIsOffTheRoster(t *testing.T) {
	leave := func(t *testing.T, r running, id string) *roster.Member {
		r.Change(t, func(s *roster.State) { s.Edit(id, func(m *roster.Member) { m.Leaving = roster.Left }) })
		looptest.Pass(time.Minute)
		return r.Roster.Latest.Get().Members[id]
	}
	synctest.Test(t, func(t *testing.T) {
		r := startServer(t, "a b c")
		r.kill("c", true)
		stayed := leave(t, r, "b")
		testkit.Equal(t, []any{stayed.Phase, stayed.Leaving, len(r.etcd.done())}, []any{roster.Active, "", 0})

		r.kill("c", false)
		testkit.Equal(t, leave(t, r, "b").Phase, roster.Removed)
		testkit.Equal(t, r.etcd.done(), []string{"remove b"})

		// The leader does not remove itself.
		testkit.Equal(t, leave(t, r, "a").Phase, roster.Active)
		testkit.Equal(t, r.etcd.done(), []string{"hand over to c"})
		testkit.Equal(t, r.steward.Lead().Get(), roster.Lead{Leader: "c", Term: 3})
	})
}

func TestEtcdIsPausedOnlyInAWholeCluster(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := startServer(t, "a b c")
		r.kill("c", true)
		r.etcd.edit(func() { r.etcd.status.Size, r.etcd.status.InUse = 1<<30, 1<<20 })
		testkit.Go(t, (&Upkeep{Env: r.env, Node: r.Node, Record: r.Record, Client: r.etcd, Votes: r.votes, StepDown: r.steward.StepDown}).Run)
		looptest.Pass(time.Hour)
		testkit.Equal(t, r.etcd.done(), nil)
		r.kill("c", false)
		looptest.Pass(time.Hour)
		testkit.Equal(t, r.etcd.done(), []string{"hand over to b", "defragment"})

		r.etcd.edit(func() { r.etcd.status.Full = true })
		looptest.Pass(loop.HealthInterval)
		testkit.Equal(t, r.etcd.done(), []string{"make room"})
		testkit.Equal(t, looptest.Codes(r.env), []finding.Code{finding.DatastoreFull})
		looptest.Pass(loop.HealthInterval)
		testkit.Equal(t, looptest.Codes(r.env), nil)
	})
}
