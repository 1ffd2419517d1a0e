package worker

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"sync"

	"muster/internal/doctor"
	"muster/internal/join"
	"muster/internal/kube"
	"muster/internal/latest"
	"muster/internal/link"
	"muster/internal/plan"
	"muster/internal/podnet"
	"muster/internal/protocol"
	"muster/internal/roster"
	"muster/internal/wire"
)

// Tunnel is what joins this node to the API: the balancer, by which its components and pods
// reach a server, and the requests by which a server reaches them.
type Tunnel struct {
	Node     *plan.Node
	View     latest.View[join.View]
	Balancer link.Balancer
	Ways     podnet.Ways
}

// Listen opens the balancer's ports. serve returns when ctx ends.
func (t *Tunnel) Listen(ctx context.Context) (serve func(context.Context), err error) {
	addresses := []netip.Addr{link.Localhost}
	if !t.Node.Self.NoPods {
		addresses = append(addresses, t.Node.Backend().HostAddresses(podnet.PeerOf(t.Node.Self, t.Node.Settings))[0])
	}
	var listeners []net.Listener
	for _, addr := range addresses {
		listener, err := link.ListenEarly(ctx, netip.AddrPortFrom(addr, link.BalancerPort))
		if err != nil {
			return nil, err
		}
		context.AfterFunc(ctx, func() { _ = listener.Close() })
		listeners = append(listeners, listener)
	}
	return func(ctx context.Context) {
		var serving sync.WaitGroup
		for _, listener := range listeners {
			serving.Go(func() { t.Balancer.Serve(ctx, listener) })
		}
		serving.Wait()
	}, nil
}

// Handle answers the servers.
func (t *Tunnel) Handle(requests wire.Router) {
	requests[link.TypeDial] = link.ServeDials(t.mayDial)
	protocol.Probe.Handle(requests, t.Probe)
}

// mayDial limits what a server can reach through this node's tunnel.
func (t *Tunnel) mayDial(to netip.AddrPort) bool {
	return to == kube.KubeletAddress || slices.Contains(t.Node.Self.Addresses, to.Addr()) ||
		slices.ContainsFunc(t.Node.Self.PodCIDRs, func(pods netip.Prefix) bool { return pods.Contains(to.Addr()) })
}

// Probe takes IDs and no addresses, so that a server can aim it only at members.
func (t *Tunnel) Probe(ctx context.Context, online protocol.MemberList) (doctor.Row, error) {
	peers := slices.DeleteFunc(slices.Clone(t.View.Get().Peers), func(peer roster.Peer) bool {
		return peer.ID != t.Node.Self.ID && !slices.Contains(online.IDs, peer.ID)
	})
	return doctor.Probe(ctx, t.View.Get().Cluster.Settings, t.Node.Self, peers, kube.KubeletPort, t.Ways), nil
}
