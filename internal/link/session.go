package link

import (
	"context"
	"io"
	"net"
	"time"

	"github.com/hashicorp/yamux"

	"muster/internal/wire"
)

const (
	// A node notices a silent server after at most nodeKeepalive plus pingTimeout.
	nodeKeepalive = 2 * time.Second
	// A server asks less often, as it has many nodes, and pings one when it must know.
	serverKeepalive = 5 * time.Second
	pingTimeout     = 5 * time.Second
	streamWindow    = 1 << 20
)

// Session carries requests and tunnels, in both directions, over the one
// connection that a node has opened to a server.
type Session struct {
	*yamux.Session
	replyLimit int
}

// NodeSession starts the node's end.
func NodeSession(conn net.Conn) (*Session, error) {
	session, err := yamux.Client(conn, sessionConfig(nodeKeepalive))
	return &Session{session, wire.ReplyLimit}, err
}

// ServerSession starts the server's end.
func ServerSession(conn net.Conn) (*Session, error) {
	const largestNodeReply = 1 << 20
	session, err := yamux.Server(conn, sessionConfig(serverKeepalive))
	return &Session{session, largestNodeReply}, err
}

func sessionConfig(keepalive time.Duration) *yamux.Config {
	config := yamux.DefaultConfig()
	config.KeepAliveInterval, config.ConnectionWriteTimeout = keepalive, pingTimeout
	config.MaxStreamWindowSize, config.LogOutput = streamWindow, io.Discard
	return config
}

// Stream sends a request on a new stream, and returns the stream once the
// request is accepted. ctx bounds only the wait for that.
func (s *Session) Stream(ctx context.Context, messageType string, request, reply any) (wire.Conn, error) {
	stream, err := s.Open()
	if err != nil {
		return wire.Conn{}, err
	}
	conn := wire.Conn{Conn: stream, Limit: s.replyLimit}
	if err := conn.Call(ctx, messageType, request, reply); err != nil {
		_ = conn.Close()
		return wire.Conn{}, err
	}
	return conn, nil
}

// Call makes one request.
func (s *Session) Call(ctx context.Context, messageType string, request, reply any) error {
	conn, err := s.Stream(ctx, messageType, request, reply)
	if err == nil {
		_ = conn.Close()
	}
	return err
}

// Answers reports whether the other end is there right now.
func (s *Session) Answers(within time.Duration) bool {
	answered := make(chan bool, 1)
	go func() {
		_, err := s.Ping()
		answered <- err == nil
	}()
	select {
	case ok := <-answered:
		return ok
	case <-time.After(within):
		return false
	}
}

// Pipe copies between two connections until both directions have ended, or one fails.
func Pipe(a, b net.Conn) {
	defer a.Close()
	defer b.Close()
	ended := make(chan error, 2)
	relay := func(to, from net.Conn) {
		_, err := io.Copy(to, from)
		if halves, ok := to.(interface{ CloseWrite() error }); ok {
			_ = halves.CloseWrite()
		} else {
			// Closing a stream ends only its writing half.
			_ = to.Close()
		}
		ended <- err
	}
	go relay(a, b)
	go relay(b, a)
	if <-ended == nil {
		<-ended
	} else {
		// A stream's reader is not woken by Close.
		_, _ = a.SetDeadline(time.Now()), b.SetDeadline(time.Now())
	}
}
