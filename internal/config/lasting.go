package config

import (
	"maps"
	"slices"
	"strings"

	"muster/internal/state"
)

// lasting says what becomes of a setting at a start that does not give it. The text is that of the manual's table.
type lasting string

const (
	// whileGiven settings fall back to their default, which is the safer value.
	whileGiven lasting = "while given"
	// atJoin settings are read once.
	atJoin lasting = "join"
	// onNode settings are part of who the node is, and stay until they are given anew.
	onNode lasting = "node"
	// unlessWritten settings are remembered if they were typed, and follow the config file if they were written there.
	unlessWritten lasting = "node or file"
	// inCluster settings are stored once, and inherited.
	inCluster lasting = "cluster"
	// inClusterWhileWritten settings turn a protection off, so taking them out of the config file turns it back on.
	inClusterWhileWritten lasting = "cluster or file"
)

const disableNetworkPolicy = "disable-network-policy"

var lastings = map[lasting][]string{
	whileGiven: {configKey, "debug", "metrics-address", "write-kubeconfig-mode", "write-kubeconfig-group", "nonroot-devices", "selinux", "disable-upgrade"},
	atJoin:     {"token", "token-file", "cluster-init", "node-name", "with-node-id", "disable-etcd"},
	onNode: {
		"data-dir", "server", "cluster-proxy", "node-ip", "node-external-ip", "flannel-iface", "disable-agent", "disable-discovery", "kubelet-path", "snapshotter",
		"container-runtime-endpoint", "disable-apiserver", "disable-controller-manager", "disable-scheduler", "https-listen-port", "bind-address",
	},
	unlessWritten: append([]string{"node-label", "node-taint", "resolv-conf", "pause-image", "default-runtime", "private-registry", "write-kubeconfig", "etcd-snapshot-dir", KubeletArg, proxyArg}, inheritedArguments...),
	inCluster: {
		"agent-token", "agent-token-file", "tls-san", "advertise-address", "cluster-cidr", "service-cidr", "cluster-dns", "cluster-domain", "name-reuse", "cert-lifetime", "audit", "oidc", "pod-security",
		"flannel-backend", "flannel-external-ip", "disable", "enable", "disable-helm-controller", "disable-kube-proxy", "default-local-storage-path", "load-balancer-pool",
		"etcd-snapshot-schedule-cron", "etcd-snapshot-retention", "etcd-s3", "etcd-s3-endpoint", "etcd-s3-endpoint-ca", "etcd-s3-insecure", "etcd-s3-skip-ssl-verify",
		"etcd-s3-retention", "etcd-s3-bucket", "etcd-s3-region", "etcd-s3-folder", "etcd-s3-access-key", "etcd-s3-secret-key", "etcd-s3-session-token",
	},
	inClusterWhileWritten: {disableNetworkPolicy, "routed-networks", "etcd-disable-snapshots"},
}

func (s *setting) lasts() lasting {
	for kind, keys := range lastings {
		if slices.Contains(keys, s.key) {
			return kind
		}
	}
	return ""
}

// takesNone reports whether the setting outlasts its source, and so needs a word that empties it.
func (s *setting) takesNone() bool {
	return s.lasts() == unlessWritten || s.key == "routed-networks" || s.key == "load-balancer-pool" || s.shape == single && strings.HasPrefix(s.key, "etcd-s3-")
}

// Remembered is the origin of a value that an earlier start was given, or that a server has inherited.
const Remembered = "remembered"

// inFile goes by the origin: that of a file has its line after a colon, and no flag's or variable's has one.
func (v value) inFile() bool { return strings.Contains(v.origin, ":") }

func isNone(v value) bool { return strings.EqualFold(v.text, None) }

// recallFromDisk fills in what this machine remembers. The data directory comes first, since the rest lies in it.
func (c *Config) recallFromDisk(scope Scope, file string) {
	if home, recorded := state.NewPaths(c.DataDir).StateHome(); recorded && !c.Given("data-dir") && home.Path != c.DataDir {
		c.DataDir, c.origins["data-dir"], (*c.texts)["data-dir"] = home.Path, Remembered, []string{home.Path}
	}
	var earlier state.Given
	if membership, _ := state.NewPaths(c.DataDir).LoadMembership(); membership != nil {
		earlier = membership.Remembered.Given
	}
	c.recall(scope, file, earlier)
}

// recall adds what earlier starts were given and this one is not, and works out what the next is to remember.
func (c *Config) recall(scope Scope, file string, earlier state.Given) {
	next := &state.Given{Typed: Values{}, Written: Values{}, File: file}
	c.recalled = Values{}
	for _, key := range lastings[unlessWritten] {
		s, kept := lookup(key), earlier.Typed[key]
		if earlier.File != file {
			// That file is not read now, which is not the same as a line taken out of it.
			kept = slices.Concat(kept, earlier.Written[key])
		}
		for _, text := range kept {
			if s.allowedIn(scope) && !c.Cleared(key) && !c.replaces(s, text) && s.apply(c, text) == nil {
				if next.Typed[key] = append(next.Typed[key], text); s.shape == arguments {
					c.recalled[key] = append(c.recalled[key], ArgumentName(text))
				}
			}
		}
		if recalled := next.Typed[key]; len(recalled) > 0 {
			(*c.texts)[key] = append(slices.Clone((*c.texts)[key]), recalled...)
			c.origins[key] = strings.TrimPrefix(c.origins[key]+", "+Remembered, ", ")
		}
		for _, item := range (*c.items)[key] {
			if into := map[bool]map[string][]string{true: next.Written, false: next.Typed}[item.inFile()]; !isNone(item) {
				into[key] = append(into[key], s.portable(item.text))
			}
		}
	}
	for _, key := range lastings[inClusterWhileWritten] {
		given := c.loosening(key)
		switch {
		case slices.ContainsFunc(given, value.inFile):
			next.Written[key] = []string{}
		case len(given) > 0:
		case earlier.File == file && earlier.Written[key] != nil, slices.Contains(earlier.Withdrawn, key):
			next.Withdrawn = append(next.Withdrawn, key)
		}
	}
	c.memory = next
}

// replaces reports whether what is given now takes the place of a remembered value. An argument, a label or a taint gives way only to one of its own name.
func (c *Config) replaces(s *setting, remembered string) bool {
	return slices.ContainsFunc((*c.items)[s.key], func(item value) bool {
		if s.shape == arguments {
			return strings.ReplaceAll(ArgumentName(item.text), "_", "-") == strings.ReplaceAll(ArgumentName(remembered), "_", "-")
		}
		return s.shape != list || itemName(item.text) == itemName(remembered)
	})
}

// itemName is a label's key, or a taint's with its effect, since a Node may have one of each.
func itemName(text string) string {
	pair, effect, _ := strings.Cut(text, ":")
	return ArgumentName(pair) + ":" + strings.ToLower(effect)
}

// ArgumentName is the part of a component's argument that is safe to show.
func ArgumentName(argument string) string {
	name, _, _ := strings.Cut(strings.TrimLeft(argument, "-"), "=")
	return name
}

// loosening returns the values by which key is given, in any of its spellings.
func (c *Config) loosening(key string) []value {
	given := slices.Clone((*c.items)[key])
	for _, item := range (*c.items)["disable"] {
		if key == disableNetworkPolicy && strings.EqualFold(item.text, "network-policy") {
			given = append(given, item)
		}
	}
	return given
}

// Cleared reports whether key was given as "none".
func (c *Config) Cleared(key string) bool {
	return c.items != nil && slices.ContainsFunc((*c.items)[key], isNone)
}

// Memory is what a node that starts with these settings is to store for its next start.
func (c *Config) Memory() state.Given {
	if c.memory == nil {
		return state.Given{}
	}
	return state.Given{Typed: maps.Clone(c.memory.Typed), Written: c.memory.Written, File: c.memory.File, Withdrawn: c.memory.Withdrawn}
}

// Recalled returns, by key, the names of the arguments that are in force only because an earlier start had them.
func (c *Config) Recalled() Values { return c.recalled }
