package node

import (
	"context"
	"errors"
	"time"

	"muster/internal/finding"
	"muster/internal/latest"
	"muster/internal/roster"
)

const (
	firstRepairRetry   = 100 * time.Millisecond
	longestRepairRetry = 2 * time.Second
	// patience is how long an undiagnosed error may last before it is a finding.
	// Most are a component restarting, which has its own line in the log.
	patience = 15 * time.Second
)

// signal is anything whose changes can wake a loop.
type signal interface{ Changed() <-chan struct{} }

// repair starts a loop that runs step: now, whenever a signal changes, every
// interval, and soon after a failure. The outcome stands on the board under name.
// The channel closes when the loop has ended.
func (n *node) repair(ctx context.Context, name string, interval time.Duration, step func(context.Context) error, signals ...signal) <-chan struct{} {
	ended := make(chan struct{})
	n.tasks.Go(func() {
		defer close(ended)
		var failingSince time.Time
		retry := firstRepairRetry
		for {
			wake := make([]<-chan struct{}, len(signals))
			for i, s := range signals {
				wake[i] = s.Changed()
			}
			err := step(ctx)
			if ctx.Err() != nil {
				return
			}
			pause := interval
			_, diagnosed := errors.AsType[*finding.Finding](err)
			if err == nil {
				failingSince, retry = time.Time{}, firstRepairRetry
			} else {
				n.log.Debug(name + ": " + err.Error())
				if failingSince.IsZero() {
					failingSince = time.Now()
				}
				pause, retry = retry, min(2*retry, longestRepairRetry)
			}
			if err == nil || diagnosed || time.Since(failingSince) >= patience {
				n.board.Set(name, err)
			}
			if rest := min(n.pace(), pause); !latest.Sleep(ctx, rest) || !latest.Sleep(ctx, pause-rest, wake...) {
				return
			}
		}
	})
	return ended
}

// await repeats a step until it passes, with its failure on the board meanwhile. It reports false if ctx ends first.
func (n *node) await(ctx context.Context, name string, step func(context.Context) error) bool {
	for {
		err := step(ctx)
		if n.board.Set(name, err); err == nil || !latest.Sleep(ctx, longestRepairRetry) {
			return err == nil
		}
	}
}

// pace is how long a loop rests before it takes the next signal.
func (n *node) pace() time.Duration {
	if m := n.member.Get(); m != nil {
		return roster.Pace(len(m.keeper.View.Get().Peers))
	}
	return 0
}

// passing strips an error of its diagnosis, for a loop whose failure is only a
// symptom of what another loop reports, such as a lost quorum.
func passing(err error) error {
	if err == nil {
		return nil
	}
	return errors.New(err.Error())
}

// steadyWatch is how long a watch must have lasted to count as one that works.
const steadyWatch = 12 * time.Second

// lasting makes a repair's step of a watch, which returns only when it breaks. Without it, two
// breaks minutes apart would count as one long failure, and stand for as long as the next watch works.
func (n *node) lasting(name string, watch func(context.Context) error) func(context.Context) error {
	return func(ctx context.Context) error {
		steady := time.AfterFunc(steadyWatch, func() { n.board.Set(name, nil) })
		err := watch(ctx)
		if steady.Stop() {
			return err
		}
		return nil
	}
}
