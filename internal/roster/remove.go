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
	return finding.New(finding.NodeRemoved, "%q was removed from the cluster", m.Name).
		With("when", "%s", clock.Stamp(m.Removal.At)).With("why", "%s", m.Removal.Reason)
}

// CheckRemoval refuses to remove a server that the cluster cannot do without.
func (s *State) CheckRemoval(member *Member, _ Presence) error {
	if member.Role == Server && len(s.Servers()) == 1 {
		return finding.New(finding.QuorumAtRisk, "%q is the cluster's only server", member.Name).
			WithFix("to end the whole cluster, reset each of its machines")
	}
	return nil
}

// Remove turns an active member into a tombstone. It may be repeated.
func (s *State) Remove(id, reason string, now time.Time, presence Presence) error {
	member := s.Members[id]
	if member == nil || member.Phase != Active {
		return nil
	}
	if err := s.CheckRemoval(member, presence); err != nil {
		return err
	}
	s.Edit(id, func(m *Member) {
		m.Phase, m.Removal = Removed, &Removal{At: now, Reason: reason}
		m.Labels, m.Taints, m.Hardware, m.Blocked = nil, nil, "", nil
	})
	return nil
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

// Sweep forgets expired reservations, and the oldest tombstones over the limit.
func (s *State) Sweep(now time.Time) {
	for _, member := range s.In(Reserved) {
		if now.Sub(member.Joined).Abs() >= ReservationLifetime {
			delete(s.Members, member.ID)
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
