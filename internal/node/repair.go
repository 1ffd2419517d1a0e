package node

import (
	"context"
	"errors"
	"time"

	"muster/internal/finding"
	"muster/internal/latest"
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
func (n *node) repair(ctx context.Context, name string, interval time.Duration, step func(context.Context) error, signals ...signal) {
	n.tasks.Go(func() {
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
			if !latest.Sleep(ctx, pause, wake...) {
				return
			}
		}
	})
}
