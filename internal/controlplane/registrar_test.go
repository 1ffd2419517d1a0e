package controlplane

import (
	"context"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"muster/internal/config"
	"muster/internal/finding"
	"muster/internal/join"
	"muster/internal/latest"
	"muster/internal/loop"
	"muster/internal/loop/looptest"
	"muster/internal/plan/plantest"
	"muster/internal/protocol"
	"muster/internal/roster"
	"muster/internal/state"
	"muster/internal/testkit"
	"muster/internal/version"
	"muster/internal/wire"
)

func TestGateAndDiskFollowTheRoster(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := plantest.First(t, "a b")
		env, ctx := looptest.Env(t)
		m.Change(t, func(s *roster.State) { s.Adjust(roster.Settings{Disabled: []string{roster.NetworkPolicy}}) })
		m.Remember(t, func(saved *state.Membership) { saved.Remembered.Given.Withdrawn = []string{"disable-network-policy"} })
		r := &Registrar{Env: env, Node: m.Node, Record: m.Record, Roster: m.Roster, Presence: join.NewPresence(), Watch: func(ctx context.Context, _ func(), _ func(roster.Commit)) error {
			<-ctx.Done()
			return nil
		}}
		testkit.OK(t, r.Open(ctx))
		testkit.Equal(t, m.Roster.Latest.Get().Cluster.Settings.Runs(roster.NetworkPolicy), true)
		testkit.Equal(t, m.Record.Get().Remembered.Given.Withdrawn, nil)

		testkit.Go(t, r.Run)
		m.Change(t, func(s *roster.State) { s.Bury("b", roster.Left, time.Now()) })
		synctest.Wait()
		testkit.Equal(t, r.Gated().Get().Revision, m.Roster.Latest.Get().Revision)
		testkit.HasJSON(t, string(testkit.Must(os.ReadFile(m.Node.Paths.InRun("gate", "roster.json")))), `{"members": {"a": true, "b": null}}`)
		testkit.Equal(t, m.Node.Paths.LoadDeparted().Members[0].ID, "b")
		looptest.Pass(time.Hour)
		testkit.Equal(t, m.Roster.Latest.Get().Cluster.Keys.Signing.Exposed, []string{"b"})
	})
}

func TestRosterOfAnotherHistoryIsNotOpened(t *testing.T) {
	for _, change := range []func(*roster.Cluster){func(c *roster.Cluster) { c.ID = "other" }, func(c *roster.Cluster) { c.Generation.ID = "other" }} {
		m := plantest.First(t, "a")
		env, ctx := looptest.Env(t)
		m.Change(t, func(s *roster.State) { s.EditCluster(change) })
		testkit.Code(t, (&Registrar{Env: env, Node: m.Node, Record: m.Record, Roster: m.Roster}).Open(ctx), finding.StateOtherCluster)
	}
}

func TestNewServerInheritsArgumentsAndAnOldOneIsWarned(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, audited, tooOld := plantest.First(t, "n a b down"), wire.Router{}, wire.Router{}
		env, ctx := looptest.Env(t)
		theirs := config.Values{config.APIServerArg: {"audit-log-path=/secret"}}
		protocol.Arguments.Offer(audited, func() protocol.ServerArguments { return protocol.ServerArguments{Server: "a", Arguments: theirs} })
		a := &Arguments{Env: env, Node: m.Node, Record: m.Record, View: &m.Keeper.View, Others: looptest.Callers(tooOld, audited), Links: &m.Keeper.Links}

		testkit.OK(t, a.Inherit(ctx))
		testkit.Go(t, a.Run)
		synctest.Wait()
		testkit.Contains(t, env.Board.Current()[0].Text(), "setting-conflict", "audit-log-path")
		testkit.Omits(t, env.Board.Current()[0].Text(), "/secret")

		m.Remember(t, func(saved *state.Membership) { saved.Inheriting = true })
		testkit.Equal(t, a.Inherit(ctx), loop.ErrRestart)
		testkit.Equal(t, config.Values(m.Record.Get().Remembered.Given.Typed), theirs)
	})
}

func TestBuildIsProvenOnlyOnceTheServerIsWell(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := plantest.First(t, "a")
		env, _ := looptest.Env(t)
		var ready latest.Value[bool]
		env.Board.Set("etcd", finding.New(finding.ComponentFailing, "it fails"))
		testkit.Go(t, (&Proven{Env: env, Record: m.Record, Ready: &ready}).Run)
		ready.Set(true)
		synctest.Wait()
		testkit.Equal(t, m.Record.Get().Proven, state.Build{})
		env.Board.Set("etcd", nil)
		synctest.Wait()
		testkit.Equal(t, m.Record.Get().Proven.Muster, version.Muster)
	})
}
