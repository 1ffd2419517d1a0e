package node

import (
	"context"
	"errors"
	"fmt"
	"time"

	"muster/internal/clock"
	"muster/internal/finding"
	"muster/internal/kube"
	"muster/internal/latest"
	"muster/internal/pake"
	"muster/internal/pki"
	"muster/internal/roster"
	"muster/internal/state"
)

func (s *server) awaitRoster(ctx context.Context) error {
	_, err := s.gated.Await(ctx, func(gated *roster.State) bool { return gated != nil })
	return err
}

// awaitRosterBriefly is for commands: it waits out an ordinary start, and not a lost quorum.
func (s *server) awaitRosterBriefly(ctx context.Context) error {
	const ordinaryStart = 30 * time.Second
	ctx, cancel := context.WithDeadline(ctx, s.started.Add(ordinaryStart))
	defer cancel()
	return s.awaitRoster(ctx)
}

// openRoster seeds a new cluster's roster, and lays over it the settings that may change.
func (s *server) openRoster(ctx context.Context) error {
	membership := s.remembered()
	secrets, err := s.plan.sharedSecrets()
	if err != nil {
		return err
	}
	departed := s.paths.LoadDeparted()
	var recalled []string
	open := func(members *roster.State) error {
		if members.Cluster == nil && membership.Founder != nil {
			members.Found(membership.Cluster, *membership.Founder)
		}
		if members.Cluster == nil {
			return s.withRestoreFix(state.Damaged(s.paths.Etcd(), errors.New("it holds no roster")))
		}
		if membership.Restoration != nil {
			members.Restore(*membership.Restoration, clock.Now())
		}
		if members.Cluster.ID != membership.Cluster.ID {
			found := pki.Stamp{ClusterID: members.Cluster.ID, Founded: members.Cluster.Founded}
			return state.OtherCluster(s.paths.Etcd(), found, membership.Stamp().String()).WithFix("put this cluster's own folder back")
		}
		if members.Cluster.Generation.ID != membership.Cluster.Generation.ID {
			return finding.New(finding.StateOtherCluster, "%s is of another generation of the cluster than this server", s.paths.Etcd()).
				WithFix("put this generation's own folder back; to return to earlier data, restore a backup")
		}
		recalled = members.Recall(departed, s.presence)
		members.Withdraw(membership.Remembered.Given.Withdrawn)
		members.Adjust(s.plan.givenSettings())
		return s.setSharedSecrets(members, secrets)
	}
	if err := untilQuorum(ctx, func(ctx context.Context) error { return s.update(ctx, open) }); err != nil {
		return err
	}
	if len(recalled) > 0 {
		s.log.Info(fmt.Sprintf("%v had been removed since the backup, and stay out", recalled))
	}
	return s.remember(func(saved *state.Membership) {
		saved.Founder, saved.Restoration, saved.Confirmed, saved.Remembered.Given.Withdrawn = nil, nil, true, nil
	})
}

// untilQuorum repeats a step for as long as the lack of a quorum, or a queue for it, is what stops it.
func untilQuorum(ctx context.Context, step func(context.Context) error) error {
	for {
		if err := step(ctx); !roster.Delayed(err) || !latest.Sleep(ctx, firstRepairRetry) {
			return err
		}
	}
}

func (s *server) saveDeparted(context.Context) error {
	return state.WriteJSON(s.paths.Departed(), s.roster.Latest.Get().Departed())
}

// setSharedSecrets stores a verifier for each secret that is new. One that has
// been revoked stays revoked for as long as the settings repeat it.
func (s *server) setSharedSecrets(members *roster.State, secrets map[string]string) error {
	for id, secret := range secrets {
		if stored := members.Tokens[id]; stored != nil && pake.Matches(stored.Verifier, secret) {
			continue
		}
		if _, err := compareSecrets(members, secrets); err != nil {
			return err
		}
		verifier, err := pake.Register(secret)
		if err != nil {
			return err
		}
		record := roster.Token{ID: id, Verifier: verifier, Created: clock.Now()}
		if id == roster.SharedForAgents {
			record.Role = roster.Agent
		}
		if err := members.AddToken(record); err != nil {
			return err
		}
	}
	return nil
}

func (s *server) writeGate(context.Context) error {
	members := s.roster.Latest.Get()
	if err := kube.WriteGate(s.paths, members, s.presence, clock.Now()); err != nil {
		return err
	}
	s.gated.Set(members)
	return nil
}

// update runs a transaction on the roster.
func (s *server) update(ctx context.Context, change func(*roster.State) error) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return s.roster.Update(ctx, change)
}

func (s *server) sweep(ctx context.Context) error {
	err := s.update(ctx, func(members *roster.State) error {
		members.Sweep(clock.Now())
		return nil
	})
	members := s.roster.Latest.Get().Members
	belongs := func(id string) bool { return members[id] != nil && members[id].Phase != roster.Removed }
	s.presence.Retain(belongs)
	for id := range s.vitals.Range {
		if !belongs(id.(string)) {
			s.vitals.Delete(id)
		}
	}
	return passing(err)
}
