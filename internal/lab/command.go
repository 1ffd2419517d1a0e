package lab

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// enter returns a command line that runs argv in the host.
func (host *Host) enter(argv ...string) ([]string, error) {
	r, h, err := host.running()
	if err != nil {
		return nil, err
	}
	if len(argv) == 0 {
		return nil, errors.New("no command to run in " + host.name)
	}
	nsenter := []string{"nsenter", "--target", strconv.Itoa(h.Init.PID), "--mount", "--uts", "--ipc", "--net", "--pid", "--cgroup", "--"}
	return r.Cgroups.child(h.Name).leaves().wrap(append(nsenter, argv...)...), nil
}

// Command prepares argv to run in the host's namespaces and cgroups, as root,
// with a clean environment that the caller may append to. When ctx ends, the
// command and its children are killed.
func (host *Host) Command(ctx context.Context, argv ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, "/bin/sh")
	cmd.Args, cmd.Err = host.enter(argv...)
	cmd.Env, cmd.Dir = environment(), "/"
	// nsenter forks, and passes no signal on.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	cmd.WaitDelay = 2 * time.Second
	return cmd
}

// Output runs argv in the host and returns its standard output. An error
// carries what the command wrote to standard error.
func (host *Host) Output(ctx context.Context, argv ...string) (string, error) {
	cmd := host.Command(ctx, argv...)
	if cmd.Err != nil {
		return "", cmd.Err
	}
	output, err := cmd.Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		err = fmt.Errorf("%s on %s: %w: %s", argv[0], host.name, err, bytes.TrimSpace(exit.Stderr))
	}
	return string(output), err
}

// ExitStatus returns a finished command's status as a shell would report it.
func ExitStatus(ended *os.ProcessState) int {
	if status, ok := ended.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		return 128 + int(status.Signal())
	}
	return ended.ExitCode()
}

// HostProcess is a process in a host. Its PID is the real machine's.
type HostProcess struct {
	Process
	// HostPID is the ID that the process has in the host.
	HostPID int
	Args    []string
}

// Processes lists what runs in the host, containers included.
func (host *Host) Processes() ([]HostProcess, error) {
	r, h, err := host.running()
	if err != nil {
		return nil, err
	}
	depth := len(namespacePIDs(h.Init))
	var processes []HostProcess
	for _, p := range members(r.Cgroups.child(h.Name)[:1].tree()) {
		// Each nsenter is in the host's cgroups, but waits outside its PID namespace.
		if pids := namespacePIDs(p); depth > 0 && len(pids) >= depth {
			args, _ := os.ReadFile(p.inProc("cmdline"))
			processes = append(processes, HostProcess{p, pids[depth-1], strings.Split(strings.TrimRight(string(args), "\x00"), "\x00")})
		}
	}
	return processes, nil
}

// namespacePIDs returns the IDs of p from the outermost PID namespace to its own.
func namespacePIDs(p Process) []int {
	status, _ := os.ReadFile(p.inProc("status"))
	_, rest, _ := strings.Cut(string(status), "\nNSpid:")
	line, _, _ := strings.Cut(rest, "\n")
	var pids []int
	for _, word := range strings.Fields(line) {
		if pid, err := strconv.Atoi(word); err == nil {
			pids = append(pids, pid)
		}
	}
	return pids
}

// Process returns the process that has the ID pid in the host.
func (host *Host) Process(pid int) (Process, error) {
	processes, err := host.Processes()
	if err != nil {
		return Process{}, err
	}
	for _, p := range processes {
		if p.HostPID == pid {
			return p.Process, nil
		}
	}
	return Process{}, fmt.Errorf("process %d on %s: %w", pid, host.name, os.ErrProcessDone)
}
