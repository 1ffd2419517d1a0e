package identity

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"muster/internal/address"
	"muster/internal/join"
	"muster/internal/latest"
	"muster/internal/loop"
	"muster/internal/loop/looptest"
	"muster/internal/plan/plantest"
	"muster/internal/roster"
	"muster/internal/testkit"
)

func TestWhoFollowsARestoredCluster(t *testing.T) {
	const backedUp = 100
	for name, c := range map[string]struct {
		// revision is that of the node's data. An agent has none.
		revision              int64
		hasQuorum, supersedes bool
		follows, keeps        bool
	}{
		"an agent":                       {follows: true},
		"a server with nothing newer":    {revision: backedUp, follows: true},
		"a server with newer data":       {revision: backedUp + 1, keeps: true},
		"the same, if it is superseded":  {revision: backedUp + 1, supersedes: true, follows: true},
		"a server with a quorum":         {revision: backedUp, hasQuorum: true},
		"that too, if it is superseded ": {revision: backedUp, hasQuorum: true, supersedes: true, follows: true},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				m := plantest.First(t, "a b c")
				env, run := looptest.Env(t)
				restored := m.Record.Get().Cluster.Generation.Child("spare", c.supersedes, time.Now())
				restored.Rollback = roster.Rollback{At: restored.Began, Revision: backedUp}
				g := &Generations{Env: env, Node: m.Node, Record: m.Record, Keeper: m.Keeper, Survey: func(context.Context, []address.Endpoint) []join.Sighting {
					return []join.Sighting{{Endpoint: testkit.Must(address.Parse("192.0.2.77")), Generation: restored, Quorum: true}}
				}}
				if c.revision > 0 {
					g.Server = &Serving{HasQuorum: func() bool { return c.hasQuorum }, Lead: &latest.Value[bool]{}, Revision: func(context.Context) (int64, error) { return c.revision, nil }}
				}
				testkit.Go(t, g.Run)
				synctest.Wait()
				m.Keeper.Diverged.Set(struct{}{})
				looptest.Pass(time.Minute)
				testkit.Equal(t, m.Record.Get().Cluster.Generation.ID == restored.ID, c.follows)
				testkit.Equal(t, errors.Is(context.Cause(run), loop.ErrRestart), c.follows)
				testkit.Equal(t, g.KeepsData().Get(), c.keeps)
			})
		})
	}
}
