package link_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"testing"
	"time"

	"muster/internal/address"
	"muster/internal/finding"
	"muster/internal/link"
	"muster/internal/testkit"
	"muster/internal/wire"
)

// counter says its name, and answers only once its client has finished sending.
func counter(t *testing.T, name string) address.Endpoint {
	return testkit.Serve(t, func(ctx context.Context, listener net.Listener) {
		wire.Accept(ctx, listener, func(_ context.Context, conn net.Conn) {
			_, _ = io.WriteString(conn, name)
			size, _ := io.Copy(io.Discard, conn)
			_, _ = fmt.Fprint(conn, size)
		})
	})
}

// wantHalfClose sends a counter more than a stream's window holds.
func wantHalfClose(t *testing.T, conn *net.TCPConn) {
	t.Helper()
	write(t, conn, strings.Repeat("x", 3_000_000))
	testkit.OK(t, conn.CloseWrite())
	testkit.Equal(t, string(testkit.Must(io.ReadAll(conn))), "3000000")
}

// attached returns both ends of a session, whose node lets the server reach one address.
func attached(t *testing.T, allowed address.Endpoint) (server, node *link.Session) {
	nodeEnd, serverEnd := accepted(t)
	server, node = testkit.Must(link.ServerSession(serverEnd)), testkit.Must(link.NodeSession(nodeEnd))
	router := wire.Router{link.TypeDial: link.ServeDials(func(to netip.AddrPort) bool { return address.FromAddrPort(to) == allowed })}
	testkit.Go(t, func(ctx context.Context) { router.Serve(ctx, node) })
	return server, node
}

func egress(t *testing.T, target address.Endpoint, connect func(context.Context, address.Endpoint) (net.Conn, error)) *net.TCPConn {
	conn := testkit.Dial(t, 1, testkit.Serve(t, func(ctx context.Context, listener net.Listener) { link.ServeEgress(ctx, listener, connect) }))
	write(t, conn, fmt.Sprintf("CONNECT %s HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n", target))
	return conn
}

// tunnel returns the API server's connection to a counter behind a node, and that node's session.
func tunnel(t *testing.T) (*net.TCPConn, *link.Session) {
	kubelet := counter(t, "K")
	server, node := attached(t, kubelet)
	conn := egress(t, kubelet, func(ctx context.Context, to address.Endpoint) (net.Conn, error) {
		return link.Dial(ctx, testkit.Must(server.Open()), netip.MustParseAddrPort(to.String()))
	})
	const opening = "HTTP/1.1 200 OK\r\n\r\nK"
	testkit.Equal(t, read(t, conn, len(opening)), opening)
	return conn, node
}

func TestTunnelCarriesAHalfClose(t *testing.T) {
	conn, _ := tunnel(t)
	wantHalfClose(t, conn)
}

func TestTunnelEndsWithItsSession(t *testing.T) {
	conn, node := tunnel(t)
	testkit.OK(t, node.Close())
	testkit.OK(t, testkit.Err(io.ReadAll(conn)))
}

func TestNodeDialsOnlyWhatItAllows(t *testing.T) {
	server, _ := attached(t, counter(t, "K"))
	_, err := link.Dial(testkit.Context(t), testkit.Must(server.Open()), netip.MustParseAddrPort(counter(t, "X").String()))
	testkit.Code(t, err, finding.NotAllowed)
}

func TestAnswers(t *testing.T) {
	server, node := attached(t, address.Endpoint{})
	testkit.Equal(t, server.Answers(time.Minute), true)
	testkit.OK(t, node.Close())
	testkit.Receive(t, server.CloseChan())
	testkit.Equal(t, server.Answers(time.Minute), false)
}

func TestEgressFailureIsOneStatusLine(t *testing.T) {
	conn := egress(t, counter(t, "K"), func(context.Context, address.Endpoint) (net.Conn, error) {
		return nil, errors.New("pi-4 is offline\r\nInjected: yes")
	})
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	testkit.OK(t, err)
	defer response.Body.Close()
	testkit.Equal(t, response.Status, `502 pi-4 is offline\r\nInjected: yes`)
	testkit.Equal(t, len(response.Header), 0)
}
