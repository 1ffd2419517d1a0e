package controlplane

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"

	"muster/internal/addon/metrics"
	"muster/internal/address"
	"muster/internal/join"
	"muster/internal/kube"
	"muster/internal/latest"
	"muster/internal/link"
	"muster/internal/loop"
	"muster/internal/plan"
	"muster/internal/protocol"
	"muster/internal/roster"
	"muster/internal/wire"
)

// Egress is the API server's way to kubelets, webhooks and aggregated APIs.
type Egress struct {
	Node     *plan.Node
	Roster   *roster.Store
	Presence *join.Presence
	Reach    *protocol.Reach
}

// Listen opens its socket. serve returns when ctx ends.
func (e *Egress) Listen(ctx context.Context) (serve func(context.Context), err error) {
	listener, err := wire.ListenUnix(ctx, kube.EgressSocket(e.Node.Paths))
	return func(ctx context.Context) { link.ServeEgress(ctx, listener, e.connect) }, err
}

// connect takes the API server to a kubelet, a pod or a node through that node's
// tunnel, and to this server's metrics-server. Anything else, such as an
// ExternalName Service, is dialled from here.
func (e *Egress) connect(ctx context.Context, target address.Endpoint) (net.Conn, error) {
	if target == address.FromAddrPort(metrics.Endpoint(e.Node.Settings)) {
		return e.dialMetricsServer(ctx)
	}
	member, to := tunnelTo(e.Roster.Latest.Get(), target, e.Presence.Connected)
	if member == nil {
		return (&net.Dialer{}).DialContext(ctx, "tcp", target.String())
	}
	if member.Kubeadm {
		if to == kube.KubeletAddress {
			to = netip.AddrPortFrom(member.Addresses[0], to.Port())
		}
		return (&net.Dialer{}).DialContext(ctx, "tcp", to.String())
	}
	stream, err := e.Reach.OpenTo(ctx, member.ID)
	if err != nil {
		return nil, protocol.Offline(member, e.Presence.LastSeen(member.ID))
	}
	return link.Dial(ctx, stream, to)
}

// dialMetricsServer waits out a restart. One failed check by any API server would
// mark the metrics API unavailable for all, which breaks discovery.
func (e *Egress) dialMetricsServer(ctx context.Context) (net.Conn, error) {
	if !e.Node.Settings.Runs(roster.MetricsServer) {
		return nil, errors.New("metrics-server is disabled")
	}
	for {
		conn, err := (&net.Dialer{}).DialContext(ctx, "unix", kube.MetricsSocket(e.Node.Paths))
		if err == nil || !latest.Sleep(ctx, loop.PollInterval) {
			return conn, err
		}
	}
}

// tunnelTo finds the member behind a target, and the address that it is to dial.
func tunnelTo(members *roster.State, target address.Endpoint, attached func(id string) bool) (*roster.Member, netip.AddrPort) {
	addr, isAddress := target.Addr()
	if !isAddress {
		if target.Port() != kube.KubeletPort {
			return nil, netip.AddrPort{}
		}
		return members.Named(target.Host(), roster.Active), kube.KubeletAddress
	}
	var found *roster.Member
	for _, member := range members.Members {
		hosts := slices.Contains(member.Addresses, addr) || slices.ContainsFunc(member.PodCIDRs, func(pods netip.Prefix) bool { return pods.Contains(addr) })
		// An address can be on record twice, as when DHCP has passed it on. The longest-standing live holder gets it.
		if member.Phase == roster.Active && hosts &&
			(found == nil || (attached(member.ID) && (!attached(found.ID) || member.Joined.Before(found.Joined)))) {
			found = member
		}
	}
	return found, netip.AddrPortFrom(addr, target.Port())
}
