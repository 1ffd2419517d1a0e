package lab

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"

	"muster/internal/finding"
)

const (
	systemPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
	// helperCgroup holds the lab's processes that belong to no host. No host
	// can have this name.
	helperCgroup = "lab.helpers"

	// idleScript closes its output to say that it has arrived, and then only
	// exists. With SIGCHLD ignored the kernel reaps its children, which is all
	// that a host needs of its first process.
	idleScript = `echo ready; exec env --ignore-signal=CHLD sleep infinity >/dev/null 2>&1`
)

// environment is all that a process of the lab starts with. Nothing of the
// caller's, such as a proxy, gets in.
func environment() []string {
	return []string{"PATH=" + binDir + ":" + systemPath, "HOME=/root", "USER=root", "LANG=C.UTF-8"}
}

// detached prepares a command that outlives the caller and its terminal.
func detached(argv []string) *exec.Cmd {
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Env, cmd.Dir = environment(), "/"
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	return cmd
}

// release starts cmd, and reaps it should it end before the caller does.
func release(cmd *exec.Cmd) (Process, error) {
	if err := cmd.Start(); err != nil {
		return Process{}, err
	}
	p, err := identify(cmd.Process.Pid)
	go func() { _ = cmd.Wait() }()
	return p, err
}

// startHolder starts a process whose only job is to keep namespaces alive.
// Unlike a bind mount, it leaves no trace in this machine's mount table.
func startHolder(groups cgroups, namespaces uintptr, through ...string) (Process, error) {
	output, input, err := os.Pipe()
	if err != nil {
		return Process{}, err
	}
	defer closeQuietly(output)
	cmd := detached(groups.wrap(append(through, "/bin/sh", "-c", idleScript)...))
	cmd.SysProcAttr.Cloneflags = namespaces
	cmd.Stdout, cmd.Stderr = input, input
	p, err := release(cmd)
	closeQuietly(input)
	said, _ := io.ReadAll(io.LimitReader(output, 4096))
	if err == nil && string(said) == "ready\n" {
		return p, nil
	}
	f := finding.New(finding.HostUnsupported, "the lab cannot start a process in new namespaces").
		With("output", "%s", strings.TrimSpace(string(said))).
		WithFix("run the lab as the real root: on a machine, in a VM or in a privileged container")
	if err != nil {
		f = f.With("error", "%v", err)
	}
	return Process{}, f
}

// StartHelper runs a program on the real machine until the lab goes down. It
// inherits the files from descriptor 3 on, and its output goes to NAME.log in
// the state directory.
func (l *Lab) StartHelper(name string, argv []string, files ...*os.File) error {
	if err := checkName("helper", name); err != nil {
		return err
	}
	return l.update(func(r *record) error {
		log, err := openLog(l.InDir(name + ".log"))
		if err != nil {
			return err
		}
		defer closeQuietly(log)
		cmd := detached(r.Cgroups.child(helperCgroup).wrap(argv...))
		cmd.Stdout, cmd.Stderr, cmd.ExtraFiles = log, log, files
		if _, err := release(cmd); err != nil {
			return fmt.Errorf("start the lab's %s: %w", name, err)
		}
		return nil
	})
}

func openLog(path string) (*os.File, error) {
	return os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
}
