package node

import (
	"cmp"
	"context"

	"muster/internal/backup"
	"muster/internal/config"
	"muster/internal/finding"
	"muster/internal/roster"
	"muster/internal/state"
)

// backupSettingsIn lays this machine's own over the cluster's. whole is false if it cannot open the keys to S3.
func backupSettingsIn(cfg *config.Config, cluster roster.Cluster) (settings backup.Settings, whole bool) {
	stored, whole := backup.Settings(cluster.BackupSettings).Unseal(backup.ClusterKeys(state.NewPaths(cfg.DataDir), cluster.ID))
	given := backup.SettingsIn(cfg)
	return stored.Started(given), whole || given.HasSecrets()
}

// checkBackups refuses only for what this start was given: what the cluster has stored must not keep a server down.
func (p *plan) checkBackups() error {
	given := backup.SettingsIn(p.config)
	if p.role != roster.Server || !given.ConcernS3() {
		return nil
	}
	settings, whole := backupSettingsIn(p.config, clusterOnDisk(p.config))
	return cmp.Or(settings.CheckSwitch(), settings.Check(whole && given.HasSecrets()))
}

// backupPlan has no keys to S3: see bucket.
func (s *server) backupPlan() backup.Plan {
	plan, _ := backup.Settings(s.roster.Latest.Get().Cluster.BackupSettings).Started(s.config.BackupTexts()).WithoutSecrets().Plan()
	return plan
}

// bucket is nil if backups stay on the servers. Those of a drill always do: its settings may be a copy of the original's.
func (s *server) bucket(ctx context.Context) (*backup.S3, error) {
	if !s.backupPlan().UseS3 || s.remembered().Cluster.Drill {
		return nil, nil
	}
	// This fetches any that another server has made. Whether they suffice shows next.
	_, _ = s.recoveryKeys(ctx)
	settings, whole := backupSettingsIn(s.config, *s.roster.Latest.Get().Cluster)
	if !whole {
		return nil, backup.ErrSealed
	}
	plan, err := settings.Plan()
	if err != nil {
		return nil, err
	}
	return backup.NewS3(withAmbientKeys(plan.S3, s.config))
}

// storeBackupSettings makes those that this server was started with the cluster's.
func (s *server) storeBackupSettings(ctx context.Context) error {
	given := backup.SettingsIn(s.config)
	if len(given) == 0 {
		return nil
	}
	start := func(now backup.Settings) (backup.Settings, error) { return now.Started(given), nil }
	err := s.editBackupSettings(ctx, given.HasSecrets(), start)
	if finding.Is(err, finding.BackupFailed) {
		// With no recovery key there are no backups either, and that has a finding of its own.
		given = given.WithoutSecrets()
		return s.editBackupSettings(ctx, false, start)
	}
	return err
}

// editBackupSettings gives change the stored settings with their secrets in the clear, as far as they open.
func (s *server) editBackupSettings(ctx context.Context, withSecrets bool, change func(backup.Settings) (backup.Settings, error)) (err error) {
	keys := keysOnDisk(s.paths, *s.roster.Latest.Get().Cluster)
	if withSecrets {
		if keys, err = s.recoveryKeys(ctx); err != nil {
			return err
		}
	}
	return s.update(ctx, func(members *roster.State) error {
		stored, err := backup.Settings(members.Cluster.BackupSettings).Edit(keys, change)
		if err == nil {
			members.EditCluster(func(c *roster.Cluster) { c.BackupSettings = stored })
		}
		return err
	})
}
