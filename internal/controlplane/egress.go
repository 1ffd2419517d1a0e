package controlplane

import (
	"cmp"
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
	holders, to := tunnelsTo(e.Roster.Latest.Get(), target, e.Presence.Connected)
	if len(holders) == 0 {
		return (&net.Dialer{}).DialContext(ctx, "tcp", target.String())
	}
	var errs []error
	for _, member := range holders {
		conn, err := e.through(ctx, member, to)
		if err == nil {
			return conn, nil
		}
		errs = append(errs, err)
	}
	return nil, errs[0]
}

func (e *Egress) through(ctx context.Context, member *roster.Member, to netip.AddrPort) (net.Conn, error) {
	if member.Kubeadm {
		if !member.Located() {
			return nil, errors.New(member.Name + " has not reported its address yet")
		}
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

// tunnelsTo finds the members that may be behind a target, the likeliest first, and the address that they are to dial.
func tunnelsTo(members *roster.State, target address.Endpoint, attached func(id string) bool) (holders []*roster.Member, to netip.AddrPort) {
	addr, isAddress := target.Addr()
	if !isAddress {
		if member := members.Named(target.Host(), roster.Active); member != nil && target.Port() == kube.KubeletPort {
			return []*roster.Member{member}, kube.KubeletAddress
		}
		return nil, to
	}
	for _, member := range members.Members {
		if member.Phase == roster.Active && (slices.Contains(member.Addresses, addr) || slices.ContainsFunc(member.PodCIDRs, func(pods netip.Prefix) bool { return pods.Contains(addr) })) {
			holders = append(holders, member)
		}
	}
	// An address can be on record twice: at two sites, or when DHCP has passed it on. The longest-standing live holder is asked first.
	absence := func(member *roster.Member) int { return map[bool]int{false: 1}[attached(member.ID)] }
	slices.SortFunc(holders, func(a, b *roster.Member) int { return cmp.Or(absence(a)-absence(b), a.Joined.Compare(b.Joined)) })
	return holders, netip.AddrPortFrom(addr, target.Port())
}
