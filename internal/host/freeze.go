package host

import (
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	signals "os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"muster/internal/latest"
)

// ThawCommand is the hidden command that runs ThawLater.
const ThawCommand = "thaw-later"

// PodCgroup returns the cgroup that freezes all of a pod, under either driver and either version. It is empty if there is none.
func PodCgroup(uid string) string {
	for _, top := range []string{"kubepods*", "kubepods*/*", "freezer/kubepods*", "freezer/kubepods*/*"} {
		for _, name := range []string{"pod" + uid, "*-pod" + strings.ReplaceAll(uid, "-", "_") + ".slice"} {
			if found, _ := filepath.Glob(filepath.Join(cgroupRoot, top, name)); len(found) > 0 {
				return found[0]
			}
		}
	}
	return ""
}

func setFrozen(cgroup string, frozen bool) {
	for file, words := range map[string]map[bool]string{"cgroup.freeze": {true: "1", false: "0"}, "freezer.state": {true: "FROZEN", false: "THAWED"}} {
		if control, err := os.OpenFile(filepath.Join(cgroup, file), os.O_WRONLY, 0); err == nil {
			// isRunning tells how it went.
			_, _ = control.WriteString(words[frozen])
			_ = control.Close()
		}
	}
}

// isRunning is false for a cgroup that is frozen, or gone.
func isRunning(cgroup string) bool {
	events, _ := os.ReadFile(filepath.Join(cgroup, "cgroup.events"))
	state, _ := os.ReadFile(filepath.Join(cgroup, "freezer.state"))
	_, absent := os.Stat(cgroup)
	return absent == nil && !strings.Contains(string(events), "frozen 1") && !strings.HasPrefix(string(state), "FROZEN")
}

// Thaw lets the cgroups' processes go on.
func Thaw(cgroups []string) {
	for _, cgroup := range cgroups {
		setFrozen(cgroup, false)
	}
}

// WhileFrozen stops the cgroups' processes for the work, and for the limit at most: a process of its own thaws them
// then, or when this one dies. It returns context.DeadlineExceeded unless they stood still throughout.
func WhileFrozen(ctx context.Context, cgroups []string, limit time.Duration, work func(context.Context) error) (pause time.Duration, _ error) {
	if len(cgroups) == 0 {
		return 0, work(ctx)
	}
	guard := exec.Command("/proc/self/exe", append([]string{ThawCommand, limit.String()}, cgroups...)...)
	guard.Args[0], guard.Env, guard.SysProcAttr = "muster", []string{}, &syscall.SysProcAttr{Setsid: true}
	alive, aliveErr := guard.StdinPipe()
	ready, readyErr := guard.StdoutPipe()
	if err := errors.Join(aliveErr, readyErr, guard.Start()); err != nil {
		return 0, err
	}
	defer func() { _, _ = alive.Close(), guard.Wait() }()
	if _, err := ready.Read(make([]byte, 1)); err != nil {
		return 0, errors.New("the process that would thaw the pods does not start")
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	began := time.Now()
	defer Thaw(cgroups)
	for slices.ContainsFunc(cgroups, isRunning) {
		for _, cgroup := range cgroups {
			setFrozen(cgroup, true)
		}
		if !latest.Sleep(ctx, time.Millisecond) {
			return time.Since(began), ctx.Err()
		}
	}
	err := work(ctx)
	if err == nil && slices.ContainsFunc(cgroups, isRunning) {
		err = context.DeadlineExceeded
	}
	return time.Since(began), err
}

// ThawLater says that it is ready, and thaws the cgroups once its input ends or the limit has passed.
func ThawLater(in io.Reader, out io.Writer, limit time.Duration, cgroups []string) {
	signals.Ignore(syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP, syscall.SIGPIPE)
	// The other end stops freezing by its own limit, which begins a moment later.
	ctx, cancel := context.WithTimeout(context.Background(), limit+time.Second)
	go func() {
		defer cancel()
		_, _ = io.Copy(io.Discard, in)
	}()
	_, _ = out.Write([]byte("\n"))
	<-ctx.Done()
	Thaw(cgroups)
}
