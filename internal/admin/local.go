package admin

import (
	"context"
	"os"
	"slices"

	"muster/internal/address"
	"muster/internal/api"
	"muster/internal/backup"
	"muster/internal/clock"
	"muster/internal/doctor"
	"muster/internal/finding"
	"muster/internal/join"
	"muster/internal/logbook"
	"muster/internal/protocol"
	"muster/internal/roster"
	"muster/internal/state"
	"muster/internal/supervise"
	"muster/internal/wire"
)

func (s *Socket) status(ctx context.Context, _ wire.None) (api.Status, error) {
	status := api.Status{Node: api.Member{Role: s.Role, Duties: []string{}}, Components: s.components(), Instance: s.Instance, DataDir: s.Paths.Data, Build: s.Build}
	status.SetAside, status.Logs = listSetAside(s.Paths.SetAsideFolder()), listLogs(logbook.DetachedLog, logbook.OlderDetachedLog)
	local := s.Local.Get()
	if local == nil {
		hostname, _ := os.Hostname()
		status.Findings = api.ObservedBy(hostname, s.Env.Board.Current())
		return status, nil
	}
	self, view, links := local.Node.Self, local.Keeper.View.Get(), local.Keeper.Links.Get()
	status.Node = api.Describe(self, len(links) > 0)
	status.Cluster = api.ClusterStatus{
		ID: view.Cluster.ID, Generation: view.Cluster.Generation.ID, Settings: view.Cluster.Settings,
		Members: len(view.Peers), Servers: len(view.Servers("")), ServersInReach: len(links), Awaits: roster.Awaited(view.Peers),
	}
	for _, peer := range view.Peers {
		if peer.FormerBackend != "" {
			status.Cluster.Unmoved = append(status.Cluster.Unmoved, peer.Name)
		}
	}
	if now, known := view.Peer(self.ID); known {
		status.Node.Voter = now.Voter
	}
	status.Findings = api.ObservedBy(self.Name, s.Env.Board.Current())
	server := s.Server.Get()
	if server != nil {
		votes, lead := server.Votes.Count(), server.Lead.Get()
		status.Node.Leader, status.Node.EtcdDown = lead.Own, server.Votes.OwnIsDown()
		status.Cluster.FailuresTolerated, status.Cluster.VotersDown = new(max(votes.Tolerance(), 0)), votes.Missing
		status.Cluster.Term, status.Cluster.Quorum, status.Cluster.VotesLacking = lead.Term, lead.Leader != "", votes.Lost()
	}
	status.Ready = local.Ready.Get() && !status.Node.EtcdDown && len(local.Keeper.Routes.Get()) > 0 && len(finding.Errors(status.Findings)) == 0 &&
		!slices.ContainsFunc(status.Components, func(child supervise.Status) bool { return !child.Ready })
	if server != nil {
		// The node is no less ready for this, but a script that watches the exit status must hear of it.
		status.Findings = slices.Concat(view.Cluster.Backups.Escalate(status.Findings, clock.Now()), server.Members.findings(ctx), upgradeFindings(view.Cluster.Upgrade))
		finding.Sort(status.Findings)
	}
	return status, nil
}

// listMembers goes by the view, and another server's word, unless this is a server with its roster open.
func (s *Socket) listMembers(ctx context.Context, _ wire.None) (api.Members, error) {
	if s.Server.Get() != nil {
		if server, err := s.awaitServer(ctx); err == nil {
			return server.Members.list(ctx), nil
		}
	}
	list := api.Members{Members: []api.Member{}}
	local, online, err := s.askWhoIsOnline(ctx)
	if err != nil {
		return list, err
	}
	for _, peer := range local.Keeper.View.Get().Peers {
		list.Members = append(list.Members, api.Describe(peer, slices.Contains(online.IDs, peer.ID)))
	}
	return list, nil
}

// askWhoIsOnline fails with the reason why this node has no server to ask.
func (s *Socket) askWhoIsOnline(ctx context.Context) (local *Local, online protocol.MemberList, err error) {
	if local, err = s.Local.Get(), protocol.ErrNoLink; local != nil {
		online, err = protocol.Online.AskFirst(ctx, local.Keeper.Servers(), wire.None{})
	}
	if reasons := finding.Errors(s.Env.Board.Current()); err != nil && len(reasons) > 0 {
		err = reasons[0]
	}
	return local, online, err
}

func (s *Socket) probePeers(ctx context.Context, _ wire.None) (doctor.Matrix, error) {
	local, online, err := s.askWhoIsOnline(ctx)
	if err != nil {
		return doctor.Matrix{}, err
	}
	row, _ := local.Probe(ctx, online)
	rows := []doctor.Row{row}
	if server := s.Server.Get(); server != nil {
		rows = append(rows, server.Members.diverted()...)
	}
	matrix := doctor.Judge(rows)
	matrix.Rows = matrix.Rows[:1]
	return matrix, nil
}

var errNotJoined = finding.New(finding.NotFound, "this node has not joined a cluster yet").WithFix("its status says what it is waiting for")

func (s *Socket) listCertificates(context.Context, wire.None) (api.Certificates, error) {
	if local := s.Local.Get(); local != nil {
		return local.Renewal.List(), nil
	}
	return api.Certificates{}, errNotJoined
}

func (s *Socket) renewCertificates(ctx context.Context, _ wire.None) (api.Certificates, error) {
	local, _, err := s.askWhoIsOnline(ctx)
	if err == nil {
		err = local.Renewal.Renew(ctx)
	}
	if server := s.Server.Get(); err == nil && server != nil {
		err = server.Ring.Renew(ctx)
	}
	if err != nil {
		return api.Certificates{}, err
	}
	return local.Renewal.List(), nil
}

func (s *Socket) addSeed(ctx context.Context, endpoint address.Endpoint) (wire.None, error) {
	local, err := s.Local.Await(ctx, func(local *Local) bool { return local != nil })
	if err != nil {
		return wire.None{}, errNotJoined
	}
	local.Keeper.Hint(endpoint)
	return wire.None{}, local.Record.Change(func(saved *state.Membership) {
		saved.Seeds = join.NewestFirst([]address.Endpoint{endpoint}, saved.Seeds)
	})
}

func (s *Socket) otherBackups(ctx context.Context, _ wire.None) (list backup.Listing, _ error) {
	if server := s.Server.Get(); server != nil {
		list.Backups = server.Backups.others(ctx)
	}
	return list, nil
}
