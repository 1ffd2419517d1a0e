// Package config reads a node's settings from flags, MUSTER_* variables and
// config files. Each setting is declared once, in settings.go. Every error is
// one or more config-invalid findings.
package config

import (
	"io/fs"
	"net/netip"
	"net/url"

	"muster/internal/address"
)

// DefaultFile is read if it exists, and its drop-ins either way.
const DefaultFile = "/etc/muster/config.yaml"

// Scope is the kind of command that reads the settings.
type Scope int

// The scopes. The last three run on machines of either role, so they accept
// every key in files and variables, and offer only the flags that they use.
const (
	Server Scope = iota
	Agent
	Doctor
	Rejoin
	// Local commands join nothing, so they read no token file: one that was
	// deleted after the join must not stop a status or a reset.
	Local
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
	NodeLabels map[string]string
	NodeTaints []string // key[=value]:Effect

	KubeletPath, ResolvConf, Snapshotter string
	KubeletArgs, KubeProxyArgs           []string // name=value
	DisableAgent, DisableDiscovery       bool

	// The rest is for servers only.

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

	APIServerArgs, ControllerManagerArgs, SchedulerArgs, EtcdArgs []string // name=value

	origins map[string]string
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
