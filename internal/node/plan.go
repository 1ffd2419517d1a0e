package node

import (
	"cmp"
	"context"
	"net/netip"
	"net/url"
	"os"
	"runtime"
	"strings"

	"muster/internal/address"
	"muster/internal/config"
	"muster/internal/dial"
	"muster/internal/finding"
	"muster/internal/host"
	"muster/internal/join"
	"muster/internal/kube"
	"muster/internal/pki"
	"muster/internal/roster"
	"muster/internal/state"
	"muster/internal/token"
	"muster/internal/version"
)

// plan is what the settings and the disk together say that this node is. Making one changes nothing.
type plan struct {
	config *config.Config
	paths  state.Paths
	role   roster.Role
	// identity always has a key, which may be new and not saved yet.
	identity state.Identity
	token    token.Token
	// local are the settings in force: those given now, or else those remembered.
	local                 state.Remembered
	port                  uint16
	noPods, noEtcd, noAPI bool
	kubernetes            string
	// hints are where the LAN says that the token's cluster is.
	hints []address.Endpoint
}

func newPlan(ctx context.Context, cfg *config.Config, role roster.Role, identity state.Identity) (*plan, error) {
	if !identity.HasKey() {
		identity.Key = pki.NewKey()
	}
	p := &plan{config: cfg, paths: state.NewPaths(cfg.DataDir), role: role, identity: identity, kubernetes: version.Kubernetes}
	var err error
	if p.token, err = parseToken(cfg); err != nil && !p.joined() {
		return nil, err
	}
	p.recall()
	if p.local.KubeletPath != "" {
		if p.kubernetes, err = kube.KubeletVersion(ctx, p.local.KubeletPath); err != nil {
			return nil, err
		}
	}
	if role == roster.Server {
		// What the other servers must know is the version of the API server, which is always the packed one.
		if err := version.Skew(p.kubernetes, version.Kubernetes); err != nil {
			return nil, err
		}
		p.kubernetes = version.Kubernetes
	}
	return p, nil
}

func (p *plan) joined() bool { return p.identity.Membership != nil }

// mayFound reports whether this machine would create a cluster if it had none.
func (p *plan) mayFound() bool {
	return p.role == roster.Server && !p.noEtcd && p.token.Generated == nil && (len(p.config.Servers) == 0 || p.config.ClusterInit)
}

// recall lays the settings that were given over those that the node remembers.
func (p *plan) recall() {
	cfg := p.config
	p.port, p.noPods, p.noEtcd, p.noAPI = cfg.ListenPort, cfg.DisableAgent, cfg.DisableEtcd, cfg.DisableAPIServer
	if p.joined() {
		self := p.identity.Membership.Self
		p.local = p.identity.Membership.Remembered
		if !cfg.Given("https-listen-port") {
			p.port = self.Port
		}
		if !cfg.Given("disable-agent") {
			p.noPods = self.NoPods
		}
		if p.noEtcd = self.NoEtcd; !cfg.Given("disable-apiserver") {
			p.noAPI = self.NoAPI
		}
	}
	if p.role != roster.Server {
		p.port = 0
	}
	if cfg.Given("node-ip") {
		p.local.NodeIPs = cfg.NodeIPs
	}
	if cfg.Given("node-external-ip") {
		p.local.ExternalIPs = cfg.NodeExternalIPs
	}
	p.local.Interface = cmp.Or(cfg.Interface, p.local.Interface)
	p.local.RuntimeEndpoint = cmp.Or(cfg.RuntimeEndpoint, p.local.RuntimeEndpoint)
	if cfg.Given("bind-address") {
		p.local.BindAddress = cfg.BindAddress
	}
	if cfg.ClusterProxy != nil {
		p.local.ClusterProxy = cfg.ClusterProxy.String()
	}
	if cfg.Given("disable-discovery") {
		p.local.NoDiscovery = cfg.DisableDiscovery
	}
	if cfg.Given("snapshotter") {
		p.local.Snapshotter = cfg.Snapshotter
	}
	p.local.KubeletPath = cmp.Or(cfg.KubeletPath, p.local.KubeletPath)
	p.local.Given = cfg.Memory()
}

func (p *plan) client() join.Client {
	var dialer dial.Dialer
	if p.local.ClusterProxy != "" {
		dialer.Proxy, _ = url.Parse(p.local.ClusterProxy)
	}
	return join.Client{Key: p.identity.Key, Dialer: dialer, Kubernetes: p.kubernetes}
}

// endpoints are where to ask to join. Addresses that the user gave replace the
// token's, so that a mistake in them is reported and not papered over.
func (p *plan) endpoints() []address.Endpoint {
	if len(p.config.Servers) == 0 && p.token.Generated != nil {
		return address.Distinct(p.token.Generated.Servers, p.hints)
	}
	return p.config.Servers
}

// wantedName is the name that the settings ask for.
func (p *plan) wantedName() string {
	hostname, _ := os.Hostname()
	name := strings.ToLower(strings.TrimSpace(cmp.Or(p.config.NodeName, hostname)))
	if p.config.WithNodeID && roster.CheckName(name) == nil {
		return roster.WithID(name, p.identity.Key.PublicDER().MemberID())
	}
	return name
}

func (p *plan) machine(addresses []netip.Addr) roster.Machine {
	return roster.Machine{
		Addresses: addresses, External: p.local.ExternalIPs, Port: p.port,
		Arch: runtime.GOARCH, Muster: version.Muster, Kubernetes: p.kubernetes, NoPods: p.noPods, NoEtcd: p.noEtcd, NoAPI: p.noAPI,
	}
}

// apply describes this machine to the cluster. source is its address on the way to a server, if it has talked to one.
func (p *plan) apply(source netip.Addr) (roster.Application, error) {
	interfaces, err := host.Interfaces()
	if err != nil {
		return roster.Application{}, err
	}
	const mostNetworks = 256
	networks := host.Networks(interfaces)
	return roster.Application{
		Name: p.wantedName(), Role: p.role, Machine: p.machine(p.addresses(interfaces, source, true)),
		Networks: networks[:min(len(networks), mostNetworks)],
		Labels:   p.config.NodeLabels, Taints: p.config.NodeTaints, Hardware: host.Hardware(), Settings: p.givenSettings(),
	}, nil
}

// givenSettings holds those of the cluster's settings that the user gave on this machine.
func (p *plan) givenSettings() roster.Settings { return clusterSettingsIn(p.config) }

func clusterSettingsIn(cfg *config.Config) roster.Settings {
	settings := roster.Settings{ClusterCIDRs: cfg.ClusterCIDRs, ServiceCIDRs: cfg.ServiceCIDRs, ClusterDNS: cfg.ClusterDNS, TLSSANs: cfg.TLSSANs}
	if cfg.Given("cluster-domain") {
		settings.ClusterDomain = cfg.ClusterDomain
	}
	if cfg.Given("name-reuse") {
		settings.NameReuse = cfg.NameReuse
	}
	if cfg.Given("cert-lifetime") {
		settings.CertLifetime = cfg.CertLifetime
	}
	if cfg.Given("flannel-backend") {
		settings.FlannelBackend = cfg.FlannelBackend
	}
	if cfg.Given("flannel-external-ip") {
		settings.FlannelExternalIP = &cfg.FlannelExternalIP
	}
	if cfg.Given("routed-networks") {
		settings.RoutedNetworks = append([]netip.Prefix{}, cfg.RoutedNetworks...)
	}
	settings.Disabled, settings.Enabled = cfg.Switches()
	settings.LocalStoragePath = cfg.LocalStoragePath
	return settings
}

// sharedSecrets returns, by token ID, the secrets that a server's settings set.
func (p *plan) sharedSecrets() (map[string]string, error) {
	forAgents, err := token.Parse(p.config.AgentToken.Reveal())
	if err != nil || forAgents.Generated != nil {
		return nil, finding.New(finding.ConfigInvalid, "agent-token must be a secret of your own choosing, and this is blank or looks like a generated token").
			With("where", "%s", p.config.Origin("agent-token"))
	}
	secrets := map[string]string{}
	// A server that was told to join only uses its secret, and does not set the cluster's.
	if p.token.Shared != "" && p.mayFound() {
		secrets[roster.SharedForAll] = p.token.Shared
	}
	if forAgents.Shared != "" {
		secrets[roster.SharedForAgents] = forAgents.Shared
	}
	if forAgents.Shared != "" && forAgents.Shared == p.token.Shared {
		return nil, finding.New(finding.ConfigInvalid, "token and agent-token are the same, so every agent could join as a server").
			WithFix("choose two different secrets, or give only one")
	}
	return secrets, nil
}

func parseToken(cfg *config.Config) (token.Token, error) { return token.Parse(cfg.Token.Reveal()) }
