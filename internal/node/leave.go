package node

import (
	"cmp"
	"context"
	"slices"

	"muster/internal/address"
	"muster/internal/config"
	"muster/internal/finding"
	"muster/internal/host"
	"muster/internal/join"
	"muster/internal/latest"
	"muster/internal/roster"
	"muster/internal/state"
	"muster/internal/wire"
)

// knownServers returns every address at which a node has heard of a server other than itself.
func knownServers(paths state.Paths, membership *state.Membership) []address.Endpoint {
	all, _ := savedView(paths, membership).Endpoints(membership.Seeds, membership.Self.ID)
	return slices.DeleteFunc(all, func(endpoint address.Endpoint) bool { return slices.Contains(membership.Self.Endpoints(), endpoint) })
}

func savedView(paths state.Paths, membership *state.Membership) join.View {
	agents := slices.DeleteFunc(paths.LoadPeers(membership.Cluster.ID), func(peer roster.Peer) bool { return peer.Role == roster.Server })
	peers := slices.Concat(membership.Servers, agents)
	slices.SortFunc(peers, func(a, b roster.Peer) int { return cmp.Compare(a.Name, b.Name) })
	return join.View{Cluster: membership.Cluster, Peers: peers}
}

// planOfMember is the plan of a node that has joined, for a command that acts in its name.
func planOfMember(cfg *config.Config, action string) (*plan, error) {
	if err := host.RequireRoot(action); err != nil {
		return nil, err
	}
	p := &plan{config: cfg, paths: state.NewPaths(cfg.DataDir)}
	var err error
	if p.identity, err = p.paths.LoadIdentity(); err != nil {
		return nil, err
	}
	if err := p.paths.CheckState(); err != nil {
		return nil, err
	}
	if !p.joined() {
		return nil, finding.New(finding.NotFound, "this machine is not a member of a cluster").With("looked in", "%s", p.paths.Data).WithFix("check --data-dir")
	}
	p.recall()
	return p, nil
}

// IsOneOfSeveralServers reports whether wiping this node without a word would cost its cluster a vote.
func IsOneOfSeveralServers(cfg *config.Config) bool {
	paths := state.NewPaths(cfg.DataDir)
	membership, _ := paths.LoadMembership()
	return membership != nil && membership.Self.Role == roster.Server && membership.Removed == nil &&
		len(savedView(paths, membership).Servers(membership.Self.ID)) > 0
}

// IsLastCopy reports whether no other server is known to have the cluster's data.
func IsLastCopy(cfg *config.Config) bool {
	membership, _ := state.NewPaths(cfg.DataDir).LoadMembership()
	return membership != nil && !slices.ContainsFunc(membership.Servers, func(server roster.Peer) bool { return server.Voter && server.ID != membership.Self.ID })
}

// CanLeave reports whether this machine is a member of a cluster that would go on without it.
func CanLeave(cfg *config.Config) bool {
	membership, _ := state.NewPaths(cfg.DataDir).LoadMembership()
	return membership != nil && membership.Self.Role == roster.Agent || IsOneOfSeveralServers(cfg)
}

// Leave takes this node off the roster, and a server out of etcd. It changes nothing on this machine.
// The Departure, for Wipe, is nil for an agent.
func Leave(ctx context.Context, cfg *config.Config) (*Departure, error) {
	p, err := planOfMember(cfg, "leave a cluster")
	if err != nil {
		return nil, err
	}
	membership := p.identity.Membership
	var departure *Departure
	if membership.Self.Role == roster.Server {
		departure = p.departure()
	}
	switch {
	case membership.Removed != nil:
		return departure, nil
	case departure != nil && !IsOneOfSeveralServers(cfg):
		return nil, roster.OnlyServer(membership.Self.Name)
	case departure != nil:
		// The bulk goes now, since the cluster gives a server that has left only minutes to account for its keys.
		departure.handOver(ctx)
	}
	return departure, p.leave(ctx)
}

func (p *plan) leave(ctx context.Context) error {
	membership := p.identity.Membership
	isServer := membership.Self.Role == roster.Server
	status, _ := GetStatus.Call(ctx, p.paths, wire.None{})
	ctx, cancel := context.WithTimeout(ctx, controlTimeout)
	defer cancel()
	for accepted := false; ; accepted = true {
		err := p.client().Leave(ctx, knownServers(p.paths, membership), trust(p.paths, membership), status.Instance)
		switch {
		case finding.Is(err, finding.NodeRemoved, finding.NodeUnknown), err == nil && !isServer:
			return nil
		// A server has left only once it is out of etcd, and the others may be busy electing meanwhile.
		case err != nil && (!accepted || finding.Is(err, finding.QuorumAtRisk)):
			return err
		case !latest.Sleep(ctx, 4*pollInterval):
			return finding.New(finding.Unknown, "the cluster has agreed to let this server go, but has not taken it out of etcd yet").
				WithFix("run the command again; nothing here was changed")
		}
	}
}
