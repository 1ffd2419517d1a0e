package roster

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"time"

	"muster/internal/finding"
	"muster/internal/pki"
)

// Restoration is what turns the roster of a backup, or of a lone survivor, into that of a new generation.
type Restoration struct {
	Cluster Cluster `json:"cluster"`
	// Self is the one server that has a vote afterwards.
	Self Member `json:"self"`
}

// Nobody is the Presence of a cluster that is not running.
type Nobody struct{}

// Online implements Presence.
func (Nobody) Online(string) bool { return false }

// Connected implements Presence.
func (Nobody) Connected(string) bool { return false }

// Works implements Presence.
func (Nobody) Works(string) bool { return false }

// LastSeen implements Presence.
func (Nobody) LastSeen(string) string { return "before the restore" }

// Rivals implements Presence.
func (Nobody) Rivals(string, string) bool { return false }

// Seat returns the record with which a machine is to serve the restored cluster.
// ranges are the pod ranges that it uses now, if any.
func (s *State) Seat(key pki.PublicKey, application Application, ranges []netip.Prefix, now time.Time) (Member, error) {
	if err := cmp.Or(CheckName(application.Name), CheckLabels(Server, application.Labels, application.Taints), s.Cluster.Settings.Conflict(application.Settings)); err != nil {
		return Member{}, err
	}
	var err error
	if application.Addresses, err = s.Cluster.Settings.Fit(application.Addresses, application.Networks); err != nil {
		return Member{}, err
	}
	self := *NewMember(key, application, now)
	if known := s.Members[self.ID]; known != nil && known.Phase == Active {
		self = *known
		self.Machine, self.Leaving, self.Replaceable, self.Displaced = application.Machine, "", false, false
	} else if self.PodCIDRs, err = s.rangesFor(self.Name, ranges, Nobody{}); err != nil {
		return Member{}, err
	}
	self.Phase, self.Voter = Active, true
	return self, nil
}

// rangesFor prefers the pod ranges that a machine has, which spares its pods, and then those of its name's holder.
func (s *State) rangesFor(name string, had []netip.Prefix, presence Presence) ([]netip.Prefix, error) {
	settings := s.Cluster.Settings
	taken := slices.ContainsFunc(slices.Collect(maps.Values(s.Members)), func(m *Member) bool {
		return m.Phase != Removed && m.Name != name && slices.Equal(m.PodCIDRs, had)
	})
	for index := 0; len(had) > 0 && !taken && index < settings.Capacity(); index++ {
		if slices.Equal(settings.Block(index), had) {
			return had, nil
		}
	}
	if holder := s.Named(name, Active); holder != nil {
		return holder.PodCIDRs, nil
	}
	return s.freeBlock(presence)
}

// Restore applies a Restoration, once. The other servers stay on the roster with
// no vote, and refill from this one when they return.
func (s *State) Restore(r Restoration, now time.Time) {
	if s.Cluster.Generation.ID == r.Cluster.Generation.ID {
		return
	}
	copied := s.Cluster.ID != r.Cluster.ID
	// Whoever restores may be going back to the binary from before an upgrade.
	r.Cluster.Upgrade = nil
	s.Cluster = &r.Cluster
	for _, member := range s.In(Reserved) {
		delete(s.Members, member.ID)
	}
	for _, member := range s.In(Active) {
		switch {
		case member.ID == r.Self.ID:
		case copied:
			s.entomb(member.ID, "it belongs to the cluster that this drill is a copy of", now)
		case member.Name == r.Self.Name:
			s.displace(member, &r.Self, now)
		case member.Leaving != "":
			s.Bury(member.ID, member.Leaving, now)
		case member.Role == Server:
			s.Edit(member.ID, func(m *Member) { m.Voter, m.Displaced = false, !m.NoEtcd })
		}
	}
	if copied {
		clear(s.Tokens)
		clear(s.Kubeconfigs)
	}
	s.Members[r.Self.ID] = &r.Self
}

// Straggler is a node that has proved itself a member of the cluster, and that joined after the backup was taken.
type Straggler struct {
	Key         pki.PublicKey  `json:"key"`
	Application Application    `json:"application"`
	PodCIDRs    []netip.Prefix `json:"podCIDRs"`
}

// Finding says how to let the node in.
func (w Straggler) Finding() *finding.Finding {
	return finding.New(finding.ClusterRestored, "%q joined after the backup that the cluster was restored from", w.Application.Name).
		With("key", "%s", w.Key.MemberID()).
		WithFix("if it still belongs, run %s on a server", finding.Command("muster", "node", "readmit", w.Application.Name))
}

// Readmit puts a straggler on the roster. An offline holder of its name is one that it had replaced, and goes again.
func (s *State) Readmit(straggler Straggler, now time.Time, presence Presence) (_ *Member, err error) {
	if s.Members[straggler.Key.MemberID()] != nil {
		return s.Identify(straggler.Key)
	}
	application := straggler.Application
	if err := CheckLabels(application.Role, application.Labels, application.Taints); err != nil {
		return nil, err
	}
	member := NewMember(straggler.Key, application, now)
	member.Phase, member.Displaced = Active, member.Role == Server
	if member.PodCIDRs, err = s.rangesFor(member.Name, straggler.PodCIDRs, presence); err != nil {
		return nil, err
	}
	if member.Machine, err = s.admitted(member, application.Machine); err != nil {
		return nil, err
	}
	if rival := s.Named(member.Name, Reserved); rival != nil {
		return nil, nameInUse(rival, "is joining right now", presence)
	}
	if holder := s.Named(member.Name, Active); holder != nil {
		if presence.Connected(holder.ID) {
			return nil, nameInUse(holder, "is online", presence).WithFix("remove one of the two")
		}
		if err := s.CheckRemoval(holder, presence); err != nil {
			return nil, err
		}
		s.displace(holder, member, now)
	}
	s.Members[member.ID] = member
	return member, nil
}
