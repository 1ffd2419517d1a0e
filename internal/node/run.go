// Package node assembles a server or an agent from its parts, starts them in order, and begins again when one asks for that.
package node

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"runtime/debug"
	"sync"
	"time"

	"k8s.io/klog/v2"

	"muster/contract/timers"
	"muster/internal/admin"
	"muster/internal/config"
	"muster/internal/finding"
	"muster/internal/host"
	"muster/internal/identity"
	"muster/internal/latest"
	"muster/internal/link"
	"muster/internal/logbook"
	"muster/internal/loop"
	"muster/internal/payload"
	"muster/internal/pki"
	"muster/internal/plan"
	"muster/internal/roster"
	"muster/internal/state"
	"muster/internal/upgrade"
)

// Options say what to run.
type Options struct {
	Role roster.Role
	// Config reads the settings. A node that is waiting to join calls it before
	// every attempt, and so takes up a corrected token file or config file.
	Config func() (*config.Config, error)
	// Output takes the log.
	Output io.Writer
	// Report hears of each change in whether the node is ready, and in its findings.
	Report func(ready bool, findings []*finding.Finding)
	// Joined is called in each run once the node has no more use for a token, and again until it succeeds.
	Joined func(context.Context, *config.Config) error
	// Installer is given the binary of an upgrade.
	Installer upgrade.Installer

	// presence outlasts each run, so that a command that comes between two waits for the next.
	presence state.Lock
}

// Run is `muster server` and `muster agent`. It returns nil when ctx ends, and an
// error only for what cannot be fixed while it waits.
func Run(ctx context.Context, options Options) error {
	// client-go would print errors that it also returns.
	klog.SetSlogLogger(slog.New(slog.DiscardHandler))
	host.ResetProcess()
	go timers.RelaxWhenIdle()
	go host.PaceCollector(ctx)
	defer func() { options.presence.Release() }()
	var removed identity.Removal
	for {
		err := runOnce(ctx, &options, removed)
		if heard, ok := errors.AsType[identity.Removal](err); ok {
			removed = heard
		}
		if finding.Is(err, finding.DataMissing) || finding.Is(err, finding.DiskFull) && hasJoined(&options) {
			err = awaitDisk(ctx, &options, err)
		}
		if !errors.Is(err, loop.ErrRestart) {
			return err
		}
	}
}

// hasJoined tells a node that must come back by itself from one whose user is still at the keyboard.
func hasJoined(options *Options) bool {
	cfg, err := options.Config()
	return err == nil && state.Exists(state.NewPaths(cfg.DataDir).Membership())
}

// run lasts from reading the disk to stopping the last child. A new identity or a new address begins another.
type run struct {
	options  *Options
	env      *loop.Env
	socket   *admin.Socket
	timeline logbook.Timeline
	tasks    sync.WaitGroup

	local  latest.Value[*admin.Local]
	server latest.Value[*admin.Server]
	ready  latest.Value[bool]
}

// newRun returns one that has yet to start anything. Its context ends with it.
func newRun(parent context.Context, options *Options, cfg *config.Config, log *slog.Logger, started time.Time) (*run, context.Context) {
	ctx, end := context.WithCancelCause(parent)
	r := &run{options: options}
	r.env = &loop.Env{Log: log, End: end, Board: &finding.Board{OnChange: func(f *finding.Finding, appeared bool) {
		if ctx.Err() == nil {
			logbook.Finding(log, f, appeared)
		}
	}}}
	r.env.Progress = func(step string) {
		r.reached(step)
		log.Info(step + " (" + time.Since(started).Round(10*time.Millisecond).String() + ")")
	}
	r.env.Pace = func() time.Duration {
		if local := r.local.Get(); local != nil {
			return roster.Pace(len(local.Keeper.View.Get().Peers))
		}
		return 0
	}
	r.socket = &admin.Socket{
		Env: r.env, Config: cfg, Reload: options.Config, Paths: state.NewPaths(cfg.DataDir), Role: options.Role, Instance: pki.NewID(), Started: started,
		Build: payload.OwnStamp().Digest, Local: &r.local, Server: &r.server,
	}
	return r, ctx
}

func (r *run) reached(step string) { r.timeline.Note(step, time.Since(r.socket.Started)) }

// spawn runs each of the parts until ctx ends.
func (r *run) spawn(ctx context.Context, parts ...func(context.Context)) {
	for _, part := range parts {
		r.tasks.Go(func() { part(ctx) })
	}
}

// listen is spawn for parts that open a socket first, so that it is there when this returns.
func (r *run) listen(ctx context.Context, parts ...func(context.Context) (func(context.Context), error)) error {
	for _, listen := range parts {
		serve, err := listen(ctx)
		if err != nil {
			return err
		}
		r.spawn(ctx, serve)
	}
	return nil
}

// answer opens the control socket, and keeps the service manager informed.
func (r *run) answer(ctx context.Context) error {
	presence, err := r.socket.Paths.ShowPresence()
	if err != nil {
		return err
	}
	r.options.presence.Release()
	r.options.presence = presence
	r.spawn(ctx, func(ctx context.Context) {
		r.env.Keep(ctx, loop.New("service manager", time.Hour, func(context.Context) error {
			r.options.Report(r.ready.Get(), r.env.Board.Current())
			return nil
		}, &r.ready, r.env.Board))
	})
	return r.listen(ctx, r.socket.Listen)
}

func runOnce(parent context.Context, options *Options, removed identity.Removal) error {
	started := time.Now()
	p, lock, err := identity.Prepare(parent, options.Config, options.Role)
	if err != nil {
		return err
	}
	defer lock.Release()
	if membership := p.Identity.Membership; membership != nil && membership.Self.ID == removed.MemberID {
		membership.Removed = removed.Verdict
	}
	options.Role = p.Role
	log, flush := logbook.New(options.Output, p.Paths.Logs(), p.Config.Debug)
	defer flush()
	r, ctx := newRun(parent, options, p.Config, log, started)
	r.env.End(r.start(ctx, p))
	r.tasks.Wait()
	if cause := context.Cause(ctx); parent.Err() == nil && !errors.Is(cause, loop.ErrStop) {
		return cause
	}
	if errors.Is(context.Cause(ctx), loop.ErrShutDown) {
		log.Info("stopped, with its pods")
	} else {
		log.Info("stopped; pods keep running")
	}
	return nil
}

// start is the steps of a node, in order. It returns when the run has ended and the children have stopped.
func (r *run) start(ctx context.Context, p *plan.Plan) error {
	if err := r.answer(ctx); err != nil {
		return err
	}
	programs := payload.UnpackAhead(&r.tasks, p.Paths.Programs(), p.Role == roster.Server, !p.NoPods, r.reached)
	p, err := (&identity.Enrolment{Env: r.env, Reload: r.options.Config}).Establish(ctx, p)
	if err != nil {
		return err
	}
	m, err := r.newMachine(p, programs)
	if err != nil {
		return err
	}
	// Links and tunnels serve the children, so they last until the children have stopped.
	plumbing, stopPlumbing := context.WithCancel(context.WithoutCancel(ctx))
	defer stopPlumbing()
	var s *server
	var halves sync.WaitGroup
	if m.node.Self.Role == roster.Server && m.record.Get().Removed == nil {
		if s, err = r.newServer(plumbing, p, m); err != nil {
			return err
		}
		defer s.stop()
		r.server.Set(s.admin)
		halves.Go(func() { r.env.Fail(s.start(ctx, plumbing)) })
	}
	halves.Go(func() { r.env.Fail(m.start(ctx, plumbing)) })
	r.spawn(ctx, func(ctx context.Context) { r.env.Fail(r.announce(ctx, m, s)) })
	halves.Wait()
	return context.Cause(ctx)
}

// announce waits until the node can do its work, and says what to type next. s is nil on an agent.
func (r *run) announce(ctx context.Context, m *machine, s *server) error {
	_, err := m.keeper.Routes.Await(ctx, func(routes []link.Route) bool { return len(routes) > 0 })
	if err == nil && s != nil {
		_, err = s.running.Await(ctx, latest.True)
	}
	if err == nil && !m.node.Self.NoPods {
		err = m.worker.AwaitReady(ctx)
	}
	if err != nil {
		return err
	}
	r.ready.Set(true)
	r.env.Progress(m.node.Self.Name + " is ready")
	r.env.Log.Debug("the start's timeline:", "steps", r.timeline.Text())
	if s != nil {
		r.env.Log.Info("next:", "commands", logbook.Block("    muster kubectl get nodes                  # or: export KUBECONFIG="+finding.Printable(m.node.Config.WriteKubeconfig)+
			"\n    muster token create --print-join-command  # to add a machine\n"))
	}
	// Unpacking takes tens of megabytes, which an idle supervisor would keep for minutes.
	debug.FreeOSMemory()
	return nil
}

// awaitDisk stands in for a node whose data directory is not there or is full, and touches nothing in that.
// It returns loop.ErrRestart once a start is worth another try.
func awaitDisk(parent context.Context, options *Options, cause error) error {
	cfg, err := options.Config()
	if err != nil {
		return err
	}
	lock, err := state.NewPaths(cfg.DataDir).LockRun()
	if err != nil {
		return err
	}
	defer lock.Release()
	log, flush := logbook.New(options.Output, "", false)
	defer flush()
	r, ctx := newRun(parent, options, cfg, log, time.Now())
	defer r.tasks.Wait()
	defer r.env.End(nil)
	r.env.Board.Set(identity.DiskSlot, cause)
	if err := r.answer(ctx); err != nil {
		return err
	}
	identity.AwaitDisk(ctx, r.env, cfg, options.Config)
	if parent.Err() != nil || errors.Is(context.Cause(ctx), loop.ErrStop) {
		return nil
	}
	return loop.ErrRestart
}
