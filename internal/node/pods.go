package node

import (
	"cmp"
	"context"
	"os"
	"slices"
	"strings"
	"time"

	"muster/internal/containers"
	"muster/internal/host"
	"muster/internal/kube"
	"muster/internal/latest"
	"muster/internal/link"
	"muster/internal/payload"
	"muster/internal/podnet"
	"muster/internal/roster"
	"muster/internal/supervise"
)

const networkInterval = 30 * time.Second

// runPods runs the components that pods need, until ctx ends. While the node is
// excluded it runs only containerd, and no pods.
func (m *member) runPods(ctx context.Context) error {
	programs, err := m.programs.node()
	if err != nil {
		return err
	}
	host.Prepare()
	defer m.children.Stop()
	runtime := containers.Runtime{
		Paths: m.paths, Programs: programs, Snapshotter: m.plan.local.Snapshotter, ProxyEnv: proxyVariables(os.Environ()),
		SystemdCgroups: host.SystemdCgroups(), RestrictOOMScore: !host.CanLowerOOMScore(),
	}
	network := m.network(programs)
	var networked, imported latest.Value[bool]
	var resolvConf latest.Value[string]
	m.repair(ctx, "pod network", networkInterval, func(context.Context) error {
		if err := network.Apply(m.overlayPeers()); err != nil {
			return err
		}
		networked.Set(true)
		return nil
	}, &m.keeper.View)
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
		return nil
	}
	containerd := m.children.Start(runtime.Process())
	m.tasks.Go(func() { m.endOn(runtime.ServeImages(ctx, m.board, m.log, func() { imported.Set(true) })) })
	_, _ = resolvConf.Await(ctx, func(path string) bool { return path != "" })
	_, _ = imported.Await(ctx, latest.True)
	if containerd.Ready(ctx) != nil || ctx.Err() != nil {
		return nil
	}
	m.progress("containerd and the images are in place")
	m.board.Set("old programs", payload.Prune(m.paths.Programs()))

	kubelet := kube.Kubelet{
		Program: cmp.Or(m.plan.local.KubeletPath, programs.Path(payload.Node)), Cache: m.cache, Self: m.self, Settings: m.settings,
		ResolvConf: resolvConf.Get(), SystemdCgroups: runtime.SystemdCgroups, ExtraArgs: m.config.KubeletArgs,
	}
	if err := m.cache.WriteKubeconfigs(kube.ProxyClient, kube.DNSClient); err != nil {
		return err
	}
	for m.runUntilExcluded(ctx, kubelet.Process(), network.ProxyProcess(), network.DNSProcess()) {
		for runtime.StopPods(ctx) != nil && latest.Sleep(ctx, time.Second) {
			m.log.Warn("cannot stop the pods yet; trying again")
		}
		m.log.Info("this node's pods have been stopped")
		_, _ = m.excluded.Await(ctx, func(excluded bool) bool { return !excluded })
	}
	return nil
}

// runUntilExcluded reports whether it was exclusion, and not the end of ctx, that ended it.
func (m *member) runUntilExcluded(ctx context.Context, processes ...supervise.Process) bool {
	var running []*supervise.Child
	for {
		certified, excluded := m.certified.Changed(), m.excluded.Changed()
		if ctx.Err() != nil {
			return false
		}
		if m.excluded.Get() {
			for _, child := range slices.Backward(running) {
				child.Stop()
			}
			return true
		}
		if running == nil && m.certified.Get() {
			for _, process := range processes {
				running = append(running, m.children.Start(process))
			}
		}
		latest.Sleep(ctx, time.Hour, certified, excluded)
	}
}

func (m *member) network(programs payload.Programs) podnet.Network {
	return podnet.Network{
		Paths: m.paths, Programs: programs, NodeName: m.self.Name, Self: overlayPeer(m.self),
		ClusterCIDRs: m.settings.ClusterCIDRs, ServiceCIDRs: m.settings.ServiceCIDRs,
		ClusterDNS: m.settings.ClusterDNS, ClusterDomain: m.settings.ClusterDomain,
		APIServiceIP: m.settings.APIServiceIP(), BalancerPort: link.BalancerPort,
		ProxyKubeconfig: m.cache.Kubeconfig(kube.ProxyClient), DNSKubeconfig: m.cache.Kubeconfig(kube.DNSClient),
		ResolvConf: m.config.ResolvConf, ProxyArgs: m.config.KubeProxyArgs,
	}
}

func overlayPeer(peer roster.Peer) podnet.Peer {
	return podnet.Peer{ID: peer.ID, Addresses: peer.Addresses, PodCIDRs: peer.PodCIDRs}
}

func (m *member) overlayPeers() []podnet.Peer {
	var peers []podnet.Peer
	for _, peer := range m.keeper.View.Get().Peers {
		if !peer.NoPods && peer.ID != m.self.ID {
			peers = append(peers, overlayPeer(peer))
		}
	}
	return peers
}

// proxyVariables picks the variables that image pulls need. No other child gets them.
func proxyVariables(environ []string) []string {
	return slices.DeleteFunc(environ, func(variable string) bool {
		name, _, _ := strings.Cut(strings.ToUpper(variable), "=")
		return name != "HTTP_PROXY" && name != "HTTPS_PROXY" && name != "NO_PROXY"
	})
}

// awaitNodeReady waits until all of the node's children are up and Kubernetes has the Node as Ready.
func (m *member) awaitNodeReady(ctx context.Context) bool {
	client, err := m.cache.NodeClient()
	if err != nil {
		m.end(err)
		return false
	}
	defer client.Close()
	const podComponents = 4
	for latest.Sleep(ctx, 100*time.Millisecond) {
		children := m.children.Statuses()
		allUp := len(children) == podComponents && !slices.ContainsFunc(children, func(child supervise.Status) bool { return !child.Ready })
		if allUp && client.NodeReady(ctx, m.self.Name) {
			return true
		}
	}
	return false
}
