package snapshot

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"go.etcd.io/etcd/server/v3/storage/backend"
	"go.etcd.io/etcd/server/v3/storage/datadir"
	"go.etcd.io/etcd/server/v3/storage/schema"
	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.etcd.io/etcd/server/v3/storage/wal/walpb"
	"go.etcd.io/raft/v3/raftpb"
	"go.uber.org/zap"
)

// writeMember makes a log with a snapshot at 2 and entries up to 5, of which 4 is the last known to be committed.
func writeMember(dir string, applied uint64) error {
	term := new(uint64(1))
	journal, err := wal.Create(zap.NewNop(), datadir.ToWALDir(dir), nil)
	if err != nil {
		return err
	}
	var entries []*raftpb.Entry
	for index := range uint64(5) {
		entries = append(entries, &raftpb.Entry{Term: term, Index: new(index + 1)})
	}
	if err := errors.Join(
		journal.Save(&raftpb.HardState{Term: term, Commit: new(uint64(4))}, entries),
		journal.SaveSnapshot(&walpb.Snapshot{Term: term, Index: new(uint64(2)), ConfState: &raftpb.ConfState{Voters: []uint64{1}}}),
		journal.Close(), os.MkdirAll(datadir.ToSnapDir(dir), 0o700),
	); err != nil {
		return err
	}
	store := backend.NewDefaultBackend(zap.NewNop(), datadir.ToBackendFileName(dir))
	tx := store.BatchTx()
	tx.LockOutsideApply()
	schema.UnsafeCreateMetaBucket(tx)
	schema.UnsafeUpdateConsistentIndexForce(tx, applied, *term)
	tx.Unlock()
	return store.Close()
}

func TestOnlyDamageFailsTheCheck(t *testing.T) {
	for name, c := range map[string]struct {
		applied     uint64
		sent, sound bool
	}{
		"stopped cleanly":                 {4, false, true},
		"killed before it noted a commit": {5, false, true},
		"the log has lost its end":        {6, false, false},
		"the database is an old one":      {1, false, false},
		"killed as the leader's one came": {1, true, true},
	} {
		dir := t.TempDir()
		err := writeMember(dir, c.applied)
		if c.sent && err == nil {
			err = os.WriteFile(filepath.Join(datadir.ToSnapDir(dir), "0000000000000002.snap.db"), nil, 0o600)
		}
		if err != nil {
			t.Fatal(err)
		}
		if err := Check(dir); (err == nil) != c.sound {
			t.Errorf("%s: %v", name, err)
		}
	}
	if Check(t.TempDir()) == nil {
		t.Error("an empty folder passes")
	}
}
