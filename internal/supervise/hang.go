package supervise

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/prometheus/procfs"

	"muster/internal/finding"
	"muster/internal/latest"
)

// Misses are counted, and not seconds, so that a supervisor which was itself held up blames nobody.
const (
	checkInterval = 5 * time.Second
	checkTimeout  = 2500 * time.Millisecond
	missesToName  = 3
	missesToKill  = 12
	// busyMissesToKill ends a child that spins. It outlasts the longest pause of etcd's.
	busyMissesToKill = 150
	// busyShare is how much of a check's time a child must have run, or waited for a core, to count as busy.
	busyShare = 10
)

// activity is what the kernel says of a process.
type activity struct {
	stopped bool
	// held is set if a thread waits for the disk, or a tracer has it. Killing would not help.
	held bool
	// wanted is the total of the time for which it has run or waited for a core.
	wanted time.Duration
}

func activityOf(pid int) (a activity) {
	threads, _ := procfs.AllThreads(pid)
	for _, thread := range threads {
		stat, _ := thread.Stat()
		a.stopped, a.held = a.stopped || stat.State == "T", a.held || stat.State == "D" || stat.State == "t"
		if times, err := thread.Schedstat(); err == nil {
			a.wanted += time.Duration(times.RunningNanoseconds + times.WaitingNanoseconds)
		} else {
			a.wanted += time.Duration(stat.CPUTime() * float64(time.Second))
		}
	}
	return a
}

// silence counts the checks that a child has missed since it last passed one, by what it was doing.
type silence struct{ idle, busy, held int }

func (s silence) misses() int { return s.idle + s.busy + s.held }

func (s silence) after(before, now activity) silence {
	switch {
	case now.stopped:
		s.idle++
	case before.held || now.held:
		s.held++
	case now.wanted-before.wanted > checkTimeout/busyShare:
		s.busy++
	default:
		s.idle++
	}
	return s
}

// hangs goes by the majority, since a sample can miss a short wait for the disk.
func (s silence) hangs() bool { return s.misses() >= missesToName && s.idle > s.busy+s.held }

func (s silence) fatal() bool {
	return s.hangs() && s.idle >= missesToKill || s.busy >= busyMissesToKill
}

func (s silence) finding(name string, cause error) *finding.Finding {
	switch {
	case s.misses() < missesToName:
		return nil
	case s.hangs():
		return finding.New(finding.ComponentFailing, "%s runs, but does not answer", name).With("cause", "%v", cause).
			WithFix("Muster restarts it within a minute; to see what it last did, %s", finding.ReadLog(name))
	case s.held > s.busy:
		return finding.New(finding.ComponentSlow, "%s does not answer, and waits for a disk", name)
	}
	return finding.New(finding.ComponentSlow, "%s does not answer, and is short of processor time", name)
}

var errStopped = errors.New("a signal has stopped it")

// guard checks a running process until ctx ends. It returns an error once the process is to be killed.
func (c *Child) guard(ctx context.Context, ready *atomic.Bool, observe func() activity) error {
	slot := "hang:" + c.process.Name
	defer c.group.Board.Set(slot, nil)
	var silent silence
	var before activity
	for pause := checkInterval; latest.Sleep(ctx, pause); {
		began := time.Now()
		err := c.check(ctx, ready.Load(), observe)
		if ctx.Err() != nil {
			break
		}
		if err == nil && silent.misses() == 0 {
			continue
		}
		if now := observe(); err == nil {
			silent, before, pause = silence{}, activity{}, checkInterval
		} else {
			if silent.misses() == 0 {
				before = now
			}
			silent, before, pause = silent.after(before, now), now, checkTimeout-time.Since(began)
		}
		c.group.Board.Set(slot, silent.finding(c.process.Name, err).OrNil())
		if hung := silent.hangs(); hung != c.State.Get().Hung {
			c.State.Update(func(s Status) Status { s.Hung, s.Ready = hung, !hung && ready.Load(); return s })
		}
		if silent.fatal() {
			return fmt.Errorf("it hung, and was killed: %v", err) //nolint:errorlint // The probe's own finding would pass for the reason of the exit.
		}
	}
	return nil
}

// check cannot ask much of a child that is not ready yet, as that may rightly wait for others.
func (c *Child) check(ctx context.Context, ready bool, observe func() activity) error {
	if ready && c.process.Works != nil {
		ctx, cancel := context.WithTimeout(ctx, checkTimeout)
		defer cancel()
		if err := c.process.Works(ctx); !errors.Is(err, errNotServed) {
			return err
		}
	}
	if observe().stopped {
		return errStopped
	}
	return nil
}
