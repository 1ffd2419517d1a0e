// Package api is what can be asked of a running node: each operation, with the types of its request and its reply.
// The replies are the JSON of the commands. Package admin performs them.
package api

import (
	"context"
	"errors"
	"slices"
	"time"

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
	if o.isPrompt() {
		return promptTimeout
	}
	return Timeout
}

func (o Operation[Request, Reply]) isPrompt() bool {
	return slices.Contains([]string{string(GetStatus), string(Pulse), string(CheckRestart)}, string(o))
}

// mayComeLate holds for what changes nothing and is quick, and for what ends a run, which is the very thing to do to one that hangs.
func (o Operation[Request, Reply]) mayComeLate() bool {
	return o.isPrompt() || slices.Contains([]string{string(Stop), string(Restart), string(ShutDown)}, string(o))
}

// Call performs the operation on the node that runs on this machine.
func (o Operation[Request, Reply]) Call(ctx context.Context, paths state.Paths, request Request) (reply Reply, err error) {
	if !o.mayComeLate() {
		if err := awaitPulse(ctx, paths); err != nil {
			return reply, err
		}
	}
	conn, err := connect(ctx, paths, min(o.timeout(), Timeout))
	if err != nil {
		return reply, err
	}
	defer conn.Close()
	ctx, cancel := context.WithTimeout(ctx, o.timeout()+time.Second)
	defer cancel()
	began := time.Now()
	err = (wire.Conn{Conn: conn, Limit: wire.ReplyLimit}).Call(ctx, string(o), request, &reply)
	switch _, diagnosed := errors.AsType[*finding.Finding](err); {
	case err != nil && time.Since(began) > o.timeout()+time.Second/2:
		silence := hung(conn, o.timeout())
		if !o.isPrompt() {
			silence = silence.With("the request", "was sent, and may still take effect")
		}
		return reply, silence
	case err == nil || diagnosed:
		return reply, err
	case ctx.Err() != nil:
		return reply, errGaveUp
	case paths.SupervisorPresent():
		return reply, errCutShort
	}
	return reply, notRunning(paths)
}

// Open makes a request after which the connection carries something else. That lasts until ctx ends.
func Open(ctx context.Context, paths state.Paths, operation string, request any) (wire.Conn, error) {
	if err := awaitPulse(ctx, paths); err != nil {
		return wire.Conn{}, err
	}
	raw, err := connect(ctx, paths, Timeout)
	if err != nil {
		return wire.Conn{}, err
	}
	context.AfterFunc(ctx, func() { _ = raw.Close() })
	conn := wire.Conn{Conn: raw, Limit: wire.ReplyLimit}
	if err := conn.Call(ctx, operation, request, nil); err != nil {
		_ = raw.Close()
		return conn, err
	}
	return conn, nil
}

// Handle has the router answer the operation.
func (o Operation[Request, Reply]) Handle(router wire.Router, serve func(context.Context, Request) (Reply, error)) {
	router[string(o)] = wire.Unary(func(ctx context.Context, request Request) (Reply, error) {
		ctx, cancel := context.WithTimeout(ctx, o.timeout())
		defer cancel()
		return serve(ctx, request)
	})
}
