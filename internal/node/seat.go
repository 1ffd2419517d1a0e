package node

import (
	"cmp"
	"context"
	"errors"
	"time"

	"muster/internal/clock"
	"muster/internal/finding"
	"muster/internal/latest"
	"muster/internal/roster"
	"muster/internal/state"
	"muster/internal/supervise"
)

// What a server that is joining asks of one that has joined. The newcomer drives
// every step, so one that has died is never given a vote.
const (
	typeSecrets = "secrets"
	typeSeat    = "seat"
	typePromote = "promote"
)

const (
	// meshGrace is how long a newcomer may take to reach the other servers before that is a finding.
	meshGrace = 5 * time.Second
	// After this many quick exits in a row, etcd's files are checked. Checking
	// sooner would mistake the ordinary traces of a crash for damage.
	exitsBeforeCheck = 3
	quickExit        = 15 * time.Second
)

type seatRequest struct {
	HasData bool `json:"hasData"`
	// Reaches lists the servers that the newcomer has a session with.
	Reaches []string `json:"reaches"`
}

// seatReply says "not yet" by Wait, and "carry on with your data" by having no Members.
type seatReply struct {
	Wait    bool     `json:"wait,omitempty"`
	Members []string `json:"members,omitempty"`
}

// callAnother asks the other servers in turn, until one gives an answer that is not about its own trouble.
func (s *server) callAnother(ctx context.Context, messageType string, request, reply any) error {
	err := errNoLink
	for _, current := range s.keeper.Links.Get() {
		if current.ServerID == s.self.ID {
			continue
		}
		ctx, cancel := context.WithTimeout(ctx, callTimeout)
		err = current.Session.Call(ctx, messageType, request, reply)
		cancel()
		if err == nil || finding.Is(err, finding.PeerUnreachable) {
			break
		}
	}
	return err
}

// startEtcd runs etcd, and settles before each of its starts whether it keeps its data and its seat.
func (s *server) startEtcd(program string) *supervise.Child {
	var child latest.Value[*supervise.Child]
	process := s.etcd.Process(program, s.etcdClient)
	var initial []string
	var lastStart time.Time
	quickExits := 0
	process.LateArgs = func() []string { return s.etcd.InitialCluster(initial) }
	process.Prepare = func(ctx context.Context) (err error) {
		if quickExits++; time.Since(lastStart) > quickExit {
			quickExits = 0
		}
		defer func() { lastStart = time.Now() }()
		membership := s.remembered()
		var damage error
		switch {
		case membership.Founder != nil:
			return nil
		case !s.etcd.HasData() && !membership.Joining:
			damage = errors.New("etcd's data is gone")
		case s.etcd.HasData() && quickExits >= exitsBeforeCheck:
			// etcd exits on a full or read-only disk too, and its check would then fail on sound data.
			if err := cmp.Or(s.diskFull(), s.etcd.CheckWritable()); err != nil {
				return err
			}
			damage = s.etcd.Check(ctx, program)
		}
		if damage != nil {
			if err := s.giveUpData(damage); err != nil {
				return err
			}
		}
		if initial = nil; s.remembered().Joining {
			initial, err = s.takeSeat(ctx)
		}
		if initial != nil {
			s.tasks.Go(func() {
				if etcd, err := child.Await(ctx, func(etcd *supervise.Child) bool { return etcd != nil }); err == nil {
					s.hurryLearner(ctx, etcd)
				}
			})
		}
		return err
	}
	child.Set(s.controlPlane.Start(process))
	return child.Get()
}

// giveUpData sets damaged data aside, if there are other servers to refill it from.
func (s *server) giveUpData(damage error) error {
	damaged := state.Damaged(s.paths.Etcd(), damage)
	others := roster.Count(s.keeper.View.Get().Servers(s.self.ID), s.mesh.Reaches)
	switch {
	case s.remembered().Joining:
	case others.Voters == 0:
		return s.withRestoreFix(damaged)
	case others.Voters == 1:
		return damaged.WithFix("the cluster has no majority without it: run %s on the other server, and this one refills from that",
			finding.Command("muster", "recover", "--supersede"))
	}
	if err := s.remember(func(saved *state.Membership) { saved.Joining = true }); err != nil {
		return err
	}
	aside, err := s.paths.SetAside(clock.Now(), s.paths.Etcd())
	s.board.Set("etcd's data", damaged.With("set aside", "%s", aside).WithFix("nothing: this server refills from the others"))
	return err
}

// takeSeat returns etcd's members if this server is to start afresh as a learner, and nil if it keeps its data.
func (s *server) takeSeat(ctx context.Context) ([]string, error) {
	defer s.board.Set("seat", nil)
	for began := time.Now(); ; {
		request := seatRequest{HasData: s.etcd.HasData()}
		for id := range s.mesh.Current() {
			request.Reaches = append(request.Reaches, id)
		}
		var reply seatReply
		err := s.callAnother(ctx, typeSeat, request, &reply)
		overdue := time.Since(began) > meshGrace
		switch {
		case err == nil && len(reply.Members) > 0:
			_, err := s.paths.SetAside(clock.Now(), s.paths.Etcd())
			return reply.Members, err
		case err == nil && !reply.Wait:
			return nil, nil
		case err != nil && request.HasData && overdue:
			// It may have been promoted just before a crash, and then the others have no quorum without it.
			return nil, nil
		case overdue && !errors.Is(err, errNoLink):
			s.board.Set("seat", err)
		}
		if !latest.Sleep(ctx, firstRepairRetry) {
			return nil, ctx.Err()
		}
	}
}

// hurryLearner restarts a new etcd member, once, if it stalls after its snapshot.
// A member announces itself through raft and serves only when it has applied that
// entry. If the leader's snapshot already holds the entry it is never applied, and
// etcd waits out a timeout of 8 s before it announces itself again.
func (s *server) hurryLearner(ctx context.Context, etcd *supervise.Child) {
	const ordinaryCatchUp = 400 * time.Millisecond
	for !s.etcd.HasAppliedSnapshot() {
		if etcd.State.Get().Ready || !latest.Sleep(ctx, pollInterval) {
			return
		}
	}
	if latest.Sleep(ctx, ordinaryCatchUp) && !etcd.State.Get().Ready {
		etcd.Restart()
	}
}

// claimVote asks for this server's promotion once its etcd is running as a learner.
func (s *server) claimVote(ctx context.Context, etcd *supervise.Child) error {
	for s.remembered().Joining && etcd.State.Get().Ready {
		var reply seatReply
		if err := s.callAnother(ctx, typePromote, nil, &reply); err != nil {
			return passing(err)
		}
		if !reply.Wait {
			s.board.Set("etcd's data", nil)
			s.progress("this server has its vote in etcd")
			if err := s.remember(func(saved *state.Membership) { saved.Joining = false }); err != nil {
				return err
			}
		} else if !latest.Sleep(ctx, pollInterval) {
			return nil
		}
	}
	s.voting.Set(!s.remembered().Joining)
	return nil
}
