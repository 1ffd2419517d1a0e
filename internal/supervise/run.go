package supervise

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"muster/contract/timers"
	"muster/internal/finding"
	"muster/internal/latest"
)

const (
	firstBackoff   = 100 * time.Millisecond
	longestBackoff = 10 * time.Second
	// A child that has been ready for steadyAfter has recovered.
	steadyAfter = 10 * time.Second
	// Single exits are ordinary; this many in a row are a finding.
	failuresToReport = 3
	failuresToMend   = 2
	slowStart        = time.Minute
	stopGrace        = 10 * time.Second
	probeInterval    = 25 * time.Millisecond
)

// backoff is the pause after the given number of failures in a row.
func backoff(failures int) time.Duration {
	const mostDoublings = 10
	return min(firstBackoff<<min(failures-1, mostDoublings), longestBackoff)
}

func (c *Child) keepRunning(ctx context.Context) {
	defer close(c.stopped)
	defer c.report(nil)
	// The kernel sends the parent-death signal when the forking thread ends, so
	// that thread must live as long as the child. It then ends, since Prepare may have changed it.
	runtime.LockOSThread()
	output := newOutput(c.group, c.process.Name)
	defer output.Close()

	for failures := 0; ; {
		run, endRun := context.WithCancel(ctx)
		c.endRun.Store(&endRun)
		steady, err := c.runOnce(run, output)
		asked := run.Err() != nil
		endRun()
		if asked && ctx.Err() == nil {
			c.State.Update(func(s Status) Status { return Status{Name: s.Name, Restarts: s.Restarts} })
			continue
		}
		c.State.Update(func(s Status) Status { return Status{Name: s.Name, Restarts: s.Restarts + 1} })
		if ctx.Err() != nil {
			return
		}
		if steady {
			failures = 0
		}
		if failures++; failures == failuresToMend && c.group.Mend != nil {
			err = cmp.Or(c.group.Mend(), err)
		}
		if f, known := errors.AsType[*finding.Finding](err); known {
			c.report(f)
		} else if failures >= failuresToReport {
			c.report(c.failing("keeps exiting", err, output))
		} else {
			c.group.Log.Warn(fmt.Sprintf("stopped (%v); starting it again", err), "component", c.process.Name)
		}
		if !latest.Sleep(ctx, backoff(failures)) {
			return
		}
	}
}

func (c *Child) reached(step string) {
	if c.group.Reached != nil {
		c.group.Reached(c.process.Name + " " + step)
	}
}

func (c *Child) report(err error) { c.group.Board.Set("component:"+c.process.Name, err) }

func (c *Child) failing(how string, cause error, output *output) error {
	f := finding.New(finding.ComponentFailing, "%s %s", c.process.Name, how).With("cause", "%v", cause)
	if refusal := output.Refusal(); refusal != "" {
		return f.With("last words", "%s", refusal).WithFix("correct or remove that argument where %s says that it is set, and restart Muster", finding.Command("muster", "config", "show"))
	}
	return f.With("last words", "%s", output.LastLine()).WithFix("%s", finding.ReadLog(c.process.Name))
}

// Fails reports whether one of the findings says that the child of that name does.
func Fails(name string, findings []*finding.Finding) bool {
	return slices.ContainsFunc(findings, func(f *finding.Finding) bool {
		return f.Code == finding.ComponentFailing && strings.HasPrefix(f.Summary, name+" ")
	})
}

// runOnce returns when the process has exited, and reports whether it had been steady.
func (c *Child) runOnce(ctx context.Context, output *output) (steady bool, err error) {
	process := c.process
	if process.Prepare != nil {
		if err := process.Prepare(ctx); err != nil {
			return false, err
		}
	}
	output.Begin()
	timers.Tighten()
	var ready atomic.Bool
	var started running
	if process.Lasting != "" || process.Relieves {
		started, err = c.startLasting(ctx, process.command(context.Background()), output, &ready)
	} else {
		started, err = process.start(ctx, output, &ready)
	}
	if err != nil {
		return false, err
	}
	c.State.Update(func(s Status) Status { s.PID = started.pid; return s })
	c.reached("starts")

	alive, exited := context.WithCancel(ctx)
	var watching sync.WaitGroup
	var hang error
	watching.Go(func() { steady = c.watch(alive, output, &ready) })
	watching.Go(func() {
		if hang = c.guard(alive, &ready, func() activity { return activityOf(started.pid) }); hang != nil {
			started.kill()
		}
	})
	err = cmp.Or(started.wait(), errors.New("exit status 0"))
	exited()
	output.EndLine()
	watching.Wait()
	return steady, cmp.Or(hang, err)
}

func (p Process) command(ctx context.Context) *exec.Cmd {
	cmd := exec.CommandContext(ctx, p.Path)
	cmd.Args = append([]string{p.Name}, p.Args...)
	if p.LateArgs != nil {
		cmd.Args = append(cmd.Args, p.LateArgs()...)
	}
	cmd.Env = append([]string{"PATH=" + cmp.Or(os.Getenv("PATH"), "/usr/bin:/bin") + ":/usr/sbin:/sbin"}, p.Env...)
	cmd.Dir, cmd.ExtraFiles = cmp.Or(p.Dir, "/"), p.Files
	return cmd
}

func (p Process) start(ctx context.Context, output *output, ready *atomic.Bool) (running, error) {
	cmd := p.command(ctx)
	cmd.Stdout, cmd.Stderr = output, output
	// In its own process group, a child gets Ctrl-C in its turn and not all at once.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	cmd.Cancel = func() error {
		if p.KillUntilReady && !ready.Load() {
			return cmd.Process.Kill()
		}
		return cmd.Process.Signal(syscall.SIGTERM)
	}
	cmd.WaitDelay = stopGrace
	if err := cmd.Start(); err != nil {
		return running{}, err
	}
	return running{cmd.Process.Pid, cmd.Wait, func() { _ = cmd.Process.Kill() }}, nil
}

// watch follows a running process to readiness, and then until it is steady.
func (c *Child) watch(ctx context.Context, output *output, ready *atomic.Bool) bool {
	started := time.Now()
	for c.process.Ready != nil {
		attempt, cancel := context.WithTimeout(ctx, slowStart)
		err := c.process.Ready(attempt)
		cancel()
		if err == nil {
			break
		}
		pause := probeInterval
		if time.Since(started) >= slowStart {
			c.report(c.failing("does not become ready", err, output))
			pause = time.Second
		}
		if !latest.Sleep(ctx, pause) {
			return false
		}
	}
	ready.Store(true)
	c.State.Update(func(s Status) Status { s.Ready = !s.Hung; return s })
	c.group.Log.Debug("ready", "component", c.process.Name)
	if c.process.Ready != nil {
		c.reached("answers")
	}
	if !latest.Sleep(ctx, steadyAfter) {
		return false
	}
	c.report(nil)
	return true
}
