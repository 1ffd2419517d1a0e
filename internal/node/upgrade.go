package node

import (
	"context"
	"fmt"
	"os"

	"muster/internal/config"
	"muster/internal/finding"
	"muster/internal/roster"
	"muster/internal/state"
	"muster/internal/version"
)

// checkUpgrade refuses this build for a server whose data is of a Kubernetes that it cannot follow, or whose cluster has members that it would shut out.
func checkUpgrade(paths state.Paths, membership *state.Membership) error {
	if membership.Self.Role != roster.Server || membership.Removed != nil {
		return nil
	}
	return upgradeProblem(membership.Self.ID, membership.LastGood(), savedView(paths, membership).Peers, version.Kubernetes)
}

func upgradeProblem(self string, last state.Build, peers []roster.Peer, next string) error {
	if !version.IsNewerMinor(last.Kubernetes, next) && !version.IsNewerMinor(next, last.Kubernetes) {
		return nil
	}
	if skewed := version.Upgrade("this server's data", true, last.Kubernetes, next); skewed != nil {
		return skewed.With("it last ran", "Muster %s; nothing was changed", last.Muster)
	}
	for _, peer := range peers {
		// One that is ahead is no obstacle: this server is catching up.
		if peer.ID == self || !version.IsNewerMinor(next, peer.Kubernetes) {
			continue
		}
		if skewed := version.Upgrade(peer.Name, peer.Role == roster.Server, peer.Kubernetes, next); skewed != nil {
			return skewed.WithFix("run Muster %s here until %s has been upgraded or removed; nothing was changed", last.Muster, peer.Name)
		}
	}
	return nil
}

// CheckBuild refuses this build for the node on this machine, whose status is zero if it is stopped.
func CheckBuild(ctx context.Context, cfg *config.Config, status Status) error {
	paths := state.NewPaths(cfg.DataDir)
	identity, err := paths.LoadIdentity()
	membership := identity.Membership
	switch {
	case membership == nil:
		return err
	// Only an agent that is online is sure to know what its servers run.
	case membership.Self.Role == roster.Server || !status.Node.Online:
		return checkUpgrade(paths, membership)
	}
	p, err := newPlan(ctx, cfg, roster.Agent, identity)
	if err != nil {
		return err
	}
	for _, server := range membership.Servers {
		if err = version.Skew(p.kubernetes, server.Kubernetes); err == nil {
			break
		}
	}
	return err
}

// backedUpMark holds the version for whose sake the running server has just been backed up.
func backedUpMark(paths state.Paths) string { return paths.InRun("backed-up-for") }

// BackUpForUpgrade has a running server take a backup before this binary replaces its own, so that a failure
// costs no downtime. It returns "" if there is none that could: this binary's first start then takes one.
func BackUpForUpgrade(ctx context.Context, cfg *config.Config) (string, error) {
	paths := state.NewPaths(cfg.DataDir)
	entry, asked, err := backUpRunning(ctx, paths)
	if !asked {
		return "", nil
	}
	if err != nil {
		return "", finding.From(err).With("upgrade", "it needs a backup first, so nothing was changed")
	}
	return entry.Location, state.WriteFile(backedUpMark(paths), []byte(version.Muster))
}

// backUpBeforeUpgrade returns once there is a backup of the data as the last build left it, or ctx has ended.
func (s *server) backUpBeforeUpgrade(ctx context.Context, program string) error {
	mark, _ := os.ReadFile(backedUpMark(s.paths))
	_ = os.Remove(backedUpMark(s.paths))
	membership := s.remembered()
	if membership.LastGood().Muster == version.Muster || membership.BackedUpFor == version.Muster || !holdsData(s.paths, &membership) || membership.Restoration != nil {
		return nil
	}
	if string(mark) != version.Muster && !s.await(ctx, "backup before the upgrade", func(ctx context.Context) error {
		entry, err := backUpFromDisk(ctx, s.config, &membership, program)
		switch {
		case finding.Is(err, finding.StateDamaged, finding.BackupDamaged):
			// There is nothing to save, and the start has its own way with damage.
			return nil
		case err != nil:
			return finding.From(err).With("upgrade", "Muster %s starts once the data has been backed up", version.Muster)
		}
		s.log.Info(fmt.Sprintf("before the upgrade from Muster %s, took the backup %s", membership.LastGood().Muster, entry.Location))
		return nil
	}) {
		return nil
	}
	return s.remember(func(saved *state.Membership) { saved.BackedUpFor = version.Muster })
}

// noteProven records this build once the server has worked on it. Until then, the last one may be put back.
func (s *server) noteProven(context.Context) error {
	build := state.Build{Muster: version.Muster, Kubernetes: version.Kubernetes}
	if s.remembered().Proven == build || !s.ready.Get() || len(finding.Errors(s.board.Current())) > 0 {
		return nil
	}
	return s.remember(func(saved *state.Membership) { saved.Proven, saved.BackedUpFor = build, "" })
}
