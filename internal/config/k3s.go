package config

import "strings"

// k3sSettings declares what k3s has and Muster does not, so that a file carried
// over is answered by name. A value that asks for what Muster does anyway passes.
func k3sSettings() []*setting {
	var known []*setting
	fixed := func(value bool, reason, instead string, keys ...string) {
		for _, key := range keys {
			known = append(known, &setting{key: key, shape: toggle, apply: always(value, reason, instead)})
		}
	}
	fixed(true, "Secrets are always encrypted at rest", "remove it", "secrets-encryption")
	fixed(true, "Muster has no such controller", "remove it", "disable-cloud-controller")
	fixed(false, "Muster runs its own containerd, as root", "remove it", "docker", "rootless")
	fixed(false, "Muster shares images with no registry of its own", "remove it, and import on a server what no registry has", "embedded-registry")
	fixed(false, "Muster has no such feature", "remove it", "enable-pprof", "disable-default-registry-endpoint", "disable-apiserver-lb", "kine-tls")
	fixed(false, "its own figures have a port of their own", "set metrics-address to IP:PORT", "supervisor-metrics")
	fixed(false, "etcd's figures are served to tokens that may read them", "remove it, and scrape the Service muster-kube-etcd; for an open port, use etcd-arg with listen-metrics-urls=http://IP:2381", "etcd-expose-metrics")
	fixed(false, "a setting would do that at every start", "remove it, and see recover and backup restore in --help", "cluster-reset")

	// What Muster does instead harms nobody who asked for one of these.
	needless := func(form shape, check func(string) error, keys ...string) {
		for _, key := range keys {
			known = append(known, &setting{key: key, shape: form, apply: func(_ *Config, text string) error { return check(text) }})
		}
	}
	needless(toggle, func(text string) error { _, err := ParseSwitch(text); return err }, "etcd-snapshot-compress", "alsologtostderr")
	needless(single, func(string) error { return nil }, "etcd-snapshot-reconcile-interval", "etcd-s3-timeout", "helm-job-image", "secrets-encryption-provider")
	only := func(value, instead string) func(string) error {
		return func(text string) error {
			if strings.EqualFold(text, value) {
				return nil
			}
			return advise(instead, "Muster takes this k3s setting only as %s", value)
		}
	}
	needless(single, only("auto", "remove it: Muster names the bucket in the path, unless the endpoint is one that wants it in the host name"), "etcd-s3-bucket-lookup-type")

	lacking := func(form shape, instead string, keys ...string) {
		for _, key := range keys {
			known = append(known, &setting{key: key, shape: form, private: true, apply: func(*Config, string) error {
				return advise(instead, "this is a k3s setting that Muster does not have")
			}})
		}
	}
	lacking(list, "use node-ip to choose this node's address, and tls-san for another address of the API",
		"advertise-port", "node-internal-dns", "node-external-dns")
	lacking(list, "use https-listen-port and bind-address: the API and joins share one port", "apiserver-port", "apiserver-bind-address", "supervisor-port")
	lacking(list, "remove it: Muster keeps its data in its own etcd",
		"datastore-endpoint", "datastore-cafile", "datastore-certfile", "datastore-keyfile")
	lacking(list, "remove it: Muster needs no image of its own, and registries.yaml sets mirrors", "system-default-registry", "airgap-extra-registry")
	lacking(list, "use kubelet-arg with image-service-endpoint=SOCKET", "image-service-endpoint")
	lacking(list, "use kubelet-arg with image-credential-provider-bin-dir=DIR and image-credential-provider-config=FILE",
		"image-credential-provider-bin-dir", "image-credential-provider-config")
	lacking(list, "use kube-apiserver-arg with service-node-port-range=FIRST-LAST", "service-node-port-range")
	lacking(list, "use kube-controller-manager-arg", "kube-controller-arg")
	lacking(list, "give the etcd-s3 settings themselves, once: the cluster stores them, with the keys encrypted", "etcd-s3-config-secret")
	lacking(list, "remove it, and see backup restore in --help", "cluster-reset-restore-path")
	lacking(list, "use debug, or a component's own argument, such as kubelet-arg with v=2", "v", "vmodule")
	lacking(list, "remove it: each component has a log in the data directory", "log")
	lacking(toggle, "use kubelet-arg with protect-kernel-defaults=true", "protect-kernel-defaults")
	lacking(toggle, "remove it", "prefer-bundled-bin", "flannel-ipv6-masq", "tls-san-security")
	lacking(list, "remove it",
		"etcd-snapshot-name", "etcd-s3-proxy", "flannel-conf", "flannel-cni-conf", "egress-selector-mode", "lb-server-port", "servicelb-namespace",
		"kube-cloud-controller-manager-arg", "kube-cloud-controller-arg", "vpn-auth", "vpn-auth-file")

	for _, s := range known {
		s.k3sOnly = true
	}
	return known
}

func always(fixed bool, reason, instead string) func(*Config, string) error {
	return func(_ *Config, text string) error {
		value, err := ParseSwitch(text)
		if err == nil && value != fixed {
			return advise(instead, "Muster takes this k3s setting only as %t, because %s", fixed, reason)
		}
		return err
	}
}
