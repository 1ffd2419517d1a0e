package roster

import (
	"cmp"
	"maps"
	"slices"
	"time"
)

// The add-ons that can be switched. Any other name is a manifest's.
const (
	CoreDNS          = "coredns"
	ServiceLB        = "servicelb"
	LocalStorage     = "local-storage"
	MetricsServer    = "metrics-server"
	NetworkPolicy    = "network-policy"
	HelmController   = "helm-controller"
	KubeProxy        = "kube-proxy"
	Traefik          = "traefik"
	Kubeadm          = "kubeadm"
	Runtimes         = "runtimes"
	ComponentMetrics = "component-metrics"
	ImageSharing     = "image-sharing"
)

// Runs reports whether an add-on or a manifest is on. Traefik must be asked for, since it needs an
// image, and kubeadm, since it shows the cluster's CA to anyone.
func (s Settings) Runs(addon string) bool {
	return !slices.Contains(s.Disabled, addon) && (addon != Traefik && addon != Kubeadm || slices.Contains(s.Enabled, addon))
}

// OverlayIsExternal reports whether the overlay runs between nodes' external addresses.
func (s Settings) OverlayIsExternal() bool { return s.FlannelExternalIP != nil && *s.FlannelExternalIP }

// LeafLifetime is how long the components' certificates last.
func (s Settings) LeafLifetime() time.Duration { return cmp.Or(s.CertLifetime, 30*24*time.Hour) }

// RunsLike reports whether a node that started under one of the settings has the components that the other calls for.
func (s Settings) RunsLike(other Settings) bool {
	differs := func(addon string) bool { return s.Runs(addon) != other.Runs(addon) }
	return s.OverlayIsExternal() == other.OverlayIsExternal() &&
		!slices.ContainsFunc([]string{CoreDNS, ServiceLB, MetricsServer, NetworkPolicy, KubeProxy, ComponentMetrics, ImageSharing}, differs)
}

// Adjusted takes over, from what a server's user gave, the settings that may change.
func (s Settings) Adjusted(given Settings) Settings {
	union := func(a, b, less []string) []string {
		all := slices.Compact(slices.Sorted(slices.Values(slices.Concat(a, b))))
		return slices.DeleteFunc(all, func(name string) bool { return slices.Contains(less, name) })
	}
	s.NameReuse, s.CertLifetime = cmp.Or(given.NameReuse, s.NameReuse), cmp.Or(given.CertLifetime, s.CertLifetime)
	s.FlannelExternalIP, s.LocalStoragePath = cmp.Or(given.FlannelExternalIP, s.FlannelExternalIP), cmp.Or(given.LocalStoragePath, s.LocalStoragePath)
	if given.RoutedNetworks != nil {
		s.RoutedNetworks = given.RoutedNetworks
	}
	if given.LoadBalancerPool != nil {
		s.LoadBalancerPool = given.LoadBalancerPool
	}
	s.Guards = s.adjusted(given.Guards)
	s.TLSSANs = union(s.TLSSANs, given.TLSSANs, nil)
	s.Disabled, s.Enabled = union(s.Disabled, given.Disabled, given.Enabled), union(s.Enabled, given.Enabled, given.Disabled)
	return s
}

// Adjust stores the Adjusted settings.
func (s *State) Adjust(given Settings) {
	s.EditCluster(func(c *Cluster) { c.Settings = c.Settings.Adjusted(given) })
}

// Withdraw turns protections on again, each named by the key of the setting that had turned it off.
func (s *State) Withdraw(keys []string) {
	for _, key := range keys {
		s.EditCluster(func(c *Cluster) {
			switch key {
			case "disable-network-policy":
				c.Settings.Disabled = slices.DeleteFunc(slices.Clone(c.Settings.Disabled), func(name string) bool { return name == NetworkPolicy })
			case "routed-networks":
				c.Settings.RoutedNetworks = nil
			default:
				c.BackupSettings = maps.Clone(c.BackupSettings)
				delete(c.BackupSettings, key)
			}
		})
	}
}
