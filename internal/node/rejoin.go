package node

import (
	"cmp"
	"context"
	"slices"
	"time"

	"muster/internal/address"
	"muster/internal/config"
	"muster/internal/finding"
	"muster/internal/host"
	"muster/internal/latest"
	"muster/internal/roster"
	"muster/internal/state"
	"muster/internal/wire"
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
func Rejoin(ctx context.Context, cfg *config.Config) (Rejoined, error) {
	if err := host.RequireRoot("enrol a node"); err != nil {
		return Rejoined{}, err
	}
	paths := state.NewPaths(cfg.DataDir)
	if err := paths.CheckFormat(); err != nil {
		return Rejoined{}, err
	}
	lock, err := paths.Create()
	running := finding.Is(err, finding.AlreadyRunning)
	if err != nil && !running {
		return Rejoined{}, err
	}
	defer lock.Release()
	if status, err := GetStatus.Call(ctx, paths, wire.None{}); running && cmp.Or(err, sameDataDir(status, paths)) != nil {
		return Rejoined{}, cmp.Or(err, sameDataDir(status, paths))
	}

	// Damage is one of the reasons to be here, so an unreadable membership is as good as none.
	old, _ := paths.LoadMembership()
	p, err := planRejoin(ctx, cfg, old)
	if err != nil {
		return Rejoined{}, err
	}
	membership, err := p.enrolOnce(ctx, func(membership *state.Membership) error {
		if old != nil {
			membership.FormerClusters = slices.Compact(append(old.FormerClusters, old.Cluster.ID))
		}
		return paths.Stage(state.Identity{Key: p.identity.Key, Membership: membership}, nil)
	})
	if err != nil {
		return Rejoined{}, err
	}
	rejoined := Rejoined{describe(membership.Self, running), membership.Cluster.ID, running}
	if !running {
		return rejoined, adopt(paths)
	}
	if _, err := restartNode.Call(ctx, paths, wire.None{}); err != nil {
		return rejoined, err
	}
	return rejoined, awaitAttached(ctx, paths, membership.Self.ID)
}

// planRejoin carries over the name, role, settings and servers that the machine had, unless others are given.
func planRejoin(ctx context.Context, given *config.Config, old *state.Membership) (*plan, error) {
	cfg, role := *given, roster.Agent
	if old != nil {
		role = old.Self.Role
	}
	p, err := newPlan(ctx, &cfg, roleFor(&cfg, role), state.Identity{Membership: old})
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

func sameDataDir(status Status, paths state.Paths) error {
	if status.DataDir == paths.Data {
		return nil
	}
	return finding.New(finding.AlreadyRunning, "the Muster that runs on this machine uses %s, not %s", status.DataDir, paths.Data).
		WithFix("add --data-dir %s", status.DataDir)
}

func awaitAttached(ctx context.Context, paths state.Paths, id string) error {
	ctx, cancel := context.WithTimeout(ctx, controlTimeout)
	defer cancel()
	var last error = finding.New(finding.Unknown, "the node has enrolled, but has not connected yet")
	for latest.Sleep(ctx, pollInterval) {
		status, err := GetStatus.Call(ctx, paths, wire.None{})
		if err == nil && status.Node.ID == id && status.Node.Online {
			return nil
		}
		last = cmp.Or(err, finding.Join(finding.Errors(status.Findings)), last)
	}
	return last
}
