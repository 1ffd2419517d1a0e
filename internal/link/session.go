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
	// An end pings every keepalive. With nowhere else to go, it gives up on the other if no byte has come by the next ping.
	keepalive    = 5 * time.Second
	writeTimeout = 5 * time.Second
	// AbortWhenSilent looks every quickPing, and gives up after so many looks without a byte.
	quickPing    = 500 * time.Millisecond
	silentLooks  = 5
	streamWindow = 1 << 20
)

// Session carries requests and tunnels, in both directions, over the one
// connection that a node has opened to a server.
type Session struct {
	*yamux.Session
	conn       *carrier
	replyLimit int
}

// NodeSession starts the end that dialled.
func NodeSession(conn net.Conn) (*Session, error) {
	return newSession(yamux.Client, conn, wire.ReplyLimit)
}

// ServerSession starts the end that answered.
func ServerSession(conn net.Conn) (*Session, error) {
	const largestNodeReply = 1 << 20
	return newSession(yamux.Server, conn, largestNodeReply)
}

func newSession(start func(io.ReadWriteCloser, *yamux.Config) (*yamux.Session, error), conn net.Conn, replyLimit int) (*Session, error) {
	config := yamux.DefaultConfig()
	config.EnableKeepAlive, config.ConnectionWriteTimeout = false, writeTimeout
	config.MaxStreamWindowSize, config.LogOutput = streamWindow, io.Discard
	carried := &carrier{Conn: conn, wire: conn, opened: time.Now()}
	if secured, ok := conn.(interface{ NetConn() net.Conn }); ok {
		carried.wire = secured.NetConn()
	}
	session, err := start(carried, config)
	if err != nil {
		return nil, err
	}
	time.AfterFunc(keepalive, func() { carried.keepAlive(func() { _, _ = session.Ping() }) })
	return &Session{session, carried, replyLimit}, nil
}

// Abort ends the session, and unlike Close waits for nothing.
func (s *Session) Abort() { _ = s.conn.Close() }

// IsSilent reports whether a keepalive from the other end is overdue.
func (s *Session) IsSilent() bool {
	return time.Since(s.conn.opened)-time.Duration(s.conn.lastRead.Load()) > keepalive+quickPing/2
}

// AbortWhenSilent ends the session within seconds of the other end going silent, at times
// when urgency says to hurry. Its slack slows each look. It returns once the session has ended.
func (s *Session) AbortWhenSilent(urgency func() (hurry bool, slack time.Duration)) {
	look := time.NewTimer(quickPing)
	defer look.Stop()
	// Silence is counted in looks, so that a stall of this machine is not blamed on the other.
	var reads uint64
	for silence := 0; ; {
		select {
		case <-s.CloseChan():
			return
		case <-look.C:
		}
		hurry, slack := urgency()
		look.Reset(quickPing + slack)
		if now := s.conn.reads.Load(); now != reads || !hurry {
			reads, silence = now, 0
		} else if silence++; silence < silentLooks {
			go func() { _, _ = s.Ping() }()
		} else {
			s.Abort()
		}
	}
}

// Stream sends a request on a new stream, and returns the stream once the
// request is accepted. ctx bounds only the wait for that.
func (s *Session) Stream(ctx context.Context, messageType string, request, reply any) (wire.Conn, error) {
	stream, err := s.Open()
	if err != nil {
		return wire.Conn{}, err
	}
	return Request(ctx, wire.Conn{Conn: stream, Limit: s.replyLimit}, messageType, request, reply)
}

// Request is Stream for a stream that is open already. It closes the stream if the request fails.
func Request(ctx context.Context, stream wire.Conn, messageType string, request, reply any) (wire.Conn, error) {
	if err := stream.Call(ctx, messageType, request, reply); err != nil {
		_ = stream.Close()
		return wire.Conn{}, err
	}
	return stream, nil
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
