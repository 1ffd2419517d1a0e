package host

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"muster/internal/finding"
	"muster/internal/state"
)

const (
	exitTimeout      = 30 * time.Second
	exitPollInterval = 10 * time.Millisecond
)

// KillPods kills the container shims that run from under programsDir, or for Muster's containerd, and all
// their descendants, waits until they are gone, and removes the pod cgroups
// that are then empty. Stop containerd and the kubelet first, or they start
// the pods again.
func KillPods(programsDir string) error {
	dir, err := resolveForRemoval(programsDir)
	if err != nil {
		return err
	}
	victims, err := freezePods(dir)
	for _, p := range victims {
		p.send(unix.SIGKILL)
	}
	if err != nil {
		return err
	}
	// These are not our children, so there is nothing to wait(2) for.
	for deadline := time.Now().Add(exitTimeout); ; time.Sleep(exitPollInterval) {
		victims = slices.DeleteFunc(victims, func(p process) bool { return !p.running() })
		if len(victims) == 0 {
			return removePodCgroups()
		}
		if time.Now().After(deadline) {
			return finding.New(finding.HostUnsupported, "%d pod processes still run %v after they were killed", len(victims), exitTimeout).
				With("first", "PID %d", victims[0].pid).
				WithFix("such a process usually waits for a disk or a network volume: bring that back or reboot, and try again")
		}
	}
}

// freezePods stops processes until no new one turns up. Were they killed as
// they are found, a child forked meanwhile would pass to init and escape.
func freezePods(programsDir string) ([]process, error) {
	var frozen []process
	seen := map[int]string{}
	for {
		all, err := listProcesses()
		if err != nil {
			return frozen, fmt.Errorf("list processes: %w", err)
		}
		family := withDescendants(all, func(p process) bool { return isShim(p.pid, programsDir) })
		if slices.ContainsFunc(family, func(p process) bool { return p.pid == os.Getpid() }) {
			return frozen, finding.New(finding.NotAllowed, "this command runs inside one of the pods that it would stop").
				WithFix("run it on the machine itself")
		}
		before := len(frozen)
		for _, p := range family {
			if seen[p.pid] != p.started {
				seen[p.pid] = p.started
				p.send(unix.SIGSTOP)
				frozen = append(frozen, p)
			}
		}
		if len(frozen) == before {
			return frozen, nil
		}
	}
}

func isShim(pid int, programsDir string) bool {
	proc := fmt.Sprintf("/proc/%d/", pid)
	executable, err := os.Readlink(proc + "exe")
	commandLine, _ := readText(machine, proc[1:]+"cmdline")
	arguments := strings.Split(commandLine, "\x00")
	// Another runtime's shim lies elsewhere, and is known by the containerd that it reports to.
	if err != nil || !isBelow(executable, programsDir) && !slices.Contains(arguments, state.NewPaths("").ContainerdSocket()) {
		return false
	}
	// A node in a container on this machine has programs at the same path.
	theirs, _ := os.Readlink(proc + "ns/pid")
	if ours, _ := os.Readlink("/proc/self/ns/pid"); theirs != ours {
		return false
	}
	// A multi-call program is a shim only by the name that it was started under.
	return strings.HasPrefix(filepath.Base(executable), "containerd-shim") || strings.HasPrefix(filepath.Base(arguments[0]), "containerd-shim")
}
