package wire

import (
	"context"
	"errors"
	"io/fs"
	"net"
	"os"
	"sync"
	"time"

	"muster/internal/finding"
	"muster/internal/latest"
)

const (
	requestTimeout = 10 * time.Second
	acceptBackoff  = 50 * time.Millisecond
)

// Handler serves a connection whose first message was request. An error that it
// returns is sent as a refusal.
type Handler func(ctx context.Context, conn Conn, request Message) error

// Router picks a Handler by the type of a connection's first message.
type Router map[string]Handler

// Unary makes a Handler of a function from a request to a reply.
func Unary[Request, Reply any](serve func(context.Context, Request) (Reply, error)) Handler {
	return func(ctx context.Context, conn Conn, message Message) error {
		var request Request
		if err := message.Decode(&request); err != nil {
			return err
		}
		reply, err := serve(ctx, request)
		if err != nil {
			return err
		}
		return conn.Send(TypeOK, reply)
	}
}

// None is the body of a message that has nothing to say.
type None struct{}

// Serve answers one request on each connection until the listener closes, then
// waits for the handlers.
func (r Router) Serve(ctx context.Context, listener net.Listener) {
	Accept(ctx, listener, r.Answer)
}

// Answer serves the one request of a connection.
func (r Router) Answer(ctx context.Context, raw net.Conn) {
	conn := Conn{Conn: raw, Limit: RequestLimit}
	_ = conn.SetReadDeadline(time.Now().Add(requestTimeout))
	request, err := conn.Receive()
	_ = conn.SetReadDeadline(time.Time{})
	if err == nil {
		err = r.handle(ctx, conn, request)
	}
	if err != nil {
		_ = conn.Refuse(err)
	}
}

func (r Router) handle(ctx context.Context, conn Conn, request Message) error {
	handler, known := r[request.Type]
	if !known {
		return finding.New(finding.VersionSkew, "this Muster does not know the request %.32q", request.Type).
			WithFix("upgrade the machine that was asked, and restart Muster on it")
	}
	return handler(ctx, conn, request)
}

// Accept runs serve for each connection, and closes the connection afterwards.
// When ctx ends or the listener closes, it closes them all and waits.
func Accept(ctx context.Context, listener net.Listener, serve func(context.Context, net.Conn)) {
	var handlers sync.WaitGroup
	defer handlers.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	for {
		conn, err := listener.Accept()
		if err != nil {
			// Running out of descriptors passes; a closed listener does not, nor a session that could not be read.
			if failed, ok := errors.AsType[*net.OpError](err); ok && failed.Op == "accept" && !errors.Is(err, net.ErrClosed) && latest.Sleep(ctx, acceptBackoff) {
				continue
			}
			return
		}
		handlers.Go(func() {
			defer conn.Close()
			defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
			serve(ctx, conn)
		})
	}
}

// Caller is the other end of a session, or anything else that answers a request.
type Caller interface {
	Call(ctx context.Context, messageType string, request, reply any) error
}

// ListenUnix replaces the socket at path. The caller holds the node's lock, so one that is there already is a dead run's.
func ListenUnix(ctx context.Context, path string) (net.Listener, error) {
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	return (&net.ListenConfig{}).Listen(ctx, "unix", path)
}
