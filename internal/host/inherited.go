package host

import (
	"os"
	ossignal "os/signal"
	"strconv"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"muster/contract/timers"
)

// leastLimits are the resource limits of Muster's systemd unit.
var leastLimits = map[int]uint64{
	unix.RLIMIT_NOFILE: 1 << 20, unix.RLIMIT_STACK: 8 << 20, unix.RLIMIT_MEMLOCK: 8 << 20,
	unix.RLIMIT_NPROC: unix.RLIM_INFINITY, unix.RLIMIT_FSIZE: unix.RLIM_INFINITY, unix.RLIMIT_CPU: unix.RLIM_INFINITY,
	unix.RLIMIT_AS: unix.RLIM_INFINITY, unix.RLIMIT_DATA: unix.RLIM_INFINITY,
}

// ResetProcess drops what this process has inherited from its caller, and would hand down to every pod.
// A limit that is higher than usual stays, since that is how pods are given one. What the kernel refuses stays too.
func ResetProcess() {
	unix.Umask(0o022)
	for resource, least := range leastLimits {
		var limit unix.Rlimit
		if unix.Getrlimit(resource, &limit) != nil {
			continue
		}
		raised := unix.Rlimit{Cur: max(limit.Cur, least), Max: max(limit.Max, least)}
		if unix.Setrlimit(resource, &raised) != nil {
			_ = unix.Setrlimit(resource, &unix.Rlimit{Cur: min(raised.Cur, limit.Max), Max: limit.Max})
		}
	}
	const oomScore = "proc/self/oom_score_adj"
	text, _ := readText(machine, oomScore)
	// As under the unit, the kernel is to kill any pod before Muster. Only some containers forbid going below 0.
	if score, _ := strconv.Atoi(text); score > -999 && os.WriteFile("/"+oomScore, []byte("-999"), 0) != nil && score > 0 {
		_ = os.WriteFile("/"+oomScore, []byte("0"), 0)
	}
	resetSignals()
}

// signalAction has room for the kernel's struct sigaction, which begins with the handler. All zeros is the default.
type signalAction [8]uintptr

const signalIgnored, lastSignal = 1, 64

// swapAction goes to the kernel itself, since Go leaves the C library's own signals alone. to may be nil.
func swapAction(number syscall.Signal, to *signalAction) (former signalAction) {
	_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(number), uintptr(unsafe.Pointer(to)), uintptr(unsafe.Pointer(&former)), lastSignal/8, 0, 0)
	return former
}

// resetSignals leaves none ignored, since that lasts through exec.
func resetSignals() {
	// Those that nohup and a shell's & ignore must still not end this process, so they are caught and dropped.
	for _, ignorable := range []os.Signal{syscall.SIGHUP, syscall.SIGINT} {
		if ossignal.Ignored(ignorable) {
			ossignal.Notify(make(chan os.Signal, 1), ignorable)
		}
	}
	// A shell may ignore those of job control, and glibc's posix_spawn, which make uses, ignores 32 and 33.
	for number := syscall.Signal(1); number <= lastSignal; number++ {
		if swapAction(number, nil)[0] == signalIgnored {
			swapAction(number, &signalAction{})
		}
	}
}

// ResetThread is ResetProcess for what Linux keeps for each thread: its priorities, its processors, its timers' slack and its
// blocked signals. The calling goroutine must be locked to its thread.
func ResetThread() {
	_ = unix.SchedSetAttr(0, &unix.SchedAttr{Policy: unix.SCHED_NORMAL}, 0)
	_ = unix.Prctl(unix.PR_SET_TIMERSLACK, uintptr(timers.UsualSlack.Nanoseconds()), 0, 0, 0)
	const ofProcess, byNiceness, plainLinux = 1, 0, 0
	_, _, _ = unix.RawSyscall(unix.SYS_IOPRIO_SET, ofProcess, 0, byNiceness)
	_, _, _ = unix.RawSyscall(unix.SYS_PERSONALITY, plainLinux, 0, 0)
	// Init's set leaves out the processors that the kernel was told to isolate.
	var processors unix.CPUSet
	if unix.SchedGetaffinity(1, &processors) == nil {
		_ = unix.SchedSetaffinity(0, &processors)
	}
	_ = unix.PthreadSigmask(unix.SIG_SETMASK, &unix.Sigset_t{}, nil)
}
