package service

import (
	"cmp"
	"context"

	"muster/internal/api"
	"muster/internal/config"
	"muster/internal/finding"
	"muster/internal/offline"
	"muster/internal/payload"
	"muster/internal/roster"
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
func replacesBuild(running api.Status) bool {
	return running.Node.Muster != "" && (running.Node.Muster != version.Muster || running.Build != payload.OwnStamp().Digest)
}

// checkWayBack refuses the binary from before, once a server's etcd has moved its data on to a format that it cannot read.
func (p plan) checkWayBack() *finding.Finding {
	membership, _ := state.NewPaths(p.config.DataDir).LoadMembership()
	if membership == nil || membership.Self.Role != roster.Server {
		return nil
	}
	return version.EtcdStep("this server", membership.EtcdStorage, cmp.Or(payload.StampOf(p.binary+previousSuffix).Etcd, payload.StampOf(packagedBinary).Etcd))
}
