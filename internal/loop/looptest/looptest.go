// Package looptest stands in for a run of a node, so that a test can drive one part of it under testing/synctest.
package looptest

import (
	"context"
	"log/slog"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"muster/internal/finding"
	"muster/internal/loop"
	"muster/internal/wire"
)

// Env returns that of a run, and the context that ends with it.
func Env(t testing.TB) (*loop.Env, context.Context) {
	ctx, end := context.WithCancelCause(t.Context())
	t.Cleanup(func() { end(nil) })
	return &loop.Env{Log: slog.New(slog.DiscardHandler), Board: &finding.Board{}, End: end, Progress: func(string) {}, Pace: func() time.Duration { return 0 }}, ctx
}

// Pass lets the bubble's time go by, and returns once all else is waiting.
func Pass(span time.Duration) {
	time.Sleep(span)
	synctest.Wait()
}

// Codes lists those on the board.
func Codes(env *loop.Env) (codes []finding.Code) {
	for _, f := range env.Board.Current() {
		codes = append(codes, f.Code)
	}
	return codes
}

// Answering is another node, in memory.
type Answering wire.Router

// Call implements wire.Caller.
func (a Answering) Call(ctx context.Context, messageType string, request, reply any) error {
	near, far := net.Pipe()
	defer near.Close()
	go func() {
		defer far.Close()
		wire.Router(a).Answer(ctx, far)
	}()
	return wire.Conn{Conn: near, Limit: wire.ReplyLimit}.Call(ctx, messageType, request, reply)
}

// Callers is the function by which a part gets other nodes.
func Callers(nodes ...wire.Router) func() []wire.Caller {
	return func() (callers []wire.Caller) {
		for _, node := range nodes {
			callers = append(callers, Answering(node))
		}
		return callers
	}
}
