package config

import (
	"net/netip"
	"slices"
	"strconv"
	"time"

	"muster/internal/address"
	"muster/internal/state"
)

var (
	joining    = []Scope{Doctor, Rejoin}
	describing = []Scope{Doctor, Rejoin, Restore}
	everywhere = []Scope{Doctor, Rejoin, Local, Backup, Restore}
)

// settings is in the order of the table in docs/configuration.md.
var settings = slices.Concat(nodeSettings, backupSettings)

var nodeSettings = []*setting{
	{
		key: configKey, short: "c", placeholder: "FILE", byDefault: DefaultFile, alsoFlagOf: everywhere,
		otherVariable: "MUSTER_CONFIG_FILE", k3sVariable: "K3S_CONFIG_FILE",
		help:  "read settings from this file, then from FILE.d/*.yaml",
		apply: func(*Config, string) error { return nil },
	},
	{
		key: "data-dir", short: "d", placeholder: "DIR", byDefault: state.DefaultDataDir, alsoFlagOf: everywhere, neverBlank: true,
		help:  "keep this node's state in this directory",
		apply: store(parseDataDir, func(c *Config) *string { return &c.DataDir }),
	},
	{
		key: "debug", shape: toggle,
		help:  "log in detail, with the components' own output",
		apply: store(ParseSwitch, func(c *Config) *bool { return &c.Debug }),
	},
	{
		key: "server", short: "s", placeholder: "ADDRESS", shape: group, alsoFlagOf: joining, private: true,
		otherVariable: "MUSTER_URL", k3sVariable: "K3S_URL",
		help:  "join through this server: https://HOST:PORT, HOST:PORT or HOST",
		apply: collect(parseServer, func(c *Config) *[]address.Endpoint { return &c.Servers }),
	},
	{
		key: "token", short: "t", placeholder: "TOKEN", alsoFlagOf: joining, private: true, neverBlank: true, k3sVariable: "K3S_TOKEN",
		help:  "join with this token or shared secret; on the first server, set a shared secret",
		apply: store(parseSecret, func(c *Config) *Secret { return &c.Token }),
	},
	{
		key: "token-file", placeholder: "FILE", fileOf: "token", alsoFlagOf: joining, neverBlank: true, k3sVariable: "K3S_TOKEN_FILE",
		help:  "read the token from this file",
		apply: store(readSecret, func(c *Config) *Secret { return &c.Token }),
	},
	{
		key: "cluster-proxy", placeholder: "URL", alsoFlagOf: joining, private: true,
		help:  "reach servers through this proxy: http://[USER:PASSWORD@]HOST:PORT",
		apply: setClusterProxy,
	},
	{
		key: "node-name", placeholder: "NAME", alsoFlagOf: describing, k3sVariable: "K3S_NODE_NAME",
		help:  "name this node, rather than use the hostname",
		apply: store(asTyped, func(c *Config) *string { return &c.NodeName }),
	},
	{
		key: "with-node-id", shape: toggle, alsoFlagOf: describing,
		help:  "append a short, stable ID to the node's name",
		apply: store(ParseSwitch, func(c *Config) *bool { return &c.WithNodeID }),
	},
	{
		key: "node-ip", short: "i", placeholder: "IP", shape: group, alsoFlagOf: describing,
		help:  "the address at which other nodes reach this one; one per IP family",
		apply: onePerFamily(parseUnicast, netip.Addr.Is4, func(c *Config) *[]netip.Addr { return &c.NodeIPs }),
	},
	{
		key: "node-external-ip", placeholder: "IP", shape: group,
		help:  "the address at which the outside reaches this node, as through 1:1 NAT; one per IP family",
		apply: onePerFamily(parseUnicast, netip.Addr.Is4, func(c *Config) *[]netip.Addr { return &c.NodeExternalIPs }),
	},
	{
		key: "flannel-iface", placeholder: "NAME", alsoFlagOf: describing,
		help:  "take this node's addresses, and so the overlay's, from this interface",
		apply: store(asTyped, func(c *Config) *string { return &c.Interface }),
	},
	{
		key: "node-label", placeholder: "KEY=VALUE", shape: list, alsoFlagOf: describing,
		help:  "label the Node",
		apply: addLabel,
	},
	{
		key: "node-taint", placeholder: "KEY[=VALUE]:EFFECT", shape: list, alsoFlagOf: []Scope{Restore},
		help:  "taint the Node",
		apply: addTaint,
	},
	{
		key: "disable-agent", shape: toggle,
		help:  "run no containerd, kubelet, pod network or DNS on this machine",
		apply: store(ParseSwitch, func(c *Config) *bool { return &c.DisableAgent }),
	},
	{
		key: "disable-discovery", shape: toggle,
		help:  "neither look for servers on the LAN when none answers, nor answer those who look",
		apply: store(ParseSwitch, func(c *Config) *bool { return &c.DisableDiscovery }),
	},
	{
		key: "disable-upgrade", shape: toggle,
		help:  "take no binary from muster upgrade: this machine is upgraded in another way",
		apply: store(ParseSwitch, func(c *Config) *bool { return &c.DisableUpgrade }),
	},
	{
		key: "kubelet-path", placeholder: "FILE", alsoFlagOf: joining,
		help:  "run this kubelet, rather than the built-in one",
		apply: store(parsePath, func(c *Config) *string { return &c.KubeletPath }),
	},
	{
		key: "resolv-conf", placeholder: "FILE",
		help:  "take the name servers for names outside the cluster from this file",
		apply: store(parsePath, func(c *Config) *string { return &c.ResolvConf }),
	},
	{
		key: "snapshotter", placeholder: "NAME", byDefault: "overlayfs",
		help:  "how containerd stores image layers: overlayfs or native",
		apply: store(oneOf("overlayfs", "native"), func(c *Config) *string { return &c.Snapshotter }),
	},
	{
		key: "pause-image", placeholder: "IMAGE",
		help:  "pull this image for pods' sandboxes, rather than use the built-in one",
		apply: store(asTyped, func(c *Config) *string { return &c.PauseImage }),
	},
	{
		key: "default-runtime", placeholder: "NAME",
		help:  "run pods that name no RuntimeClass with this runtime, such as crun or nvidia, rather than runc",
		apply: store(parseHandler, func(c *Config) *string { return &c.DefaultRuntime }),
	},
	{
		key: "nonroot-devices", shape: toggle,
		help:  "give a container's devices to the user and group that it runs as",
		apply: store(ParseSwitch, func(c *Config) *bool { return &c.NonRootDevices }),
	},
	{
		key: "selinux", shape: toggle, byDefault: "true",
		help: "have SELinux confine pods, where the host has it and the container policy",
		apply: func(c *Config, text string) error {
			on, err := ParseSwitch(text)
			c.DisableSELinux = !on
			return err
		},
	},
	{
		key: "private-registry", placeholder: "FILE", byDefault: DefaultRegistries,
		help:  "read registries' mirrors, credentials and certificates from this file",
		apply: store(parsePath, func(c *Config) *string { return &c.PrivateRegistry }),
	},
	{
		key: "container-runtime-endpoint", placeholder: "SOCKET",
		help:  "use the container runtime at this socket, rather than the built-in containerd",
		apply: store(parseSocket, func(c *Config) *string { return &c.RuntimeEndpoint }),
	},
	{
		key: "metrics-address", placeholder: "IP:PORT",
		help:  "serve Muster's own Prometheus metrics here, in plain HTTP",
		apply: store(parseListenAddress, func(c *Config) *netip.AddrPort { return &c.MetricsAddress }),
	},
	componentArgument(KubeletArg, "the kubelet", func(c *Config) *[]string { return &c.KubeletArgs }),
	componentArgument(proxyArg, "kube-proxy", func(c *Config) *[]string { return &c.KubeProxyArgs }),

	{
		key: "agent-token", placeholder: "SECRET", serverOnly: true, private: true, neverBlank: true, k3sVariable: "K3S_AGENT_TOKEN",
		help:  "set a shared secret that admits agents only",
		apply: store(parseSecret, func(c *Config) *Secret { return &c.AgentToken }),
	},
	{
		key: "agent-token-file", placeholder: "FILE", fileOf: "agent-token", serverOnly: true, neverBlank: true, k3sVariable: "K3S_AGENT_TOKEN_FILE",
		help:  "read the agents' shared secret from this file",
		apply: store(readSecret, func(c *Config) *Secret { return &c.AgentToken }),
	},
	{
		key: "cluster-init", shape: toggle, serverOnly: true,
		help:  "with server: create a cluster if none of those answers, rather than wait",
		apply: store(ParseSwitch, func(c *Config) *bool { return &c.ClusterInit }),
	},
	serverToggle("disable-etcd", "run the control plane on the other servers' etcd, and keep no data here", func(c *Config) *bool { return &c.DisableEtcd }),
	serverToggle("disable-apiserver", "run etcd and no control plane; goes with the next two", func(c *Config) *bool { return &c.DisableAPIServer }),
	serverToggle("disable-controller-manager", "goes with disable-apiserver", func(c *Config) *bool { return &c.DisableManager }),
	serverToggle("disable-scheduler", "goes with disable-apiserver", func(c *Config) *bool { return &c.DisableScheduler }),
	{
		key: "https-listen-port", placeholder: "PORT", byDefault: strconv.Itoa(address.DefaultPort), serverOnly: true,
		help:  "serve the API, joins and tunnels on this TCP port",
		apply: store(parsePort, func(c *Config) *uint16 { return &c.ListenPort }),
	},
	{
		key: "bind-address", placeholder: "IP", serverOnly: true,
		help:  "listen on this address, rather than on all",
		apply: store(parseBindAddress, func(c *Config) *netip.Addr { return &c.BindAddress }),
	},
	{
		key: "tls-san", placeholder: "HOST", shape: list, serverOnly: true,
		help:  "add this name or IP address to the API's certificate",
		apply: collect(parseSAN, func(c *Config) *[]string { return &c.TLSSANs }),
	},
	{
		key: "advertise-address", placeholder: "IP", serverOnly: true,
		help: "have nodes, tokens and kubeconfigs use this address of the API too, as through NAT",
		apply: func(c *Config, text string) error {
			addr, err := parseUnicast(text)
			c.TLSSANs = append(c.TLSSANs, addr.String())
			return err
		},
	},
	{
		key: "write-kubeconfig", short: "o", placeholder: "FILE", byDefault: state.AdminKubeconfig, serverOnly: true, k3sVariable: "K3S_KUBECONFIG_OUTPUT",
		help:  "write the admin kubeconfig to this file",
		apply: store(parsePath, func(c *Config) *string { return &c.WriteKubeconfig }),
	},
	{
		key: "write-kubeconfig-mode", placeholder: "MODE", byDefault: "0600", serverOnly: true,
		otherVariable: "MUSTER_KUBECONFIG_MODE", k3sVariable: "K3S_KUBECONFIG_MODE",
		help:  "give the admin kubeconfig these permissions, in octal",
		apply: setKubeconfigMode,
	},
	{
		key: "write-kubeconfig-group", placeholder: "GROUP", serverOnly: true, k3sVariable: "K3S_KUBECONFIG_GROUP",
		help:  "give the admin kubeconfig to this group",
		apply: store(asTyped, func(c *Config) *string { return &c.WriteKubeconfigGroup }),
	},
	{
		key: "cluster-cidr", placeholder: "CIDR", shape: group, serverOnly: true,
		help:  "take pod addresses from this range; one per IP family",
		apply: onePerFamily(parseRange, rangeIs4, func(c *Config) *[]netip.Prefix { return &c.ClusterCIDRs }),
	},
	{
		key: "service-cidr", placeholder: "CIDR", shape: group, serverOnly: true,
		help:  "take Service addresses from this range; one per IP family",
		apply: onePerFamily(parseRange, rangeIs4, func(c *Config) *[]netip.Prefix { return &c.ServiceCIDRs }),
	},
	{
		key: "cluster-dns", placeholder: "IP", shape: group, serverOnly: true,
		help:  "the address of cluster DNS, in the Service range; one per IP family",
		apply: onePerFamily(parseUnicast, netip.Addr.Is4, func(c *Config) *[]netip.Addr { return &c.ClusterDNS }),
	},
	{
		key: "cluster-domain", placeholder: "DOMAIN", byDefault: "cluster.local", serverOnly: true,
		help:  "the DNS domain of Services",
		apply: store(parseDomain, func(c *Config) *string { return &c.ClusterDomain }),
	},
	{
		key: "name-reuse", placeholder: "POLICY", byDefault: "same-hardware", serverOnly: true,
		help:  "when an offline node's name passes to a newcomer by itself: same-hardware or never",
		apply: store(oneOf("same-hardware", "never"), func(c *Config) *string { return &c.NameReuse }),
	},
	{
		key: "cert-lifetime", placeholder: "DURATION", byDefault: "30d", serverOnly: true,
		help:  "issue the components' certificates for this long, from 30s to 365d; they renew after a third of it",
		apply: store(parseCertLifetime, func(c *Config) *time.Duration { return &c.CertLifetime }),
	},
	{
		key: "audit", placeholder: "LEVEL", serverOnly: true,
		help:  "log the API's requests on every server: metadata, request for their bodies too, or none",
		apply: store(oneOf("metadata", "request", None), func(c *Config) *string { return &c.Audit }),
	},
	{
		key: "oidc", placeholder: "KEY=VALUE,…", serverOnly: true,
		help:  "take the tokens of this OpenID Connect provider: issuer-url=URL,client-id=ID; or none",
		apply: setOIDC,
	},
	{
		key: "pod-security", placeholder: "LEVEL", serverOnly: true,
		help:  "hold pods outside kube-system to this standard, unless their namespace names another: baseline, restricted, or none",
		apply: store(oneOf("baseline", "restricted", "privileged", None), func(c *Config) *string { return &c.PodSecurity }),
	},
	{
		key: "flannel-backend", placeholder: "NAME", byDefault: "mesh", serverOnly: true,
		help:  "how pods reach other nodes: mesh, vxlan, host-gw, wireguard-native, or none for another CNI",
		apply: store(oneOf("mesh", "vxlan", "host-gw", "wireguard-native", "none"), func(c *Config) *string { return &c.FlannelBackend }),
	},
	serverToggle("flannel-external-ip", "run the overlay between the nodes' external addresses", func(c *Config) *bool { return &c.FlannelExternalIP }),
	{
		key: "routed-networks", placeholder: "CIDR", shape: group, serverOnly: true,
		help:  "let these networks send packets straight to pods and ClusterIPs, by a route of their own; none for no network",
		apply: addRoutedNetwork,
	},
	{
		key: "load-balancer-pool", placeholder: "RANGE", shape: group, serverOnly: true,
		help:  "give each LoadBalancer Service an address of its own from these, written FIRST-LAST or as a CIDR; none for no pool",
		apply: collect(address.ParseSpan, func(c *Config) *[]address.Span { return &c.LoadBalancerPool }),
	},
	{
		key: "disable", placeholder: "NAME", shape: list, serverOnly: true,
		help:  "turn off coredns, servicelb, local-storage, metrics-server, traefik, runtimes, component-metrics, image-sharing, or a manifest or a folder of them",
		apply: collect(parseAddon, func(c *Config) *[]string { return &c.Disable }),
	},
	{
		key: "enable", placeholder: "NAME", shape: list, serverOnly: true,
		help:  "turn on traefik, or what was turned off before",
		apply: collect(parseAddon, func(c *Config) *[]string { return &c.Enable }),
	},
	serverToggle("disable-network-policy", "do not enforce NetworkPolicy objects", func(c *Config) *bool { return &c.DisableNetworkPolicy }),
	serverToggle("disable-helm-controller", "do not install HelmChart objects", func(c *Config) *bool { return &c.DisableHelmController }),
	serverToggle("disable-kube-proxy", "leave Services to another CNI", func(c *Config) *bool { return &c.DisableKubeProxy }),
	{
		key: "default-local-storage-path", placeholder: "DIR", serverOnly: true,
		help:  "make new local-path volumes in this directory, rather than in each node's data directory",
		apply: store(parseDataDir, func(c *Config) *string { return &c.LocalStoragePath }),
	},
	forServers(componentArgument(APIServerArg, "the API server", func(c *Config) *[]string { return &c.APIServerArgs })),
	forServers(componentArgument(managerArg, "the controller manager", func(c *Config) *[]string { return &c.ControllerManagerArgs })),
	forServers(componentArgument(schedulerArg, "the scheduler", func(c *Config) *[]string { return &c.SchedulerArgs })),
	forServers(componentArgument(EtcdArg, "etcd", func(c *Config) *[]string { return &c.EtcdArgs })),
}

func serverToggle(key, help string, field func(*Config) *bool) *setting {
	return &setting{key: key, shape: toggle, serverOnly: true, help: help, apply: store(ParseSwitch, field)}
}

func forServers(s *setting) *setting {
	s.serverOnly = true
	return s
}
