// Package timers lets Linux fire an idle process's timers late, so that they share wakeups. Most of what an idle
// node costs is waking: for upstream's hundreds of timers, and for Go's scheduler, which looks round every 20 µs after each.
package timers

import (
	"sync"
	"syscall"
	"time"
)

const (
	// UsualSlack is Linux's. A busy process has it, since Go's scheduler takes short naps in the midst of work too.
	UsualSlack = 50 * time.Microsecond
	// More than this would save a little, and slow the first second of each rush.
	relaxedSlack = 2 * time.Millisecond
	// A process is idle once it has used less than busyShare of a second, in each of quietSeconds.
	busyShare    = 40 * time.Millisecond
	quietSeconds = 3
)

// habit is what a process has done lately. Its zero value is for one that has just started.
type habit struct {
	used  time.Duration
	quiet int
}

// next is called once a second, with all the processor time that was used so far.
func (h *habit) next(used time.Duration) (slack time.Duration) {
	if h.quiet++; used-h.used >= busyShare {
		h.quiet = 0
	}
	if h.used = used; h.quiet >= quietSeconds {
		return relaxedSlack
	}
	return UsualSlack
}

var process struct {
	sync.Mutex
	habit
	slack time.Duration
}

func set(slack time.Duration) {
	if slack != process.slack {
		process.slack = slack
		_, _, _ = syscall.AllThreadsSyscall(syscall.SYS_PRCTL, syscall.PR_SET_TIMERSLACK, uintptr(slack), 0)
	}
}

// Tighten gives the process the usual slack for some seconds. A child that is started meanwhile inherits that.
func Tighten() {
	process.Lock()
	defer process.Unlock()
	process.quiet = 0
	set(UsualSlack)
}

// RelaxWhenIdle never returns.
func RelaxWhenIdle() {
	for range time.Tick(time.Second) {
		var usage syscall.Rusage
		_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
		process.Lock()
		set(process.next(time.Duration(usage.Utime.Nano() + usage.Stime.Nano())))
		process.Unlock()
	}
}
