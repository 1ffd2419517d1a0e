package link

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"syscall"

	"muster/internal/address"
	"muster/internal/latest"
	"muster/internal/wire"
)

// BalancerPort is where a node's components and pods reach the API.
const BalancerPort = 6444

// Localhost exists on IPv6-only hosts too.
var Localhost = netip.AddrFrom4([4]byte{127, 0, 0, 1})

// Route is a way to an API server that is known to be good.
type Route struct {
	ServerID string
	Endpoint address.Endpoint
	// Alive ends when the route stops being good. Its connections are then
	// closed, so that watches move to another server.
	Alive context.Context
}

// Balancer passes connections to a server, still encrypted. It uses only servers
// that have accepted this node, so a removed or cloned node's components reach none.
type Balancer struct {
	Dial func(context.Context, address.Endpoint) (*net.TCPConn, error)
	// Routes has the best route first.
	Routes *latest.Value[[]Route]
}

// ListenEarly listens on an address that the machine may not have yet.
func ListenEarly(ctx context.Context, at netip.AddrPort) (net.Listener, error) {
	config := net.ListenConfig{Control: func(_, _ string, raw syscall.RawConn) error {
		var optionErr error
		err := raw.Control(func(fd uintptr) { optionErr = syscall.SetsockoptInt(int(fd), syscall.SOL_IP, syscall.IP_FREEBIND, 1) })
		return errors.Join(err, optionErr)
	}}
	return config.Listen(ctx, "tcp", at.String())
}

// Serve returns when ctx ends.
func (b Balancer) Serve(ctx context.Context, listener net.Listener) {
	wire.Accept(ctx, listener, func(ctx context.Context, client net.Conn) {
		waiting, cancel := context.WithTimeout(ctx, apiWait)
		defer cancel()
		routes, _ := b.Routes.Await(waiting, func(routes []Route) bool { return len(routes) > 0 })
		b.Forward(waiting, client, routes)
	})
}

// Forward carries a connection over the first of the routes that takes it. ctx bounds only the dialling.
func (b Balancer) Forward(ctx context.Context, client net.Conn, routes []Route) {
	for _, route := range routes {
		if server := b.dial(ctx, route); server != nil {
			defer context.AfterFunc(route.Alive, func() { _, _ = client.Close(), server.Close() })()
			Pipe(client, server)
			return
		}
	}
}

// dial gives up as soon as the route is known to be bad, which is sooner than the dialer would.
func (b Balancer) dial(ctx context.Context, route Route) *net.TCPConn {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(route.Alive, cancel)()
	server, _ := b.Dial(ctx, route.Endpoint)
	return server
}
