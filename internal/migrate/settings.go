package migrate

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"sigs.k8s.io/yaml"

	"muster/internal/config"
	"muster/internal/finding"
	"muster/internal/roster"
)

const usualK3sDataDir = "/var/lib/rancher/k3s"

// argumentsNote is where k3s records a node's flags, with those from its config file.
const argumentsNote = "k3s.io/node-args"

var shortFlags = map[string]string{"c": "config", "d": "data-dir", "i": "node-ip", "o": "write-kubeconfig", "s": "server", "t": "token"}

// argumentsOf reads that record. k3s has put stars in the place of secrets, and those flags are left out.
func argumentsOf(record string) map[string][]string {
	var words []string
	_ = json.Unmarshal([]byte(record), &words)
	given := map[string][]string{}
	for i := 0; i < len(words); i++ {
		if !strings.HasPrefix(words[i], "-") {
			continue
		}
		key, value, joined := strings.Cut(strings.TrimLeft(words[i], "-"), "=")
		if !joined && i+1 < len(words) && (!strings.HasPrefix(words[i+1], "-") || strings.HasSuffix(key, "-arg")) {
			i++
			value = words[i]
		} else if !joined {
			value = "true"
		}
		if key = cmp.Or(shortFlags[key], key); strings.Trim(value, "*") != "" {
			given[key] = append(given[key], value)
		}
	}
	return given
}

// leadingNode is the one whose settings count for the cluster.
func (p *Plan) leadingNode() object {
	node, found := p.old.get("Node", "", p.Self)
	if servers := only(p.old.byKind["Node"], object.isControlPlane); !found && len(servers) > 0 {
		return servers[0]
	}
	return node
}

func (p *Plan) k3sDataDir() string {
	return last(argumentsOf(p.leadingNode().note(argumentsNote))["data-dir"], usualK3sDataDir)
}

func last(values []string, otherwise string) string {
	if len(values) == 0 {
		return otherwise
	}
	return values[len(values)-1]
}

// uncarried say how a k3s node finds its cluster, or choose parts that Muster replaces.
var uncarried = []string{
	"config", "data-dir", "server", "token", "token-file", "agent-token", "agent-token-file", "cluster-init", "with-node-id", "node-name",
	"flannel-backend", "disable-kube-proxy", "disable-etcd", "disable-apiserver", "disable-controller-manager", "disable-scheduler", "pause-image",
}

// carry returns those of a node's settings that Muster takes, and says why it does not take each other one.
func carry(given map[string][]string) (carried config.Values, refused []string) {
	carried = config.Values{}
	for _, key := range slices.Sorted(maps.Keys(given)) {
		for _, value := range given[key] {
			as := key
			if key == "service-node-port-range" {
				as, value = config.APIServerArg, key+"="+value
			}
			// With another CNI, that had enforced the policies, and it stays behind.
			if slices.Contains(uncarried, key) || key == "disable-network-policy" && last(given["flannel-backend"], "") == roster.NoBackend {
				continue
			}
			if err := carried.Add(as, value); err != nil {
				refused = append(refused, key+": "+finding.From(err).Fix)
			}
		}
	}
	return carried, slices.Compact(refused)
}

// kubeadmSettings is the part of its ClusterConfiguration that matters here.
type kubeadmSettings struct {
	Networking struct{ PodSubnet, ServiceSubnet, DNSDomain string }
	APIServer  struct {
		CertSANs  []string
		ExtraArgs json.RawMessage
	}
}

// planSettings takes what this machine's config files say, if it is a node of k3s.
func (p *Plan) planSettings(written map[string][]string) {
	given := maps.Clone(written)
	if given == nil {
		given = map[string][]string{}
	}
	maps.Copy(given, argumentsOf(p.leadingNode().note(argumentsNote)))
	var kubeadm kubeadmSettings
	record, _ := p.old.get("ConfigMap", system, "kubeadm-config")
	_ = yaml.Unmarshal([]byte(text(record.Object, "data", "ClusterConfiguration")), &kubeadm)
	ranges, _ := p.old.get("ServiceCIDR", "", "kubernetes")
	dns, _ := p.old.get("Service", system, "kube-dns")
	for key, value := range map[string]string{
		"service-cidr": cmp.Or(strings.Join(texts(ranges.Object, "spec", "cidrs"), ","), kubeadm.Networking.ServiceSubnet, strings.Join(given["service-cidr"], ","), p.guessServiceRange()),
		"cluster-cidr": kubeadm.Networking.PodSubnet, "cluster-domain": kubeadm.Networking.DNSDomain,
		"cluster-dns": strings.Join(texts(dns.Object, "spec", "clusterIPs"), ","), "tls-san": strings.Join(kubeadm.APIServer.CertSANs, ","),
	} {
		if value != "" && (given[key] == nil || key == "service-cidr") {
			given[key] = []string{value}
		}
	}
	if !p.InPlace {
		maps.DeleteFunc(given, func(key string, _ []string) bool {
			return !slices.Contains([]string{"service-cidr", "cluster-dns", "cluster-domain"}, key)
		})
		if p.options.NewServiceAddresses {
			given = map[string][]string{"cluster-domain": given["cluster-domain"]}
		}
	}
	var refused []string
	p.settings, refused = carry(given)
	p.switchAddons()
	if low, high := p.nodePorts(); (low < 30000 || high > 32767) && !strings.Contains(strings.Join(p.settings[config.APIServerArg], " "), "service-node-port-range") {
		_ = p.settings.Add(config.APIServerArg, fmt.Sprintf("service-node-port-range=%d-%d", low, high))
	}
	if p.InPlace {
		p.settings["node-name"] = []string{p.Self}
	}
	if len(refused) > 0 {
		p.warn("these settings do not carry over: "+strings.Join(refused, "; "), "give this command the flags that you need in their place")
	}
	if len(kubeadm.APIServer.ExtraArgs) > len("null") {
		p.warn("the old API server has extraArgs, as for OIDC or an audit log, which do not carry over", "give this command --oidc, --audit or --kube-apiserver-arg for those that you need")
	}
}

// switchAddons turns on what replaces a component that the old cluster ran itself, and off what would fight one that moves.
func (p *Plan) switchAddons() {
	needed := map[string]fate{roster.CoreDNS: clusterDNS, roster.MetricsServer: metrics, roster.LocalStorage: localPath}
	off := only(p.settings["disable"], func(name string) bool { return name != roster.Traefik && len(p.byFate[needed[name]]) == 0 })
	if !slices.Contains(off, roster.ServiceLB) && slices.ContainsFunc(p.moving("DaemonSet", "Deployment"), func(o object) bool {
		return slices.ContainsFunc(o.containers(), func(c fields) bool {
			return strings.Contains(text(c, "image"), "metallb") || strings.Contains(text(c, "image"), "kube-vip")
		})
	}) {
		off = append(off, roster.ServiceLB)
	}
	if delete(p.settings, "disable"); len(off) > 0 {
		p.settings["disable"] = off
	}
}

func (p *Plan) enablesTraefik() bool { return len(p.byFate[ingress]) > 0 }

func nodePortsOf(service object) (ports []int64) {
	for _, port := range append(parts(service.Object, "spec", "ports"), fields{"nodePort": field(service.Object, "spec", "healthCheckNodePort")}) {
		if n := number(port, "nodePort"); n != 0 {
			ports = append(ports, n)
		}
	}
	return ports
}

func (p *Plan) nodePorts() (low, high int64) {
	low, high = 30000, 32767
	for _, service := range p.moving("Service") {
		for _, port := range nodePortsOf(service) {
			low, high = min(low, port), max(high, port)
		}
	}
	return low, high
}

func addressesOf(service object) (addresses []netip.Addr) {
	for _, written := range append(texts(service.Object, "spec", "clusterIPs"), text(service.Object, "spec", "clusterIP")) {
		if addr, err := netip.ParseAddr(written); err == nil && !slices.Contains(addresses, addr) {
			addresses = append(addresses, addr)
		}
	}
	return addresses
}

// guessServiceRange is for a cluster that records none. The API's own address is the first of it.
func (p *Plan) guessServiceRange() string {
	api, _ := p.old.get("Service", "default", "kubernetes")
	if len(addressesOf(api)) == 0 {
		return ""
	}
	base := addressesOf(api)[0].Prev()
	const usualHostBits, fewestHostBits = 16, 4
	bits := base.BitLen() - usualHostBits
	for bits < base.BitLen()-fewestHostBits && netip.PrefixFrom(base, bits).Masked().Addr() != base {
		bits++
	}
	for _, service := range p.old.byKind["Service"] {
		for _, addr := range addressesOf(service) {
			for addr.Is4() == base.Is4() && !netip.PrefixFrom(base, bits).Contains(addr) {
				bits--
			}
		}
	}
	return netip.PrefixFrom(base, bits).Masked().String()
}
