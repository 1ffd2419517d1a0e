package node

import (
	"context"
	"path/filepath"

	"muster/internal/backup"
	"muster/internal/config"
	"muster/internal/finding"
	"muster/internal/roster"
	"muster/internal/state"
)

// FetchRecoveryKey returns the cluster's recovery keys, after making a new one if it is asked to.
const FetchRecoveryKey Operation[bool, RecoveryKey] = "backup-key"

// RecoveryKey is the content of a key file.
type RecoveryKey struct {
	Text string `json:"key"`
	// Recipient is the public half of the key that new backups are encrypted to.
	Recipient string `json:"recipient"`
}

// recoveryKeys returns the cluster's, the one in use first. It makes the first of a cluster, and asks the other servers for any later one.
func (s *server) recoveryKeys(ctx context.Context) (backup.Keys, error) {
	if s.roster.Latest.Get().Cluster.Backups.Recipient == "" {
		if err := s.newRecoveryKey(ctx, ""); err != nil {
			return nil, err
		}
	}
	cluster := s.roster.Latest.Get().Cluster
	recipient := cluster.Backups.Recipient
	if !backup.ClusterKeys(s.paths, cluster.ID).Has(recipient) {
		for _, text := range askPeers[string](ctx, s, typeRecoveryKeys, nil) {
			theirs, _ := backup.ParseKeys([]byte(text), "")
			if err := backup.SaveKeys(s.paths, cluster.ID, theirs); err != nil {
				return nil, err
			}
		}
	}
	keys := backup.ClusterKeys(s.paths, cluster.ID)
	if !keys.Has(recipient) {
		return nil, finding.New(finding.BackupFailed, "no server in reach has the recovery key").
			WithFix("put a copy of it at %s; or run %s on a server", filepath.Join(s.paths.RecoveryKeys(), cluster.ID+".txt"), finding.Command("muster", "backup", "key", "--rotate"))
	}
	return keys.Only(recipient).Merge(keys), nil
}

// newRecoveryKey replaces the one with that public half, unless another server has just done so.
func (s *server) newRecoveryKey(ctx context.Context, old string) error {
	key, err := backup.NewKey()
	if err == nil {
		err = backup.SaveKeys(s.paths, s.remembered().Cluster.ID, key)
	}
	if err != nil {
		return err
	}
	return s.editBackups(ctx, func(b *roster.Backups) {
		if b.Recipient == old {
			b.Recipient, b.Fetched = key.Recipient(), false
		}
	})
}

func (s *server) fetchRecoveryKey(ctx context.Context, rotate bool) (RecoveryKey, error) {
	members, err := s.roster.Current(ctx)
	if err == nil && rotate {
		err = s.newRecoveryKey(ctx, members.Cluster.Backups.Recipient)
	}
	if err != nil {
		return RecoveryKey{}, err
	}
	keys, err := s.recoveryKeys(ctx)
	if err != nil {
		return RecoveryKey{}, err
	}
	return RecoveryKey{keys.Text(members.Cluster.ID), keys.Recipient()},
		s.editBackups(ctx, func(b *roster.Backups) { b.Fetched = b.Fetched || b.Recipient == keys.Recipient() })
}

// keepRecoveryKey sees that this server has the key, and that a person does.
func (s *server) keepRecoveryKey(ctx context.Context) error {
	cluster := s.roster.Latest.Get().Cluster
	s.board.Set("unsaved recovery key", unsavedRecoveryKey(cluster))
	if cluster.Backups.Recipient == "" && s.leader.Get() != s.self.ID {
		return nil
	}
	// Its lack is a finding only when a backup fails for it.
	if _, err := s.recoveryKeys(ctx); !finding.Is(err, finding.BackupFailed) {
		return passing(err)
	}
	return nil
}

func unsavedRecoveryKey(cluster *roster.Cluster) error {
	if cluster.Backups.Recipient == "" || cluster.Backups.Fetched || cluster.Drill {
		return nil
	}
	return finding.New(finding.RecoveryKeyUnsaved, "nobody has fetched the key that opens this cluster's backups")
}

// keysOnDisk returns this machine's keys to a cluster's backups, the one in use first.
func keysOnDisk(paths state.Paths, cluster roster.Cluster) backup.Keys {
	keys := backup.ClusterKeys(paths, cluster.ID)
	return keys.Only(cluster.Backups.Recipient).Merge(keys)
}

// FetchRecoveryKeyOffline reads the keys from the disk, for the day that no server works.
func FetchRecoveryKeyOffline(cfg *config.Config) (RecoveryKey, bool) {
	paths := state.NewPaths(cfg.DataDir)
	id, keys := "that this machine has served", backup.AllKeys(paths)
	if membership, _ := paths.LoadMembership(); membership != nil {
		id, keys = membership.Cluster.ID, keysOnDisk(paths, membership.Cluster)
	}
	if len(keys) == 0 {
		return RecoveryKey{}, false
	}
	return RecoveryKey{keys.Text(id), keys.Recipient()}, true
}
