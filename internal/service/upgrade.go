package service

import (
	"context"

	"muster/internal/config"
	"muster/internal/node"
	"muster/internal/state"
	"muster/internal/version"
	"muster/internal/wire"
)

// BeforeUpgrade refuses this binary for the node on this machine, or has its server take a backup. It changes nothing else.
func BeforeUpgrade(ctx context.Context, cfg *config.Config, progress func(string)) error {
	status, notRunning := node.GetStatus.Call(ctx, state.NewPaths(cfg.DataDir), wire.None{})
	if err := node.CheckBuild(ctx, cfg, status); err != nil || notRunning != nil || status.Node.Muster == version.Muster {
		return err
	}
	return backUp(ctx, cfg, progress)
}

func backUp(ctx context.Context, cfg *config.Config, progress func(string)) error {
	path, err := node.BackUpForUpgrade(ctx, cfg)
	if path != "" {
		progress("took the backup " + path)
	}
	return err
}

// replacesBuild reports whether installing would put another program in the place of the one that runs.
func (p plan) replacesBuild(running node.Status) bool {
	return running.Node.Muster != "" && (running.Node.Muster != version.Muster || state.Exists(p.binary) && Digest(p.binary) != Digest(ownExecutable))
}
