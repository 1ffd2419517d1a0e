package volumes

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"muster/internal/backup"
	"muster/internal/clock"
	"muster/internal/finding"
	"muster/internal/vault"
)

// opened is a copy that has been found to open. Anyone who keeps backups can name a file as a newer one, so only these push others out.
type opened struct {
	vault.Copy
	manual bool
}

// backupID is the same for every copy of a backup.
type backupID struct {
	vault.Label
	taken int64
}

func idOf(c vault.Copy) backupID { return backupID{c.Label, c.Taken.UnixNano()} }

// retain keeps the newest backups of one volume: so many on machines, and so many in the bucket. Those
// that people have asked for are counted apart, so that they and the schedule's never push each other out.
func retain(p backup.Plan) func([]opened) []opened {
	type shelf struct{ bucket, manual bool }
	return func(newestFirst []opened) (doomed []opened) {
		kept := map[shelf][]backupID{}
		for _, c := range newestFirst {
			on, most := shelf{isBucket(c.Place), c.manual}, p.Retention
			if on.bucket {
				most = cmp.Or(p.S3Retention, most)
			}
			switch {
			case slices.Contains(kept[on], idOf(c.Copy)):
			case len(kept[on]) < max(most, 1):
				kept[on] = append(kept[on], idOf(c.Copy))
			default:
				doomed = append(doomed, c)
			}
		}
		return doomed
	}
}

// prune takes the catalog of one volume. It touches no other cluster's backups, nor counts them.
func (s *Steward) prune(ctx context.Context, catalog Catalog, keys backup.Keys, condemn func([]opened) []opened) (err error) {
	vaults := slices.DeleteFunc(catalog.vaults, func(found vault.Found) bool {
		return found.Cluster != s.Members().Cluster.ID || found.Format != vault.Format || !keys.Has(found.Recipient)
	})
	var genuine []opened
	var damaged []vault.Copy
	for _, c := range vault.Copies(vaults, clock.Now()) {
		_ = s.Places.With(ctx, c.Place, false, func(store vault.Store) error {
			if _, snapshot, err := c.Open(ctx, store, keys); err == nil {
				genuine = append(genuine, opened{c, snapshot.Manual})
			} else if finding.Is(err, finding.BackupDamaged) {
				damaged = append(damaged, c)
			}
			return nil
		})
	}
	var doomed []vault.Copy
	for _, c := range condemn(genuine) {
		// One that does not open goes when a newer one does.
		doomed = append(append(doomed, c.Copy), slices.DeleteFunc(slices.Clone(damaged), func(d vault.Copy) bool { return d.Taken.After(c.Taken) })...)
	}
	for _, found := range vaults {
		times := slices.DeleteFunc(found.Taken, func(taken time.Time) bool {
			return !slices.Contains(doomed, vault.Copy{Label: found.Label, Place: found.Place, Taken: taken})
		})
		key, _ := found.Key(keys)
		pruneErr := s.Places.With(ctx, found.Place, true, func(store vault.Store) error {
			return vault.Vault{Store: store, Folder: found.Folder(), Key: key}.Prune(ctx, times)
		})
		if !finding.Is(pruneErr, finding.BackupDamaged, finding.NodeOffline, finding.ConnectionLost) {
			err = errors.Join(err, pruneErr)
		}
	}
	return err
}
