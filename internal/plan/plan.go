// Package plan resolves the settings and the disk into what this node will run, and checks that
// against the machine. Nothing in it changes either.
package plan

import (
	"cmp"
	"context"
	"net/netip"
	"net/url"
	"os"
	"runtime"
	"strings"

	"muster/internal/address"
	"muster/internal/clock"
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

// Plan is what the settings and the disk together say that this node is. Making one changes nothing.
type Plan struct {
	Config *config.Config
	Paths  state.Paths
	Role   roster.Role
	// identity always has a key, which may be new and not saved yet.
	Identity state.Identity
	Token    token.Token
	// local are the settings in force: those given now, or else those remembered.
	Local                 state.Remembered
	Port                  uint16
	NoPods, NoEtcd, NoAPI bool
	Kubernetes            string
	// hints are where the LAN says that the token's cluster is.
	Hints []address.Endpoint
}

// New makes a key for an identity that has none.
func New(ctx context.Context, cfg *config.Config, role roster.Role, identity state.Identity) (*Plan, error) {
	if !identity.HasKey() {
		identity.Key = pki.NewKey()
	}
	p := &Plan{Config: cfg, Paths: state.NewPaths(cfg.DataDir), Role: role, Identity: identity, Kubernetes: version.Kubernetes}
	var err error
	if p.Token, err = ParseToken(cfg); err != nil && !p.Joined() {
		return nil, err
	}
	p.recall()
	if p.Local.KubeletPath != "" {
		if p.Kubernetes, err = kube.KubeletVersion(ctx, p.Local.KubeletPath); err != nil {
			return nil, err
		}
	}
	if role == roster.Server {
		// What the other servers must know is the version of the API server, which is always the packed one.
		if err := version.Skew(p.Kubernetes, version.Kubernetes); err != nil {
			return nil, err
		}
		p.Kubernetes = version.Kubernetes
	}
	return p, nil
}

// OfMember is the plan of a node that has joined, for a command that acts in its name.
func OfMember(cfg *config.Config, action string) (*Plan, error) {
	if err := host.RequireRoot(action); err != nil {
		return nil, err
	}
	p := &Plan{Config: cfg, Paths: state.NewPaths(cfg.DataDir)}
	var err error
	if p.Identity, err = LoadIdentity(cfg); err != nil {
		return nil, err
	}
	if err := p.Paths.CheckState(); err != nil {
		return nil, err
	}
	if !p.Joined() {
		return nil, finding.New(finding.NotFound, "this machine is not a member of a cluster").With("looked in", "%s", p.Paths.Data).WithFix("check --data-dir")
	}
	p.recall()
	return p, nil
}

// As returns the plan of the same settings, for the identity that the machine has got meanwhile.
func (p *Plan) As(identity state.Identity) *Plan {
	changed := *p
	changed.Identity = identity
	changed.recall()
	return &changed
}

// Joined reports whether the machine has a membership.
func (p *Plan) Joined() bool { return p.Identity.Membership != nil }

// MayFound reports whether this machine would create a cluster if it had none.
func (p *Plan) MayFound() bool {
	return p.Role == roster.Server && !p.NoEtcd && p.Token.Generated == nil && (len(p.Config.Servers) == 0 || p.Config.ClusterInit)
}

// recall lays the settings that were given over those that the node remembers.
func (p *Plan) recall() {
	cfg := p.Config
	p.Port, p.NoPods, p.NoEtcd, p.NoAPI = cfg.ListenPort, cfg.DisableAgent, cfg.DisableEtcd, cfg.DisableAPIServer
	if p.Joined() {
		self := p.Identity.Membership.Self
		p.Local = p.Identity.Membership.Remembered
		if !cfg.Given("https-listen-port") {
			// An agent that becomes a server has had none.
			p.Port = cmp.Or(self.Port, p.Port)
		}
		if !cfg.Given("disable-agent") {
			p.NoPods = self.NoPods
		}
		if p.NoEtcd = self.NoEtcd; !cfg.Given("disable-apiserver") {
			p.NoAPI = self.NoAPI
		}
	}
	if p.Role != roster.Server {
		p.Port = 0
	}
	if cfg.Given("node-ip") {
		p.Local.NodeIPs = cfg.NodeIPs
	}
	if cfg.Given("node-external-ip") {
		p.Local.ExternalIPs = cfg.NodeExternalIPs
	}
	p.Local.Interface = cmp.Or(cfg.Interface, p.Local.Interface)
	p.Local.RuntimeEndpoint = cmp.Or(cfg.RuntimeEndpoint, p.Local.RuntimeEndpoint)
	if cfg.Given("bind-address") {
		p.Local.BindAddress = cfg.BindAddress
	}
	if cfg.ClusterProxy != nil {
		p.Local.ClusterProxy = cfg.ClusterProxy.String()
	}
	if cfg.Given("disable-discovery") {
		p.Local.NoDiscovery = cfg.DisableDiscovery
	}
	if cfg.Given("snapshotter") {
		p.Local.Snapshotter = cfg.Snapshotter
	}
	p.Local.KubeletPath = cmp.Or(cfg.KubeletPath, p.Local.KubeletPath)
	p.Local.Given = cfg.Memory()
}

// Client is this machine's end of the join protocol.
func (p *Plan) Client() join.Client {
	var dialer dial.Dialer
	if p.Local.ClusterProxy != "" {
		dialer.Proxy, _ = url.Parse(p.Local.ClusterProxy)
	}
	return join.Client{Key: p.Identity.Key, Dialer: dialer, Kubernetes: p.Kubernetes}
}

// Endpoints are where to ask to join. Addresses that the user gave replace the
// token's, so that a mistake in them is reported and not papered over.
func (p *Plan) Endpoints() []address.Endpoint {
	if len(p.Config.Servers) == 0 && p.Token.Generated != nil {
		return address.Distinct(p.Token.Generated.Servers, p.Hints)
	}
	return p.Config.Servers
}

// WantedName is the name that the settings ask for.
func (p *Plan) WantedName() string {
	hostname, _ := os.Hostname()
	name := strings.ToLower(strings.TrimSpace(cmp.Or(p.Config.NodeName, hostname)))
	if p.Config.WithNodeID && roster.CheckName(name) == nil {
		return roster.WithID(name, p.Identity.Key.PublicDER().MemberID())
	}
	return name
}

// Machine describes this machine, at those addresses.
func (p *Plan) Machine(addresses []netip.Addr) roster.Machine {
	return roster.Machine{
		Addresses: addresses, External: p.Local.ExternalIPs, Port: p.Port,
		Arch: runtime.GOARCH, Muster: version.Muster, Kubernetes: p.Kubernetes, Mesh: true, NoPods: p.NoPods, NoEtcd: p.NoEtcd, NoAPI: p.NoAPI,
	}
}

// Apply describes this machine to the cluster. source is its address on the way to a server, if it has talked to one.
func (p *Plan) Apply(source netip.Addr) (roster.Application, error) {
	interfaces, err := host.Interfaces()
	if err != nil {
		return roster.Application{}, err
	}
	const mostNetworks = 256
	networks := host.Networks(interfaces)
	return roster.Application{
		Name: p.WantedName(), Role: p.Role, Machine: p.Machine(p.Addresses(interfaces, source, true)),
		Networks: networks[:min(len(networks), mostNetworks)],
		Labels:   p.Config.NodeLabels, Taints: p.Config.NodeTaints, Hardware: host.Hardware(), Settings: p.GivenSettings(),
	}, nil
}

// Founder returns the settings of the cluster that this machine would create, and its own record in it.
func (p *Plan) Founder() (roster.Settings, roster.Member, error) {
	application, err := p.Apply(netip.Addr{})
	if err != nil {
		return roster.Settings{}, roster.Member{}, err
	}
	if len(application.Addresses) == 0 {
		return roster.Settings{}, roster.Member{}, roster.ErrNoAddress
	}
	settings := p.GivenSettings()
	settings.ClusterDomain, settings.NameReuse, settings.FlannelBackend = p.Config.ClusterDomain, p.Config.NameReuse, p.Config.FlannelBackend
	families := application.Addresses
	if len(p.Config.NodeIPs) > 0 {
		families = p.Config.NodeIPs
	}
	if settings, err = settings.Complete(families); err != nil {
		return settings, roster.Member{}, err
	}
	application.Addresses, err = settings.Fit(application.Addresses, application.Networks)
	member := roster.NewMember(p.Identity.Key.PublicDER(), application, clock.Now())
	member.PodCIDRs = settings.Block(0)
	return settings, *member, err
}

// CanResume reports whether a join that was cut short can be made again with the token at hand.
func (p *Plan) CanResume() bool {
	membership, generated := p.Identity.Membership, p.Token.Generated
	return !membership.Confirmed && membership.Founder == nil && p.CheckToken() == nil &&
		(generated == nil || generated.Cluster.ClusterID == membership.Cluster.ID)
}

// GivenSettings holds those of the cluster's settings that the user gave on this machine.
func (p *Plan) GivenSettings() roster.Settings { return ClusterSettingsIn(p.Config) }

// ClusterSettingsIn returns those of the cluster's that were given.
func ClusterSettingsIn(cfg *config.Config) roster.Settings {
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
	if cfg.Given("load-balancer-pool") {
		settings.LoadBalancerPool = append([]address.Span{}, cfg.LoadBalancerPool...)
	}
	settings.Disabled, settings.Enabled = cfg.Switches()
	settings.LocalStoragePath = cfg.LocalStoragePath
	settings.Guards = roster.Guards{Audit: cfg.Audit, PodSecurity: cfg.PodSecurity, OIDC: cfg.OIDC, OIDCAuthority: cfg.OIDCAuthority}
	return settings
}

// SharedSecrets returns, by token ID, the secrets that a server's settings set.
func (p *Plan) SharedSecrets() (map[string]string, error) {
	forAgents, err := token.Parse(p.Config.AgentToken.Reveal())
	if err != nil || forAgents.Generated != nil {
		return nil, finding.New(finding.ConfigInvalid, "agent-token must be a secret of your own choosing, and this is blank or looks like a generated token").
			With("where", "%s", p.Config.Origin("agent-token"))
	}
	secrets := map[string]string{}
	// A server that was told to join only uses its secret, and does not set the cluster's.
	if p.Token.Shared != "" && p.MayFound() {
		secrets[roster.SharedForAll] = p.Token.Shared
	}
	if forAgents.Shared != "" {
		secrets[roster.SharedForAgents] = forAgents.Shared
	}
	if forAgents.Shared != "" && forAgents.Shared == p.Token.Shared {
		return nil, finding.New(finding.ConfigInvalid, "token and agent-token are the same, so every agent could join as a server").
			WithFix("choose two different secrets, or give only one")
	}
	return secrets, nil
}

// ParseToken reads the one in the settings, if any.
func ParseToken(cfg *config.Config) (token.Token, error) { return token.Parse(cfg.Token.Reveal()) }
