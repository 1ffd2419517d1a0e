package node

import (
	"cmp"
	"context"
	"slices"
	"time"

	"muster/internal/address"
	"muster/internal/config"
	"muster/internal/pki"
	"muster/internal/roster"
	"muster/internal/state"
)

const pollInterval = 50 * time.Millisecond

// Rejoined is the outcome of Rejoin.
type Rejoined struct {
	Member
	ClusterID string
	// Running is set if a running Muster has taken up the new identity.
	Running bool
}

// Rejoin enrols this machine with a new key. The old state is touched only once
// the cluster has accepted the new key, and is then set aside, not deleted.
// confirm is asked once the settings have been checked, and before anything is changed.
func Rejoin(ctx context.Context, cfg *config.Config, confirm func() error) (Rejoined, error) {
	t, err := takeOver(ctx, cfg, "enrol a node")
	if err != nil {
		return Rejoined{}, err
	}
	defer t.release()
	paths := t.paths
	// Damage is one of the reasons to be here, so an unreadable membership is as good as none.
	old, _ := paths.LoadMembership()
	p, err := planRejoin(ctx, cfg, old)
	if err != nil {
		return Rejoined{}, err
	}
	if err := confirm(); err != nil {
		return Rejoined{}, err
	}
	membership, err := p.enrolOnce(ctx, func(membership *state.Membership) error {
		if old != nil {
			membership.FormerClusters = slices.Compact(append(old.FormerClusters, old.Cluster.ID))
		}
		return paths.Stage(state.Identity{Key: p.identity.Key, Membership: membership}, pki.Keyring{})
	})
	if err != nil {
		return Rejoined{}, err
	}
	rejoined := Rejoined{describe(membership.Self, t.running), membership.Cluster.ID, t.running}
	return rejoined, t.adopt(ctx, func(status Status) bool { return status.Node.ID == membership.Self.ID })
}

// planRejoin carries over the name, role, settings and servers that the machine had, unless others are given.
func planRejoin(ctx context.Context, given *config.Config, old *state.Membership) (*plan, error) {
	cfg, role := *given, roster.Agent
	if old != nil {
		role = old.Self.Role
	}
	p, err := newPlan(ctx, &cfg, RoleFor(&cfg, role), state.Identity{Membership: old})
	if err != nil {
		return nil, err
	}
	p.identity.Membership, p.local.Interface = nil, ""
	if p.token, err = parseToken(&cfg); err != nil {
		return nil, err
	}
	if old != nil {
		if !cfg.WithNodeID {
			cfg.NodeName = cmp.Or(cfg.NodeName, old.Self.Name)
		}
		sameCluster := p.token.Generated == nil || p.token.Generated.Cluster.ClusterID == old.Cluster.ID
		if len(cfg.Servers) == 0 && sameCluster {
			cfg.Servers = address.Distinct(p.endpoints(), knownServers(p.paths, old))
		}
	}
	return p, cmp.Or(p.checkToken(), p.checkNodeIPs(), roster.CheckName(p.wantedName()))
}
