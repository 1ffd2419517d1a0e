package backup

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"muster/internal/clock"
	"muster/internal/config"
	"muster/internal/datastore"
	"muster/internal/finding"
	"muster/internal/loop"
	"muster/internal/pki"
	"muster/internal/roster"
	"muster/internal/state"
	"muster/internal/version"
)

// HoldsData reports whether the machine is a server whose copy of the cluster's data counts.
func HoldsData(paths state.Paths, membership *state.Membership) bool {
	return membership != nil && membership.Self.Role == roster.Server && membership.Removed == nil &&
		!membership.Joining && !membership.StaleData && membership.Founder == nil && datastore.Etcd{Paths: paths}.HasData()
}

// withDataOnDisk reads a server's data from its files, which needs no quorum. The snapshot lasts until use returns.
func withDataOnDisk(ctx context.Context, paths state.Paths, program string, use func(data Data, snapshotPath string) error) error {
	scratch, release, err := paths.LockScratch(ctx)
	if err != nil {
		return err
	}
	defer release()
	snapshotPath := filepath.Join(scratch, "snapshot.db")
	if err := (datastore.Etcd{Paths: paths}).Salvage(ctx, program, snapshotPath); err != nil {
		return err
	}
	data, err := ReadData(ctx, program, snapshotPath, pki.ReadFolder(paths.PKI()))
	if err != nil {
		return err
	}
	return use(data, snapshotPath)
}

// FromDisk takes a backup of a server that is stopped, or has no quorum.
func FromDisk(ctx context.Context, cfg *config.Config, membership *state.Membership, program string) (entry Entry, err error) {
	paths := state.NewPaths(cfg.DataDir)
	if _, err := occupyDir(cfg); err != nil {
		return entry, err
	}
	err = withDataOnDisk(ctx, paths, program, func(data Data, snapshotPath string) error {
		cluster, build := data.Members.Cluster, membership.LastGood()
		contents := Contents{Keys: data.Keyring.Files(), RecoveryKeys: KeysOnDisk(paths, *cluster), Manifest: Manifest{
			ClusterID: cluster.ID, Generation: cluster.Generation.ID, Created: clock.Now(), Server: membership.Self.Name, Muster: build.Muster, Kubernetes: build.Kubernetes,
			Arguments: cfg.Arguments(),
		}}
		if len(contents.RecoveryKeys) == 0 {
			if contents.RecoveryKeys, err = NewKey(); err != nil {
				return err
			}
			if err := SaveKeys(paths, cluster.ID, contents.RecoveryKeys); err != nil {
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
			entry, err = store(cfg, Manual, "", contents, snapshot, info.Size())
		}
		return err
	})
	return entry, asFailure(err)
}

// Disk is a server's data as it lies in its files, which needs no quorum.
type Disk struct {
	Env    *loop.Env
	Config *config.Config
	Paths  state.Paths
	Record *state.Record
	// Program waits for the packed datastore program, and returns its path.
	Program func() (string, error)
}

// Revision is zero if the server has no data to lose.
func (d *Disk) Revision(ctx context.Context) (revision int64, err error) {
	if !HoldsData(d.Paths, new(d.Record.Get())) {
		return 0, nil
	}
	program, err := d.Program()
	if err != nil {
		return 0, err
	}
	err = withDataOnDisk(ctx, d.Paths, program, func(data Data, _ string) error {
		revision = data.Revision
		return nil
	})
	return revision, err
}

// UpgradeMark holds the version for whose sake the running server has just been backed up.
func UpgradeMark(paths state.Paths) string { return paths.InRun("backed-up-for") }

// BeforeUpgrade returns once there is a backup of the data as the last build left it, or ctx has ended.
func (d *Disk) BeforeUpgrade(ctx context.Context) error {
	mark, _ := os.ReadFile(UpgradeMark(d.Paths))
	_ = os.Remove(UpgradeMark(d.Paths))
	membership := d.Record.Get()
	if membership.LastGood().Muster == version.Muster || membership.BackedUpFor == version.Muster || !HoldsData(d.Paths, &membership) || membership.Restoration != nil {
		return nil
	}
	if string(mark) != version.Muster && d.Env.Until(ctx, "backup before the upgrade", func(ctx context.Context) error {
		program, err := d.Program()
		if err != nil {
			return err
		}
		entry, err := FromDisk(ctx, d.Config, &membership, program)
		switch {
		case finding.Is(err, finding.StateDamaged, finding.BackupDamaged):
			// There is nothing to save, and the start has its own way with damage.
			return nil
		case err != nil:
			return finding.From(err).With("upgrade", "Muster %s starts once the data has been backed up", version.Muster)
		}
		d.Env.Log.Info(fmt.Sprintf("before the upgrade from Muster %s, took the backup %s", membership.LastGood().Muster, entry.Location))
		return nil
	}) != nil {
		return ctx.Err()
	}
	return d.Record.Change(func(saved *state.Membership) { saved.BackedUpFor = version.Muster })
}
