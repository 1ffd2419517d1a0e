package admin

import (
	"context"
	"slices"
	"time"

	"muster/internal/addon/volumes"
	"muster/internal/api"
	"muster/internal/clock"
	"muster/internal/datastore"
	"muster/internal/doctor"
	"muster/internal/finding"
	"muster/internal/join"
	"muster/internal/latest"
	"muster/internal/loop"
	"muster/internal/plan"
	"muster/internal/protocol"
	"muster/internal/quorum"
	"muster/internal/roster"
	"muster/internal/wire"
)

// Members lists, removes and readmits them.
type Members struct {
	Env        *loop.Env
	Node       *plan.Node
	Roster     *roster.Store
	Gated      latest.View[*roster.State]
	Lead       latest.View[roster.Lead]
	Presence   *join.Presence
	Stragglers *join.Stragglers
	Peering    *join.Peering
	Reach      *protocol.Reach
	Votes      *quorum.Votes
	Client     quorum.Client
	Departures volumes.Departures
}

func (s *Members) handle(router wire.Router) {
	api.RemoveMember.Handle(router, s.remove)
	api.ReplaceMember.Handle(router, s.replace)
	api.Readmit.Handle(router, s.readmit)
	api.ProbeCluster.Handle(router, s.probe)
	api.ReadLog.Handle(router, s.readLog)
	api.GetFolders.Handle(router, s.folders)
	api.WeighRemoval.Handle(router, s.weighRemoval)
}

func (s *Members) list(ctx context.Context) api.Members {
	list := api.Members{Members: []api.Member{}, VotersDown: s.Votes.Count().Missing}
	online, seats := s.Reach.Online(ctx), s.seatsIfNeeded(ctx)
	for _, member := range s.Roster.Latest.Get().In(roster.Active) {
		described := api.Describe(member.Peer, slices.Contains(online, member.ID))
		seat, _ := seats.Of(member.ID)
		described.Learner, described.Leader = seat.Learner, member.ID == s.Lead.Get().Leader
		described.EtcdDown = member.Voter && s.Peering.Reaches(member.ID) && !s.Votes.Works(member.ID)
		described.Trouble = s.trouble(member, described.Online)
		described.Joined, described.LastSeen, described.Vitals = member.Joined, s.Presence.Seen(member.ID).UTC(), s.Presence.Vitals(member.ID)
		described.Replaceable = member.Replaceable
		list.Members = append(list.Members, described)
	}
	return list
}

// trouble is the first thing to mend on a member, or nil.
func (s *Members) trouble(member *roster.Member, online bool) *finding.Finding {
	if errs := finding.Errors(s.Presence.Findings(member.ID)); len(errs) > 0 {
		return errs[0]
	}
	if !online && !member.Kubeadm {
		return protocol.Offline(member, s.Presence.LastSeen(member.ID))
	}
	return nil
}

// seatsIfNeeded reads etcd's membership only while a server has no vote.
func (s *Members) seatsIfNeeded(ctx context.Context) (seats datastore.Seats) {
	if slices.ContainsFunc(s.Roster.Latest.Get().Servers(), func(server *roster.Member) bool { return !server.Voter && !server.NoEtcd }) {
		ctx, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		seats, _ = s.Client.Seats(ctx)
	}
	return seats
}

// findings returns what the other members report, and which of them are missing.
func (s *Members) findings(ctx context.Context) (findings []*finding.Finding) {
	members := s.Gated.Get()
	if members == nil {
		return nil
	}
	online := s.Reach.Online(ctx)
	// What every node says about the servers is said once, by this one.
	repeated := []finding.Code{finding.QuorumAtRisk, finding.KeysExposed, finding.RecoveryKeyUnsaved, finding.BackupFailed, finding.S3Unavailable, finding.RoleAwaited}
	own := s.Env.Board.Current()
	for _, straggler := range s.allStragglers(ctx) {
		findings = append(findings, straggler.Finding().AsWarning().SeenBy(s.Node.Self.Name))
	}
	if len(s.Votes.Count().Missing) > 0 {
		repeated = append(repeated, finding.PeerUnreachable, finding.StateOtherCluster)
	}
	for _, member := range members.In(roster.Active) {
		if member.ID == s.Node.Self.ID || member.Kubeadm {
			continue
		}
		reported := s.Presence.Findings(member.ID)
		if len(reported) == 0 && !member.Voter && !s.Presence.Online(member.ID) && !slices.Contains(online, member.ID) {
			findings = append(findings, protocol.Offline(member, s.Presence.LastSeen(member.ID)).SeenBy(s.Node.Self.Name))
		}
		first := len(findings)
		for _, f := range reported {
			same := func(mine *finding.Finding) bool { return mine.Code == f.Code && mine.Summary == f.Summary }
			if f.Severity == finding.Warning && (slices.Contains(repeated, f.Code) || f.Code == finding.CertificateExpiring && slices.ContainsFunc(own, same)) {
				continue
			}
			// A member speaks for itself alone, whatever its report claims.
			theirs := *f
			theirs.ObservedBy = member.Name
			if !slices.ContainsFunc(findings[first:], theirs.Same) {
				findings = append(findings, &theirs)
			}
		}
	}
	return findings
}

func (s *Members) change(ctx context.Context, name string, change func(*roster.State, *roster.Member) error) (changed api.Member, err error) {
	if member, err := s.Roster.Latest.Get().Find(name); err == nil && member.Role == roster.Server {
		s.Votes.Recount(ctx)
	}
	err = s.Roster.Change(ctx, func(members *roster.State) error {
		member, err := members.Find(name)
		if err != nil {
			return err
		}
		changed = api.Describe(member.Peer, false)
		return change(members, member)
	})
	return changed, err
}

// remove returns once the member's credentials are dead. It also gives its
// Node a moment to go, so that the next command does not find it.
func (s *Members) remove(ctx context.Context, name string) (api.Member, error) {
	removed, err := s.change(ctx, name, func(members *roster.State, member *roster.Member) error {
		return members.Remove(member.ID, "an administrator removed it, on "+s.Node.Self.Name, clock.Now(), s.Presence)
	})
	// A server that removes itself will not be there to see the end.
	if err != nil || removed.ID == s.Node.Self.ID {
		return removed, err
	}
	ctx, cancel := context.WithTimeout(ctx, protocol.CallTimeout)
	defer cancel()
	_, _ = s.Gated.Await(ctx, func(members *roster.State) bool {
		member := members.Members[removed.ID]
		return member == nil || (member.Removal != nil && member.Removal.Cleaned)
	})
	if member := s.Roster.Latest.Get().Members[removed.ID]; member != nil && member.Phase == roster.Active && member.Leaving == "" {
		return removed, s.Votes.Count().Explain(finding.New(finding.QuorumAtRisk, "%q stays after all: etcd's leader found that the others would have no majority", member.Name)).
			WithFix("bring the missing servers back, or remove them first")
	}
	return removed, nil
}

func (s *Members) replace(ctx context.Context, name string) (api.Member, error) {
	running := false
	if member, err := s.Roster.Latest.Get().Find(name); err == nil {
		_, elsewhere := s.Reach.SeenElsewhere(member.ID, "")
		running = s.Presence.Verify(member.ID) || elsewhere
	}
	return s.change(ctx, name, func(members *roster.State, member *roster.Member) error {
		return members.AllowReplacement(member, running, s.Presence)
	})
}

// diverted has a bare row for each other member that has reported its routing rules to be in the way.
func (s *Members) diverted() (rows []doctor.Row) {
	for _, id := range s.Presence.Attached() {
		for _, f := range s.Presence.Findings(id) {
			if member := s.Roster.Latest.Get().Members[id]; member != nil && id != s.Node.Self.ID && f.Code == finding.RouteDiverted {
				rows = append(rows, doctor.Row{Node: member.Name, Diverted: f})
			}
		}
	}
	return rows
}

// weighRemoval changes nothing.
func (s *Members) weighRemoval(ctx context.Context, name string) (api.Consequences, error) {
	members := s.Roster.Latest.Get()
	member, err := members.Find(name)
	if err != nil {
		return api.Consequences{}, err
	}
	if member.Role == roster.Server {
		s.Votes.Recount(ctx)
		// The arithmetic allows the removal of one of two that is dead, but etcd cannot agree on it without that one.
		if err := s.Votes.CheckQuorum(ctx); err != nil {
			return api.Consequences{}, err
		}
	}
	consequences, err := members.WeighRemoval(member, s.Presence)
	asking, cancel := context.WithTimeout(ctx, protocol.PeerTimeout)
	defer cancel()
	consequences = append(consequences, s.Departures.Weigh(asking, member, s.Presence.Connected(member.ID))...)
	return api.Consequences{Consequences: consequences}, err
}

func (s *Members) folders(ctx context.Context, name string) (folders protocol.NodeFolders, _ error) {
	member, err := s.Roster.Latest.Get().Find(name)
	if err != nil {
		return folders, err
	}
	err = s.Reach.Ask(ctx, member.ID, string(protocol.Folders), wire.None{}, &folders)
	return folders, loop.SymptomOf(err, protocol.Offline(member, s.Presence.LastSeen(member.ID)).AsError())
}
