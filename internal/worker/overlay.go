package worker

import (
	"context"
	"net/netip"
	"slices"
	"sync"
	"time"

	"muster/internal/finding"
	"muster/internal/join"
	"muster/internal/latest"
	"muster/internal/loop"
	"muster/internal/podnet"
	"muster/internal/protocol"
	"muster/internal/roster"
	"muster/internal/supervise"
	"muster/internal/wire"
)

// meshRepairInterval bounds how long damage from outside, such as a flushed route, lasts.
const meshRepairInterval = 5 * time.Second

// keepMesh runs the mesh's process and its relays from when this node has a peer to reach by them, while it may run pods.
func (w *Worker) keepMesh(ctx context.Context, network podnet.Network) {
	var child *supervise.Child
	var relaying sync.WaitGroup
	var stopRelaying context.CancelFunc
	var planned *bool
	w.keep(ctx, "mesh", meshRepairInterval, func(context.Context) error {
		applied := w.overlay.Get()
		if applied == nil {
			return nil
		}
		if kubeProxy := w.Children.Named("network"); planned != nil && *planned != applied.Mesh && kubeProxy != nil {
			// It chooses the addresses of host-network pods as it reads them.
			kubeProxy.Restart()
		}
		first := planned == nil
		planned = &applied.Mesh
		switch wanted := applied.Mesh && (applied.MeshPeers > 0 || child != nil) && !w.Excluded.Get(); {
		case wanted && child == nil:
			started := w.Children.Start(network.MeshProcess())
			child = started
			relays, stop := context.WithCancel(ctx)
			stopRelaying = stop
			relaying.Add(1)
			w.tasks.Go(func() {
				defer relaying.Done()
				if started.Ready(relays) == nil {
					w.meshRuns.Set(true)
					w.Relays(relays)
				}
			})
		case !wanted && child != nil:
			stopRelaying()
			relaying.Wait()
			child.Stop()
			child = nil
			w.meshRuns.Set(false)
			podnet.EndMesh(w.Node.Paths)
		case !wanted && first:
			podnet.EndMesh(w.Node.Paths)
		}
		if applied.Mesh && !network.MeshIntact() {
			w.meshDamaged.Set(struct{}{})
		}
		return nil
	}, &w.overlay, w.Excluded)
}

// reportMove tells a server once this node receives by the cluster's new backend. Its peers then send by that.
func (w *Worker) reportMove(ctx context.Context, network podNetwork) error {
	view, applied := w.View.Get(), w.overlay.Get()
	self, _ := view.Peer(w.Node.Self.ID)
	backend := podnet.Backend(view.Cluster.Settings.Backend())
	if self.FormerBackend == "" || applied == nil || applied.Backend != backend || backend.IsMesh() && applied.MeshPeers > 0 && !w.meshRuns.Get() {
		return nil
	}
	if backend == podnet.VXLAN {
		if err := network.CheckVXLAN(); err != nil {
			return loop.Symptom(finding.From(err))
		}
	}
	_, err := protocol.Moved.AskAny(ctx, w.Servers(), string(backend))
	return err
}

// NAT says, on a node that is seen under another address, that its backend cannot cross the router.
type NAT struct {
	Env  *loop.Env
	Self roster.Peer
	View latest.View[join.View]
	// SeenFrom is where a server last saw this node's connection come from.
	SeenFrom latest.View[netip.Addr]
	Ready    latest.View[bool]
	Servers  func() []wire.Caller
	// Echo is probe.Echo.
	Echo func(ctx context.Context, to netip.Addr, size int) (time.Duration, error)
}

// Run returns when ctx ends.
func (n *NAT) Run(ctx context.Context) {
	n.Env.Keep(ctx, loop.New("NAT", networkInterval, n.check, n.SeenFrom, n.Ready, n.View))
}

// check goes by an echo, since a proxy or a load balancer before the servers hides the node's address too.
func (n *NAT) check(ctx context.Context) error {
	view, source := n.View.Get(), n.SeenFrom.Get()
	backend := podnet.Backend(view.Cluster.Settings.Backend())
	if backend.IsMesh() || backend == podnet.OtherCNI || !n.Ready.Get() || !source.IsGlobalUnicast() || slices.Contains(podnet.PeerOf(n.Self, view.Cluster.Settings).Addresses, source) {
		return nil
	}
	const mostTried, smallPacket = 3, 64
	var tried []string
	online, _ := protocol.Online.AskFirst(ctx, n.Servers(), wire.None{})
	// A server is the likeliest to be beyond the router.
	for _, peer := range slices.Concat(view.Servers(""), view.Peers) {
		if peer.ID == n.Self.ID || peer.NoPods || len(tried) == mostTried || slices.Contains(tried, peer.ID) || !slices.Contains(online.IDs, peer.ID) {
			continue
		}
		tried = append(tried, peer.ID)
		if _, err := n.Echo(ctx, backend.EchoAddress(peer.PodCIDRs[0]), smallPacket); err != nil && ctx.Err() == nil {
			return finding.New(finding.OverlayBlocked, "this node is behind NAT, which %s cannot cross, so its pods do not reach those of %s", backend, peer.Name).AsWarning().
				With("seen as", "%s", source).WithFix("%s", podnet.MoveToMesh)
		}
	}
	return nil
}
