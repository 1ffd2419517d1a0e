// Package api is what can be asked of a running node: each operation, with the types of its request and its reply.
// The replies are the JSON of the commands. Package admin performs them.
package api

import (
	"context"
	"errors"
	"io/fs"
	"net"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"muster/internal/backup"
	"muster/internal/finding"
	"muster/internal/state"
	"muster/internal/wire"
)

// Timeout bounds one request on the control socket, including the wait for a server that is starting.
const Timeout = 60 * time.Second

// promptTimeout bounds the operations that wait for nothing.
const promptTimeout = 9 * time.Second

// Operation is one thing that the command line can ask of a running node.
type Operation[Request, Reply any] string

func (o Operation[Request, Reply]) timeout() time.Duration {
	if slices.Contains([]string{string(CreateBackup), string(TakeBackup), string(VerifyBackup), string(StartUpgrade)}, string(o)) {
		return backup.Longest
	}
	if slices.Contains([]string{string(GetStatus), string(Pulse), string(CheckRestart)}, string(o)) {
		return promptTimeout
	}
	return Timeout
}

// Call performs the operation on the node that runs on this machine.
func (o Operation[Request, Reply]) Call(ctx context.Context, paths state.Paths, request Request) (reply Reply, err error) {
	ctx, cancel := context.WithTimeout(ctx, o.timeout()+time.Second)
	defer cancel()
	conn, err := (&net.Dialer{}).DialContext(ctx, "unix", paths.ControlSocket())
	if errors.Is(err, fs.ErrPermission) {
		return reply, finding.New(finding.HostUnsupported, "only root may talk to this machine's Muster").WithFix("run the command again with sudo")
	}
	if err == nil {
		defer conn.Close()
		began := time.Now()
		if err = (wire.Conn{Conn: conn, Limit: wire.ReplyLimit}).Call(ctx, string(o), request, &reply); err != nil && time.Since(began) > o.timeout()+time.Second/2 {
			return reply, hung(conn, o.timeout())
		}
	}
	if _, diagnosed := errors.AsType[*finding.Finding](err); err != nil && !diagnosed {
		return reply, notRunning(paths)
	}
	return reply, err
}

// Open makes a request after which the connection carries something else. That lasts until ctx ends.
func Open(ctx context.Context, paths state.Paths, operation string, request any) (wire.Conn, error) {
	raw, err := (&net.Dialer{}).DialContext(ctx, "unix", paths.ControlSocket())
	if err != nil {
		return wire.Conn{}, notRunning(paths)
	}
	context.AfterFunc(ctx, func() { _ = raw.Close() })
	conn := wire.Conn{Conn: raw, Limit: wire.ReplyLimit}
	if err := conn.Call(ctx, operation, request, nil); err != nil {
		_ = raw.Close()
		return conn, err
	}
	return conn, nil
}

func notRunning(paths state.Paths) error {
	f := finding.New(finding.NotRunning, "Muster is not running on this machine").With("socket", "%s does not answer", paths.ControlSocket())
	if !paths.HasJoined() {
		return f
	}
	return f.WithFix("start it as you did before; or run %s, which starts it as a service, or says why it cannot", finding.Command("muster", "install"))
}

func hung(conn net.Conn, waited time.Duration) error {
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

// Handle has the router answer the operation.
func (o Operation[Request, Reply]) Handle(router wire.Router, serve func(context.Context, Request) (Reply, error)) {
	router[string(o)] = wire.Unary(func(ctx context.Context, request Request) (Reply, error) {
		ctx, cancel := context.WithTimeout(ctx, o.timeout())
		defer cancel()
		return serve(ctx, request)
	})
}
