package snapshot

import (
	"cmp"
	"errors"
	"fmt"
	"os"

	"go.etcd.io/etcd/server/v3/etcdserver/api/snap"
	"go.etcd.io/etcd/server/v3/storage/backend"
	"go.etcd.io/etcd/server/v3/storage/datadir"
	"go.etcd.io/etcd/server/v3/storage/schema"
	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.uber.org/zap"
)

// Check fails, or panics, if a member's data directory is damaged. etcd's own verification will not do: it wants
// the database no further on than the last commit noted in the log, which holds only after a clean stop.
func Check(dataDir string) error {
	log, database := zap.NewNop(), datadir.ToBackendFileName(dataDir)
	// Opening a database that is not there would make one.
	if _, err := os.Stat(database); err != nil {
		return err
	}
	store := backend.NewDefaultBackend(log, database)
	applied, _ := schema.ReadConsistentIndex(store.ReadTx())
	if err := store.Close(); err != nil {
		return err
	}
	first, last, err := logSpan(log, datadir.ToWALDir(dataDir))
	if err != nil {
		return err
	}
	if applied > last {
		return fmt.Errorf("its database has reached entry %d, and its log ends at %d", applied, last)
	}
	// etcd starts from a database that the leader has sent, if it was stopped before it put that in place.
	if _, notSent := snap.New(log, datadir.ToSnapDir(dataDir)).DBFilePath(first); applied < first && notSent != nil {
		return fmt.Errorf("its database ends at entry %d, and its log begins after %d", applied, first)
	}
	return nil
}

// logSpan returns the indexes of the latest snapshot and of the last entry.
func logSpan(log *zap.Logger, dir string) (first, last uint64, err error) {
	starts, err := wal.ValidSnapshotEntries(log, dir)
	if err != nil || len(starts) == 0 {
		return 0, 0, cmp.Or(err, errors.New("its log has no start"))
	}
	start := starts[len(starts)-1]
	journal, err := wal.OpenForRead(log, dir, start)
	if err != nil {
		return 0, 0, err
	}
	defer journal.Close()
	_, _, entries, err := journal.ReadAll()
	if first, last = start.GetIndex(), start.GetIndex(); len(entries) > 0 {
		last = entries[len(entries)-1].GetIndex()
	}
	return first, last, err
}
