package node

import (
	"context"
	"os"
	"path/filepath"

	"muster/internal/backup"
	"muster/internal/clock"
	"muster/internal/config"
	"muster/internal/datastore"
	"muster/internal/finding"
	"muster/internal/payload"
	"muster/internal/pki"
	"muster/internal/roster"
	"muster/internal/state"
	"muster/internal/wire"
)

// holdsData reports whether the machine is a server whose copy of the cluster's data counts.
func holdsData(paths state.Paths, membership *state.Membership) bool {
	return membership != nil && membership.Self.Role == roster.Server && membership.Removed == nil &&
		!membership.Joining && !membership.StaleData && membership.Founder == nil && datastore.Etcd{Paths: paths}.HasData()
}

// withDataOnDisk reads a server's data from its files, which needs no quorum. The snapshot lasts until use returns.
func withDataOnDisk(ctx context.Context, paths state.Paths, program string, use func(data clusterData, snapshotPath string) error) error {
	scratch, release, err := paths.LockScratch(ctx)
	if err != nil {
		return err
	}
	defer release()
	snapshotPath := filepath.Join(scratch, "snapshot.db")
	if err := (datastore.Etcd{Paths: paths}).Salvage(ctx, program, snapshotPath); err != nil {
		return err
	}
	data, err := readData(ctx, program, snapshotPath, pki.ReadFolder(paths.PKI()))
	if err != nil {
		return err
	}
	return use(data, snapshotPath)
}

// backUpFromDisk takes a backup of a server that is stopped, or has no quorum.
func backUpFromDisk(ctx context.Context, cfg *config.Config, membership *state.Membership, program string) (entry backup.Entry, err error) {
	paths := state.NewPaths(cfg.DataDir)
	if _, err := occupyBackupDir(cfg); err != nil {
		return entry, err
	}
	err = withDataOnDisk(ctx, paths, program, func(data clusterData, snapshotPath string) error {
		cluster, build := data.members.Cluster, membership.LastGood()
		contents := backup.Contents{Keys: data.keyring.Files(), RecoveryKeys: keysOnDisk(paths, *cluster), Manifest: backup.Manifest{
			ClusterID: cluster.ID, Generation: cluster.Generation.ID, Created: clock.Now(), Server: membership.Self.Name, Muster: build.Muster, Kubernetes: build.Kubernetes,
			Arguments: cfg.Arguments(),
		}}
		if len(contents.RecoveryKeys) == 0 {
			if contents.RecoveryKeys, err = backup.NewKey(); err != nil {
				return err
			}
			if err := backup.SaveKeys(paths, cluster.ID, contents.RecoveryKeys); err != nil {
				return err
			}
		}
		snapshot, err := os.Open(snapshotPath)
		if err != nil {
			return err
		}
		defer snapshot.Close()
		info, err := snapshot.Stat()
		if err == nil {
			entry, err = storeBackup(cfg, backup.Manual, "", contents, snapshot, info.Size())
		}
		return err
	})
	return entry, asBackupFailure(err)
}

// backUpRunning asks the node on this machine for a backup. It reports false if there is none that could take one.
func backUpRunning(ctx context.Context, paths state.Paths) (entry backup.Entry, asked bool, err error) {
	if status, _ := GetStatus.Call(ctx, paths, wire.None{}); !status.Cluster.Quorum {
		return entry, false, nil
	}
	taken, err := CreateBackup.Call(ctx, paths, "")
	if err != nil {
		return entry, !finding.Is(err, finding.NotRunning, finding.QuorumLost), err
	}
	return taken.Backups[0], true, nil
}

// HoldsData reports whether this machine has a copy of its cluster's data.
func HoldsData(cfg *config.Config) bool {
	paths := state.NewPaths(cfg.DataDir)
	membership, _ := paths.LoadMembership()
	return holdsData(paths, membership)
}

// BackUp takes a backup of a machine that HoldsData, whether or not its server runs, and returns the file's path.
func BackUp(ctx context.Context, cfg *config.Config) (string, error) {
	paths := state.NewPaths(cfg.DataDir)
	if entry, asked, err := backUpRunning(ctx, paths); asked {
		return entry.Location, err
	}
	membership, err := paths.LoadMembership()
	if err != nil {
		return "", err
	}
	programs, err := payload.Unpack(paths.Programs(), payload.Datastore)
	if err != nil {
		return "", err
	}
	entry, err := backUpFromDisk(ctx, cfg, membership, programs.Path(payload.Datastore))
	return entry.Location, err
}
