package backup

import (
	"context"
	"path/filepath"

	"muster/internal/config"
	"muster/internal/finding"
	"muster/internal/loop"
	"muster/internal/roster"
	"muster/internal/state"
)

// RecoveryKey is the content of a key file.
type RecoveryKey struct {
	Text string `json:"key"`
	// Recipient is the public half of the key that new backups are encrypted to.
	Recipient string `json:"recipient"`
}

// RecoveryKeys returns the cluster's, the one in use first. It makes the first of a cluster, and asks the other servers for any later one.
func (s *Server) RecoveryKeys(ctx context.Context) (Keys, error) {
	if s.Roster.Latest.Get().Cluster.Backups.Recipient == "" {
		if err := s.ReplaceKey(ctx, ""); err != nil {
			return nil, err
		}
	}
	cluster := s.Roster.Latest.Get().Cluster
	recipient := cluster.Backups.Recipient
	if !ClusterKeys(s.Paths, cluster.ID).Has(recipient) {
		for _, text := range s.OthersKeys(ctx) {
			theirs, _ := ParseKeys([]byte(text), "")
			if err := SaveKeys(s.Paths, cluster.ID, theirs); err != nil {
				return nil, err
			}
		}
	}
	keys := ClusterKeys(s.Paths, cluster.ID)
	if !keys.Has(recipient) {
		return nil, finding.New(finding.BackupFailed, "no server in reach has the recovery key").
			WithFix("put a copy of it at %s; or run %s on a server", filepath.Join(s.Paths.RecoveryKeys(), cluster.ID+".txt"), finding.Command("muster", "backup", "key", "--rotate"))
	}
	return keys.Only(recipient).Merge(keys), nil
}

// ReplaceKey replaces the one with that public half, unless another server has just done so.
func (s *Server) ReplaceKey(ctx context.Context, old string) error {
	key, err := NewKey()
	if err == nil {
		err = SaveKeys(s.Paths, s.Cluster.ID, key)
	}
	if err != nil {
		return err
	}
	return s.editRecord(ctx, func(b *roster.Backups) {
		if b.Recipient == old {
			b.Recipient, b.Fetched = key.Recipient(), false
		}
	})
}

// FetchKey is for a person, who is then taken to have the key. With rotate it makes a new one first.
func (s *Server) FetchKey(ctx context.Context, rotate bool) (RecoveryKey, error) {
	members, err := s.Roster.Current(ctx)
	if err == nil && rotate {
		err = s.ReplaceKey(ctx, members.Cluster.Backups.Recipient)
	}
	if err != nil {
		return RecoveryKey{}, err
	}
	keys, err := s.RecoveryKeys(ctx)
	if err != nil {
		return RecoveryKey{}, err
	}
	return RecoveryKey{keys.Text(members.Cluster.ID), keys.Recipient()},
		s.editRecord(ctx, func(b *roster.Backups) { b.Fetched = b.Fetched || b.Recipient == keys.Recipient() })
}

// KeyFile is the text of all that this server has of the cluster's keys, for another server.
func (s *Server) KeyFile() string { return ClusterKeys(s.Paths, s.Cluster.ID).Text(s.Cluster.ID) }

// keepRecoveryKey sees that this server has the key, and that a person does.
func (s *Server) keepRecoveryKey(ctx context.Context) error {
	cluster := s.Roster.Latest.Get().Cluster
	s.Env.Board.Set("unsaved recovery key", UnsavedKey(cluster))
	if cluster.Backups.Recipient == "" && !s.Lead.Get().Own {
		return nil
	}
	_, err := s.RecoveryKeys(ctx)
	switch {
	case !finding.Is(err, finding.BackupFailed):
		return loop.Symptom(err)
	case len(s.Roster.Latest.Get().Servers()) == 1:
		return finding.From(err).AsWarning()
	}
	// Another server may be about to answer, so the lack is a finding only when a backup fails for it.
	return nil
}

// UnsavedKey returns a finding while nobody has fetched the key that is in use.
func UnsavedKey(cluster *roster.Cluster) error {
	if cluster.Backups.Recipient == "" || cluster.Backups.Fetched || cluster.Drill {
		return nil
	}
	return finding.New(finding.RecoveryKeyUnsaved, "nobody has fetched the key that opens this cluster's backups")
}

// KeysOnDisk returns this machine's keys to a cluster's backups, the one in use first.
func KeysOnDisk(paths state.Paths, cluster roster.Cluster) Keys {
	keys := ClusterKeys(paths, cluster.ID)
	return keys.Only(cluster.Backups.Recipient).Merge(keys)
}

// KeyOnDisk reads the keys from the disk, for the day that no server works.
func KeyOnDisk(cfg *config.Config) (RecoveryKey, bool) {
	paths := state.NewPaths(cfg.DataDir)
	id, keys := "that this machine has served", AllKeys(paths)
	if membership, _ := paths.LoadMembership(); membership != nil {
		id, keys = membership.Cluster.ID, KeysOnDisk(paths, membership.Cluster)
	}
	if len(keys) == 0 {
		return RecoveryKey{}, false
	}
	return RecoveryKey{keys.Text(id), keys.Recipient()}, true
}
