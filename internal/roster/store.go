package roster

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"muster/internal/finding"
	"muster/internal/latest"
)

// The keys of the records, below the backend's own prefix.
const (
	clusterKey       = "cluster"
	memberPrefix     = "members/"
	kubeconfigPrefix = "kubeconfigs/"
	tokenPrefix      = "tokens/"
)

// Backend keeps the records. Its revision changes with every commit.
type Backend interface {
	// Revision is a linearizable read.
	Revision(ctx context.Context) (int64, error)
	Load(ctx context.Context) (Snapshot, error)
	// Commit writes the changes, of which a nil one deletes, if the revision is still
	// the given one, and returns the new revision. Otherwise it returns what is there instead.
	Commit(ctx context.Context, revision int64, changes map[string][]byte) (committed int64, instead *Snapshot, err error)
}

// Snapshot is all of the records at one revision.
type Snapshot struct {
	Records  map[string][]byte
	Revision int64
}

// Store runs transactions on the roster, and keeps its latest State in memory.
type Store struct {
	// Latest is nil until the first Current or Update. Its States are read-only.
	Latest latest.Value[*State]

	backend Backend
	// These belong to the goroutine that commits.
	records  map[string][]byte
	justLost bool

	// answered is when the backend last did.
	answered atomic.Pointer[time.Time]

	mu         sync.Mutex
	waiting    []*transaction
	committing bool
}

// NewStore returns a Store that has read nothing yet.
func NewStore(backend Backend) *Store {
	return &Store{backend: backend}
}

// Current returns a State that has everything committed before the call. It
// waits for no transaction unless this server's copy is behind.
func (s *Store) Current(ctx context.Context) (*State, error) {
	began := time.Now()
	revision, err := s.backend.Revision(ctx)
	if err != nil && ctx.Err() != nil {
		return nil, s.overdue(began)
	} else if err != nil {
		return nil, unavailable(err)
	}
	s.noteAnswer()
	if state := s.Latest.Get(); state != nil && state.Revision >= revision {
		return state, nil
	}
	err = s.Update(ctx, func(*State) error { return nil })
	return s.Latest.Get(), err
}

func (s *Store) catchUp(ctx context.Context) error {
	revision, err := s.backend.Revision(ctx)
	if err != nil {
		return unavailable(err)
	}
	s.noteAnswer()
	if before := s.Latest.Get(); before != nil && revision == before.Revision {
		return nil
	}
	snapshot, err := s.backend.Load(ctx)
	if err != nil {
		return unavailable(err)
	}
	s.noteAnswer()
	return s.adopt(snapshot)
}

func (s *Store) adopt(snapshot Snapshot) error {
	next, err := s.decode(s.Latest.Get(), snapshot.Records)
	if err != nil {
		return err
	}
	s.records, next.Revision = snapshot.Records, snapshot.Revision
	s.Latest.Set(next)
	return nil
}

// Decode reads the records of a roster that is not running, as in a backup.
func Decode(records map[string][]byte) (*State, error) { return new(Store).decode(nil, records) }

// decode keeps the pointer of each record that is unchanged, which is how
// readers tell cheaply what did change.
func (s *Store) decode(before *State, records map[string][]byte) (*State, error) {
	if before == nil {
		before = NewState()
	}
	next := NewState()
	for key, record := range records {
		unchanged := len(record) > 0 && bytes.Equal(record, s.records[key])
		var err error
		if id, ok := strings.CutPrefix(key, memberPrefix); ok {
			next.Members[id], err = decodeRecord(record, unchanged, before.Members[id])
		} else if id, ok := strings.CutPrefix(key, tokenPrefix); ok {
			next.Tokens[id], err = decodeRecord(record, unchanged, before.Tokens[id])
		} else if id, ok := strings.CutPrefix(key, kubeconfigPrefix); ok {
			next.Kubeconfigs[id], err = decodeRecord(record, unchanged, before.Kubeconfigs[id])
		} else if key == clusterKey {
			next.Cluster, err = decodeRecord(record, unchanged, before.Cluster)
		}
		if err != nil {
			return nil, fmt.Errorf("roster record %s: %w", key, err)
		}
	}
	if next.Cluster != nil && next.Cluster.Format > Format {
		return nil, finding.New(finding.VersionSkew, "the roster has format %d, and this Muster reads up to %d", next.Cluster.Format, Format).
			WithFix("upgrade Muster on this server")
	}
	return next, nil
}

func decodeRecord[T any](record []byte, unchanged bool, old *T) (*T, error) {
	if unchanged {
		return old, nil
	}
	value := new(T)
	return value, json.Unmarshal(record, value)
}

// changes encodes the records that differ. One that was edited to the same
// content gets its old pointer back.
func (s *Store) changes(before, draft *State) (map[string][]byte, error) {
	changes := map[string][]byte{}
	cluster := map[string]*Cluster{clusterKey: draft.Cluster}
	if err := diff(changes, s.records, "", map[string]*Cluster{clusterKey: before.Cluster}, cluster); err != nil {
		return nil, err
	}
	draft.Cluster = cluster[clusterKey]
	if err := diff(changes, s.records, memberPrefix, before.Members, draft.Members); err != nil {
		return nil, err
	}
	if err := diff(changes, s.records, kubeconfigPrefix, before.Kubeconfigs, draft.Kubeconfigs); err != nil {
		return nil, err
	}
	return changes, diff(changes, s.records, tokenPrefix, before.Tokens, draft.Tokens)
}

func diff[T any](changes, stored map[string][]byte, prefix string, before, after map[string]*T) error {
	for id, value := range before {
		if value != nil && after[id] == nil {
			changes[prefix+id] = nil
		}
	}
	for id, value := range after {
		if value == before[id] {
			continue
		}
		record, err := json.Marshal(value)
		if err != nil {
			return err
		}
		understood, err := json.Marshal(before[id])
		if err != nil {
			return err
		}
		if bytes.Equal(record, understood) {
			after[id] = before[id]
		} else {
			changes[prefix+id] = WithUnknown(record, stored[prefix+id], understood)
		}
	}
	return nil
}
