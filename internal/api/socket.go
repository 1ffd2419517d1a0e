package api

import (
	"context"
	"errors"
	"io/fs"
	"net"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"muster/internal/finding"
	"muster/internal/latest"
	"muster/internal/state"
	"muster/internal/wire"
)

// A request that was cut short is not sent again, since it may have been carried out.
var (
	errCutShort = finding.New(finding.NotRunning, "Muster began to restart or stop on this machine before it had answered").
			WithFix("the command may have taken effect; if it has not, run it again")
	errBetweenRuns = finding.New(finding.NotRunning, "Muster is still restarting or stopping on this machine").
			WithFix("try again in a minute; its log says what it is waiting for")
	errGaveUp = finding.New(finding.NotRunning, "the command ended before Muster had answered").WithFix("%s", errCutShort.Fix)
)

// connect waits out a restart that the node has begun by itself, as for a new address or a clock that was set back.
func connect(ctx context.Context, paths state.Paths, patience time.Duration) (net.Conn, error) {
	const pause = 50 * time.Millisecond
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for {
		conn, err := (&net.Dialer{}).DialContext(ctx, "unix", paths.ControlSocket())
		switch {
		case err == nil:
			return conn, nil
		case errors.Is(err, fs.ErrPermission):
			return nil, finding.New(finding.HostUnsupported, "only root may talk to this machine's Muster").WithFix("run the command again with sudo")
		case !paths.SupervisorPresent():
			return nil, notRunning(paths)
		case !latest.Sleep(ctx, pause):
			return nil, errBetweenRuns
		}
	}
}

// awaitPulse comes before a request. The socket of a supervisor that hangs still takes one, which would be carried out long after the command had given up.
func awaitPulse(ctx context.Context, paths state.Paths) error {
	conn, err := connect(ctx, paths, Timeout)
	if err != nil {
		return err
	}
	defer conn.Close()
	waiting, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	// Any answer will do, and so will a closed connection: the request then waits for the next run.
	if err := (wire.Conn{Conn: conn, Limit: wire.ReplyLimit}).Call(waiting, string(Pulse), wire.None{}, nil); err != nil && waiting.Err() != nil {
		if ctx.Err() != nil {
			return errGaveUp
		}
		return hung(conn, Timeout)
	}
	return nil
}

// IsStopped reports whether a call failed because no node runs here. After any other failure, what the node would have said is unknown.
func IsStopped(err error) bool {
	return finding.Is(err, finding.NotRunning) && !errors.Is(err, errCutShort) && !errors.Is(err, errBetweenRuns) && !errors.Is(err, errGaveUp)
}

func notRunning(paths state.Paths) error {
	f := finding.New(finding.NotRunning, "Muster is not running on this machine").With("socket", "%s does not answer", paths.ControlSocket())
	if !paths.HasJoined() {
		return f
	}
	return f.WithFix("start it as you did before; or run %s, which starts it as a service, or says why it cannot", finding.Command("muster", "install"))
}

func hung(conn net.Conn, waited time.Duration) *finding.Finding {
	f := finding.New(finding.ComponentFailing, "Muster runs on this machine, but has not answered in %v", waited)
	var peer *unix.Ucred
	if raw, err := conn.(*net.UnixConn).SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { peer, _ = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED) })
	}
	if peer == nil || peer.Pid <= 0 {
		return f
	}
	return f.WithFix("systemd restarts it within a minute; without systemd, run %s and start it again", finding.Command("kill", "-9", strconv.Itoa(int(peer.Pid))))
}
