// Package api is what can be asked of a running node: each operation, with the types of its request and its reply.
// The replies are the JSON of the commands. Package admin performs them.
package api

import (
	"context"
	"errors"
	"io/fs"
	"net"
	"slices"
	"time"

	"muster/internal/backup"
	"muster/internal/finding"
	"muster/internal/state"
	"muster/internal/wire"
)

// Timeout bounds one request on the control socket, including the wait for a server that is starting.
const Timeout = 60 * time.Second

// Operation is one thing that the command line can ask of a running node.
type Operation[Request, Reply any] string

func (o Operation[Request, Reply]) timeout() time.Duration {
	if slices.Contains([]string{string(CreateBackup), string(TakeBackup), string(VerifyBackup)}, string(o)) {
		return backup.Longest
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
		err = wire.Conn{Conn: conn, Limit: wire.ReplyLimit}.Call(ctx, string(o), request, &reply)
	}
	if _, diagnosed := errors.AsType[*finding.Finding](err); err != nil && !diagnosed {
		return reply, finding.New(finding.NotRunning, "Muster is not running on this machine").With("socket", "%s does not answer", paths.ControlSocket())
	}
	return reply, err
}

// Handle has the router answer the operation.
func (o Operation[Request, Reply]) Handle(router wire.Router, serve func(context.Context, Request) (Reply, error)) {
	router[string(o)] = wire.Unary(func(ctx context.Context, request Request) (Reply, error) {
		ctx, cancel := context.WithTimeout(ctx, o.timeout())
		defer cancel()
		return serve(ctx, request)
	})
}
