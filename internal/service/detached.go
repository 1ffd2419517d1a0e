package service

import (
	"context"
	"os"
	"os/exec"
	"slices"
	"syscall"

	"muster/internal/finding"
	"muster/internal/logbook"
	"muster/internal/roster"
	"muster/internal/state"
)

// detached runs the node in a session of its own, on a machine that has no systemd.
type detached struct{ gone chan struct{} }

func (*detached) files(string, roster.Role, []string) map[string]string { return nil }

func (d *detached) start(_ context.Context, binary string, role roster.Role, stopped bool) error {
	if !stopped {
		return nil
	}
	gone, err := detach(binary, string(role))
	d.gone = gone
	return err
}

// detach returns a channel that closes when the program has ended.
func detach(binary, command string) (chan struct{}, error) {
	log, err := os.OpenFile(logbook.DetachedLog, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, state.ExplainWrite(logbook.DetachedLog, err)
	}
	defer log.Close()
	cmd := exec.Command(binary, command)
	cmd.Dir, cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = "/", log, log, &syscall.SysProcAttr{Setsid: true}
	cmd.Env = append(ProxiesIn(os.Environ()), "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin")
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	gone := make(chan struct{})
	go func() {
		_ = cmd.Wait()
		close(gone)
	}()
	return gone, nil
}

func (*detached) runs() string {
	if own, _ := os.Executable(); slices.Contains(Binaries, own) {
		return installedBinary()
	}
	return ""
}

func (*detached) startGuard(_ context.Context, binary string) error {
	_, err := detach(binary, GuardCommand)
	return err
}

func (*detached) dismissGuard(context.Context) error { return nil }

func (d *detached) ended(context.Context) error {
	select {
	case <-d.gone:
		log, _ := os.ReadFile(logbook.DetachedLog)
		return exited(log, "read "+logbook.DetachedLog)
	default:
		return nil
	}
}

func (*detached) disable(context.Context) error { return nil }
func (*detached) reload(context.Context) error  { return nil }

func (*detached) caveats() []*finding.Finding {
	return []*finding.Finding{finding.New(finding.HostUnsupported, "this machine has no systemd, so nothing starts Muster at the next boot").
		With("log", "%s", logbook.DetachedLog).WithFix("have its init system run muster with its role as the only argument").AsWarning()}
}
