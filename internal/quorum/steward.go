package quorum

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"muster/internal/clock"
	"muster/internal/datastore"
	"muster/internal/latest"
	"muster/internal/loop"
	"muster/internal/plan"
	"muster/internal/roster"
)

const stewardInterval = 500 * time.Millisecond

// Steward is how a server knows who leads etcd. On the leader, and so on one server at a time,
// it keeps etcd's membership in step with the roster.
type Steward struct {
	Env      *loop.Env
	Node     *plan.Node
	Roster   *roster.Store
	Client   Client
	Votes    *Votes
	Presence roster.Presence

	lead         latest.Value[roster.Lead]
	lastReviewed time.Time
	reviewed     *roster.State
	missingSince map[string]time.Time
}

// Lead has no leader while this server sees none, and before Run.
func (s *Steward) Lead() latest.View[roster.Lead] { return &s.lead }

// Run needs the roster to be open, and returns when ctx ends.
func (s *Steward) Run(ctx context.Context) {
	s.Env.Keep(ctx, loop.New("etcd's members", stewardInterval, s.step, &s.Roster.Latest, s.Votes.Sessions, s.Votes.Conditions()))
}

func (s *Steward) setLeader(id string, term uint64) {
	latest.Change(&s.lead, roster.Lead{Leader: id, Term: term, Own: id == s.Node.Self.ID})
}

func (s *Steward) loseLeader() { s.setLeader("", s.lead.Get().Term) }

func (s *Steward) step(parent context.Context) error {
	members := s.Roster.Latest.Get()
	if len(members.Servers()) == 1 && members == s.reviewed && s.lead.Get().Leader != "" && s.Votes.Conditions().Get()[s.Node.Self.ID] == datastore.Serving {
		return nil
	}
	ctx, cancel := context.WithTimeout(parent, etcdTimeout)
	defer cancel()
	status, err := s.Client.Status(ctx)
	if err != nil || status.Leader == 0 {
		s.loseLeader()
		return nil
	}
	s.takeAttendance(members)
	// On a server without etcd, the status is that of another's.
	leads := status.Leads() && !s.Node.Self.NoEtcd
	settled := members == s.reviewed && time.Since(s.lastReviewed) < datastore.LearnerPatience/4
	if s.lead.Get().Leader != "" && status.Term == s.lead.Get().Term && (!leads || settled) {
		return nil
	}
	if !leads && s.lead.Get().Own {
		s.loseLeader()
	}
	seats, err := s.Client.Seats(ctx)
	if err != nil {
		s.loseLeader()
		return nil
	}
	for _, seat := range seats {
		if seat.EtcdID == status.Leader {
			s.setLeader(seat.MemberID, status.Term)
		}
	}
	if !leads {
		return nil
	}
	if members, err = s.Roster.Current(ctx); err != nil {
		return loop.Symptom(err)
	}
	next := datastore.NextStep(seats, members, s.Node.Self.ID, s.absence, s.Votes.Works)
	if next.RestsOnVotes() {
		s.Votes.Examine(parent, seats.Voters())
		next = datastore.NextStep(seats, members, s.Node.Self.ID, s.absence, s.Votes.Works)
	}
	if next.Action == datastore.Nothing {
		s.reviewed, s.lastReviewed = members, time.Now()
	}
	return loop.SymptomOf(s.take(parent, next, members), roster.Unavailable)
}

func (s *Steward) takeAttendance(members *roster.State) {
	missing := map[string]time.Time{}
	for _, server := range members.Servers() {
		if !s.Presence.Connected(server.ID) {
			if missing[server.ID] = s.missingSince[server.ID]; missing[server.ID].IsZero() {
				missing[server.ID] = time.Now()
			}
		}
	}
	s.missingSince = missing
}

func (s *Steward) absence(id string) time.Duration {
	if s.Presence.Connected(id) {
		return 0
	}
	if since, known := s.missingSince[id]; known {
		return max(time.Since(since), 1)
	}
	return 1
}

func (s *Steward) take(ctx context.Context, step datastore.Step, members *roster.State) error {
	ctx, cancel := context.WithTimeout(ctx, etcdTimeout)
	defer cancel()
	name := step.MemberID
	if member := members.Members[step.MemberID]; member != nil {
		name = member.Name
	}
	switch step.Action {
	case datastore.HandOver:
		s.Env.Log.Info("handing etcd's leadership to " + name)
		return s.Client.HandOver(ctx, step.Seat)
	case datastore.Unseat:
		s.Env.Log.Info(fmt.Sprintf("taking %s (%s) out of etcd", name, step.MemberID))
		return s.Client.Remove(ctx, step.Seat)
	case datastore.RecordVote:
		return recordVote(ctx, s.Roster, step.MemberID, step.Seat.EtcdID != 0 && !step.Seat.Learner)
	case datastore.Bury:
		return s.Roster.Change(ctx, func(members *roster.State) error {
			// A removal may have overtaken a demotion.
			if member := members.Members[step.MemberID]; member != nil {
				members.Bury(member.ID, cmp.Or(member.Leaving, step.Reason), clock.Now())
			}
			return nil
		})
	case datastore.Stay:
		s.Env.Log.Warn(name + " stays after all: without it, too few servers have a working etcd for a majority")
		return s.Roster.Change(ctx, func(members *roster.State) error {
			members.Edit(step.MemberID, func(m *roster.Member) { m.Leaving = "" })
			return nil
		})
	default:
		return nil
	}
}

// StepDown passes the leadership on, if this server has it and another can take it.
func (s *Steward) StepDown(ctx context.Context) error {
	if !s.lead.Get().Own || s.Votes.Count().Running() < 2 {
		return nil
	}
	seats, err := s.Client.Seats(ctx)
	for _, seat := range seats {
		if !seat.Learner && seat.MemberID != s.Node.Self.ID && s.Votes.Works(seat.MemberID) {
			return s.Client.HandOver(ctx, seat)
		}
	}
	return err
}
