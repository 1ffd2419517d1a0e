package config

import (
	"cmp"
	"errors"
	"net/netip"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"muster/internal/pattern"
	"muster/internal/state"
)

// The keys of the components' arguments.
const (
	KubeletArg   = "kubelet-arg"
	proxyArg     = "kube-proxy-arg"
	APIServerArg = "kube-apiserver-arg"
	managerArg   = "kube-controller-manager-arg"
	schedulerArg = "kube-scheduler-arg"
	EtcdArg      = "etcd-arg"
)

// reservation is for flags that the rest of Muster counts on, so that another value would break a node, or do nothing.
type reservation struct {
	names   func() *regexp.Regexp
	instead string
	// allows, if set, passes the values that do no harm.
	allows func(value string) bool
}

func reserve(names, instead string, harmless ...string) reservation {
	return reservation{pattern.Lazy("^(" + names + ")$"), instead, func(value string) bool { return slices.Contains(harmless, strings.ToLower(value)) }}
}

func (r reservation) unless(allows func(string) bool) reservation {
	r.allows = allows
	return r
}

func lists(value string, items ...string) bool {
	return !slices.ContainsFunc(items, func(item string) bool { return !slices.Contains(strings.Split(value, ","), item) })
}

const (
	ownCredentials = "remove it: Muster issues the components' credentials"
	ownSockets     = "remove it: Muster's etcd has no port, and its members and folders are Muster's to manage"
)

var ofControllers = []reservation{
	reserve(`kubeconfig|master`, ownCredentials),
	reserve(`leader-elect`, "remove it: Muster holds one election for the controller manager and the scheduler", "false"),
	reserve(`leader-elect-resource-.*`, "remove it: the lease is kube-system/kube-controller-manager"),
	reserve(`tls-(cert|private-key)-file`, "remove it: their metrics are served under the API server's certificate"),
	reserve(`bind-address`, "give an IP address, such as 0.0.0.0").unless(func(value string) bool { _, err := netip.ParseAddr(value); return err == nil }),
	reserve(`secure-port`, "give a port's number").unless(func(value string) bool { _, err := strconv.ParseUint(value, 10, 16); return err == nil }),
}

var reservations = map[string][]reservation{
	KubeletArg: {
		reserve(`kubeconfig|bootstrap-kubeconfig|cert-dir|tls-(cert|private-key)-file|client-ca-file`, ownCredentials),
		reserve(`rotate-(server-)?certificates`, "remove it: Muster renews the kubelet's certificates", "false"),
		reserve(`hostname-override`, "use node-name"),
		reserve(`container-runtime-endpoint`, "use the setting container-runtime-endpoint"),
		reserve(`register-node`, "remove it: a server makes the Node", "false"),
		reserve(`root-dir`, "mount that folder on "+state.KubeletDir+", where storage drivers look for it too", state.KubeletDir, state.KubeletDir+"/"),
		reserve(`pod-manifest-path`, "put those files in static-pods/ in the data directory"),
		reserve(`port`, "remove it: servers reach a kubelet at 10250, through its tunnel", "10250"),
		reserve(`healthz-port`, "remove it: Muster asks for the kubelet's health at 10248", "10248"),
		reserve(`enable-server`, "remove it: logs and exec need that server", "true"),
		reserve(`address|healthz-bind-address`, "write 0.0.0.0, or 127.0.0.1 to close it to other machines: Muster reaches the kubelet over loopback", "0.0.0.0", "::", "127.0.0.1"),
	},
	proxyArg: {
		reserve(`kubeconfig|master`, ownCredentials),
		reserve(`config`, "give that file's settings as arguments: with a file, kube-proxy would ignore Muster's own"),
		reserve(`hostname-override`, "use node-name"),
		reserve(`proxy-mode`, "remove it: Muster guards, repairs and removes only the rules of the nftables mode; or use disable-kube-proxy, and run your own", "nftables"),
	},
	APIServerArg: {
		reserve(`secure-port`, "use https-listen-port"),
		reserve(`bind-address`, "use the setting bind-address", "0.0.0.0", "::"),
		reserve(`service-cluster-ip-range`, "use service-cidr"),
		reserve(`tls-(cert|private-key)-file`, "use tls-san for another name; or, for a certificate of your own, the argument tls-sni-cert-key"),
		reserve(`client-ca-file|kubelet-(certificate-authority|client-certificate|client-key)|proxy-client-(cert|key)-file|requestheader-(client-ca-file|allowed-names)`, ownCredentials),
		reserve(`etcd-(servers|servers-overrides|prefix|cafile|certfile|keyfile)`, "remove it: backups and key rotation cover only Muster's own etcd"),
		reserve(`egress-selector-config-file|muster-.*`, "remove it: the API server reaches nodes through their tunnels"),
		reserve(`kubelet-port`, "remove it: servers reach a kubelet at 10250, through its tunnel", "10250"),
		reserve(`endpoint-reconciler-type`, "remove it: Muster writes the API's endpoints", "none"),
		reserve(`authorization-mode`, "list Node and RBAC too, which the cluster's own components need").unless(func(value string) bool { return lists(value, "Node", "RBAC") }),
		reserve(`disable-admission-plugins`, "take NodeRestriction out: without it, an agent could change every Node").
			unless(func(value string) bool { return !lists(value, "NodeRestriction") && !strings.Contains(value, "Muster") }),
	},
	managerArg: append([]reservation{
		reserve(`root-ca-file|service-account-private-key-file|cluster-signing-.*-file`, ownCredentials),
		reserve(`cluster-cidr`, "use the setting cluster-cidr"),
		reserve(`allocate-node-cidrs`, "remove it: Muster gives each node its range", "false"),
		reserve(`node-cidr-mask-size(-ipv[46])?`, "remove it: each node has a /24, or a /64, which holds 250 pods", "24", "64"),
	}, ofControllers...),
	schedulerArg: ofControllers,
	EtcdArg: {
		reserve(`name|data-dir|wal-dir|config-file|force-new-cluster|initial-(cluster.*|advertise-peer-urls)|listen-(client|client-http|peer)-urls|advertise-client-urls`, ownSockets),
		reserve(`(peer-)?(cert-file|key-file|trusted-ca-file|client-cert-auth|auto-tls)`, ownSockets),
		reserve(`strict-reconfig-check`, "remove it: Muster counts the votes before each change of members", "false"),
	},
}

// Reserved returns what to write in place of a component's flag, or nothing if the flag is the user's to set.
func Reserved(key, name, value string) (instead string) {
	for _, r := range reservations[key] {
		if r.names().MatchString(name) && !r.allows(value) {
			return r.instead
		}
	}
	return ""
}

func componentArgument(key, component string, field func(*Config) *[]string) *setting {
	return &setting{
		key: key, placeholder: "NAME=VALUE", shape: arguments, private: true,
		help: "pass this flag to " + component,
		apply: func(c *Config, text string) error {
			argument, err := parseArgument(text)
			if err != nil {
				return err
			}
			name, value, _ := strings.Cut(argument, "=")
			if instead := Reserved(key, name, value); instead != "" {
				return advise(instead, "%s is Muster's to set for %s", name, component)
			}
			if name == "config" && !filepath.IsAbs(value) {
				return advise("write the path in full", "%s needs a path that begins with /", name)
			}
			if key == KubeletArg {
				if taken, err := c.takeKubeletArgument(name, value); taken {
					return err
				}
			}
			// Repeats are kept, since a component's last value wins.
			*field(c) = append(*field(c), argument)
			return nil
		},
	}
}

// takeKubeletArgument turns into settings the flags that the kubelet would ignore, or that cluster DNS must know too.
// The settings themselves come first.
func (c *Config) takeKubeletArgument(name, value string) (taken bool, err error) {
	if name == "resolv-conf" {
		path, err := parsePath(value)
		c.ResolvConf = cmp.Or(c.ResolvConf, path)
		return true, err
	}
	add, taken := map[string]func(*Config, string) error{"node-labels": addLabel, "register-with-taints": addTaint}[name]
	for item := range strings.SplitSeq(value, ",") {
		if item = strings.TrimSpace(item); taken && item != "" && !c.marks(name, item) {
			err = errors.Join(err, add(c, item))
		}
	}
	return taken, err
}

func (c *Config) marks(flag, item string) bool {
	if _, has := c.NodeLabels[ArgumentName(item)]; flag == "node-labels" {
		return has
	}
	return slices.ContainsFunc(c.NodeTaints, func(taint string) bool { return itemName(taint) == itemName(item) })
}

var argumentName = regexp.MustCompile(`^[a-zA-Z][a-zA-Z0-9_.-]*$`)

// parseArgument takes a bare name as name=true, as k3s does. The components read an underscore in a name as a hyphen.
func parseArgument(text string) (string, error) {
	name, argument, hasValue := strings.Cut(strings.TrimLeft(text, "-"), "=")
	if !argumentName.MatchString(name) {
		return "", errors.New("must be NAME=VALUE, with no space before the =")
	}
	if !hasValue {
		argument = "true"
	}
	return strings.ReplaceAll(name, "_", "-") + "=" + argument, nil
}
