package config

import (
	"slices"
	"strings"
)

// k3sSettings declares what k3s has and Muster does not, so that a file carried
// over is answered by name. A value that asks for what Muster does anyway passes.
func k3sSettings() []*setting {
	known := []*setting{
		{key: "flannel-backend", serverOnly: true, apply: only("Muster's pod network is VXLAN", "vxlan")},
		{key: "disable", shape: list, serverOnly: true, apply: only("Muster always runs cluster DNS, and has no manifests to turn off",
			"traefik", "servicelb", "local-storage", "metrics-server", "runtimes")},
	}
	fixed := func(value bool, reason string, keys ...string) {
		for _, key := range keys {
			known = append(known, &setting{key: key, shape: toggle, apply: always(value, reason)})
		}
	}
	fixed(true, "Secrets are always encrypted at rest", "secrets-encryption")
	fixed(true, "Muster does not enforce network policies", "disable-network-policy")
	fixed(true, "Muster has no such controller", "disable-cloud-controller", "disable-helm-controller")
	fixed(true, "Muster takes no etcd snapshots", "etcd-disable-snapshots")
	fixed(false, "every server runs the whole control plane",
		"disable-etcd", "disable-apiserver", "disable-controller-manager", "disable-scheduler")
	fixed(false, "every node with a kubelet runs kube-proxy", "disable-kube-proxy")
	fixed(false, "Muster runs its own containerd, as root", "docker", "rootless")
	fixed(false, "Muster has no such feature",
		"selinux", "etcd-s3", "etcd-s3-insecure", "etcd-s3-skip-ssl-verify", "etcd-snapshot-compress", "etcd-expose-metrics",
		"flannel-external-ip", "embedded-registry", "enable-pprof", "supervisor-metrics", "disable-default-registry-endpoint")

	lacking := func(form shape, instead string, keys ...string) {
		for _, key := range keys {
			known = append(known, &setting{key: key, shape: form, private: true, apply: func(*Config, string) error {
				return advise(instead, "this is a k3s setting that Muster does not have")
			}})
		}
	}
	lacking(list, "use node-ip to choose this node's address, and tls-san for another address of the API",
		"node-external-ip", "advertise-address", "advertise-port", "flannel-iface", "node-internal-dns", "node-external-dns")
	lacking(list, "remove it: Muster keeps its data in its own etcd",
		"datastore-endpoint", "datastore-cafile", "datastore-certfile", "datastore-keyfile")
	lacking(list, "remove it: Muster runs its own containerd, and imports the archives in the data directory's images folder",
		"container-runtime-endpoint", "image-service-endpoint", "private-registry", "system-default-registry", "pause-image", "default-runtime")
	lacking(list, "use kube-apiserver-arg with service-node-port-range=FIRST-LAST", "service-node-port-range")
	lacking(toggle, "use kubelet-arg with protect-kernel-defaults=true", "protect-kernel-defaults")
	lacking(toggle, "remove it", "prefer-bundled-bin", "flannel-ipv6-masq", "tls-san-security")
	lacking(list, "remove it",
		"etcd-snapshot-schedule-cron", "etcd-snapshot-retention", "etcd-snapshot-dir", "etcd-snapshot-name",
		"etcd-s3-endpoint", "etcd-s3-endpoint-ca", "etcd-s3-bucket", "etcd-s3-region", "etcd-s3-folder", "etcd-s3-access-key", "etcd-s3-secret-key",
		"flannel-conf", "flannel-cni-conf", "egress-selector-mode", "lb-server-port", "default-local-storage-path", "servicelb-namespace",
		"kube-cloud-controller-manager-arg", "vpn-auth", "vpn-auth-file")

	for _, s := range known {
		s.k3sOnly = true
	}
	return known
}

func always(fixed bool, reason string) func(*Config, string) error {
	return func(_ *Config, text string) error {
		value, err := parseBool(text)
		if err == nil && value != fixed {
			return advise("remove it", "Muster takes this k3s setting only as %t, because %s", fixed, reason)
		}
		return err
	}
}

func only(reason string, accepted ...string) func(*Config, string) error {
	return func(_ *Config, text string) error {
		if !slices.Contains(accepted, strings.ToLower(text)) {
			return advise("remove it", "Muster takes this k3s setting only as %s, because %s", strings.Join(accepted, ", "), reason)
		}
		return nil
	}
}
