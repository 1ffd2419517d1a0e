package roster

import (
	"slices"
	"time"

	"muster/internal/clock"
	"muster/internal/finding"
)

// MaxTombstones bounds the removed members that are remembered. A key whose
// tombstone is gone stays out all the same; it only cannot be told why.
const MaxTombstones = 2000

// RemovedFinding tells a removed member when and why.
func (m *Member) RemovedFinding() *finding.Finding {
	removed := finding.New(finding.NodeRemoved, "%q was removed from the cluster", m.Name).
		With("when", "%s", clock.Stamp(m.Removal.At)).With("why", "%s", m.Removal.Reason)
	if m.Role == Server {
		return removed.WithFix("to have it back as a server: on a server, run %s; then here, %s",
			finding.Command("muster", "token", "create", "--role", "server"), finding.Command("muster", "rejoin", "--token", "TOKEN"))
	}
	return removed
}

// Remove ends an active member. It may be repeated. A voter that is connected is
// only marked as leaving: cutting it off while it still counts could cost the
// quorum that its removal from etcd needs. Bury finishes that.
func (s *State) Remove(id, reason string, now time.Time, presence Presence) error {
	member := s.Members[id]
	if member == nil || member.Phase != Active {
		return nil
	}
	if member.Leaving != "" {
		if member.Leaving == Demoted {
			s.Edit(id, func(m *Member) { m.Leaving = reason })
		}
		return nil
	}
	if err := s.CheckRemoval(member, presence); err != nil {
		return err
	}
	if member.Voter && presence.Connected(id) {
		s.Edit(id, func(m *Member) { m.Leaving = reason })
	} else {
		s.Bury(id, reason, now)
	}
	return nil
}

// Left is the reason of a member that asked to go, and wipes itself afterwards.
const Left = "it left the cluster"

// Bury turns an active member into a tombstone, or one that is Demoted into an agent, with no check.
func (s *State) Bury(id, reason string, now time.Time) {
	member := s.Members[id]
	if member == nil || member.Phase != Active {
		return
	}
	if reason == Demoted {
		s.finishDemotion(id, now)
		return
	}
	if member.Role == Server && reason != Left {
		s.exposeKeys(member.Name)
	}
	s.entomb(id, reason, now)
}

// displace buries the last holder of a name. On the same hardware, its keys are either gone or still a server's.
func (s *State) displace(holder, successor *Member, now time.Time) {
	reason := "replaced by a machine at " + successor.Addresses[0].String()
	if holder.Hardware != "" && holder.Hardware == successor.Hardware && holder.Role == successor.Role {
		s.entomb(holder.ID, reason, now)
	} else {
		s.Bury(holder.ID, reason, now)
	}
}

func (s *State) entomb(id, reason string, now time.Time) {
	s.Edit(id, func(m *Member) {
		if m.Phase == Active {
			m.Phase, m.Removal = Removed, &Removal{At: now, Reason: reason}
			m.Labels, m.Taints, m.Hardware, m.Blocked, m.Leaving, m.Voter = nil, nil, "", nil, "", false
		}
	})
}

// AllowReplacement lets the next machine that asks take an offline member's name.
func (s *State) AllowReplacement(member *Member, connected bool, presence Presence) error {
	if connected {
		return finding.New(finding.NameInUse, "%q is online, so nothing can take its place", member.Name).
			WithFix("switch that machine off first, or run %s", finding.Command("muster", "node", "remove", member.Name))
	}
	if err := s.CheckRemoval(member, presence); err != nil {
		return err
	}
	s.Edit(member.ID, func(m *Member) { m.Replaceable = true })
	return nil
}

// Uncleaned returns a removed holder of the name whose Node or pods may still
// exist, or nil. While there is one, the name's new holder gets no certificate.
func (s *State) Uncleaned(name string) *Member {
	for _, member := range s.Members {
		if member.Phase == Removed && member.Name == name && !member.Removal.Cleaned {
			return member
		}
	}
	return nil
}

// Sweep forgets expired reservations, and the oldest tombstones over the limit. A server
// that left, and has not said in time that it wiped its keys, is taken to have them.
func (s *State) Sweep(now time.Time) {
	for _, member := range s.In(Reserved) {
		if now.Sub(member.Joined).Abs() >= ReservationLifetime {
			delete(s.Members, member.ID)
		}
	}
	for _, member := range s.Members {
		if member.OwesFarewell() && now.Sub(member.departure().At).Abs() >= wipePatience {
			s.Farewell(member.ID, KeysKept)
		}
	}
	tombstones := slices.DeleteFunc(s.In(Removed), func(m *Member) bool { return !m.Removal.Cleaned })
	slices.SortFunc(tombstones, func(a, b *Member) int { return b.Removal.At.Compare(a.Removal.At) })
	for _, member := range tombstones[min(len(tombstones), MaxTombstones):] {
		delete(s.Members, member.ID)
	}
}

// NodeDeleted removes the member whose Node is gone. The ID is only a hint from
// the Node's annotation, which covers a Node that was deleted before its UID was
// recorded. A server that cannot be spared stays, and gets a new Node.
func (s *State) NodeDeleted(id, uid string, now time.Time, presence Presence) {
	for _, member := range s.In(Active) {
		if member.NodeUID == uid || (member.ID == id && member.NodeUID == "") {
			if s.Remove(member.ID, "its Node was deleted from Kubernetes", now, presence) != nil {
				s.Edit(member.ID, func(m *Member) { m.NodeUID = "" })
			}
		}
	}
}
