package link

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"muster/internal/wire"
)

const (
	// helloTimeout bounds the time to a finished TLS handshake.
	helloTimeout = 5 * time.Second
	// apiWait is how long a connection is held for an API server that is still
	// starting. Clients then need no backoff to be served at the first moment.
	apiWait = 9 * time.Second
	// maxDetours bounds the connections that are being carried to another server.
	maxDetours = 1024

	recordHeaderSize = 5
	handshakeRecord  = 0x16
	// largestHello is a full TLS record. Real ones take under 2 KiB.
	largestHello = recordHeaderSize + 16<<10
)

// Door is a server's one port. It tells Muster's own connections from the
// Kubernetes API's by the TLS ClientHello, which it reads without consuming.
type Door struct {
	TLS *tls.Config
	// API takes over a connection that nothing has been read from.
	API func(ctx context.Context, conn *net.TCPConn) error
	// Detour, if set, is offered an API connection first. It returns a function
	// that carries the connection to another server, or nil to leave it to API.
	Detour func() func(context.Context, net.Conn)
	// Muster serves a connection after its handshake. Until it calls
	// authenticated, the connection counts against the limits on strangers.
	Muster func(ctx context.Context, conn *tls.Conn, authenticated func())

	strangers lobby
	detours   atomic.Int32
}

// Serve takes a TCP listener, and returns when ctx ends.
func (d *Door) Serve(ctx context.Context, listener net.Listener) {
	wire.Accept(ctx, listener, func(ctx context.Context, raw net.Conn) {
		conn := raw.(*net.TCPConn)
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		leaveLobby := d.strangers.enter(AddrOf(conn.RemoteAddr()), func() {
			// Close could wait for the handler, and this runs with the lobby locked.
			cancel()
			go func() { _ = conn.Close() }()
		})
		defer leaveLobby()

		_ = conn.SetDeadline(time.Now().Add(helloTimeout))
		record, err := peekRecord(conn)
		if errors.Is(err, errNotTLS) {
			_, _ = io.WriteString(conn, "HTTP/1.0 400 Bad Request\r\n\r\nThis is a Muster server, and it speaks only TLS.\n")
			_ = conn.CloseWrite()
			// Closing with the request unread would reset the connection before the reply is seen.
			_, _ = io.CopyN(io.Discard, conn, largestHello)
		}
		if err != nil {
			return
		}
		if !offersMuster(record) {
			ctx, cancel := context.WithTimeout(ctx, apiWait)
			defer cancel()
			d.serveAPI(ctx, conn, leaveLobby)
			return
		}
		if secured := tls.Server(&gatherer{Conn: conn}, d.TLS); secured.Handshake() == nil {
			d.Muster(ctx, secured, leaveLobby)
		}
	})
}

func (d *Door) serveAPI(ctx context.Context, conn *net.TCPConn, leaveLobby func()) {
	var forward func(context.Context, net.Conn)
	if d.Detour != nil {
		forward = d.Detour()
	}
	if forward == nil {
		_ = d.API(ctx, conn)
		return
	}
	defer d.detours.Add(-1)
	if d.detours.Add(1) <= maxDetours {
		leaveLobby()
		_ = conn.SetDeadline(time.Time{})
		forward(ctx, conn)
	}
}

var errNotTLS = errors.New("not a TLS handshake")

// peekRecord returns the first TLS record, and leaves it in the socket.
func peekRecord(conn *net.TCPConn) ([]byte, error) {
	header, err := peek(conn, recordHeaderSize)
	if err != nil {
		return nil, err
	}
	size := recordHeaderSize + int(binary.BigEndian.Uint16(header[3:]))
	if header[0] != handshakeRecord || size > largestHello {
		return nil, errNotTLS
	}
	return peek(conn, size)
}

func peek(conn *net.TCPConn, size int) ([]byte, error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return nil, err
	}
	buffer := make([]byte, size)
	var got int
	var peekErr error
	// Go's poller is edge-triggered, so a short peek sleeps until more arrives.
	err = raw.Read(func(fd uintptr) bool {
		got, _, peekErr = syscall.Recvfrom(int(fd), buffer, syscall.MSG_PEEK)
		return got == size || got == 0 || (peekErr != nil && !errors.Is(peekErr, syscall.EAGAIN))
	})
	if err == nil && got != size {
		err = errors.Join(io.ErrUnexpectedEOF, peekErr)
	}
	return buffer, err
}

// offersMuster lets crypto/tls parse the ClientHello. What it cannot parse goes
// to the API server, which may understand a hello that spans several records.
func offersMuster(record []byte) (offered bool) {
	config := &tls.Config{GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		offered = slices.Contains(hello.SupportedProtos, ALPN)
		return nil, io.EOF
	}}
	_ = tls.Server(replay{reader: bytes.NewReader(record)}, config).Handshake()
	return offered
}

// replay is a connection that plays bytes back, and swallows the reply.
type replay struct {
	net.Conn
	reader io.Reader
}

func (r replay) Read(buffer []byte) (int, error) { return r.reader.Read(buffer) }
func (replay) Write(data []byte) (int, error)    { return len(data), nil }
