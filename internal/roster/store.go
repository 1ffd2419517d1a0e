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
	// the given one. Either way it returns the revision that there is then.
	Commit(ctx context.Context, revision int64, changes map[string][]byte) (now int64, committed bool, err error)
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

	heard latest.Value[[]Commit]
	// answered is when the backend last did.
	answered atomic.Pointer[time.Time]

	mu         sync.Mutex
	waiting    []*transaction
	committing bool
}

// NewStore returns a Store that has read nothing yet.
func NewStore(backend Backend) *Store {
	return &Store{backend: backend, records: map[string][]byte{}}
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
	return s.reach(ctx, revision)
}

// reach brings Latest up to a revision that the backend has given.
func (s *Store) reach(ctx context.Context, revision int64) error {
	before := s.Latest.Get()
	if before == nil {
		before = NewState()
	} else if before.Revision == revision {
		return nil
	} else if missed, whole := s.changesSince(ctx, before.Revision, revision); whole {
		return s.adopt(before, missed)
	}
	snapshot, err := s.backend.Load(ctx)
	if err != nil {
		return unavailable(err)
	}
	s.noteAnswer()
	missed := Commit{Revision: snapshot.Revision, Changes: snapshot.Records}
	for key, record := range s.records {
		if now, exists := snapshot.Records[key]; !exists {
			missed.Changes[key] = nil
		} else if bytes.Equal(now, record) {
			delete(missed.Changes, key)
		}
	}
	return s.adopt(before, missed)
}

func (s *Store) adopt(before *State, commit Commit) error {
	next, err := decode(before, commit.Changes)
	if err == nil {
		s.publish(next, commit)
	}
	return err
}

func (s *Store) publish(next *State, commit Commit) {
	for key, record := range commit.Changes {
		if s.records[key] = record; record == nil {
			delete(s.records, key)
		}
	}
	next.Revision = commit.Revision
	s.Latest.Set(next)
}

// Decode reads the records of a roster that is not running, as in a backup.
func Decode(records map[string][]byte) (*State, error) { return decode(NewState(), records) }

// decode keeps the pointer of each record that is unchanged, which is how
// readers tell cheaply what did change.
func decode(before *State, changes map[string][]byte) (*State, error) {
	next := before.Clone()
	for key, record := range changes {
		var err error
		if id, ok := strings.CutPrefix(key, memberPrefix); ok {
			err = decodeRecord(next.Members, id, record)
		} else if id, ok := strings.CutPrefix(key, tokenPrefix); ok {
			err = decodeRecord(next.Tokens, id, record)
		} else if id, ok := strings.CutPrefix(key, kubeconfigPrefix); ok {
			err = decodeRecord(next.Kubeconfigs, id, record)
		} else if key == clusterKey {
			cluster := map[string]*Cluster{}
			err = decodeRecord(cluster, key, record)
			next.Cluster = cluster[key]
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

func decodeRecord[T any](into map[string]*T, id string, record []byte) error {
	if delete(into, id); record == nil {
		return nil
	}
	into[id] = new(T)
	return json.Unmarshal(record, into[id])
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
