// Package roster is the cluster's one record of who belongs to it. Every rule
// about names, tokens and pod ranges is a method of State that does no I/O;
// Store runs such methods as transactions.
package roster

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	"muster/internal/address"
	"muster/internal/finding"
	"muster/internal/pki"
)

// Format is the version of the stored records.
const Format = 1

// Role is what a member does.
type Role string

// The roles.
const (
	Server Role = "server"
	Agent  Role = "agent"
)

// ParseRole reads a role's name.
func ParseRole(text string) (Role, error) {
	role := Role(strings.ToLower(strings.TrimSpace(text)))
	if role != Server && role != Agent {
		return "", fmt.Errorf("%.32q is not a role: choose agent or server", text)
	}
	return role, nil
}

// Phase is where a member is in its life. It only ever moves forward.
type Phase string

// The phases.
const (
	Reserved Phase = "reserved"
	Active   Phase = "active"
	Removed  Phase = "removed"
)

// Cluster is what all members share.
type Cluster struct {
	Format     int        `json:"format"`
	ID         string     `json:"id"`
	Generation Generation `json:"generation"`
	Founded    time.Time  `json:"founded"`
	Settings   Settings   `json:"settings"`
	// Endpoints are extra ways to the servers, such as a load balancer's name.
	Endpoints []Endpoint `json:"endpoints,omitempty"`
	Keys      Keys       `json:"keys,omitzero"`
	Backups   Backups    `json:"backups,omitzero"`
	// BackupSettings are the schedule, the retention and S3, as text by key. The keys to S3 are encrypted: see backup.Settings.
	BackupSettings map[string]string `json:"backupSettings,omitempty"`
	// Restored names the backups that the cluster was restored from, which retention leaves alone.
	Restored []string `json:"restored,omitempty"`
	// Drill is set on a copy of another cluster that was restored for practice.
	Drill bool `json:"drill,omitempty"`
	// Upgrade is the latest that an administrator has begun.
	Upgrade *Upgrade `json:"upgrade,omitempty"`
}

// Machine is what a node says about itself each time it connects.
type Machine struct {
	Addresses []netip.Addr `json:"addresses"`
	// External are the addresses under which the outside knows the machine.
	External []netip.Addr `json:"external,omitempty"`
	// WireGuardKey is the public key of the node's end of an encrypted overlay, in base64.
	WireGuardKey string `json:"wireGuardKey,omitempty"`
	// Mesh is set by a build that has the mesh and its relay, and can change its backend.
	Mesh bool `json:"mesh,omitempty"`
	// Port is a server's front door.
	Port       uint16 `json:"port,omitempty"`
	Arch       string `json:"arch"`
	Muster     string `json:"muster"`
	Kubernetes string `json:"kubernetes"`
	// NoPods is set on a node that runs no kubelet.
	NoPods bool `json:"noPods,omitempty"`
	// NoEtcd and NoAPI are set on a server that has only the other half.
	NoEtcd bool `json:"noEtcd,omitempty"`
	NoAPI  bool `json:"noAPI,omitempty"`
}

// Peer is the part of a member's record that every node may know.
type Peer struct {
	ID       string         `json:"id"`
	Key      pki.PublicKey  `json:"key"`
	Name     string         `json:"name"`
	Role     Role           `json:"role"`
	PodCIDRs []netip.Prefix `json:"podCIDRs"`
	Machine
	// Voter is set on a server that has a vote in etcd.
	Voter bool `json:"voter,omitempty"`
	// Kubeadm is set on a stock kubelet, which runs no Muster and so holds no session.
	Kubeadm bool `json:"kubeadm,omitempty"`
	// FormerBackend is the one by which to reach the member's pods, until it has followed a change of the cluster's.
	FormerBackend string `json:"formerBackend,omitempty"`
	// Blocked says why Kubernetes has no Node for the member yet.
	Blocked *finding.Finding `json:"blocked,omitempty"`
}

// Endpoints returns the addresses of a server's front door.
func (p Peer) Endpoints() []address.Endpoint {
	var endpoints []address.Endpoint
	if p.Role == Server {
		for _, addr := range p.Addresses {
			endpoints = append(endpoints, address.FromAddrPort(netip.AddrPortFrom(addr, p.Port)))
		}
	}
	return endpoints
}

// Member is one key's record. Once in a State it is never changed, only replaced.
type Member struct {
	Peer
	Phase  Phase             `json:"phase"`
	Labels map[string]string `json:"labels,omitempty"`
	Taints []string          `json:"taints,omitempty"`
	// Described is set once Labels and Taints are those of the node's settings, and no longer only those of its join.
	Described bool   `json:"described,omitempty"`
	Hardware  string `json:"hardware,omitempty"`
	// Joined is when the member was reserved, and then when it was confirmed.
	Joined time.Time `json:"joined"`
	// Token is the ID of the generated token that admitted the member.
	Token string `json:"token,omitempty"`
	// Replaces is the holder of the name that a reservation will displace.
	Replaces string `json:"replaces,omitempty"`
	// Replaceable lets the next machine that asks have this member's name.
	Replaceable bool   `json:"replaceable,omitempty"`
	NodeUID     string `json:"nodeUID,omitempty"`
	// Leaving is the reason for which a server is to be removed, once it has left etcd.
	Leaving string   `json:"leaving,omitempty"`
	Removal *Removal `json:"removal,omitempty"`
	// Displaced is set on a server that was an agent, or whose vote a restore or a recovery took, until it has one.
	Displaced bool `json:"displaced,omitempty"`
	// Demotion is set on an agent that was a server, and Relabel until the Node shows a change of role.
	Demotion *Removal `json:"demotion,omitempty"`
	Relabel  bool     `json:"relabel,omitempty"`
	// Turn is the member's in the latest upgrade that has come to it: read it by TurnOf.
	Turn Turn `json:"turn,omitzero"`
}

// Removal is what a tombstone remembers.
type Removal struct {
	At     time.Time `json:"at"`
	Reason string    `json:"reason"`
	// Cleaned is set once the member's Node and pods are gone from Kubernetes.
	Cleaned bool `json:"cleaned,omitempty"`
	// Keys is what became of the cluster's keys on a server that left. It is empty until that is known.
	Keys KeysFate `json:"keys,omitempty"`
}

// State is the whole roster at one moment.
type State struct {
	// Revision orders the States of one generation.
	Revision    int64
	Cluster     *Cluster
	Members     map[string]*Member
	Tokens      map[string]*Token
	Kubeconfigs map[string]*Kubeconfig
}

// NewState returns an empty roster.
func NewState() *State {
	return &State{Members: map[string]*Member{}, Tokens: map[string]*Token{}, Kubeconfigs: map[string]*Kubeconfig{}}
}

// Clone returns a copy that may be changed. It shares the records, which are immutable.
func (s *State) Clone() *State {
	return &State{Revision: s.Revision, Cluster: s.Cluster, Members: maps.Clone(s.Members), Tokens: maps.Clone(s.Tokens), Kubeconfigs: maps.Clone(s.Kubeconfigs)}
}

// Edit replaces a member, if there is one, by a changed copy.
func (s *State) Edit(id string, change func(*Member)) {
	if member := s.Members[id]; member != nil {
		changed := *member
		change(&changed)
		s.Members[id] = &changed
	}
}

// EditCluster replaces the cluster's record by a changed copy.
func (s *State) EditCluster(change func(*Cluster)) {
	changed := *s.Cluster
	change(&changed)
	s.Cluster = &changed
}

// In returns the members in a phase, by name.
func (s *State) In(phase Phase) []*Member {
	return s.where(func(m *Member) bool { return m.Phase == phase })
}

// Servers returns the active servers, by name.
func (s *State) Servers() []*Member {
	return s.where(func(m *Member) bool { return m.Phase == Active && m.Role == Server })
}

func (s *State) where(matches func(*Member) bool) (members []*Member) {
	for _, member := range s.Members {
		if matches(member) {
			members = append(members, member)
		}
	}
	slices.SortFunc(members, func(a, b *Member) int { return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.ID, b.ID)) })
	return members
}

// Named returns the member in a phase that has the name, or nil.
func (s *State) Named(name string, phase Phase) *Member {
	for _, member := range s.Members {
		if member.Phase == phase && member.Name == name {
			return member
		}
	}
	return nil
}

// Find returns the active member that a person means by name.
func (s *State) Find(name string) (*Member, error) {
	if member := s.Named(strings.ToLower(strings.TrimSpace(name)), Active); member != nil {
		return member, nil
	}
	return nil, finding.New(finding.NotFound, "no member is named %.64q", name).WithFix("check the spelling against the list of nodes")
}

// Identify returns the record of a key, if that key may act: it is active, or
// reserved and waiting for confirmation.
func (s *State) Identify(key pki.PublicKey) (*Member, error) {
	member := s.Members[key.MemberID()]
	if member == nil || !slices.Equal(member.Key, key) {
		return nil, finding.New(finding.NodeUnknown, "the cluster has no record of this node's key").With("key", "%s", key.Pin())
	}
	if member.Phase == Removed {
		return nil, member.RemovedFinding()
	}
	return member, nil
}

// Pace is the least time between two reactions to a changing roster. Each costs in proportion
// to its size, so a large cluster takes its changes in batches, and a small one at once.
func Pace(members int) time.Duration {
	return min(time.Duration(members)*time.Millisecond, 2*time.Second)
}
