package roster

import (
	"context"
	"fmt"
	"time"

	"muster/internal/finding"
	"muster/internal/latest"
)

// longestSilence is how long etcd may leave a server without any answer before that counts as an outage.
const longestSilence = 6 * time.Second

func (s *Store) noteAnswer() { s.answered.Store(new(time.Now())) }

// Answering reports whether etcd has answered this server since the moment, and has not fallen silent again.
// Whoever has waited that long is then in a queue that moves.
func (s *Store) Answering(since time.Time) bool {
	last := s.answered.Load()
	return last != nil && last.After(since) && time.Since(*last) < longestSilence
}

// overdue explains why a caller's time ran out.
func (s *Store) overdue(began time.Time) error {
	waited := time.Since(began).Round(time.Second)
	if s.Answering(began) {
		return finding.New(finding.ServerBusy, "etcd answers, but the server has more changes to its roster waiting than it could commit in %v", waited)
	}
	return unavailable(fmt.Errorf("no answer in %v", waited))
}

// Unavailable is the diagnosis of any request that etcd fails.
var Unavailable = finding.New(finding.QuorumLost, "the server cannot reach its roster in etcd")

func unavailable(err error) error { return Unavailable.With("error", "%v", err) }

// Delayed reports whether a transaction has failed for want of an answer, and so has decided nothing.
func Delayed(err error) bool { return finding.Is(err, finding.QuorumLost, finding.ServerBusy) }

// Change is Update for a caller that must not hang on a lost quorum.
func (s *Store) Change(ctx context.Context, change func(*State) error) error {
	const patience = 10 * time.Second
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	return s.Update(ctx, change)
}

// UntilQuorum repeats a step for as long as the lack of a quorum, or a queue for it, is what stops it.
func UntilQuorum(ctx context.Context, step func(context.Context) error) error {
	const pause = 100 * time.Millisecond
	for {
		if err := step(ctx); !Delayed(err) || !latest.Sleep(ctx, pause) {
			return err
		}
	}
}
