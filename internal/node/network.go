package node

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"muster/internal/host"
	"muster/internal/kube"
	"muster/internal/latest"
	"muster/internal/link"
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

// startNetwork keeps the pod network in repair until ctx ends. It returns the
// kubelet's resolv.conf once the network is set up, and fails only if ctx ends first.
func (m *member) startNetwork(ctx context.Context, network podnet.Network) (string, error) {
	var networked latest.Value[bool]
	var resolvConf latest.Value[string]
	m.repair(ctx, "pod network", networkInterval, func(context.Context) error {
		current := network
		current.RoutedNetworks = m.routedNetworks()
		warning, err := current.Apply(m.overlayPeers())
		m.board.Set("peers' pods", warning.OrNil())
		if err == nil {
			networked.Set(true)
		}
		return err
	}, &m.keeper.View)
	if network.Backend == podnet.OtherCNI {
		m.repair(ctx, "CNI", networkInterval, func(context.Context) error { return podnet.AwaitedCNI() })
	}
	if !network.NoDNS {
		m.repair(ctx, "node names", networkInterval, func(context.Context) error {
			return network.PublishNodeNames(m.keeper.View.Get().Peers)
		}, &m.keeper.View)
		m.repair(ctx, podnet.CustomDNS, dnsReportInterval, func(context.Context) error { return network.CustomDNSProblems().OrNil() })
	}
	m.repair(ctx, "policies and load balancers", checkInterval, func(context.Context) error { return network.RefusedRules() })
	m.repair(ctx, "resolvers", networkInterval, func(context.Context) error {
		path, warning, err := network.Resolvers()
		if err == nil {
			resolvConf.Set(path)
			m.board.Set("name servers", warning.OrNil())
		}
		return err
	})
	// With the CNI configuration there first, containerd reports a ready network at the kubelet's first question.
	if _, err := networked.Await(ctx, latest.True); err != nil {
		return "", err
	}
	return resolvConf.Await(ctx, func(path string) bool { return path != "" })
}

// routedNetworks prefers a server's own roster to its view, which may have come from a server of an older build.
func (m *member) routedNetworks() []netip.Prefix {
	if s := m.server.Get(); s != nil {
		if members := s.roster.Latest.Get(); members != nil && members.Cluster != nil {
			return members.Cluster.Settings.RoutedNetworks
		}
	}
	// A server's own flags are about to be stored, so the view may still lack them.
	return m.keeper.View.Get().Cluster.Settings.Adjusted(m.plan.givenSettings()).RoutedNetworks
}

// networkProcesses are the children that start with the kubelet.
func (m *member) networkProcesses(network podnet.Network) []supervise.Process {
	if network.NoDNS {
		return []supervise.Process{network.ProxyProcess()}
	}
	return []supervise.Process{network.ProxyProcess(), network.DNSProcess()}
}

func (m *member) backend() podnet.Backend { return podnet.Backend(m.settings.Backend()) }

// nodeHasStarted does not wait for another CNI, which can be installed only once the cluster is up.
func (m *member) nodeHasStarted(ctx context.Context, client *kube.Client) bool {
	return m.backend() == podnet.OtherCNI && client.NodeAwaitsNetwork(ctx, m.self.Name) || client.NodeReady(ctx, m.self.Name)
}

// podsBalancerAddresses are where this node's pods reach the balancer.
func (m *member) podsBalancerAddresses() []netip.Addr {
	return m.backend().HostAddresses(podnet.PeerOf(m.self, m.settings))[:1]
}

// overlayPorts are the UDP ports that the pod network will need. A node that has yet to join expects the default.
func (p *plan) overlayPorts() []uint16 {
	settings := p.givenSettings()
	if p.joined() {
		settings = p.identity.Membership.Cluster.Settings
	}
	return podnet.Backend(settings.Backend()).NeededPorts()
}

func (m *member) network(programs payload.Programs) podnet.Network {
	return podnet.Network{
		Paths: m.paths, Programs: programs, NodeName: m.self.Name, Self: podnet.PeerOf(m.self, m.settings),
		Backend: m.backend(), NodeKey: m.key, NoDNS: !m.settings.Runs(roster.CoreDNS),
		ClusterCIDRs: m.settings.ClusterCIDRs, ServiceCIDRs: m.settings.ServiceCIDRs,
		ClusterDNS: m.settings.ClusterDNS, ClusterDomain: m.settings.ClusterDomain,
		APIServiceIP: m.settings.APIServiceIP(), BalancerPort: link.BalancerPort,
		ProxyKubeconfig: m.cache.Kubeconfig(kube.ProxyClient), DNSKubeconfig: m.cache.Kubeconfig(kube.DNSClient),
		Policy:    m.settings.Runs(roster.NetworkPolicy) && m.backend() != podnet.OtherCNI,
		ServiceLB: m.settings.Runs(roster.ServiceLB), KubeProxy: m.settings.Runs(roster.KubeProxy),
		External: m.self.External, BindAddress: m.plan.local.BindAddress, KubeletPort: kube.KubeletPort,
		ResolvConf: m.config.ResolvConf, ProxyArgs: m.config.KubeProxyArgs, NodeKubeconfig: m.cache.Kubeconfig(kube.KubeletClient),
	}
}

func (m *member) overlayPeers() []podnet.Peer {
	var peers []podnet.Peer
	for _, peer := range m.keeper.View.Get().Peers {
		// A stock kubelet has no end of an overlay, but plain routes lead to it.
		if !peer.NoPods && peer.ID != m.self.ID && (!peer.Kubeadm || peer.Located() && m.settings.Backend() == roster.HostGW) {
			peers = append(peers, podnet.PeerOf(peer, m.settings))
		}
	}
	return peers
}

func (m *member) watchFirewall(context.Context) error {
	var needed podnet.Openings
	for _, network := range host.Networks(m.ownInterfaces()) {
		if slices.ContainsFunc(m.self.Addresses, network.Contains) {
			needed.Networks = append(needed.Networks, network)
		}
	}
	if m.self.Role == roster.Server {
		needed.Ports = append(needed.Ports, fmt.Sprint(m.self.Port, "/tcp"))
	}
	if !m.self.NoPods && m.backend() != podnet.OtherCNI {
		needed.Pods = m.settings.ClusterCIDRs
		for _, addr := range m.self.Addresses {
			if port := m.backend().Port(addr); port != 0 {
				needed.Ports = append(needed.Ports, fmt.Sprint(port, "/udp"))
			}
		}
	}
	m.board.Set("firewall's rules", podnet.CheckFirewall(needed).OrNil())
	return nil
}
