package backup

import (
	"cmp"
	"context"

	"muster/internal/config"
	"muster/internal/finding"
	"muster/internal/roster"
	"muster/internal/state"
)

// SettingsInForce lays this machine's own over the cluster's. whole is false if it cannot open the keys to S3.
func SettingsInForce(cfg *config.Config, cluster roster.Cluster) (settings Settings, whole bool) {
	stored, whole := Settings(cluster.BackupSettings).Unseal(ClusterKeys(state.NewPaths(cfg.DataDir), cluster.ID))
	given := SettingsIn(cfg)
	return stored.Started(given), whole || given.HasSecrets()
}

// Plan has no keys to S3: see Bucket.
func (s *Server) Plan() Plan {
	plan, _ := Settings(s.Roster.Latest.Get().Cluster.BackupSettings).Started(s.Config.BackupTexts()).WithoutSecrets().Plan()
	return plan
}

// checkSettings returns the first mistake in this server's own, or in the cluster's.
func (s *Server) checkSettings(cluster roster.Cluster) error {
	if mistakes := s.Config.BackupMistakes; len(mistakes) > 0 {
		return mistakes[0].With("meanwhile", "that setting is left out, and this server prunes no backup").WithFix("%s; then restart Muster", mistakes[0].Fix)
	}
	settings, whole := SettingsInForce(s.Config, cluster)
	return cmp.Or(settings.CheckSwitch(), settings.Check(whole && SettingsIn(s.Config).HasSecrets()))
}

// Bucket is nil if backups stay on the servers. Those of a drill always do: its settings may be a copy of the original's.
func (s *Server) Bucket(ctx context.Context) (*S3, error) {
	if !s.Plan().UseS3 || s.Cluster.Drill {
		return nil, nil
	}
	// This fetches any that another server has made. Whether they suffice shows next.
	_, _ = s.RecoveryKeys(ctx)
	settings, whole := SettingsInForce(s.Config, *s.Roster.Latest.Get().Cluster)
	if !whole {
		return nil, ErrSealed
	}
	plan, err := settings.Plan()
	if err != nil {
		return nil, err
	}
	return NewS3(withAmbientKeys(plan.S3, s.Config))
}

// StoreSettings makes those that this server was started with the cluster's.
func (s *Server) StoreSettings(ctx context.Context) error {
	given := SettingsIn(s.Config)
	if len(given) == 0 {
		return nil
	}
	start := func(now Settings) (Settings, error) { return now.Started(given), nil }
	err := s.EditSettings(ctx, given.HasSecrets(), start)
	if finding.Is(err, finding.BackupFailed) {
		// With no recovery key there are no backups either, and that has a finding of its own.
		given = given.WithoutSecrets()
		return s.EditSettings(ctx, false, start)
	}
	return err
}

// EditSettings gives change the stored settings with their secrets in the clear, as far as they open.
func (s *Server) EditSettings(ctx context.Context, withSecrets bool, change func(Settings) (Settings, error)) (err error) {
	keys := KeysOnDisk(s.Paths, *s.Roster.Latest.Get().Cluster)
	if withSecrets {
		if keys, err = s.RecoveryKeys(ctx); err != nil {
			return err
		}
	}
	return s.Roster.Change(ctx, func(members *roster.State) error {
		stored, err := Settings(members.Cluster.BackupSettings).Edit(keys, change)
		if err == nil {
			members.EditCluster(func(c *roster.Cluster) { c.BackupSettings = stored })
		}
		return err
	})
}
