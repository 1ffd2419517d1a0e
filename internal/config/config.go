// Package config reads a node's settings from flags, MUSTER_* variables and
// config files. Each setting is declared once, in settings.go. Every error is
// one or more config-invalid findings.
package config

import (
	"io/fs"
	"net/netip"
	"net/url"
	"slices"
	"time"

	"muster/internal/address"
	"muster/internal/finding"
	"muster/internal/state"
)

// DefaultFile is read if it exists, and its drop-ins either way.
const DefaultFile = "/etc/muster/config.yaml"

// DefaultRegistries is read if it exists.
const DefaultRegistries = "/etc/muster/registries.yaml"

// None is the value that empties a setting which would otherwise be remembered.
const None = "none"

// Scope is the kind of command that reads the settings.
type Scope int

// The scopes. All but the first two run on machines of either role, so they accept
// every key in files and variables, and offer only the flags that they use.
const (
	Server Scope = iota
	Agent
	Doctor
	Rejoin
	// From Local on, commands join nothing, so they read no token file: one that was
	// deleted after the join must not stop a status or a reset.
	Local
	// Backup is Local, with the flags that say where backups are.
	Backup
	// Restore is Backup, with the flags that describe a new machine.
	Restore
)

// Config is a node's settings. Each is well formed; whether they suit the host,
// the cluster and one another is for the caller to decide.
type Config struct {
	DataDir string // absolute, like every path here
	Debug   bool

	Servers           []address.Endpoint
	Token, AgentToken Secret
	// ClusterProxy may hold a password: print it only by its Redacted method.
	ClusterProxy *url.URL

	NodeName   string // as typed
	WithNodeID bool
	NodeIPs    []netip.Addr // at most one per family
	// NodeExternalIPs are the addresses under which the world knows the machine, as behind 1:1 NAT.
	NodeExternalIPs []netip.Addr
	NodeLabels      map[string]string
	NodeTaints      []string // key[=value]:Effect

	// Interface is the one whose addresses the node takes, where NodeIPs names none.
	Interface string

	KubeletPath, ResolvConf, Snapshotter, PauseImage, DefaultRuntime string
	KubeletArgs, KubeProxyArgs                                       []string // name=value
	DisableAgent, DisableDiscovery, DisableSELinux, NonRootDevices   bool

	// DisableUpgrade keeps the cluster from replacing this machine's binary.
	DisableUpgrade bool

	// RuntimeEndpoint is the unix:// address of a container runtime that Muster does not run itself.
	RuntimeEndpoint string
	PrivateRegistry string
	MetricsAddress  netip.AddrPort // zero means none

	// The rest is for servers only.

	// The three of the control plane are all set, or none is.
	DisableEtcd, DisableAPIServer, DisableManager, DisableScheduler bool

	ClusterInit bool
	ListenPort  uint16
	BindAddress netip.Addr // zero means all
	TLSSANs     []string

	WriteKubeconfig      string
	WriteKubeconfigMode  fs.FileMode
	WriteKubeconfigGroup string

	// These are empty unless given, as the defaults depend on the host's families.
	ClusterCIDRs, ServiceCIDRs []netip.Prefix
	ClusterDNS                 []netip.Addr

	ClusterDomain string
	NameReuse     string
	CertLifetime  time.Duration

	// OIDCAuthority is the content of the file that oidc names.
	Audit, PodSecurity, OIDC, OIDCAuthority string

	FlannelBackend    string
	FlannelExternalIP bool
	// RoutedNetworks may send packets straight to pods and ClusterIPs.
	RoutedNetworks []netip.Prefix
	// LoadBalancerPool has the addresses that Services may get.
	LoadBalancerPool []address.Span
	// Disable and Enable name add-ons and manifests. Switches has them with the rest of their kind.
	Disable, Enable                                               []string
	DisableNetworkPolicy, DisableHelmController, DisableKubeProxy bool
	LocalStoragePath                                              string

	Backups
	// BackupMistakes are about those of the backup settings that were given, and are not in force.
	BackupMistakes []*finding.Finding

	APIServerArgs, ControllerManagerArgs, SchedulerArgs, EtcdArgs []string // name=value

	origins map[string]string
	// texts holds each given setting as it was typed. Behind a pointer, its secrets stay out of a printed Config.
	texts *Values
	// items is the same with each value's origin, and without what is remembered.
	items    *map[string][]value
	memory   *state.Given
	recalled Values
}

// Given reports whether the user set key. A token that came from a token file
// counts as given under both keys.
func (c *Config) Given(key string) bool { return c.origins[key] != "" }

// Origin says where key was last set: a flag, a variable, file:line, or "default".
func (c *Config) Origin(key string) string {
	if !c.Given(key) {
		return "default"
	}
	return c.origins[key]
}

// Switches returns the add-ons that the user has turned off and on, by any setting.
func (c *Config) Switches() (off, on []string) {
	off, on = slices.Clone(c.Disable), slices.Clone(c.Enable)
	for _, toggle := range []struct {
		addon    string
		disabled bool
	}{{"network-policy", c.DisableNetworkPolicy}, {"helm-controller", c.DisableHelmController}, {"kube-proxy", c.DisableKubeProxy}} {
		if toggle.disabled {
			off = append(off, toggle.addon)
		} else if c.Given("disable-" + toggle.addon) {
			on = append(on, toggle.addon)
		}
	}
	return off, on
}
