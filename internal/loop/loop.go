// Package loop runs the steps that keep a node in repair.
package loop

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"muster/internal/finding"
	"muster/internal/latest"
	"muster/internal/roster"
)

// The paces of loops.
const (
	// FirstRetry and LongestRetry bound the pause after a step that has failed.
	FirstRetry   = 100 * time.Millisecond
	LongestRetry = 2 * time.Second
	// Patience is how long an undiagnosed error may last before it is a finding.
	// Most are a component restarting, which has its own line in the log.
	Patience = 15 * time.Second
	// fewestFailures keeps two slips, with a long wait between them, from counting as one that lasts.
	fewestFailures = 3

	// CheckInterval paces the loops that look for damage which no event announces, and HealthInterval those that others wait on.
	CheckInterval  = 10 * time.Second
	HealthInterval = 2 * time.Second
	// PollInterval paces the wait for another process that has no way to tell.
	PollInterval = 50 * time.Millisecond
)

// Reasons for which a run is ended from inside.
var (
	ErrRestart = errors.New("restart")
	ErrStop    = errors.New("stop")
	// ErrShutDown is an ErrStop after which no pod runs.
	ErrShutDown = fmt.Errorf("shut down: %w", ErrStop)
)

// Env is what one run of a node gives each of its parts.
type Env struct {
	Log   *slog.Logger
	Board *finding.Board
	// End ends the run.
	End context.CancelCauseFunc
	// Progress logs a step of the start.
	Progress func(step string)
	// Pace is how long a loop rests before it takes the next signal, so that a rush of changes is handled in batches.
	Pace func() time.Duration
}

// Fail ends the run if err is not nil.
func (e *Env) Fail(err error) {
	if err != nil {
		e.End(err)
	}
}

// Step does a loop's work once. What it returns stands on the board, and unless
// that is only a warning the step has failed, and is tried again soon.
type Step func(context.Context) error

// Loop is a step, and when to take it.
type Loop struct {
	// Name is its slot on the board.
	Name  string
	Every time.Duration
	On    []latest.Signal
	Step  Step
}

// New returns a loop whose step is taken at once, then every so often, and whenever one of the signals changes.
func New(name string, every time.Duration, step Step, on ...latest.Signal) Loop {
	return Loop{name, every, on, step}
}

// Keep runs the loops side by side. It returns when ctx has ended and they have, and their findings go with them.
func (e *Env) Keep(ctx context.Context, loops ...Loop) {
	var running sync.WaitGroup
	for _, l := range loops {
		running.Go(func() { e.keep(ctx, l) })
	}
	running.Wait()
}

func (e *Env) keep(ctx context.Context, l Loop) {
	defer e.Board.Set(l.Name, nil)
	var failingSince time.Time
	for retry, failures := FirstRetry, 0; ctx.Err() == nil; {
		wake := make([]<-chan struct{}, len(l.On))
		for i, signal := range l.On {
			wake[i] = signal.Changed()
		}
		var listed atomic.Int64
		err := l.Step(context.WithValue(ctx, listedKey{}, &listed))
		if ctx.Err() != nil {
			return
		}
		pause := l.Every
		if failures++; failures == 1 {
			failingSince = time.Now()
		}
		passed := len(finding.Errors(finding.All(err))) == 0
		if passed {
			retry = FirstRetry
		} else {
			e.Log.Debug(l.Name + ": " + err.Error())
			pause, retry = retry, min(2*retry, LongestRetry)
		}
		if _, isSymptom := errors.AsType[symptom](err); err == nil || !isSymptom && !finding.Is(finding.From(err), finding.Unknown) {
			if e.Board.Set(l.Name, err); passed {
				failures = 0
			}
		} else if failures >= fewestFailures && time.Since(failingSince) >= Patience {
			e.Board.SetSymptom(l.Name, err)
		}
		rest := min(max(e.Pace(), roster.Pace(int(listed.Load()))), pause)
		_ = latest.Sleep(ctx, rest) && latest.Sleep(ctx, pause-rest, wake...)
	}
}

type listedKey struct{}

// Listed notes that a step has read so many objects. Its loop then rests as for that many members, or a
// thousand changes would each have a thousand objects read.
func Listed(ctx context.Context, objects int) {
	if listed, inLoop := ctx.Value(listedKey{}).(*atomic.Int64); inLoop {
		listed.Add(int64(objects))
	}
}

// Until repeats a step until it passes, with its failure on the board meanwhile. It fails only if ctx ends first.
func (e *Env) Until(ctx context.Context, name string, step Step) error {
	for {
		err := step(ctx)
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if e.Board.Set(name, err); err == nil {
			return nil
		}
		latest.Sleep(ctx, LongestRetry)
	}
}

// Symptom marks a failure that mostly passes, or follows from what another loop reports, such as
// a lost quorum. It keeps its code, and is a finding only once it has lasted, and if no other has that code.
func Symptom(err error) error {
	if err == nil {
		return nil
	}
	return symptom{err}
}

// SymptomOf is Symptom, with a diagnosis for an error that has none.
func SymptomOf(err error, diagnosis *finding.Finding) error {
	if err != nil && finding.From(err).Code == finding.Unknown {
		return symptom{diagnosis.With("error", "%.600v", err)}
	}
	return Symptom(err)
}

type symptom struct{ error }

func (s symptom) Unwrap() error { return s.error }

// steadyWatch is how long a watch must have lasted to count as one that works.
const steadyWatch = 12 * time.Second

// Watch returns a loop that keeps a watch open. watch returns only when it breaks, so two breaks
// minutes apart must not count as one long failure, nor stand for as long as the next watch works.
func (e *Env) Watch(name string, watch Step) Loop {
	return New(name, FirstRetry, func(ctx context.Context) error {
		steady := time.AfterFunc(steadyWatch, func() { e.Board.Set(name, nil) })
		err := watch(ctx)
		if steady.Stop() {
			return err
		}
		return nil
	})
}

// WhenDue makes a Step of one that says when it is next due, or zero for never. The signal changes at that time.
func WhenDue(step func(context.Context) (time.Time, error)) (Step, latest.Signal) {
	var due latest.Value[struct{}]
	stop := func() bool { return false }
	return func(ctx context.Context) error {
		stop()
		next, err := step(ctx)
		if !next.IsZero() {
			stop = time.AfterFunc(time.Until(next), func() { due.Set(struct{}{}) }).Stop
		}
		return err
	}, &due
}

// WhileLeading calls work each time that this server comes to lead etcd, with a context that ends
// when it no longer does. It returns when ctx has ended and work has.
func WhileLeading(ctx context.Context, lead latest.View[roster.Lead], work func(leading context.Context)) {
	for ctx.Err() == nil {
		won, err := lead.Await(ctx, func(now roster.Lead) bool { return now.Own })
		if err != nil {
			return
		}
		// With another term, another server may have led in between.
		leading, cancel := latest.Until(ctx, lead, func(now roster.Lead) bool { return now != won })
		work(leading)
		<-leading.Done()
		cancel()
	}
}
