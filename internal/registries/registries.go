// Package registries reads registries.yaml, and keeps containerd pulling by it.
package registries

import (
	"maps"
	"net/netip"
	"net/url"
	"strings"

	"muster/contract"
)

// everyHost stands for each registry that has no entry of its own.
const everyHost = "*"

// Config is the content of a registries.yaml, and of the files that it names.
// Its keys are canonical hosts. The zero value says nothing about any registry.
type Config struct {
	Mirrors map[string]Mirror `json:"mirrors,omitempty"`
	Hosts   map[string]Host   `json:"hosts,omitempty"`
}

// Mirror says where to look for a registry's images before asking the registry.
type Mirror struct {
	// Endpoints are URLs of the API's root, such as https://mirror.test/v2.
	Endpoints []string           `json:"endpoints,omitempty"`
	Rewrites  []contract.Rewrite `json:"rewrites,omitempty"`
}

// Host is how to talk to one registry or mirror.
type Host struct {
	Auth contract.Auth `json:"auth,omitzero"`
	TLS  contract.TLS  `json:"tls,omitzero"`
}

// Access is what a client needs in order to talk to one host.
type Access struct {
	Username, Password, IdentityToken string
	CAFile, CertFile, KeyFile         string
	InsecureSkipVerify, PlainHTTP     bool
}

// Access returns the settings for a host, which may have a port. It knows nothing of mirrors
// but that a host which is listed as an http:// endpoint speaks plain HTTP.
func (c Config) Access(host string) Access {
	host = canonical(host)
	own := c.host(host)
	return Access{
		Username: own.Auth.Username, Password: own.Auth.Password, IdentityToken: own.Auth.IdentityToken,
		CAFile: own.TLS.CA.Path, CertFile: own.TLS.Cert.Path, KeyFile: own.TLS.Key.Path,
		InsecureSkipVerify: own.TLS.InsecureSkipVerify, PlainHTTP: c.plainHTTP(host),
	}
}

func (c Config) host(name string) Host {
	own := c.Hosts[name]
	if own.TLS == (contract.TLS{}) {
		own.TLS = c.Hosts[everyHost].TLS
	}
	return own
}

func (c Config) mirror(registry string) Mirror {
	if own, found := c.Mirrors[registry]; found {
		return own
	}
	return c.Mirrors[everyHost]
}

func (c Config) plainHTTP(host string) bool {
	var plain, secure bool
	for _, mirror := range c.Mirrors {
		for _, endpoint := range mirror.Endpoints {
			if hostOf(endpoint) == host {
				plain, secure = plain || isPlain(endpoint), secure || !isPlain(endpoint)
			}
		}
	}
	return !secure && (plain || plainByCustom(host) && c.Hosts[host].TLS == contract.TLS{})
}

// plainByCustom is true for a registry on a port of this machine's loopback.
func plainByCustom(host string) bool {
	at := url.URL{Host: host}
	addr, _ := netip.ParseAddr(at.Hostname())
	return (at.Hostname() == "localhost" || addr.IsLoopback()) && at.Port() != "" && at.Port() != "443"
}

func isPlain(endpoint string) bool { return strings.HasPrefix(endpoint, "http://") }

func hostOf(endpoint string) string {
	parsed, err := url.Parse(endpoint)
	if err != nil {
		return ""
	}
	return canonical(parsed.Host)
}

// canonical gives all spellings of one registry the same name.
func canonical(host string) string {
	host = strings.TrimSuffix(strings.ToLower(host), ":443")
	if host == "index.docker.io" || host == "registry-1.docker.io" {
		return "docker.io"
	}
	return host
}

// under returns the entries of good, and those of c that good lacks. While a file is
// broken its entries only add: a slip can make one look emptied or removed.
func (c Config) under(good Config) Config {
	merged := Config{Mirrors: map[string]Mirror{}, Hosts: map[string]Host{}}
	for _, layer := range []Config{c, good} {
		maps.Copy(merged.Mirrors, layer.Mirrors)
		maps.Copy(merged.Hosts, layer.Hosts)
	}
	return merged
}
