package podnet

import (
	"fmt"
	"io"
	"net/netip"
	"os"
	"slices"
	"strings"

	"muster/internal/finding"
	"muster/internal/state"
)

const (
	maxResolvConfSize = 64 << 10
	// maxNameServers is as many as a C library reads, and as the kubelet accepts.
	maxNameServers = 3
)

// hostResolvConfs are tried in order. The second is systemd-resolved's list of its own upstreams.
var hostResolvConfs = []string{"/etc/resolv.conf", "/run/systemd/resolve/resolv.conf"}

// resolvedStubs are systemd-resolved's. It fails a name that has no dot, where a search list needs "no such name" to go on.
var resolvedStubs = []netip.Addr{netip.MustParseAddr("127.0.0.53"), netip.MustParseAddr("127.0.0.54")}

// Resolvers chooses the name servers for names outside the cluster, tells CoreDNS,
// and writes the resolv.conf for the kubelet, whose path it returns. Call it again
// from time to time: both take up changes while they run, and the warning also
// reports a forwarding loop.
func (n Network) Resolvers() (kubeletResolvConf string, warning *finding.Finding, err error) {
	candidates := hostResolvConfs
	if n.ResolvConf != "" {
		candidates = []string{n.ResolvConf}
	}
	var confs []resolvConf
	for _, path := range candidates {
		text, err := readSmallFile(path)
		if err != nil && n.ResolvConf != "" {
			return "", nil, finding.New(finding.ConfigInvalid, "the file that --resolv-conf names cannot be read").
				With("error", "%v", err).WithFix("correct --resolv-conf, or drop it to use the host's name servers")
		}
		confs = append(confs, n.outsideOnly(parseResolvConf(text)))
	}
	chosen := choose(confs)

	kubeletResolvConf = n.Paths.InRun("dns", "resolv.conf")
	if err := state.WriteFile(kubeletResolvConf, []byte(n.forPods(chosen).String())); err != nil {
		return "", nil, err
	}
	if err := state.WriteFile(n.corefilePath(), []byte(n.corefile(chosen))); err != nil {
		return "", nil, err
	}
	if len(chosen.servers) == 0 {
		warning = finding.New(finding.DNSUpstreamMissing, "this machine has no name server, so pods resolve only cluster names").
			With("looked in", "%s", strings.Join(candidates, ", "))
	} else if looping, err := readSmallFile(n.loopReport()); err == nil && !n.NoDNS {
		warning = finding.New(finding.DNSUpstreamMissing, "a name server sends queries for outside names back to cluster DNS").
			With("server", "%s", looping).
			WithFix("have that server forward only %s to the cluster, or name a file with other servers by --resolv-conf", n.ClusterDomain)
	}
	return kubeletResolvConf, warning, nil
}

// choose takes the first that names a server other than systemd-resolved's stub, or else the first that names any.
func choose(confs []resolvConf) resolvConf {
	for _, stubs := range [][]netip.Addr{resolvedStubs, nil} {
		for _, conf := range confs {
			if slices.ContainsFunc(conf.servers, func(server netip.Addr) bool { return !slices.Contains(stubs, server) }) {
				return conf
			}
		}
	}
	return resolvConf{}
}

func readSmallFile(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer func() { _ = file.Close() }()
	data, err := io.ReadAll(io.LimitReader(file, maxResolvConfSize+1))
	if len(data) > maxResolvConfSize {
		return "", fmt.Errorf("%s is larger than %d KiB", path, maxResolvConfSize>>10)
	}
	return string(data), err
}

// outsideOnly drops the servers that are in the cluster, and so lead back to it. A
// cluster DNS of the user's runs in a pod, and so needs servers that a pod can reach.
func (n Network) outsideOnly(conf resolvConf) resolvConf {
	conf.servers = slices.DeleteFunc(slices.Clone(conf.servers), func(server netip.Addr) bool {
		return slices.Contains(n.ClusterDNS, server) || n.Backend != OtherCNI && slices.Contains(n.hostAddresses(), server) ||
			n.NoDNS && !n.podsReach(server)
	})
	conf.servers = conf.servers[:min(len(conf.servers), maxNameServers)]
	if len(conf.servers) == 0 {
		return resolvConf{}
	}
	return conf
}

// forPods keeps the servers that a pod can reach. With none left it names cluster
// DNS, which runs on the host and can reach the rest.
func (n Network) forPods(conf resolvConf) resolvConf {
	conf.servers = slices.DeleteFunc(slices.Clone(conf.servers), func(server netip.Addr) bool { return !n.podsReach(server) })
	if len(conf.servers) == 0 && !n.NoDNS {
		conf.servers = n.ClusterDNS
	}
	return conf
}

func (n Network) podsReach(server netip.Addr) bool {
	_, podsHaveFamily := familyOf(server).prefix(n.Self.PodCIDRs)
	return podsHaveFamily && !server.IsLoopback() && (server.Is4() || !server.IsLinkLocalUnicast())
}
