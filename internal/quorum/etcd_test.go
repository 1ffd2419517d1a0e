package quorum

import (
	"context"
	"io"
	"slices"
	"sync"
	"testing"
	"time"

	"muster/internal/datastore"
	"muster/internal/latest"
	"muster/internal/loop"
	"muster/internal/loop/looptest"
	"muster/internal/plan/plantest"
	"muster/internal/supervise"
	"muster/internal/testkit"
)

// fakeEtcd is one cluster, as the member with the ID "a" sees it. A member's own ID in etcd is its place, from 1.
type fakeEtcd struct {
	mu      sync.Mutex
	status  datastore.Status
	seats   datastore.Seats
	dead    map[string]bool
	actions []string
}

func (e *fakeEtcd) edit(change func()) {
	e.mu.Lock()
	defer e.mu.Unlock()
	change()
}

func (e *fakeEtcd) act(action string, change func()) error {
	e.edit(func() {
		e.actions = append(e.actions, action)
		change()
	})
	return nil
}

func (e *fakeEtcd) done() (actions []string) {
	e.edit(func() { actions, e.actions = e.actions, nil })
	return actions
}

func (e *fakeEtcd) Status(context.Context) (status datastore.Status, err error) {
	e.edit(func() { status, err = e.status, map[bool]error{true: io.EOF}[e.dead["a"]] })
	return status, err
}

func (e *fakeEtcd) Seats(context.Context) (seats datastore.Seats, _ error) {
	e.edit(func() { seats = slices.Clone(e.seats) })
	return seats, nil
}

func (e *fakeEtcd) AddLearner(ctx context.Context, id string) (datastore.Seats, error) {
	_ = e.act("add "+id, func() { e.seats = append(e.seats, datastore.Seat{MemberID: id, EtcdID: 99, Learner: true}) })
	return e.Seats(ctx)
}

func (e *fakeEtcd) Promote(_ context.Context, seat datastore.Seat) error {
	return e.act("promote "+seat.MemberID, func() { e.seats[slices.Index(e.seats, seat)].Learner = false })
}

func (e *fakeEtcd) Remove(_ context.Context, seat datastore.Seat) error {
	return e.act("remove "+seat.MemberID, func() { e.seats = slices.DeleteFunc(e.seats, func(other datastore.Seat) bool { return other == seat }) })
}

func (e *fakeEtcd) HandOver(_ context.Context, to datastore.Seat) error {
	return e.act("hand over to "+to.MemberID, func() { e.status.Leader, e.status.Term = to.EtcdID, e.status.Term+1 })
}

func (e *fakeEtcd) Syncs(context.Context) (datastore.Syncs, error) { return datastore.Syncs{}, nil }

func (e *fakeEtcd) MakeRoom(context.Context, datastore.Status) error {
	return e.act("make room", func() { e.status.Full = false })
}

func (e *fakeEtcd) Defragment(ctx context.Context, before func(context.Context) error) error {
	if err := before(ctx); err != nil {
		return err
	}
	return e.act("defragment", func() { e.status.Size = e.status.InUse })
}

func (e *fakeEtcd) examine(_ context.Context, id string) (condition datastore.Condition) {
	e.edit(func() {
		condition = map[bool]datastore.Condition{false: datastore.Serving, true: datastore.Down}[e.dead[id]]
	})
	return condition
}

// running is the server "a", which leads, with its Votes and its Steward at work.
type running struct {
	plantest.Member
	env     *loop.Env
	etcd    *fakeEtcd
	votes   *Votes
	steward *Steward
}

func startServer(t *testing.T, servers string) running {
	r := running{Member: plantest.First(t, servers), etcd: &fakeEtcd{status: datastore.Status{EtcdID: 1, Leader: 1, Term: 2}, dead: map[string]bool{}}}
	r.env, _ = looptest.Env(t)
	for i, server := range r.Roster.Latest.Get().Servers() {
		if server.Voter {
			r.etcd.seats = append(r.etcd.seats, datastore.Seat{MemberID: server.ID, EtcdID: uint64(i + 1), Started: true})
		}
	}
	r.steward = &Steward{Env: r.env, Node: r.Node, Roster: r.Roster, Client: r.etcd, Presence: r.Presence}
	r.votes = &Votes{
		Env: r.env, Node: r.Node, Record: r.Record, View: &r.Keeper.View, Lead: r.steward.Lead(),
		Reaches: r.Presence.Connected, Sessions: &latest.Value[bool]{}, Probe: r.etcd.examine,
	}
	r.steward.Votes = r.votes
	var process latest.Value[supervise.Status]
	process.Set(supervise.Status{Ready: true})
	testkit.Go(t, func(ctx context.Context) { r.votes.Run(ctx, &process) })
	testkit.Go(t, r.steward.Run)
	looptest.Pass(time.Minute)
	return r
}

func (r running) kill(id string, dead bool) {
	r.etcd.edit(func() { r.etcd.dead[id] = dead })
	looptest.Pass(10 * time.Second)
}
