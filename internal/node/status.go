package node

import (
	"context"
	"net/netip"
	"os"
	"slices"
	"time"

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
}

// Members is the roster's active members, by name.
type Members struct {
	Members []Member `json:"members"`
}

// Member is one node. Joined and LastSeen are known only on servers.
type Member struct {
	Name       string         `json:"name"`
	ID         string         `json:"id"`
	Role       roster.Role    `json:"role"`
	Online     bool           `json:"online"`
	Addresses  []netip.Addr   `json:"addresses"`
	PodCIDRs   []netip.Prefix `json:"podCIDRs"`
	Muster     string         `json:"muster"`
	Kubernetes string         `json:"kubernetes"`
	Joined     time.Time      `json:"joined,omitzero"`
	LastSeen   time.Time      `json:"lastSeen,omitzero"`
}

func describe(peer roster.Peer, online bool) Member {
	return Member{
		Name: peer.Name, ID: peer.ID, Role: peer.Role, Online: online,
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

func (n *node) status(context.Context, wire.None) (Status, error) {
	status := Status{Node: Member{Role: n.options.Role}, Components: []supervise.Status{}, Instance: n.instance, DataDir: n.paths.Data}
	m := n.member.Get()
	if m == nil {
		hostname, _ := os.Hostname()
		status.Findings = ObservedBy(hostname, n.board.Current())
		return status, nil
	}
	view, links := m.keeper.View.Get(), m.keeper.Links.Get()
	status.Node = describe(m.self, len(links) > 0)
	status.Cluster = ClusterStatus{ID: view.Cluster.ID, Generation: view.Cluster.Generation.ID, Settings: view.Cluster.Settings, Members: len(view.Peers), ServersInReach: len(links)}
	for _, peer := range view.Peers {
		if peer.Role == roster.Server {
			status.Cluster.Servers++
		}
	}
	status.Findings = ObservedBy(m.self.Name, n.board.Current())
	status.Components = m.children.Statuses()
	s := n.server.Get()
	if s != nil {
		status.Components = append(s.controlPlane.Statuses(), status.Components...)
	}
	status.Ready = n.ready.Get() && len(m.keeper.Routes.Get()) > 0 && len(finding.Errors(status.Findings)) == 0 &&
		!slices.ContainsFunc(status.Components, func(child supervise.Status) bool { return !child.Ready })
	if s != nil {
		status.Findings = append(status.Findings, s.membersFindings()...)
		finding.Sort(status.Findings)
	}
	return status, nil
}

// membersFindings returns what the other members report, and which of them are missing.
func (s *server) membersFindings() (findings []*finding.Finding) {
	members := s.gated.Get()
	if members == nil {
		return nil
	}
	for _, member := range members.In(roster.Active) {
		if member.ID == s.self.ID {
			continue
		}
		reported := s.presence.Findings(member.ID)
		if len(reported) == 0 && !s.presence.Online(member.ID) {
			findings = append(findings, offline(member, s.presence.LastSeen(member.ID)).SeenBy(s.self.Name))
		}
		for _, f := range reported {
			// A member speaks for itself alone, whatever its report claims.
			own := *f
			own.ObservedBy = member.Name
			findings = append(findings, &own)
		}
	}
	return findings
}

func (n *node) listMembers(ctx context.Context, _ wire.None) (Members, error) {
	list := Members{Members: []Member{}}
	if s := n.server.Get(); s != nil && s.awaitRoster(ctx) == nil {
		for _, member := range s.roster.Latest.Get().In(roster.Active) {
			described := describe(member.Peer, s.presence.Session(member.ID) != nil)
			described.Joined, described.LastSeen = member.Joined, s.presence.Seen(member.ID).UTC()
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
