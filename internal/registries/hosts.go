package registries

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"net/netip"
	"net/url"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"

	"muster/contract"
	"muster/internal/state"
)

const dockerHub = "registry-1.docker.io"

func runDir(paths state.Paths) string { return paths.InRun("registries") }

// HostsDir holds a hosts.toml for each registry, which containerd reads at every pull.
func HostsDir(paths state.Paths) string { return filepath.Join(runDir(paths), "hosts") }

// RoutesFile tells the forwarder where each request goes.
func RoutesFile(paths state.Paths) string { return filepath.Join(runDir(paths), "routes.json") }

// source is one place where a pull looks. It is forwarded if containerd cannot
// go there by itself: hosts.toml knows neither credentials nor rewrites, and
// containerd offers a pod's pull secret to every mirror that asks.
type source struct {
	// URL is empty for the registry that the image names, at its usual address.
	URL      string
	Mirror   bool
	Rewrites []contract.Rewrite
	Host
	forwarded bool
}

func scheme(plain bool) string {
	if plain {
		return "http://"
	}
	return "https://"
}

// sources lists where a registry's images are looked for, in order. The registry
// itself is asked with the node's credentials first, and then with the pod's.
func (c Config) sources(registry string) (sources []source) {
	own, mirror := c.host(registry), c.mirror(registry)
	itself := func(endpoint string) []source {
		direct := source{URL: endpoint, Host: Host{TLS: own.TLS}}
		if own.Auth == (contract.Auth{}) {
			return []source{direct}
		}
		return []source{{URL: endpoint, Host: own, forwarded: true}, direct}
	}
	listed := false
	for _, endpoint := range mirror.Endpoints {
		host := hostOf(endpoint)
		if host != registry || len(mirror.Rewrites) > 0 {
			sources = append(sources, source{URL: endpoint, Mirror: host != registry, Rewrites: mirror.Rewrites, Host: c.host(host), forwarded: true})
		} else {
			sources = append(sources, itself(endpoint)...)
			listed = listed || endpoint == c.usualURL(registry)
		}
	}
	if !listed {
		sources = append(sources, itself(c.usualURL(registry))...)
	}
	return sources
}

func (c Config) usualURL(registry string) string {
	switch registry {
	case everyHost:
		return ""
	case "docker.io":
		return "https://" + dockerHub + "/v2"
	}
	return scheme(c.plainHTTP(registry)) + registry + "/v2"
}

// registries returns the hosts that need a hosts.toml. An endpoint is among them
// because an image may name it, and it is then no mirror but the registry itself.
func (c Config) registries() []string {
	names := slices.Concat(slices.Collect(maps.Keys(c.Mirrors)), slices.Collect(maps.Keys(c.Hosts)))
	for _, endpoint := range c.Mirrors[everyHost].Endpoints {
		names = append(names, hostOf(endpoint))
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// folders returns the names under which containerd looks for a registry's hosts.toml.
func folders(registry string) []string {
	switch {
	case registry == everyHost:
		return []string{"_default"}
	case registry == "docker.io":
		return []string{registry, dockerHub}
	case (&url.URL{Host: registry}).Port() == "":
		return []string{registry, registry + ":443"}
	}
	return []string{registry}
}

// layout makes the files by which containerd and the forwarder follow a Config.
type layout struct {
	paths     state.Paths
	forwarder netip.AddrPort
	// secret makes the routes' keys unguessable, which closes the forwarder to the machine's other users.
	secret string

	files  map[string][]byte
	routes map[string]contract.Route
}

func (l layout) render(c Config) (files map[string][]byte, err error) {
	l.files, l.routes = map[string][]byte{}, map[string]contract.Route{}
	for _, registry := range c.registries() {
		sources := c.sources(registry)
		text, err := l.hostsFile(sources)
		if err != nil {
			return nil, err
		}
		for _, folder := range folders(registry) {
			l.files[filepath.Join(HostsDir(l.paths), folder, "hosts.toml")] = text
			if !slices.ContainsFunc(sources, func(s source) bool { return s.Auth != contract.Auth{} || s.TLS.Cert.Path != "" }) {
				l.files[filepath.Join(HostsDir(l.paths), folder, contract.AnonymousMark)] = []byte{}
			}
		}
	}
	l.files[RoutesFile(l.paths)], err = json.Marshal(l.routes)
	return l.files, err
}

type hostTable struct {
	Server       string            `toml:"server,omitempty"`
	Capabilities []string          `toml:"capabilities"`
	OverridePath bool              `toml:"override_path,omitempty"`
	CA           string            `toml:"ca,omitempty"`
	Client       [][]string        `toml:"client,omitempty"`
	SkipVerify   bool              `toml:"skip_verify,omitempty"`
	Header       map[string]string `toml:"header,inline,omitempty"`
}

// hostsFile puts the last source at the top level, and the others in tables, whose order counts.
func (l layout) hostsFile(sources []source) ([]byte, error) {
	text, err := toml.Marshal(l.table(len(sources), sources[len(sources)-1]))
	for i := 0; err == nil && i < len(sources)-1; i++ {
		table := l.table(i+1, sources[i])
		// A URL is printable ASCII, for which Go's quoting is TOML's.
		text = fmt.Appendf(text, "\n[host.%q]\n", table.Server)
		table.Server = ""
		var body []byte
		body, err = toml.Marshal(table)
		text = append(text, body...)
	}
	return text, err
}

func (l layout) table(position int, s source) hostTable {
	table := hostTable{Server: s.URL, Capabilities: []string{"pull", "resolve"}, OverridePath: s.URL != ""}
	if isPlain(s.URL) && !s.forwarded {
		return table
	}
	ca, cert, key := l.copyOf(s.TLS.CA), l.copyOf(s.TLS.Cert), l.copyOf(s.TLS.Key)
	if !s.forwarded {
		table.CA, table.SkipVerify = ca.Path, s.TLS.InsecureSkipVerify
		if cert.Path != "" {
			table.Client = [][]string{{cert.Path, key.Path}}
		}
		return table
	}
	// The host is in the path so that a pod's events show who failed.
	prefix := fmt.Sprintf("/%d/%s/v2", position, strings.NewReplacer("[", "", "]", "").Replace(hostOf(s.URL)))
	route := contract.Route{URL: s.URL, Mirror: s.Mirror, Rewrites: s.Rewrites, Auth: s.Auth, TLS: s.TLS, Prefix: prefix}
	route.TLS.CA, route.TLS.Cert, route.TLS.Key = ca, cert, key
	pass := fmt.Sprintf("Bearer %x", sha256.Sum256(fmt.Appendf(nil, "%#v%s", route, l.secret)))
	l.routes[pass] = route
	table.Server, table.Header = "http://"+l.forwarder.String()+prefix, map[string]string{"Authorization": pass}
	return table
}

// copyOf names a copy of the file after its content, and returns only that name.
func (l layout) copyOf(file contract.PEM) contract.PEM {
	if file.Path == "" {
		return file
	}
	path := filepath.Join(runDir(l.paths), fmt.Sprintf("%x.pem", sha256.Sum256([]byte(file.Text))))
	l.files[path] = []byte(file.Text)
	return contract.PEM{Path: path}
}
