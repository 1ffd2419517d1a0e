package offline

import (
	"context"
	"slices"

	"muster/internal/api"
	"muster/internal/config"
	"muster/internal/finding"
	"muster/internal/identity"
	"muster/internal/latest"
	"muster/internal/loop"
	"muster/internal/plan"
	"muster/internal/roster"
	"muster/internal/state"
)

// IsOneOfSeveralServers reports whether wiping this node without a word would cost its cluster a vote.
func IsOneOfSeveralServers(cfg *config.Config) bool {
	paths := state.NewPaths(cfg.DataDir)
	membership, _ := paths.LoadMembership()
	return membership != nil && membership.Self.Role == roster.Server && membership.Removed == nil &&
		len(identity.SavedView(paths, membership).Servers(membership.Self.ID)) > 0
}

// IsLastCopy reports whether no other server is known to have the cluster's data.
func IsLastCopy(cfg *config.Config) bool {
	membership, _ := state.NewPaths(cfg.DataDir).LoadMembership()
	return membership == nil || !slices.ContainsFunc(membership.Servers, func(server roster.Peer) bool { return server.Voter && server.ID != membership.Self.ID })
}

// CanLeave reports whether this machine is a member of a cluster that would go on without it.
func CanLeave(cfg *config.Config) bool {
	membership, _ := state.NewPaths(cfg.DataDir).LoadMembership()
	return membership != nil && membership.Self.Role == roster.Agent || IsOneOfSeveralServers(cfg)
}

// Leave takes this node off the roster, and a server out of etcd. It changes nothing on this machine.
// The Departure, for Wipe, is nil for an agent.
func Leave(ctx context.Context, cfg *config.Config) (*Departure, error) {
	p, err := plan.OfMember(cfg, "leave a cluster")
	if err != nil {
		return nil, err
	}
	membership := p.Identity.Membership
	var departure *Departure
	if membership.Self.Role == roster.Server {
		departure = departureOf(p)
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
	return departure, leave(ctx, p)
}

func leave(ctx context.Context, p *plan.Plan) error {
	membership := p.Identity.Membership
	isServer := membership.Self.Role == roster.Server
	instance, err := ownInstance(ctx, p.Paths)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, api.Timeout)
	defer cancel()
	for accepted := false; ; accepted = true {
		err := p.Client().Leave(ctx, identity.KnownServers(p.Paths, membership), identity.Trust(p.Paths, membership), instance)
		switch {
		case finding.Is(err, finding.NodeRemoved, finding.NodeUnknown), err == nil && !isServer:
			return nil
		// A server has left only once it is out of etcd, and the others may be busy electing meanwhile.
		case err != nil && (!accepted || finding.Is(err, finding.QuorumAtRisk)):
			return err
		case !latest.Sleep(ctx, 4*loop.PollInterval):
			return errStillInEtcd
		}
	}
}

var errStillInEtcd = finding.New(finding.ServerBusy, "the cluster has agreed to let this server go, but has not taken it out of etcd yet").
	WithFix("run the command again; nothing here was changed")
