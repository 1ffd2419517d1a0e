package state

import (
	"sync"

	"muster/internal/latest"
)

// Record is the membership of a running node, on disk and in memory.
type Record struct {
	paths Paths
	// saving orders the writers. Readers never wait for the disk.
	saving sync.Mutex
	saved  latest.Value[Membership]
}

// NewRecord starts from what has been loaded.
func NewRecord(paths Paths, membership Membership) *Record {
	r := &Record{paths: paths}
	r.saved.Set(membership)
	return r
}

// Get returns the membership.
func (r *Record) Get() Membership { return r.saved.Get() }

// Change takes effect on disk, and only then in memory, so that nothing acts on what the next
// start would not know. change gets a shallow copy: it replaces maps and slices, and never edits them.
func (r *Record) Change(change func(*Membership)) error {
	r.saving.Lock()
	defer r.saving.Unlock()
	changed := r.saved.Get()
	change(&changed)
	if err := r.paths.SaveMembership(&changed); err != nil {
		return err
	}
	r.saved.Set(changed)
	return nil
}
