package worker

import (
	"context"
	"net/netip"
	"slices"
	"time"

	"muster/internal/finding"
	"muster/internal/kube"
	"muster/internal/latest"
	"muster/internal/link"
	"muster/internal/loop"
	"muster/internal/payload"
	"muster/internal/podnet"
	"muster/internal/roster"
	"muster/internal/supervise"
)

const (
	networkInterval = 30 * time.Second
	// dnsReportInterval is how long a mistake in the DNS's ConfigMap goes unreported.
	dnsReportInterval = 5 * time.Second
)

// podNetwork is what the loops below do to the machine.
type podNetwork interface {
	Apply(peers []podnet.Peer, settings roster.Settings, former podnet.Backend) (podnet.Applied, error)
	CheckRoutes() error
	CheckVXLAN() error
	PublishNodeNames([]roster.Peer) error
	CustomDNSProblems() *finding.Finding
	RefusedRules() error
	KeepLeaseOrder(context.Context) error
	Resolvers() (kubeletResolvConf string, warning *finding.Finding, err error)
}

type machineNetwork struct{ podnet.Network }

func (n machineNetwork) Apply(peers []podnet.Peer, settings roster.Settings, former podnet.Backend) (podnet.Applied, error) {
	n.RoutedNetworks, n.Backend, n.Self.Former = settings.RoutedNetworks, podnet.Backend(settings.Backend()), former
	return n.Network.Apply(peers)
}

func (n machineNetwork) CheckRoutes() error {
	return podnet.Diverted(n.Self.PodCIDRs, n.ClusterCIDRs).OrNil()
}

// startNetwork keeps the pod network in repair until ctx ends. It returns the
// kubelet's resolv.conf once the network is set up, and fails only if ctx ends first.
func (w *Worker) startNetwork(ctx context.Context, network podNetwork, rulesLost latest.Signal) (string, error) {
	var resolvConf latest.Value[string]
	w.keep(ctx, "pod network", networkInterval, func(context.Context) error {
		view := w.View.Get()
		self, _ := view.Peer(w.Node.Self.ID)
		settings := view.Cluster.Settings
		settings.RoutedNetworks, settings.FlannelExternalIP = w.routedNetworks(), w.Node.Settings.FlannelExternalIP
		applied, err := network.Apply(overlayPeers(view.Peers, w.Node.Self.ID, settings), settings, podnet.Backend(self.FormerBackend))
		w.Env.Board.SetAll("peers' pods", applied.Warning)
		if applied.Warning = nil; err == nil && (w.overlay.Get() == nil || *w.overlay.Get() != applied) {
			w.overlay.Set(&applied)
		}
		return err
	}, w.View, rulesLost, &w.meshDamaged)
	w.keep(ctx, "backend", networkInterval, func(ctx context.Context) error { return w.reportMove(ctx, network) }, w.View, &w.overlay, &w.meshRuns)
	if w.Node.Backend() == podnet.OtherCNI {
		w.keep(ctx, "CNI", dnsReportInterval, func(context.Context) error { return podnet.AwaitedCNI() })
	} else {
		w.keep(ctx, "routing rules", loop.CheckInterval, func(context.Context) error { return network.CheckRoutes() })
		w.keep(ctx, "pods' addresses", networkInterval, network.KeepLeaseOrder)
	}
	if w.Node.Settings.Runs(roster.CoreDNS) {
		w.keep(ctx, "node names", networkInterval, func(context.Context) error {
			return network.PublishNodeNames(w.View.Get().Peers)
		}, w.View)
		w.keep(ctx, podnet.CustomDNS, dnsReportInterval, func(context.Context) error { return network.CustomDNSProblems().OrNil() })
	}
	w.keep(ctx, "policies and load balancers", loop.CheckInterval, func(context.Context) error { return network.RefusedRules() })
	w.keep(ctx, "resolvers", networkInterval, func(context.Context) error {
		path, warning, err := network.Resolvers()
		if err == nil {
			resolvConf.Set(path)
			w.Env.Board.Set("name servers", warning.OrNil())
		}
		return err
	})
	// With the CNI configuration there first, containerd reports a ready network at the kubelet's first question.
	if _, err := w.overlay.Await(ctx, func(applied *podnet.Applied) bool { return applied != nil }); err != nil {
		return "", err
	}
	return resolvConf.Await(ctx, func(path string) bool { return path != "" })
}

// networkProcesses are the children that start with the kubelet.
func (w *Worker) networkProcesses(network podnet.Network) []supervise.Process {
	if network.NoDNS {
		return []supervise.Process{network.ProxyProcess()}
	}
	return []supervise.Process{network.ProxyProcess(), network.DNSProcess()}
}

// routedNetworks prefers a server's own roster to its view, which may have come from a server of an older build.
func (w *Worker) routedNetworks() []netip.Prefix {
	if w.Roster != nil {
		if members := w.Roster.Get(); members != nil && members.Cluster != nil {
			return members.Cluster.Settings.RoutedNetworks
		}
	}
	// A server's own flags are about to be stored, so the view may still lack them.
	return w.View.Get().Cluster.Settings.Adjusted(w.Node.Given).RoutedNetworks
}

func (w *Worker) network(programs payload.Programs) podnet.Network {
	return podnet.Network{
		Paths: w.Node.Paths, Programs: programs, NodeName: w.Node.Self.Name, Self: podnet.PeerOf(w.Node.Self, w.Node.Settings),
		Backend: w.Node.Backend(), NodeKey: w.Node.Key, NoDNS: !w.Node.Settings.Runs(roster.CoreDNS),
		ClusterCIDRs: w.Node.Settings.ClusterCIDRs, ServiceCIDRs: w.Node.Settings.ServiceCIDRs,
		ClusterDNS: w.Node.Settings.ClusterDNS, ClusterDomain: w.Node.Settings.ClusterDomain,
		APIServiceIP: w.Node.Settings.APIServiceIP(), BalancerPort: link.BalancerPort,
		ProxyKubeconfig: w.Cache.Kubeconfig(kube.ProxyClient), DNSKubeconfig: w.Cache.Kubeconfig(kube.DNSClient),
		Policy:    w.Node.Settings.Runs(roster.NetworkPolicy) && w.Node.Backend() != podnet.OtherCNI,
		ServiceLB: w.Node.Settings.Runs(roster.ServiceLB), KubeProxy: w.Node.Settings.Runs(roster.KubeProxy),
		External: w.Node.Self.External, BindAddress: w.Node.Local.BindAddress, KubeletPort: kube.KubeletPort,
		ResolvConf: w.Node.Config.ResolvConf, ProxyArgs: w.Node.Config.KubeProxyArgs, NodeKubeconfig: w.Cache.Kubeconfig(kube.KubeletClient),
	}
}

func overlayPeers(members []roster.Peer, self string, settings roster.Settings) (peers []podnet.Peer) {
	// A server of a build with no mesh tells nobody who has one. Both ends of a pair must judge alike, whichever server they have heard.
	plain := slices.ContainsFunc(members, func(peer roster.Peer) bool { return peer.Role == roster.Server && !peer.Mesh })
	for _, peer := range members {
		peer.Mesh = peer.Mesh && !plain
		// A stock kubelet has no end of an overlay, but plain routes lead to it.
		if !peer.NoPods && peer.ID != self && (!peer.Kubeadm || peer.Located() && settings.Backend() == roster.HostGW) {
			peers = append(peers, podnet.PeerOf(peer, settings))
		}
	}
	return peers
}

// detourAPI is for the end of a run, when the balancer is about to close and pods are not.
func (w *Worker) detourAPI(network podnet.Network) {
	var servers []netip.AddrPort
	for _, route := range w.Routes.Get() {
		addr, isAddress := route.Endpoint.Addr()
		at := []netip.AddrPort{netip.AddrPortFrom(addr, route.Endpoint.Port())}
		if server, _ := w.View.Get().Peer(route.ServerID); !isAddress || addr.BitLen() != network.APIServiceIP.BitLen() {
			at = nil
			for _, own := range server.Addresses {
				at = append(at, netip.AddrPortFrom(own, server.Port))
			}
		}
		if route.ServerID != w.Node.Self.ID {
			servers = append(servers, at...)
		}
	}
	if !w.shutDown.Get() {
		if err := network.DetourAPI(servers); err != nil {
			w.Env.Log.Warn("pods will not reach the API until Muster is back: " + err.Error())
		}
	}
}
