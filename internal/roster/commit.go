package roster

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"muster/internal/finding"
)

// Transactions that wait at the same time share one commit, which is what lets a thousand machines join at once.
const (
	largestBatch = 256
	// triesPerSize allows for other servers' turns. Halving at each loss would leave them all with batches of one.
	triesPerSize = 3
	// largestCommit, in bytes, is well under what etcd takes in a request.
	largestCommit = 1 << 20
)

// transaction is one call of Update.
type transaction struct {
	ctx    context.Context
	change func(*State) error
	done   chan error
	// running is held while change runs, so that it never does once its caller has gone.
	running sync.Mutex
}

func (t *transaction) run(draft *State) error {
	t.running.Lock()
	defer t.running.Unlock()
	if err := t.ctx.Err(); err != nil {
		return unavailable(err)
	}
	return t.change(draft)
}

// Update runs change on a copy of the newest State, and commits the result
// atomically. change runs again if another server wrote meanwhile. If it
// returns an error, nothing of it is written.
func (s *Store) Update(ctx context.Context, change func(*State) error) error {
	t := &transaction{ctx: ctx, change: change, done: make(chan error, 1)}
	began := time.Now()
	s.mu.Lock()
	if s.waiting = append(s.waiting, t); !s.committing {
		s.committing = true
		go s.commitWaiting()
	}
	s.mu.Unlock()
	select {
	case err := <-t.done:
		// At the deadline either case may be taken, and both must give the same diagnosis.
		if ctx.Err() == nil || !finding.Is(err, finding.QuorumLost) {
			return err
		}
	case <-ctx.Done():
		t.running.Lock()
		defer t.running.Unlock()
	}
	return s.overdue(began)
}

func (s *Store) commitWaiting() {
	for size, failures := largestBatch, 0; ; {
		s.mu.Lock()
		batch := slices.Clone(s.waiting[:min(size, len(s.waiting))])
		if s.committing = len(batch) > 0; !s.committing {
			s.mu.Unlock()
			return
		}
		s.mu.Unlock()
		outcomes, settled := s.commit(batch)
		if !settled {
			// A long batch may be too large, or lose every race against another server's short ones.
			if failures++; failures%triesPerSize == 0 {
				size = max(len(batch)/2, 1)
			}
			continue
		}
		size, failures = largestBatch, 0
		s.mu.Lock()
		s.waiting = slices.Delete(s.waiting, 0, len(batch))
		s.mu.Unlock()
		for i, t := range batch {
			t.done <- outcomes[i]
		}
	}
}

// apply runs a batch on a copy of the roster. A change that fails may leave its copy half done, but a copy for
// each costs more than the changes do. So they share one, and only after a failure run again, each on its own.
func apply(batch []*transaction, before *State) (draft *State, outcomes []error) {
	draft, outcomes = before.Clone(), make([]error, len(batch))
	failed := 0
	for ; failed < len(batch); failed++ {
		if outcomes[failed] = batch[failed].run(draft); outcomes[failed] != nil {
			break
		}
	}
	switch {
	case failed == len(batch):
		return draft, outcomes
	case len(batch) == 1:
		return before.Clone(), outcomes
	}
	draft = before.Clone()
	for i, t := range batch {
		trial := draft.Clone()
		if outcomes[i] = t.run(trial); outcomes[i] == nil {
			draft = trial
		}
	}
	return draft, outcomes
}

// commit makes one attempt. It is not settled if another server wrote first, or the batch is too large.
func (s *Store) commit(batch []*transaction) (outcomes []error, settled bool) {
	ctx, stop := whileAnyWaits(batch)
	defer stop()
	failed := func(err error) ([]error, bool) { return slices.Repeat([]error{err}, len(batch)), true }
	// The loser of a race has just caught up, so its next try takes one round trip and not two.
	unchecked := s.justLost
	if s.justLost = false; !unchecked {
		if err := s.catchUp(ctx); err != nil {
			return failed(err)
		}
	}
	before := s.Latest.Get()
	draft, outcomes := apply(batch, before)
	changes, err := s.changes(before, draft)
	if err != nil {
		return failed(err)
	}
	if len(changes) == 0 {
		// With no commit to vouch for it, an outcome holds only if the roster was read after the call.
		return outcomes, !unchecked
	}
	if len(batch) > 1 && sizeOf(changes) > largestCommit {
		return nil, false
	}
	revision, committed, err := s.backend.Commit(ctx, before.Revision, changes)
	if err != nil {
		return failed(unavailable(err))
	}
	s.noteAnswer()
	if !committed {
		if err := s.reach(ctx, revision); err != nil {
			return failed(err)
		}
		s.justLost = true
		return nil, false
	}
	s.publish(draft, Commit{Revision: revision, Changes: changes})
	return outcomes, true
}

func sizeOf(changes map[string][]byte) (size int) {
	for _, record := range changes {
		size += len(record)
	}
	return size
}

// whileAnyWaits returns a context that ends with the last of the callers'.
func whileAnyWaits(batch []*transaction) (ctx context.Context, stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var gone atomic.Int32
	var watches []func() bool
	for _, t := range batch {
		watches = append(watches, context.AfterFunc(t.ctx, func() {
			if int(gone.Add(1)) == len(batch) {
				cancel()
			}
		}))
	}
	return ctx, func() {
		cancel()
		for _, unwatch := range watches {
			unwatch()
		}
	}
}
