package quorum

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"muster/internal/datastore"
	"muster/internal/finding"
	"muster/internal/latest"
	"muster/internal/link"
	"muster/internal/loop/looptest"
	"muster/internal/plan/plantest"
	"muster/internal/state"
	"muster/internal/supervise"
	"muster/internal/testkit"
	"muster/internal/wire"
)

type fakeChild struct {
	status latest.Value[supervise.Status]
}

func (c *fakeChild) Status() latest.View[supervise.Status] { return &c.status }
func (c *fakeChild) Restart()                              {}

// newcomer is the seat of a server that asks the usher of another, with which it has no session yet.
func newcomer(t *testing.T, servers string, usher *Usher) (*Seat, *latest.Value[map[string][]*link.Session]) {
	m, requests, peering := plantest.First(t, servers), wire.Router{}, &latest.Value[map[string][]*link.Session]{}
	env, _ := looptest.Env(t)
	usher.Handle(requests, m.Node.Self.ID)
	return &Seat{
		Env: env, Node: m.Node, Record: m.Record, View: &m.Keeper.View, Etcd: datastore.Etcd{Paths: m.Node.Paths},
		Others: looptest.Callers(requests), Links: &m.Keeper.Links, Peering: peering,
	}, peering
}

func TestNewcomerIsALearnerFirstAndOnlyOnceItReachesEveryVoter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := startServer(t, "a b n:learner")
		seat, peering := newcomer(t, "n:learner a b", &Usher{Node: r.Node, Roster: r.Roster, Client: r.etcd, Reaches: r.Presence.Connected})
		testkit.OK(t, seat.Record.Change(func(saved *state.Membership) { saved.Joining = true }))
		seated := make(chan []string, 1)
		go func() { seated <- testkit.Must(seat.take(t.Context())) }()

		peering.Set(map[string][]*link.Session{"a": {}})
		looptest.Pass(10*time.Second + time.Millisecond)
		testkit.Equal(t, looptest.Codes(seat.Env), []finding.Code{finding.PeerUnreachable})
		testkit.Equal(t, r.etcd.done(), nil)

		// It is the session that wakes it, and no timer.
		peering.Set(map[string][]*link.Session{"a": {}, "b": {}})
		synctest.Wait()
		testkit.Equal(t, len(seated), 1)
		testkit.Equal(t, <-seated, []string{"a", "b", "n"})

		etcd := &fakeChild{}
		testkit.Go(t, func(ctx context.Context) { seat.Run(ctx, etcd) })
		looptest.Pass(time.Second)
		testkit.Equal(t, seat.Voting().Get(), false)
		etcd.status.Set(supervise.Status{Ready: true})
		synctest.Wait()
		testkit.Equal(t, r.etcd.done(), []string{"add n", "promote n"})
		testkit.Equal(t, seat.Voting().Get() && !seat.Record.Get().Joining && r.Roster.Latest.Get().Members["n"].Voter, true)
	})
}

func TestLostDataIsGivenUpOnlyIfOthersCanRefillIt(t *testing.T) {
	for servers, fix := range map[string]string{"a": "muster backup restore", "a b": "muster recover --supersede", "a b c": ""} {
		seat, _ := newcomer(t, servers, &Usher{})
		err := seat.giveUpData(errors.New("etcd's data is gone"))
		testkit.Equal(t, seat.Record.Get().Joining, fix == "")
		if fix != "" {
			testkit.Contains(t, finding.From(err).Fix, fix)
		}
	}
}
