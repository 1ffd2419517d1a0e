package worker

import (
	"context"
	"net/netip"
	"slices"
	"sync"

	"muster/internal/finding"
	"muster/internal/host"
	"muster/internal/join"
	"muster/internal/latest"
	"muster/internal/loop"
	"muster/internal/plan"
	"muster/internal/podnet"
	"muster/internal/roster"
)

// Firewall reports rules on this machine that keep the node's traffic out.
type Firewall struct {
	Env        *loop.Env
	Node       *plan.Node
	View       latest.View[join.View]
	Ready      latest.Signal
	Interfaces func() []host.Interface
	// Check is that of a podnet.Firewall.
	Check func(podnet.Openings) (*finding.Finding, error)

	untried sync.Once
}

// Run returns when ctx ends.
func (f *Firewall) Run(ctx context.Context) {
	// The pods' side can be tried only once their network is there.
	f.Env.Keep(ctx, loop.New("firewall", networkInterval, f.check, f.Ready))
}

func (f *Firewall) check(context.Context) error {
	self, backend := f.Node.Self, f.Node.Backend()
	needed := podnet.Openings{Overlay: podnet.PortOf(f.View.Get().Cluster.Settings)}
	for _, network := range host.Networks(f.Interfaces()) {
		if i := slices.IndexFunc(self.Addresses, network.Contains); i >= 0 {
			needed.Networks = append(needed.Networks, netip.PrefixFrom(self.Addresses[i], network.Bits()))
		}
	}
	for _, peer := range f.View.Get().Peers {
		if peer.ID != self.ID {
			needed.Peers = append(needed.Peers, podnet.PeerOf(peer, f.Node.Settings).Addresses...)
		}
	}
	if self.Role == roster.Server {
		needed.Door = self.Port
	}
	if !self.NoPods {
		needed.Pods, needed.Services = f.Node.Settings.ClusterCIDRs, backend.HostAddresses(podnet.PeerOf(self, f.Node.Settings))
	}
	if !self.NoPods && backend != podnet.OtherCNI {
		needed.OwnPods = self.PodCIDRs
	}
	closed, err := f.Check(needed)
	if err != nil {
		// Nothing is known to be wrong, and the next look may fare better.
		f.untried.Do(func() { f.Env.Log.Info("this machine's firewall cannot be tried out: " + err.Error()) })
	}
	f.Env.Board.Set("firewall's rules", closed.OrNil())
	return nil
}
