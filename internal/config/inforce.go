package config

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"muster/internal/state"
)

// InForce lays what the node has stored over the defaults.
func (c *Config) InForce() []Shown {
	shown := c.Show()
	membership, _ := state.NewPaths(c.DataDir).LoadMembership()
	if membership == nil {
		return shown
	}
	add := func(origin string, values map[string]any) {
		for key, value := range values {
			text := strings.Trim(fmt.Sprint(value), "[]")
			if reflect.ValueOf(value).IsZero() || text == "" || c.Given(key) && origin != "cluster" {
				continue
			}
			shown = append(slices.DeleteFunc(shown, func(s Shown) bool { return s.Key == key }), Shown{Key: key, Values: strings.Fields(text), Origin: origin})
		}
	}
	self, local, cluster := membership.Self, membership.Remembered, membership.Cluster.Settings
	add("remembered", map[string]any{
		"node-name": self.Name, "https-listen-port": self.Port, "disable-agent": self.NoPods, "disable-etcd": self.NoEtcd, "disable-apiserver": self.NoAPI,
		"node-ip": local.NodeIPs, "node-external-ip": local.ExternalIPs, "bind-address": local.BindAddress, "kubelet-path": local.KubeletPath,
		"snapshotter": local.Snapshotter, "container-runtime-endpoint": local.RuntimeEndpoint, "disable-discovery": local.NoDiscovery,
	})
	add("cluster", map[string]any{
		"cluster-cidr": cluster.ClusterCIDRs, "service-cidr": cluster.ServiceCIDRs, "cluster-dns": cluster.ClusterDNS, "cluster-domain": cluster.ClusterDomain,
		"tls-san": cluster.TLSSANs, "name-reuse": cluster.NameReuse, "cert-lifetime": cluster.CertLifetime, "flannel-backend": cluster.Backend(),
		"flannel-external-ip": cluster.OverlayIsExternal(), "disable": cluster.Disabled, "enable": cluster.Enabled, "default-local-storage-path": cluster.LocalStoragePath,
		"routed-networks": cluster.RoutedNetworks, "load-balancer-pool": cluster.LoadBalancerPool, "audit": cluster.Audit, "oidc": cluster.OIDC, "pod-security": cluster.PodSecurity,
	})
	for _, stored := range ShowBackups(membership.Cluster.BackupSettings) {
		if !c.Given(stored.Key) {
			shown = append(slices.DeleteFunc(shown, func(s Shown) bool { return s.Key == stored.Key }), stored)
		}
	}
	return shown
}
