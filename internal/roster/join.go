package roster

import (
	"cmp"
	"net/netip"
	"reflect"
	"slices"
	"time"

	"muster/internal/clock"
	"muster/internal/finding"
	"muster/internal/pki"
)

// ReservationLifetime is how long an unconfirmed join is kept.
const ReservationLifetime = 10 * time.Minute

// Application is what a machine asks for when it joins.
type Application struct {
	Name string `json:"name"`
	Role Role   `json:"role"`
	Machine
	// Networks are the ones that the machine is directly on.
	Networks []netip.Prefix    `json:"networks,omitempty"`
	Labels   map[string]string `json:"labels,omitempty"`
	Taints   []string          `json:"taints,omitempty"`
	Hardware string            `json:"hardware,omitempty"`
	// Settings holds those of the cluster's settings that the machine's user gave.
	Settings Settings `json:"settings,omitzero"`
}

// Presence is what the deciding server knows about who is connected.
type Presence interface {
	// Online reports whether the member is connected, or in the middle of its join.
	Online(id string) bool
	// Connected is Online without the benefit of the doubt.
	Connected(id string) bool
	// Works reports whether a server's etcd works, which it need not though the server is connected. Quorums are counted by it.
	Works(id string) bool
	// LastSeen says, for a person, when the member was last connected.
	LastSeen(id string) string
	// Rivals reports whether the newcomer was seen while the holder was running, and
	// so is another machine whatever hardware it claims.
	Rivals(holderID, newcomerID string) bool
}

// NewMember returns the record that an application asks for, with no pod range yet.
func NewMember(key pki.PublicKey, application Application, now time.Time) *Member {
	return &Member{
		Peer:  Peer{ID: key.MemberID(), Key: key, Name: application.Name, Role: application.Role, Machine: application.Machine},
		Phase: Reserved, Labels: application.Labels, Taints: application.Taints, Hardware: application.Hardware, Joined: now,
	}
}

// Found starts a roster with its first server.
func (s *State) Found(cluster Cluster, founder Member) {
	s.Cluster = &cluster
	founder.Phase, founder.Voter = Active, true
	s.Members[founder.ID] = &founder
}

// Reserve checks an application, and holds a name, a pod range and a use of the
// token for the key. It may be repeated. On an error the State must be discarded.
func (s *State) Reserve(key pki.PublicKey, tokenID string, application Application, now time.Time, presence Presence) (*Member, error) {
	return s.reserve(key, tokenID, application, now, presence, func(member *Member) (err error) {
		member.WireGuardKey = ""
		member.Addresses, err = s.Cluster.Settings.Place(member.Role, member.PodCIDRs, application.Addresses, application.Networks)
		return cmp.Or(err, s.Cluster.Settings.checkMesh(application.Machine))
	})
}

func (s *State) reserve(key pki.PublicKey, tokenID string, application Application, now time.Time, presence Presence, place func(*Member) error) (*Member, error) {
	id := key.MemberID()
	if s.Members[id] != nil {
		known, err := s.Identify(key)
		if err != nil || known.Phase == Active {
			return known, err
		}
		delete(s.Members, id)
	}
	if err := s.takeTokenUse(tokenID, application.Role, now, presence); err != nil {
		return nil, err
	}
	if err := CheckName(application.Name); err != nil {
		return nil, err
	}
	if err := CheckLabels(application.Role, application.Labels, application.Taints); err != nil {
		return nil, err
	}
	member := NewMember(key, application, now)
	member.Token = tokenID
	predecessor, err := s.claimName(member, presence)
	if err != nil {
		return nil, err
	}
	if err := s.Cluster.Settings.Conflict(application.Settings); err != nil {
		return nil, err
	}
	if predecessor != nil {
		// Taking over the range lets a replacement into a cluster that is full.
		member.Replaces, member.PodCIDRs = predecessor.ID, predecessor.PodCIDRs
	} else if member.PodCIDRs, err = s.freeBlock(presence); err != nil {
		return nil, err
	}
	if err := place(member); err != nil {
		return nil, err
	}
	s.Members[id] = member
	return member, nil
}

// claimName decides whether the newcomer may have its name, and returns the
// member that it would displace, if any.
func (s *State) claimName(newcomer *Member, presence Presence) (*Member, error) {
	sameName := func(m *Member) bool { return m.Name == newcomer.Name }
	if rival := s.Named(newcomer.Name, Reserved); rival != nil && !s.dropAbandoned(presence, sameName) {
		return nil, nameInUse(rival, "is joining right now", presence)
	}
	holder := s.Named(newcomer.Name, Active)
	if holder == nil {
		return nil, nil
	}
	if presence.Online(holder.ID) {
		return nil, nameInUse(holder, "is online", presence)
	}
	if holder.Kubeadm && !holder.Replaceable {
		return nil, finding.New(finding.NameInUse, "%q belongs to a machine that joined by kubeadm", holder.Name).
			WithFix("if this machine takes its place, run %s on a server; otherwise give it its own name", finding.Command("muster", "node", "remove", holder.Name))
	}
	sameMachine := s.Cluster.Settings.NameReuse != ReuseNever && holder.Role == newcomer.Role &&
		holder.Hardware != "" && holder.Hardware == newcomer.Hardware && !presence.Rivals(holder.ID, newcomer.ID)
	if !sameMachine && !holder.Replaceable {
		return nil, nameInUse(holder, "is offline", presence).
			WithFix("if this machine takes its place, run %s on a server; otherwise give it its own name: --node-name NAME, or --with-node-id",
				finding.Command("muster", "node", "replace", holder.Name))
	}
	return holder, s.CheckRemoval(holder, presence)
}

func nameInUse(holder *Member, condition string, presence Presence) *finding.Finding {
	return finding.New(finding.NameInUse, "%q belongs to another machine, which %s", holder.Name, condition).
		With("holder", "%s, joined %s, last seen %s", holder.Addresses[0], clock.Stamp(holder.Joined), presence.LastSeen(holder.ID))
}

// freeBlock returns the first pod range that nobody holds. It prefers one that
// no tombstone had, since a removed node that is cut off may still be using its own.
func (s *State) freeBlock(presence Presence) ([]netip.Prefix, error) {
	settings := s.Cluster.Settings
	const free, stale, held = 0, 1, 2
	// Of the first blocks, one more than there are members, at least one is free.
	blocks := make([]int, min(settings.Capacity(), len(s.Members)+1))
	for _, member := range s.Members {
		if index := settings.indexOf(member.PodCIDRs[0]); index < len(blocks) && member.Phase == Removed {
			blocks[index] = max(blocks[index], stale)
		} else if index < len(blocks) {
			blocks[index] = held
		}
	}
	for _, condition := range []int{free, stale} {
		if index := slices.Index(blocks, condition); index >= 0 {
			return settings.Block(index), nil
		}
	}
	if s.dropAbandoned(presence, func(*Member) bool { return true }) {
		return s.freeBlock(presence)
	}
	return nil, finding.New(finding.CIDRExhausted, "the pod range has no room for another node").
		With("pod range", "%v", settings.ClusterCIDRs).With("limit", "%d nodes", settings.Capacity())
}

func (s *State) countReserved(matches func(*Member) bool) int {
	return len(slices.DeleteFunc(s.In(Reserved), func(m *Member) bool { return !matches(m) }))
}

// dropAbandoned deletes one matching reservation whose machine has gone away,
// and reports whether there was one.
func (s *State) dropAbandoned(presence Presence, matches func(*Member) bool) bool {
	for _, member := range s.In(Reserved) {
		if matches(member) && !presence.Online(member.ID) {
			delete(s.Members, member.ID)
			return true
		}
	}
	return false
}

// Confirm finishes a join: the reservation becomes a member, the token is
// charged, and the name's old holder is removed. It may be repeated.
func (s *State) Confirm(key pki.PublicKey, now time.Time, presence Presence) (*Member, error) {
	member, err := s.Identify(key)
	if err != nil || member.Phase == Active {
		return member, err
	}
	if holder := s.Members[member.Replaces]; holder != nil && holder.Phase == Active {
		if presence.Online(holder.ID) {
			return nil, nameInUse(holder, "is online", presence)
		}
		if err := s.CheckRemoval(holder, presence); err != nil {
			return nil, err
		}
		s.displace(holder, member, now)
	}
	s.editToken(member.Token, func(t *Token) { t.Uses++ })
	s.Edit(member.ID, func(m *Member) { m.Phase, m.Joined, m.Replaces = Active, now, "" })
	return s.Members[member.ID], nil
}

// Attach records that a member has connected, confirming its join if that was
// cut short. Having shown that it is alive, it is no longer up for replacement.
func (s *State) Attach(key pki.PublicKey, machine Machine, now time.Time, presence Presence) (*Member, error) {
	member, err := s.Confirm(key, now, presence)
	if err != nil {
		return nil, err
	}
	if machine, err = s.admitted(member, machine); err != nil {
		return nil, err
	}
	if successor := s.Named(member.Name, Reserved); successor != nil {
		delete(s.Members, successor.ID)
	}
	s.Edit(member.ID, func(m *Member) { m.Machine, m.Replaceable = m.described(machine), false })
	return s.Members[member.ID], nil
}

// AttachedAs reports whether Attach would change nothing.
func (s *State) AttachedAs(id string, machine Machine) bool {
	member := s.Members[id]
	return member != nil && member.Phase == Active && !member.Replaceable && s.Named(member.Name, Reserved) == nil &&
		reflect.DeepEqual(member.Machine, member.described(machine))
}

// described keeps a server's half of the record while its machine, in a promotion that was cut short, still runs as an agent.
func (m *Member) described(machine Machine) Machine {
	if m.Role == Server && machine.Port == 0 {
		machine.Port, machine.NoEtcd, machine.NoAPI = m.Port, m.NoEtcd, m.NoAPI
	}
	return machine
}
