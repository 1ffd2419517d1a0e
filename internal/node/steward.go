package node

import (
	"context"
	"fmt"
	"time"

	"muster/internal/clock"
	"muster/internal/datastore"
	"muster/internal/roster"
)

const (
	stewardInterval = 500 * time.Millisecond
	// etcdTimeout is longer than an election.
	etcdTimeout = 4 * time.Second
)

// steward follows who leads etcd. On the leader, and so on one server at a time,
// it keeps etcd's membership in step with the roster.
type steward struct {
	*server
	lastReviewed time.Time
	reviewed     *roster.State
	missingSince map[string]time.Time
}

func (s *steward) step(parent context.Context) error {
	members := s.roster.Latest.Get()
	if len(members.Servers()) == 1 && members == s.reviewed && s.leader.Get() != "" && s.conditions.Get()[s.self.ID] == datastore.Serving {
		return nil
	}
	ctx, cancel := context.WithTimeout(parent, etcdTimeout)
	defer cancel()
	status, err := s.etcdClient.Status(ctx)
	if err != nil || status.Leader == 0 {
		s.setLeader("")
		return nil
	}
	s.takeAttendance(members)
	// On a server without etcd, the status is that of another's.
	leads := status.Leads() && !s.self.NoEtcd
	settled := members == s.reviewed && time.Since(s.lastReviewed) < datastore.LearnerPatience/4
	if s.leader.Get() != "" && status.Term == s.term.Load() && (!leads || settled) {
		return nil
	}
	if !leads && s.leader.Get() == s.self.ID {
		s.setLeader("")
	}
	seats, err := s.etcdClient.Seats(ctx)
	if err != nil {
		s.setLeader("")
		return nil
	}
	for _, seat := range seats {
		if seat.EtcdID == status.Leader {
			s.setLeader(seat.MemberID)
			s.term.Store(status.Term)
		}
	}
	if !leads {
		return nil
	}
	if members, err = s.roster.Current(ctx); err != nil {
		return passing(err)
	}
	next := datastore.NextStep(seats, members, s.self.ID, s.absence, s.works)
	if next.RestsOnVotes() {
		s.examine(parent, seats.Voters())
		next = datastore.NextStep(seats, members, s.self.ID, s.absence, s.works)
	}
	if next.Action == datastore.Nothing {
		s.reviewed, s.lastReviewed = members, time.Now()
	}
	return passing(s.take(parent, next, members))
}

func (s *steward) setLeader(id string) {
	if s.leader.Get() != id {
		s.leader.Set(id)
	}
}

func (s *steward) takeAttendance(members *roster.State) {
	missing := map[string]time.Time{}
	for _, server := range members.Servers() {
		if !s.presence.Connected(server.ID) {
			if missing[server.ID] = s.missingSince[server.ID]; missing[server.ID].IsZero() {
				missing[server.ID] = time.Now()
			}
		}
	}
	s.missingSince = missing
}

func (s *steward) absence(id string) time.Duration {
	if s.presence.Connected(id) {
		return 0
	}
	if since, known := s.missingSince[id]; known {
		return max(time.Since(since), 1)
	}
	return 1
}

func (s *steward) take(ctx context.Context, step datastore.Step, members *roster.State) error {
	ctx, cancel := context.WithTimeout(ctx, etcdTimeout)
	defer cancel()
	name := step.MemberID
	if member := members.Members[step.MemberID]; member != nil {
		name = member.Name
	}
	switch step.Action {
	case datastore.HandOver:
		s.log.Info("handing etcd's leadership to " + name)
		return s.etcdClient.HandOver(ctx, step.Seat)
	case datastore.Unseat:
		s.log.Info(fmt.Sprintf("taking %s (%s) out of etcd", name, step.MemberID))
		return s.etcdClient.Remove(ctx, step.Seat)
	case datastore.RecordVote:
		return s.recordVote(ctx, step.MemberID, step.Seat.EtcdID != 0 && !step.Seat.Learner)
	case datastore.Bury:
		return s.update(ctx, func(members *roster.State) error {
			members.Bury(step.MemberID, step.Reason, clock.Now())
			return nil
		})
	case datastore.Stay:
		s.log.Warn(name + " stays after all: without it, too few servers have a working etcd for a majority")
		return s.update(ctx, func(members *roster.State) error {
			members.Edit(step.MemberID, func(m *roster.Member) { m.Leaving = "" })
			return nil
		})
	default:
		return nil
	}
}

// stepDown passes the leadership on, if this server has it and another can take it.
func (s *server) stepDown(ctx context.Context) error {
	if s.leader.Get() != s.self.ID || s.quorum().Running() < 2 {
		return nil
	}
	seats, err := s.etcdClient.Seats(ctx)
	for _, seat := range seats {
		if !seat.Learner && seat.MemberID != s.self.ID && s.works(seat.MemberID) {
			return s.etcdClient.HandOver(ctx, seat)
		}
	}
	return err
}
