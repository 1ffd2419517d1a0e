package offline

import (
	"context"
	"slices"
	"time"

	"muster/internal/api"
	"muster/internal/clock"
	"muster/internal/config"
	"muster/internal/datastore"
	"muster/internal/finding"
	"muster/internal/identity"
	"muster/internal/join"
	"muster/internal/pki"
	"muster/internal/plan"
	"muster/internal/roster"
	"muster/internal/state"
	"muster/internal/wire"
)

// Recover makes this server, with all that it had committed, the one voter of a new
// generation. On a cluster that works, superseding is all that is left to do,
// and the result is then zero.
func Recover(ctx context.Context, cfg *config.Config, supersedes bool, confirm func(Revived) error) (Revived, error) {
	if _, err := planOfSurvivor(ctx, cfg); err != nil && !state.NewPaths(cfg.DataDir).Staged() {
		return Revived{}, err
	}
	return revive(ctx, cfg, "recover a cluster", func(r *revival) (Revived, error) {
		p, err := planOfSurvivor(ctx, cfg)
		if err != nil {
			return Revived{}, err
		}
		etcd := datastore.Etcd{Paths: r.machine.paths, MemberID: r.old.Self.ID}
		switch {
		case r.old.Removed != nil:
			return Revived{}, r.old.Removed
		case r.old.Self.Role != roster.Server || r.old.StaleData || !etcd.HasData():
			return Revived{}, finding.New(finding.NotAllowed, "this machine holds none of the cluster's data").
				WithFix("run the command on a server that has survived; with none, restore a backup")
		case r.machine.status.Cluster.Quorum && supersedes:
			if _, err := api.Supersede.Call(ctx, r.machine.paths, wire.None{}); !finding.Is(err, finding.QuorumLost) {
				return Revived{}, err
			}
			// etcd takes some seconds to notice that its majority has gone.
			if r.machine.status, err = api.GetStatus.Call(ctx, r.machine.paths, wire.None{}); err != nil {
				return Revived{}, err
			}
		}
		if err := plan.CheckUpgrade(r.machine.paths, r.old); err != nil {
			return Revived{}, err
		}
		view := identity.SavedView(r.machine.paths, r.old)
		seen := r.otherServers(ctx, p, view, r.old.Authorities)
		if err := checkRecovery(view, r.old.Self.ID, r.machine.status, seen); err != nil && (!supersedes || r.machine.status.Cluster.Quorum) {
			return Revived{}, err
		}
		if err := r.unpack(); err != nil {
			return Revived{}, err
		}
		if err := etcd.Salvage(ctx, r.program, r.snapshotPath()); err != nil {
			return Revived{}, err
		}
		if err := r.readSnapshot(ctx, pki.ReadFolder(r.machine.paths.PKI())); err != nil {
			return Revived{}, err
		}
		if restoration := r.old.Restoration; restoration != nil {
			r.data.Members.Restore(*restoration, clock.Now())
		}
		if p, err = r.plan(ctx, false); err != nil {
			return Revived{}, err
		}
		cluster := *r.data.Members.Cluster
		r.keepNewerSigners(&cluster)
		cluster.Generation = r.generation(p, supersedes, time.Time{}, seen)
		membership, revived, err := r.prepare(p, cluster)
		if err != nil {
			return revived, err
		}
		if err := confirm(revived); err != nil {
			return revived, err
		}
		return revived, r.commit(ctx, p, membership)
	})
}

// planOfSurvivor does without the node's key, if that alone is damaged. The new generation then gives it another.
func planOfSurvivor(ctx context.Context, cfg *config.Config) (*plan.Plan, error) {
	p, err := plan.OfMember(cfg, "recover a cluster")
	if membership, _ := state.NewPaths(cfg.DataDir).LoadMembership(); membership != nil && membership.Self.Role == roster.Server && finding.Is(err, finding.StateDamaged) {
		return plan.New(ctx, cfg, roster.Server, state.Identity{Membership: membership})
	}
	return p, err
}

// checkRecovery refuses while the cluster has a quorum, or the working members for one. own is zero if this server is stopped.
func checkRecovery(view join.View, self string, own api.Status, seen []join.Sighting) error {
	works := func(id string) bool {
		peer, _ := view.Peer(id)
		return peer.Voter && !slices.Contains(own.Cluster.VotersDown, peer.Name) &&
			slices.ContainsFunc(seen, func(server join.Sighting) bool { return server.ServerID == id && !server.EtcdDown })
	}
	// A server that is stopped may well work once it is started.
	quorum := roster.Count(view.Peers, func(id string) bool { return id == self && !own.Node.EtcdDown || works(id) })
	fitter := slices.IndexFunc(view.Peers, func(peer roster.Peer) bool { return works(peer.ID) })
	refusal := withSightings(quorum.Explain(finding.New(finding.ClusterAlive, "the cluster has a majority of its servers, so there is nothing to recover")), seen)
	switch {
	case own.Cluster.Quorum && quorum.Lost():
		return withSightings(quorum.Explain(finding.New(finding.ClusterAlive, "this server's etcd still has a leader, though too few servers answer")), seen).
			WithFix("etcd takes some seconds to notice that its majority has gone: run the command again")
	case own.Cluster.Quorum:
		return refusal.WithFix("to be rid of a server that is gone, remove it")
	case slices.ContainsFunc(seen, func(server join.Sighting) bool { return server.Quorum }), quorum.Voters > 1 && !quorum.Lost():
		return refusal.WithFix("start this server, and read the status of each; to make the others follow this one all the same, add --supersede")
	case own.Node.EtcdDown && fitter >= 0:
		name := view.Peers[fitter].Name
		return quorum.Explain(finding.New(finding.ClusterAlive, "etcd does not work here and does on %q, which may therefore have newer data", name)).
			WithFix("run the command on %s; to make the others follow this server all the same, add --supersede", name)
	}
	return nil
}
