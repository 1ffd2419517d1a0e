package link

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"time"

	"muster/internal/address"
	"muster/internal/finding"
	"muster/internal/wire"
)

// TypeDial asks a node to connect a stream to one of its own addresses.
const TypeDial = "dial"

const tunnelTimeout = 10 * time.Second

type dialRequest struct {
	Address netip.AddrPort `json:"address"`
}

// Dial turns a new stream to a node into a connection to an address as that node sees it.
func Dial(ctx context.Context, stream net.Conn, to netip.AddrPort) (net.Conn, error) {
	conn, err := Request(ctx, wire.Conn{Conn: stream, Limit: wire.RequestLimit}, TypeDial, dialRequest{to}, nil)
	return conn.Conn, err
}

// ServeDials is the node's end of Dial. allowed limits what a server can reach through it.
func ServeDials(allowed func(netip.AddrPort) bool) wire.Handler {
	return func(ctx context.Context, stream wire.Conn, message wire.Message) error {
		var request dialRequest
		if err := message.Decode(&request); err != nil {
			return err
		}
		if !allowed(request.Address) {
			return finding.New(finding.NotAllowed, "%s is neither this node's kubelet, nor its address, nor one of its pods", request.Address)
		}
		dialer := net.Dialer{Timeout: tunnelTimeout}
		target, err := dialer.DialContext(ctx, "tcp", request.Address.String())
		if err != nil {
			return err
		}
		Splice(ctx, stream, target)
		return nil
	}
}

// Splice accepts the request that opened a stream, and joins the stream to target until either ends.
func Splice(ctx context.Context, stream wire.Conn, target net.Conn) {
	defer target.Close()
	defer context.AfterFunc(ctx, func() { _ = target.SetDeadline(time.Now()) })()
	if stream.Send(wire.TypeOK, nil) == nil {
		Pipe(stream.Conn, target)
	}
}

// ServeEgress answers the HTTP CONNECT requests of the API server's egress
// selector, by which it reaches kubelets, webhooks and aggregated APIs.
func ServeEgress(ctx context.Context, listener net.Listener, connect func(context.Context, address.Endpoint) (net.Conn, error)) {
	wire.Accept(ctx, listener, func(ctx context.Context, apiServer net.Conn) {
		target, err := openEgress(ctx, apiServer, connect)
		if err != nil {
			// The API server shows the status line, and nothing else, to whoever ran kubectl.
			fmt.Fprintf(apiServer, "HTTP/1.1 502 %s\r\n\r\n", finding.Printable(err.Error()))
			return
		}
		defer target.Close()
		defer context.AfterFunc(ctx, func() { _ = target.SetDeadline(time.Now()) })()
		if _, err := io.WriteString(apiServer, "HTTP/1.1 200 OK\r\n\r\n"); err == nil {
			Pipe(apiServer, target)
		}
	})
}

func openEgress(ctx context.Context, apiServer net.Conn, connect func(context.Context, address.Endpoint) (net.Conn, error)) (net.Conn, error) {
	// The API server sends nothing more until it has the reply, so the reader holds nothing back.
	request, err := http.ReadRequest(bufio.NewReader(io.LimitReader(apiServer, wire.RequestLimit)))
	if err != nil {
		return nil, err
	}
	target, err := address.Parse(request.RequestURI)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, tunnelTimeout)
	defer cancel()
	return connect(ctx, target)
}
