package service

import (
	"context"

	"muster/internal/api"
	"muster/internal/config"
	"muster/internal/offline"
	"muster/internal/state"
	"muster/internal/version"
	"muster/internal/wire"
)

// BeforeUpgrade refuses this binary for the node on this machine, or has its server take a backup. It changes nothing else.
func BeforeUpgrade(ctx context.Context, cfg *config.Config, progress func(string)) error {
	status, notRunning := api.GetStatus.Call(ctx, state.NewPaths(cfg.DataDir), wire.None{})
	if err := offline.CheckBuild(ctx, cfg, status); err != nil || notRunning != nil || status.Node.Muster == version.Muster {
		return err
	}
	return backUp(ctx, cfg, progress)
}

func backUp(ctx context.Context, cfg *config.Config, progress func(string)) error {
	path, err := offline.BackUpForUpgrade(ctx, cfg)
	if path != "" {
		progress("took the backup " + path)
	}
	return err
}

// replacesBuild reports whether installing would put another program in the place of the one that runs.
func (p plan) replacesBuild(running api.Status) bool {
	return running.Node.Muster != "" && (running.Node.Muster != version.Muster || state.Exists(p.binary) && Digest(p.binary) != Digest(ownExecutable))
}
