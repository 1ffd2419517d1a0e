package node

import (
	"context"
	"net/netip"
	"os"
	"slices"
	"time"

	"muster/internal/datastore"
	"muster/internal/finding"
	"muster/internal/roster"
	"muster/internal/supervise"
	"muster/internal/wire"
)

// The operations that report. Their replies are the JSON of the commands.
const (
	GetStatus   Operation[wire.None, Status]  = "status"
	ListMembers Operation[wire.None, Members] = "members"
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
	// Quorum is set on a server that follows a leader in etcd, or is it.
	Quorum bool `json:"quorum,omitempty"`
	// Awaits is the duty that no member of a split cluster has yet.
	Awaits string `json:"awaits,omitempty"`
	// Term rises with each election in etcd.
	Term uint64 `json:"term,omitempty"`
}

// Members is the roster's active members, by name.
type Members struct {
	Members []Member `json:"members"`
}

// Member is one node. Joined, LastSeen and Vitals are known only on servers.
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
	Muster     string         `json:"muster"`
	Kubernetes string         `json:"kubernetes"`
	Joined     time.Time      `json:"joined,omitzero"`
	LastSeen   time.Time      `json:"lastSeen,omitzero"`
	Vitals     *Vitals        `json:"vitals,omitempty"`
}

func describe(peer roster.Peer, online bool) Member {
	return Member{
		Name: peer.Name, ID: peer.ID, Role: peer.Role, Duties: peer.Duties(), Kubeadm: peer.Kubeadm, Online: online, Voter: peer.Voter,
		Addresses: peer.Addresses, PodCIDRs: peer.PodCIDRs, Muster: peer.Muster, Kubernetes: peer.Kubernetes,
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

func (n *node) status(ctx context.Context, _ wire.None) (Status, error) {
	status := Status{Node: Member{Role: n.options.Role, Duties: []string{}}, Components: []supervise.Status{}, Instance: n.instance, DataDir: n.paths.Data}
	status.SetAside, status.Logs = listSetAside(n.paths.InData(setAsideFolder)), listLogs(DetachedLog, OlderDetachedLog)
	m := n.member.Get()
	if m == nil {
		hostname, _ := os.Hostname()
		status.Findings = ObservedBy(hostname, n.board.Current())
		return status, nil
	}
	view, links := m.keeper.View.Get(), m.keeper.Links.Get()
	status.Node = describe(m.self, len(links) > 0)
	status.Cluster = ClusterStatus{ID: view.Cluster.ID, Generation: view.Cluster.Generation.ID, Settings: view.Cluster.Settings, Members: len(view.Peers), ServersInReach: len(links)}
	status.Cluster.Servers, status.Cluster.Awaits = len(view.Servers("")), roster.Awaited(view.Peers)
	if self, known := view.Peer(m.self.ID); known {
		status.Node.Voter = self.Voter
	}
	status.Findings = ObservedBy(m.self.Name, n.board.Current())
	status.Components = m.children.Statuses()
	s := n.server.Get()
	if s != nil {
		quorum := s.quorum()
		status.Node.Leader, status.Node.EtcdDown = s.leader.Get() == m.self.ID, s.etcdIsDown()
		status.Cluster.FailuresTolerated, status.Cluster.VotersDown = new(max(quorum.Tolerance(), 0)), quorum.Missing
		status.Cluster.Term, status.Cluster.Quorum = s.term.Load(), s.leader.Get() != ""
		status.Components = append(s.controlPlane.Statuses(), status.Components...)
	}
	status.Ready = n.ready.Get() && !status.Node.EtcdDown && len(m.keeper.Routes.Get()) > 0 && len(finding.Errors(status.Findings)) == 0 &&
		!slices.ContainsFunc(status.Components, func(child supervise.Status) bool { return !child.Ready })
	if s != nil {
		status.Findings = append(status.Findings, s.membersFindings(ctx)...)
		finding.Sort(status.Findings)
	}
	return status, nil
}

// membersFindings returns what the other members report, and which of them are missing.
func (s *server) membersFindings(ctx context.Context) (findings []*finding.Finding) {
	members := s.gated.Get()
	if members == nil {
		return nil
	}
	online := s.online(ctx)
	// What every node says about the servers is said once, by this one.
	repeated := []finding.Code{finding.QuorumAtRisk, finding.KeysExposed, finding.RecoveryKeyUnsaved, finding.BackupFailed, finding.S3Unavailable, finding.RoleAwaited}
	own := s.board.Current()
	for _, straggler := range s.allStragglers(ctx) {
		findings = append(findings, straggler.Finding().AsWarning().SeenBy(s.self.Name))
	}
	if len(s.quorum().Missing) > 0 {
		repeated = append(repeated, finding.PeerUnreachable, finding.StateOtherCluster)
	}
	for _, member := range members.In(roster.Active) {
		if member.ID == s.self.ID || member.Kubeadm {
			continue
		}
		reported := s.presence.Findings(member.ID)
		if len(reported) == 0 && !member.Voter && !s.presence.Online(member.ID) && !slices.Contains(online, member.ID) {
			findings = append(findings, offline(member, s.presence.LastSeen(member.ID)).SeenBy(s.self.Name))
		}
		for _, f := range reported {
			same := func(mine *finding.Finding) bool { return mine.Code == f.Code && mine.Summary == f.Summary }
			if f.Severity == finding.Warning && (slices.Contains(repeated, f.Code) || f.Code == finding.CertificateExpiring && slices.ContainsFunc(own, same)) {
				continue
			}
			// A member speaks for itself alone, whatever its report claims.
			theirs := *f
			theirs.ObservedBy = member.Name
			findings = append(findings, &theirs)
		}
	}
	return findings
}

func (n *node) listMembers(ctx context.Context, _ wire.None) (Members, error) {
	list := Members{Members: []Member{}}
	if s := n.server.Get(); s != nil && s.awaitRosterBriefly(ctx) == nil {
		online, seats := s.online(ctx), s.seatsIfNeeded(ctx)
		for _, member := range s.roster.Latest.Get().In(roster.Active) {
			described := describe(member.Peer, slices.Contains(online, member.ID))
			seat, _ := seats.Of(member.ID)
			described.Learner = seat.Learner
			described.EtcdDown = member.Voter && s.mesh.Reaches(member.ID) && !s.works(member.ID)
			described.Leader = member.ID == s.leader.Get()
			described.Joined, described.LastSeen = member.Joined, s.presence.Seen(member.ID).UTC()
			described.Vitals = s.vitalsOf(member.ID)
			list.Members = append(list.Members, described)
		}
		return list, nil
	}
	m, online, err := n.askWhoIsOnline(ctx)
	if err != nil {
		return list, err
	}
	for _, peer := range m.keeper.View.Get().Peers {
		list.Members = append(list.Members, describe(peer, slices.Contains(online, peer.ID)))
	}
	return list, nil
}

// seatsIfNeeded reads etcd's membership only while a server has no vote.
func (s *server) seatsIfNeeded(ctx context.Context) (seats datastore.Seats) {
	if slices.ContainsFunc(s.roster.Latest.Get().Servers(), func(server *roster.Member) bool { return !server.Voter && !server.NoEtcd }) {
		ctx, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		seats, _ = s.etcdClient.Seats(ctx)
	}
	return seats
}

// askWhoIsOnline fails with the reason why this node has no server to ask.
func (n *node) askWhoIsOnline(ctx context.Context) (*member, []string, error) {
	var online memberList
	m := n.member.Get()
	err := errNoLink
	if m != nil {
		err = m.call(ctx, typeOnline, nil, &online)
	}
	if reasons := finding.Errors(n.board.Current()); err != nil && len(reasons) > 0 {
		err = reasons[0]
	}
	return m, online.IDs, err
}
