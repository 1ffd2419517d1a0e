package quorum

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"muster/internal/backup"
	"muster/internal/clock"
	"muster/internal/datastore"
	"muster/internal/finding"
	"muster/internal/host"
	"muster/internal/join"
	"muster/internal/latest"
	"muster/internal/link"
	"muster/internal/loop"
	"muster/internal/plan"
	"muster/internal/protocol"
	"muster/internal/roster"
	"muster/internal/state"
	"muster/internal/supervise"
	"muster/internal/wire"
)

const (
	// After this many quick exits in a row, etcd's files are checked. Checking
	// sooner would mistake the ordinary traces of a crash for damage.
	exitsBeforeCheck = 3
	quickExit        = 15 * time.Second
)

// Seat runs this server's etcd, and gets it a vote: as a newcomer, or again after its data is lost.
type Seat struct {
	Env    *loop.Env
	Node   *plan.Node
	Record *state.Record
	View   latest.View[join.View]
	Etcd   datastore.Etcd
	// Others returns the other servers that this one is attached to, and Links signals when they change.
	Others func() []wire.Caller
	Links  latest.Signal
	// Peering holds the sessions that carry etcd's traffic, by server ID.
	Peering latest.View[map[string][]*link.Session]

	voting latest.Value[bool]
	// fresh is set each time that etcd is about to start as a new learner.
	fresh latest.Value[bool]
	// initial are etcd's members for such a start.
	initial    []string
	lastStart  time.Time
	quickExits int
}

// Child is a supervise.Child.
type Child interface {
	Status() latest.View[supervise.Status]
	Restart()
}

// Voting is set once this server has a vote.
func (s *Seat) Voting() latest.View[bool] { return &s.voting }

// Process has it settled, before each of etcd's starts, whether that keeps its data and its seat.
func (s *Seat) Process(program string, client *datastore.Client) supervise.Process {
	process := s.Etcd.Process(program, client)
	process.LateArgs = func() []string { return s.Etcd.InitialCluster(s.initial) }
	process.Prepare = func(ctx context.Context) error { return s.prepare(ctx, program) }
	return process
}

// Run looks after the child that was started from Process, until ctx ends.
func (s *Seat) Run(ctx context.Context, etcd Child) {
	s.Env.Keep(ctx,
		loop.New("vote", time.Hour, func(ctx context.Context) error { return s.claimVote(ctx, etcd) }, etcd.Status()),
		loop.New("learner", time.Hour, func(ctx context.Context) error { return s.hurryLearner(ctx, etcd) }, &s.fresh),
	)
}

func (s *Seat) prepare(ctx context.Context, program string) (err error) {
	if s.quickExits++; time.Since(s.lastStart) > quickExit {
		s.quickExits = 0
	}
	defer func() { s.lastStart = time.Now() }()
	membership := s.Record.Get()
	var damage error
	switch {
	case membership.Founder != nil:
		return nil
	case !s.Etcd.HasData() && !membership.Joining:
		damage = errors.New("etcd's data is gone")
	case s.Etcd.HasData() && s.quickExits >= exitsBeforeCheck:
		// etcd exits on a full or read-only disk too, and its check would then fail on sound data.
		if err := cmp.Or(host.DiskFull(s.Node.Paths.Data), s.Etcd.CheckWritable()); err != nil {
			return err
		}
		damage = s.Etcd.Check(ctx, program)
	}
	if damage != nil {
		if err := s.giveUpData(damage); err != nil {
			return err
		}
	}
	if s.initial = nil; s.Record.Get().Joining {
		s.initial, err = s.take(ctx)
	}
	latest.Change(&s.fresh, s.initial != nil)
	return err
}

// giveUpData sets damaged data aside, if there are other servers to refill it from.
func (s *Seat) giveUpData(damage error) error {
	damaged := state.Damaged(s.Node.Paths.Etcd(), damage)
	others := roster.Count(s.View.Get().Servers(s.Node.Self.ID), func(id string) bool { return s.Peering.Get()[id] != nil })
	switch {
	case s.Record.Get().Joining:
	case others.Voters == 0:
		return backup.WithRestoreFix(s.Node.Config, s.Record.Get().Cluster.ID, damaged)
	case others.Voters == 1:
		return damaged.WithFix("the cluster has no majority without it: run %s on the other server, and this one refills from that",
			finding.Command("muster", "recover", "--supersede"))
	}
	if err := s.Record.Change(func(saved *state.Membership) { saved.Joining = true }); err != nil {
		return err
	}
	aside, err := s.Node.Paths.SetAside(clock.Now(), s.Node.Paths.Etcd())
	s.Env.Board.Set("etcd's data", damaged.With("set aside", "%s", aside).WithFix("nothing: this server refills from the others"))
	return err
}

// take returns etcd's members if this server is to start afresh as a learner, and nil if it keeps its data.
func (s *Seat) take(ctx context.Context) ([]string, error) {
	defer s.Env.Board.Set("seat", nil)
	for began := time.Now(); ; {
		changes := []<-chan struct{}{s.Links.Changed(), s.Peering.Changed()}
		request := protocol.SeatRequest{HasData: s.Etcd.HasData(), Reaches: slices.Collect(maps.Keys(s.Peering.Get()))}
		reply, err := protocol.Seat.AskAny(ctx, s.Others(), request)
		overdue, pause := time.Since(began) > peeringGrace, time.Second
		switch {
		case err == nil && len(reply.Members) > 0:
			_, err := s.Node.Paths.SetAside(clock.Now(), s.Node.Paths.Etcd())
			return reply.Members, err
		case err == nil && !reply.Wait:
			return nil, nil
		case err == nil:
			// It is etcd that says "not yet", and it never says when.
			pause = loop.FirstRetry
		case request.HasData && overdue:
			// It may have been promoted just before a crash, and then the others have no quorum without it.
			return nil, nil
		case overdue && !errors.Is(err, protocol.ErrNoLink):
			s.Env.Board.Set("seat", err)
		}
		if !latest.Sleep(ctx, pause, changes...) {
			return nil, ctx.Err()
		}
	}
}

// hurryLearner restarts a new etcd member, once, if it stalls after its snapshot.
// A member announces itself through raft and serves only when it has applied that
// entry. If the leader's snapshot already holds the entry it is never applied, and
// etcd waits out a timeout of 8 s before it announces itself again.
func (s *Seat) hurryLearner(parent context.Context, etcd Child) error {
	const ordinaryCatchUp = 400 * time.Millisecond
	if !s.fresh.Get() {
		return nil
	}
	starting, cancel := latest.Until(parent, etcd.Status(), func(status supervise.Status) bool { return status.Ready })
	defer cancel()
	if s.Etcd.AwaitSnapshot(starting) == nil && latest.Sleep(starting, ordinaryCatchUp) {
		etcd.Restart()
	}
	return nil
}

// claimVote asks for this server's promotion once its etcd is running as a learner.
func (s *Seat) claimVote(ctx context.Context, etcd Child) error {
	for s.Record.Get().Joining && etcd.Status().Get().Ready {
		reply, err := protocol.Promote.AskAny(ctx, s.Others(), wire.None{})
		if err != nil {
			return loop.SymptomOf(err, protocol.Unanswered)
		}
		if !reply.Wait {
			s.Env.Board.Set("etcd's data", nil)
			s.Env.Progress("this server has its vote in etcd")
			if err := s.Record.Change(func(saved *state.Membership) { saved.Joining = false }); err != nil {
				return err
			}
			// Only etcd's leader knows when a learner has caught up, and it tells nobody.
		} else if !latest.Sleep(ctx, loop.PollInterval) {
			return nil
		}
	}
	s.voting.Set(!s.Record.Get().Joining)
	return nil
}
