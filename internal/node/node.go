// Package node assembles a server or an agent, and holds the operations that
// the command line performs on one.
package node

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"sync"
	"time"

	"k8s.io/klog/v2"

	"muster/internal/config"
	"muster/internal/finding"
	"muster/internal/latest"
	"muster/internal/pki"
	"muster/internal/roster"
	"muster/internal/state"
)

// Options say what to run.
type Options struct {
	Role roster.Role
	// Config reads the settings. A node that is waiting to join calls it before
	// every attempt, and so takes up a corrected token file or config file.
	Config func() (*config.Config, error)
	// Output takes the log.
	Output io.Writer
	// Report, if set, hears of each change in whether the node is ready, and in its findings.
	Report func(ready bool, findings []*finding.Finding)
	// Joined, if set, is called in each run once the node has no more use for a token, and again until it succeeds.
	Joined func(context.Context, *config.Config) error
}

// Reasons for which a run is ended from inside.
var (
	errRestart = errors.New("restart")
	errStop    = errors.New("stop")
)

// removal is errRestart for a server that has heard that it is no member any more.
type removal struct {
	memberID string
	verdict  *finding.Finding
}

func (removal) Error() string { return "removed" }
func (removal) Unwrap() error { return errRestart }

// Run is `muster server` and `muster agent`. It returns nil when ctx ends, and an
// error only for what cannot be fixed while it waits.
func Run(ctx context.Context, options Options) error {
	// client-go would print errors that it also returns.
	klog.SetSlogLogger(slog.New(slog.DiscardHandler))
	go paceCollector(ctx)
	var removed removal
	for waiting := false; ; {
		err := runOnce(ctx, &options, removed)
		if heard, ok := errors.AsType[removal](err); ok {
			removed = heard
		}
		if finding.Is(err, finding.DataMissing) {
			err = awaitState(ctx, &options, err)
		}
		full := finding.Is(err, finding.DiskFull) && hasJoined(&options)
		if !full && !errors.Is(err, errRestart) {
			return err
		}
		if full && !waiting {
			fmt.Fprint(options.Output, finding.From(err).Text())
		}
		if waiting = full; full && !latest.Sleep(ctx, longestRepairRetry) {
			return nil
		}
	}
}

// hasJoined tells a node that must come back by itself from one whose user is still at the keyboard.
func hasJoined(options *Options) bool {
	cfg, err := options.Config()
	return err == nil && state.Exists(state.NewPaths(cfg.DataDir).Membership())
}

// node is one run, from reading the disk to stopping the last child. A new
// identity or a new address begins another.
type node struct {
	options  *Options
	config   *config.Config
	paths    state.Paths
	log      *slog.Logger
	board    *finding.Board
	started  time.Time
	timeline timeline
	// instance tells this run from every other that has the same key.
	instance string
	end      context.CancelCauseFunc
	tasks    sync.WaitGroup

	// findingsChanged is set with each change of the board.
	findingsChanged latest.Value[struct{}]
	// member and server are nil until the node has got that far.
	member latest.Value[*member]
	server latest.Value[*server]
	ready  latest.Value[bool]
}

func runOnce(parent context.Context, options *Options, removed removal) error {
	started := time.Now()
	plan, lock, err := prepare(parent, options)
	if err != nil {
		return err
	}
	defer lock.Release()
	if membership := plan.identity.Membership; membership != nil && membership.Self.ID == removed.memberID {
		membership.Removed = removed.verdict
	}

	log, closeLog := newLog(options.Output, plan.paths, plan.config.Debug)
	defer closeLog()
	ctx, end := context.WithCancelCause(parent)
	defer end(nil)
	n := &node{options: options, config: plan.config, paths: plan.paths, log: log, started: started, instance: pki.NewID(), end: end}
	n.board = &finding.Board{OnChange: func(f *finding.Finding, appeared bool) {
		if ctx.Err() == nil {
			logFinding(log, f, appeared)
			n.findingsChanged.Set(struct{}{})
		}
	}}

	end(n.run(ctx, plan))
	n.tasks.Wait()
	if cause := context.Cause(ctx); parent.Err() == nil && !errors.Is(cause, errStop) {
		return cause
	}
	log.Info("stopped; pods keep running")
	return nil
}

func (n *node) run(ctx context.Context, plan *plan) error {
	if err := n.serveControl(ctx); err != nil {
		return err
	}
	if n.options.Report != nil {
		n.repair(ctx, "service manager", time.Hour, func(context.Context) error {
			n.options.Report(n.ready.Get(), n.board.Current())
			return nil
		}, &n.ready, &n.findingsChanged)
	}
	programs := n.unpack(plan)
	identity, err := n.establish(ctx, plan)
	if err != nil {
		return err
	}
	n.config = plan.config
	if err := n.clearStale(identity.Membership); err != nil {
		return err
	}
	m, err := n.newMember(plan, identity, programs)
	if err != nil {
		return err
	}
	// Links and tunnels serve the children, so they last until the children have stopped.
	plumbing, stopPlumbing := context.WithCancel(context.WithoutCancel(ctx))
	defer stopPlumbing()
	var s *server
	if m.self.Role == roster.Server && !m.excluded.Get() {
		if s, err = n.newServer(plumbing, m); err != nil {
			return err
		}
		defer s.stop()
	}
	n.member.Set(m)
	m.announceJoined(ctx, s)
	var halves sync.WaitGroup
	if s != nil {
		halves.Go(func() { n.endOn(s.start(ctx, plumbing)) })
	}
	halves.Go(func() { n.endOn(m.run(ctx, plumbing, s)) })
	halves.Wait()
	return context.Cause(ctx)
}

// endOn ends the run if err is not nil.
func (n *node) endOn(err error) {
	if err != nil {
		n.end(err)
	}
}
