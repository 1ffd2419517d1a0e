package link

import (
	"cmp"
	"encoding/binary"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// carrier is the connection as yamux sees it. While yamux closes a session, each reader of a stream spins until the socket
// is closed and the session's own reader has ended. On a busy machine that takes every core, and more sessions end. So yamux
// hears of a failure only from Read, and only once the socket is closed.
type carrier struct {
	net.Conn
	// wire is what lies under TLS.
	wire net.Conn
	// reads shows that the other end is there, which a ping may fail to when it queues behind a large transfer.
	reads atomic.Uint64
	// opened is when the session began, and lastRead how long after that the last bytes came.
	opened   time.Time
	lastRead atomic.Int64
	// bodyDue is set between a frame's two writes.
	bodyDue bool
}

func (c *carrier) Read(buffer []byte) (int, error) {
	n, err := c.Conn.Read(buffer)
	c.reads.Add(1)
	c.lastRead.Store(int64(time.Since(c.opened)))
	if err != nil {
		_ = c.Close()
	}
	return n, err
}

// keepAlive stands in for yamux's own, which ends a session whose answer is late, though other bytes arrive.
func (c *carrier) keepAlive(ping func()) {
	reads := c.reads.Load()
	time.AfterFunc(keepalive, func() {
		if c.reads.Load() == reads {
			_ = c.Close()
		} else {
			c.keepAlive(ping)
		}
	})
	ping()
}

func (c *carrier) Write(data []byte) (int, error) {
	if c.gather(data) != nil {
		_ = c.Close()
	}
	return len(data), nil
}

// gather sends a frame in one piece, which yamux writes as a header and then a body.
func (c *carrier) gather(data []byte) error {
	gathering, gathers := c.wire.(*gatherer)
	if c.bodyDue = !c.bodyDue && announcesBody(data); gathers && c.bodyDue {
		gathering.hold()
	}
	_, err := c.Conn.Write(data)
	if gathers && !c.bodyDue {
		return cmp.Or(err, gathering.release())
	}
	return err
}

// announcesBody reads a header as yamux's specification lays it out.
func announcesBody(header []byte) bool {
	const size, typeAt, lengthAt, typeData = 12, 1, 8, 0
	return len(header) == size && header[typeAt] == typeData && binary.BigEndian.Uint32(header[lengthAt:]) > 0
}

// Close leaves out TLS's goodbye, which takes seconds if the other end is dead.
func (c *carrier) Close() error { return c.wire.Close() }

// largestGathering is what is sent at once, even if more is to come.
const largestGathering = 512 << 10

var gatherings = sync.Pool{New: func() any { return new([]byte) }}

// gatherer lies under TLS, which makes a system call of each record. Between hold and
// release it joins them into one, so the other end is woken once for a whole frame.
type gatherer struct {
	net.Conn

	mu sync.Mutex
	// held is borrowed, since a server has thousands of connections and few are writing.
	held *[]byte
}

func (g *gatherer) hold() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.held == nil {
		g.held = gatherings.Get().(*[]byte)
	}
}

func (g *gatherer) Write(data []byte) (int, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.held == nil {
		return g.Conn.Write(data)
	}
	if *g.held = append(*g.held, data...); len(*g.held) >= largestGathering {
		return len(data), g.flush()
	}
	return len(data), nil
}

func (g *gatherer) release() error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.held == nil {
		return nil
	}
	err := g.flush()
	gatherings.Put(g.held)
	g.held = nil
	return err
}

func (g *gatherer) flush() error {
	_, err := g.Conn.Write(*g.held)
	*g.held = (*g.held)[:0]
	return err
}
