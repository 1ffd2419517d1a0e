// Package monitoring lets Prometheus scrape the components that run outside any pod: each at an address of its
// node, under a Service, and through the API where a node is out of Prometheus's reach.
package monitoring

import (
	"context"
	"net"
	"net/http"
	"net/netip"
	"slices"

	"muster/contract"
	"muster/internal/datastore"
	"muster/internal/kube"
	"muster/internal/podnet"
	"muster/internal/roster"
	"muster/internal/state"
)

// component is one whose figures are offered.
type component struct {
	// job is the name that kube-prometheus-stack's dashboards know it by.
	job string
	// port is Muster's own, so that the stock one stays free for a user's argument, or for another program.
	port, stockPort uint16
	tls             bool
	socket          func(state.Paths) string
	path            string
	runsOn          func(roster.Peer, roster.Settings) bool
}

func hasAPI(p roster.Peer, _ roster.Settings) bool { return p.Role == roster.Server && !p.NoAPI }

func hasAddon(addon string) func(roster.Peer, roster.Settings) bool {
	return func(p roster.Peer, s roster.Settings) bool { return !p.NoPods && !p.Kubeadm && s.Runs(addon) }
}

// The jobs whose components take an argument that says where to listen.
const (
	ControllerManager = "kube-controller-manager"
	Scheduler         = "kube-scheduler"
)

var components = []component{
	{ControllerManager, 10271, 10257, true, kube.ControllersSocket, contract.MetricsPath, hasAPI},
	{Scheduler, 10272, 10259, true, kube.ControllersSocket, contract.SchedulerMetricsPath, hasAPI},
	{
		"kube-etcd", 10273, 2381, false, func(paths state.Paths) string { return datastore.Etcd{Paths: paths}.ClientSocket() }, contract.MetricsPath,
		func(p roster.Peer, _ roster.Settings) bool { return p.Role == roster.Server && !p.NoEtcd },
	},
	{"kube-proxy", 10274, 10249, false, podnet.NetworkSocket, contract.MetricsPath, hasAddon(roster.KubeProxy)},
	{"coredns", 10275, 9153, false, podnet.DNSSocket, contract.MetricsPath, hasAddon(roster.CoreDNS)},
}

func componentsOn(p roster.Peer, settings roster.Settings) []component {
	return slices.DeleteFunc(slices.Clone(components), func(c component) bool { return !c.runsOn(p, settings) })
}

// addressOf is one that only the cluster reaches, if the node is on Muster's pod network.
func addressOf(p roster.Peer, settings roster.Settings) netip.Addr {
	if p.NoPods || settings.Backend() == roster.NoBackend {
		return p.Addresses[0]
	}
	return podnet.Gateway(p.PodCIDRs[0])
}

// fetch asks the component itself, and passes on no header but the encodings.
func (c component) fetch(ctx context.Context, paths state.Paths, acceptEncoding string) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://localhost"+c.path, nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Accept-Encoding", acceptEncoding)
	transport := &http.Transport{DisableKeepAlives: true, DisableCompression: true, DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", c.socket(paths))
	}}
	return transport.RoundTrip(request)
}
