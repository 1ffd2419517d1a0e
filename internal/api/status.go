package api

import (
	"net/netip"
	"time"

	"muster/internal/finding"
	"muster/internal/join"
	"muster/internal/logbook"
	"muster/internal/podnet"
	"muster/internal/roster"
	"muster/internal/supervise"
)

// Status is this node and the cluster as it sees it.
type Status struct {
	// Ready is set once the node has started and while no error stands against it.
	Ready      bool               `json:"ready"`
	Node       Member             `json:"node"`
	Cluster    ClusterStatus      `json:"cluster"`
	Components []supervise.Status `json:"components"`
	// Findings are this node's and, on a server, those that the members report.
	Findings []*finding.Finding `json:"findings"`
	// SetAside is the state that a rejoin, a restore or a repair has replaced, oldest first.
	SetAside []Leftover `json:"setAside,omitempty"`
	// Logs are the files that take the node's output on a machine without systemd.
	Logs []Leftover `json:"logs,omitempty"`
	// Instance and DataDir let another command tell which run it is talking to.
	Instance string `json:"instance"`
	DataDir  string `json:"dataDir"`
	// Build tells two binaries of one version apart.
	Build string `json:"build,omitempty"`
}

// ClusterStatus is empty until the node has joined.
type ClusterStatus struct {
	ID         string          `json:"id"`
	Generation string          `json:"generation"`
	Settings   roster.Settings `json:"settings,omitzero"`
	Members    int             `json:"members"`
	Servers    int             `json:"servers"`
	// ServersInReach counts those that this node is attached to.
	ServersInReach int `json:"serversInReach"`
	// FailuresTolerated is how many more servers may fail. Only a server counts it.
	FailuresTolerated *int `json:"failuresTolerated,omitempty"`
	// VotersDown names the voters that this server does not reach, or whose etcd does not work.
	VotersDown []string `json:"votersDown,omitempty"`
	// VotesLacking is set if those are too many for a majority. With a path cut, the others may have one all the same.
	VotesLacking bool `json:"votesLacking,omitempty"`
	// Quorum is set on a server that follows a leader in etcd, or is it.
	Quorum bool `json:"quorum,omitempty"`
	// Awaits is the duty that no member of a split cluster has yet.
	Awaits string `json:"awaits,omitempty"`
	// Unmoved names the members that have yet to follow a change of the backend.
	Unmoved []string `json:"unmoved,omitempty"`
	// Term rises with each election in etcd.
	Term uint64 `json:"term,omitempty"`
}

// Members is the roster's active members, by name.
type Members struct {
	Members []Member `json:"members"`
	// VotersDown is as in the status. Such a voter is still Online while another server holds a session with it.
	VotersDown []string `json:"votersDown,omitempty"`
}

// Member is one node. Joined and the fields after it are known only on servers.
type Member struct {
	Name string      `json:"name"`
	ID   string      `json:"id"`
	Role roster.Role `json:"role"`
	// Duties are those of etcd, control-plane and worker that it does.
	Duties []string `json:"duties"`
	// Kubeadm is set on a stock kubelet. It holds no session, and so is never Online.
	Kubeadm bool `json:"kubeadm,omitempty"`
	Online  bool `json:"online"`
	// EtcdDown is set on a voter that is online, and whose etcd does not work.
	EtcdDown bool `json:"etcdDown,omitempty"`
	// A server is first a Learner in etcd and then a Voter, and one is the Leader.
	Learner    bool           `json:"learner,omitempty"`
	Voter      bool           `json:"voter,omitempty"`
	Leader     bool           `json:"leader,omitempty"`
	Addresses  []netip.Addr   `json:"addresses"`
	PodCIDRs   []netip.Prefix `json:"podCIDRs"`
	Arch       string         `json:"arch,omitempty"`
	Muster     string         `json:"muster"`
	Kubernetes string         `json:"kubernetes"`
	// Way is that from this node, over the mesh.
	Way      *podnet.Way  `json:"way,omitempty"`
	Joined   time.Time    `json:"joined,omitzero"`
	LastSeen time.Time    `json:"lastSeen,omitzero"`
	Vitals   *join.Vitals `json:"vitals,omitempty"`
	// Trouble is its first error, or the finding that it is offline.
	Trouble *finding.Finding `json:"trouble,omitempty"`
	// Replaceable is set while the next machine that asks may have its name.
	Replaceable bool `json:"replaceable,omitempty"`
}

// Describe returns what is known of any member.
func Describe(peer roster.Peer, online bool) Member {
	return Member{
		Name: peer.Name, ID: peer.ID, Role: peer.Role, Duties: peer.Duties(), Kubeadm: peer.Kubeadm, Online: online, Voter: peer.Voter,
		Addresses: peer.Addresses, PodCIDRs: peer.PodCIDRs, Arch: peer.Arch, Muster: peer.Muster, Kubernetes: peer.Kubernetes,
	}
}

// ObservedBy stamps findings with the machine that holds them, unless another saw them first.
func ObservedBy(machine string, findings []*finding.Finding) []*finding.Finding {
	stamped := make([]*finding.Finding, len(findings))
	for i, f := range findings {
		stamped[i] = f.SeenBy(machine)
	}
	return stamped
}

// Leftover is something on this machine's disk that Muster does not need, and leaves to the administrator.
type Leftover struct {
	Path  string `json:"path"`
	Bytes int64  `json:"bytes"`
	// Holds names the entries of a folder.
	Holds []string `json:"holds,omitempty"`
	// Delete is the command that frees the space.
	Delete string `json:"delete"`
}

// ReplacementConsequence is what a person is told before a member, which %s stands for, is replaced.
const ReplacementConsequence = "The next machine that joins as %s takes its place: the old one is then removed, with its Node, labels and pods."

// Consequences are sentences for a person.
type Consequences struct {
	Consequences []string `json:"consequences"`
}

// LogRequest names a member, and what to read there.
type LogRequest struct {
	Node string
	logbook.Cursor
}

// PingRequest names a member. Retry first has the mesh look anew for a direct way.
type PingRequest struct {
	Node  string
	Retry bool
}

// Pong is what became of one echo.
type Pong struct {
	Node      string        `json:"node"`
	Backend   string        `json:"backend"`
	Answered  bool          `json:"answered"`
	RoundTrip time.Duration `json:"roundTrip"`
	Way       *podnet.Way   `json:"way,omitempty"`
}
