package migrate

import (
	"regexp"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// fate is what becomes of an object. Any but these constants is the name of the component of Muster's that replaces it.
type fate string

const (
	moves fate = "moves"
	// merges is for one that every cluster has, and that people add to.
	merges fate = "merges"
	// remade is for what a controller makes from other objects, and own for what runs the old cluster.
	remade fate = "remade"
	own    fate = "own"
	// unserved is for one whose version Muster does not have, and foreign for a rule that only the old pod network knows.
	unserved fate = "unserved"
	foreign  fate = "foreign"
	skipped  fate = "skipped"

	podNetwork fate = "pod network"
	clusterDNS fate = "cluster DNS"
	proxy      fate = "kube-proxy"
	balancer   fate = "service balancer"
	localPath  fate = "local-path provisioner"
	metrics    fate = "metrics-server"
	ingress    fate = "Traefik"
)

var replacements = []fate{podNetwork, clusterDNS, proxy, balancer, localPath, metrics, ingress}

func (f fate) isReplaced() bool { return slices.Contains(replacements, f) }

// component is how one is known in the old cluster.
type component struct {
	fate fate
	// names holds in kube-system and for objects with no namespace, and so does that of a Helm release.
	names *regexp.Regexp
	// namespaces and groups are the component's alone.
	namespaces, groups []string
}

func named(alternatives string) *regexp.Regexp {
	return regexp.MustCompile(`^(system:|kubeadm:)?(` + alternatives + `)$`)
}

var components = []component{
	{
		podNetwork, named(`(kube-)?flannel(-.*)?|(calico|canal|tigera|cilium|hubble|weave-net|kube-router|kindnet)(-.*)?`),
		[]string{"kube-flannel", "calico-system", "calico-apiserver", "tigera-operator", "cilium-secrets"}, []string{"projectcalico.org", "tigera.io", "cilium.io"},
	},
	{fate: clusterDNS, names: named(`coredns|kube-dns(-upstream)?|(kube-|core)?dns-autoscaler|node-?local-?dns`)},
	{fate: proxy, names: named(`kube-proxy|node-proxier`)},
	{fate: balancer, names: named(`svclb(-.*)?`)},
	{fate: localPath, names: named(`local-path(-provisioner.*|-config)?`), namespaces: []string{"local-path-storage"}},
	{fate: metrics, names: named(`metrics-server([:-].*)?|aggregated-metrics-reader|v1beta1\.metrics\.k8s\.io`)},
}

// distributionsOwn are the names of what kubeadm, k3s and the control plane make for themselves.
var distributionsOwn = named(`kubeadm[:-].*|kubelet-config(-.*)?|bootstrap-token-.*|extension-apiserver-authentication|kube-apiserver-legacy-service-account-token-tracking|` +
	`(system:)?k3s-.*|.*\.node-password\.k3s|kube-apiserver-kubelet-admin|clustercidrs-node|cluster-dns|system-(cluster|node)-critical|helmchart(config)?s\.helm\.cattle\.io`)

// packaged has the manifests that k3s ships, by the name of their Addon.
var packaged = map[string]fate{
	"ccm": own, "rolebindings": own, "runtimes": own, "coredns": clusterDNS, "local-storage": localPath, "traefik": ingress,
	"aggregated-metrics-reader": metrics, "auth-delegator": metrics, "auth-reader": metrics, "resource-reader": metrics,
	"metrics-apiservice": metrics, "metrics-server-deployment": metrics, "metrics-server-service": metrics,
}

const (
	// k3s's controllers mark what they apply with these.
	appliedPrefix = "objectset.rio.cattle.io/"
	appliedByKind = appliedPrefix + "owner-gvk"
	appliedByName = appliedPrefix + "owner-name"
)

func (o object) addon() string {
	if strings.HasSuffix(o.note(appliedByKind), "Kind=Addon") {
		return o.note(appliedByName)
	}
	return ""
}

// release returns the Helm release that has made the object, or of which it is a record.
func (o object) release() (namespace, name string) {
	if o.is("Secret", "ConfigMap") && o.label("owner") == "helm" {
		return o.GetNamespace(), o.label("name")
	}
	return o.note("meta.helm.sh/release-namespace"), o.note("meta.helm.sh/release-name")
}

// judge gives each of a cluster's objects its fate.
type judge struct {
	*index
	skip []string
	// oldRunsOn is set for a move to new machines.
	oldRunsOn bool
	// keepsTraefik is set if k3s's moves as an ordinary release, since Muster's would not do the same.
	keepsTraefik bool
	// packagesTraefik is set if k3s has installed one.
	packagesTraefik bool
	// controllerAccounts are those in kube-system that the API server binds to its own roles.
	controllerAccounts map[string]bool
}

func newJudge(x *index, skip []string) *judge {
	j := &judge{index: x, skip: skip, controllerAccounts: map[string]bool{}}
	for _, binding := range slices.Concat(x.byKind["ClusterRoleBinding"], x.byKind["RoleBinding"]) {
		for _, subject := range parts(binding.Object, "subjects") {
			if isBootstrapped(binding) && subject["kind"] == "ServiceAccount" {
				j.controllerAccounts[text(subject, "name")] = true
			}
		}
	}
	chart, _ := x.get(helmChart, system, "traefik")
	deployment, _ := x.get("Deployment", system, "traefik")
	_, tuned := x.get(helmChartConfig, system, "traefik")
	isSameMajor := slices.ContainsFunc(deployment.containers(), func(c fields) bool { return traefik3.MatchString(text(c, "image")) })
	j.packagesTraefik = chart.addon() == "traefik"
	j.keepsTraefik = j.packagesTraefik && (tuned || !isSameMajor)
	return j
}

var traefik3 = regexp.MustCompile(`:v?3\.`)

func isBootstrapped(o object) bool {
	return o.label("kubernetes.io/bootstrapping") != "" || o.label("kube-aggregator.kubernetes.io/automanaged") != "" || o.note("apf.kubernetes.io/autoupdate-spec") != ""
}

func (j *judge) fateOf(o object) fate {
	line := j.lineage(o)
	for _, one := range slices.Backward(line) {
		// What belongs to a component shares its fate. What a HelmChart or a definition owns may be a user's all the same.
		if f := j.ownFate(one); one.Unstructured == o.Unstructured || f == skipped || f.isReplaced() && !one.is(helmChart) || f == own && one.is(controllers...) {
			return f
		}
	}
	return moves
}

func (j *judge) ownFate(o object) fate {
	namespace, _ := j.get("Namespace", "", o.GetNamespace())
	if o.is("Node", "ServiceCIDR") || isBootstrapped(o) || o.Group == "k3s.cattle.io" || o.is("CustomResourceDefinition") && text(o.Object, "spec", "group") == "k3s.cattle.io" {
		return own
	}
	if f := j.componentOf(o); f != "" {
		return f
	}
	switch {
	case j.isDistributions(o):
		return own
	case slices.Contains(j.skip, o.id()) || slices.Contains(j.skip, "namespace/"+o.GetNamespace()):
		return skipped
	case j.isRemade(o) || o.GetDeletionTimestamp() != nil && !o.is("PersistentVolume", "PersistentVolumeClaim") || namespace.GetDeletionTimestamp() != nil:
		return remade
	case !o.Custom && !stableVersion.MatchString(o.Version):
		return unserved
	case o.is("ServiceAccount") && o.GetName() == "default", o.is("Namespace") && slices.Contains(everyClustersNamespaces, o.GetName()):
		return merges
	}
	return moves
}

var everyClustersNamespaces = []string{metav1.NamespaceDefault, system, metav1.NamespacePublic, "kube-node-lease"}

func (j *judge) componentOf(o object) fate {
	releaseIn, release := o.release()
	if j.packagesTraefik && releaseIn == system && (release == "traefik" || release == "traefik-crd") {
		// The definitions come along in any case, since users' objects need them.
		if j.keepsTraefik || o.is("CustomResourceDefinition") {
			return ""
		}
		return ingress
	}
	if f := packaged[o.addon()]; f != "" && (f != ingress || j.packagesTraefik && !j.keepsTraefik) {
		return f
	}
	if o.is("DaemonSet") && o.label("svccontroller.k3s.cattle.io/svcname") != "" {
		return balancer
	}
	group := o.Group
	if o.is("CustomResourceDefinition", "APIService") {
		group = text(o.Object, "spec", "group")
	}
	for _, c := range components {
		if slices.ContainsFunc(c.groups, func(suffix string) bool { return strings.HasSuffix("."+group, "."+suffix) }) {
			if o.Custom && strings.HasSuffix(o.Kind, "Policy") && !slices.Contains(c.namespaces, o.GetNamespace()) {
				return foreign
			}
			return c.fate
		}
		isInfrastructure := o.GetNamespace() == system || o.GetNamespace() == "" && !o.is("Namespace", "PersistentVolume") && !o.Custom
		if isInfrastructure && c.names.MatchString(o.GetName()) || slices.Contains(c.namespaces, o.GetNamespace()) || o.is("Namespace") && slices.Contains(c.namespaces, o.GetName()) ||
			(releaseIn == system || slices.Contains(c.namespaces, releaseIn)) && c.names.MatchString(release) {
			return c.fate
		}
	}
	return ""
}

func (j *judge) isDistributions(o object) bool {
	switch namespace, name := o.GetNamespace(), o.GetName(); {
	case namespace == helperNamespace, o.is("Namespace") && name == helperNamespace, o.is("ResourceQuota") && name == holdName:
		return true
	case strings.HasSuffix(o.note(appliedByKind), "Kind=HelmChart"), o.is(helmChart) && o.addon() == "traefik", o.is(helmChartConfig) && o.id() == traefikConfig && j.packagesTraefik:
		return true
	case o.is("Pod") && o.note("kubernetes.io/config.mirror") != "":
		return true
	case namespace == metav1.NamespaceDefault:
		return name == "kubernetes" && o.is("Service", "Endpoints", "EndpointSlice")
	case namespace == metav1.NamespacePublic:
		return name == "cluster-info" || strings.HasPrefix(name, "kubeadm:")
	case namespace == system && o.is("ServiceAccount") && j.controllerAccounts[name]:
		return true
	default:
		// A user's own workload may well be called k3s-something.
		return (namespace == system || namespace == "") && !o.Custom && o.podSpec() == nil && !o.is("Namespace", "PersistentVolume") && distributionsOwn.MatchString(name) && o.addon() == ""
	}
}

const traefikConfig = "helmchartconfig.helm.cattle.io/kube-system/traefik"

func (j *judge) isRemade(o object) bool {
	controller := metav1.GetControllerOfNoCopy(o)
	switch o.kind() {
	case "Pod":
		return controller != nil || o.isFinished()
	case "ConfigMap":
		return o.GetName() == "kube-root-ca.crt"
	case "Endpoints":
		service, _ := j.get("Service", o.GetNamespace(), o.GetName())
		return len(part(service.Object, "spec", "selector")) > 0
	case "EndpointSlice":
		return strings.HasSuffix(o.label("endpointslice.kubernetes.io/managed-by"), "-controller.k8s.io")
	case "PersistentVolumeClaim", "ResourceClaim":
		return controller != nil && controller.Kind == "Pod"
	case "PersistentVolume":
		// Its claim is gone, or goes with its pod, and its data with that.
		claim, _ := j.get("PersistentVolumeClaim", text(o.Object, "spec", "claimRef", "namespace"), text(o.Object, "spec", "claimRef", "name"))
		return text(o.Object, "spec", "persistentVolumeReclaimPolicy") == "Delete" && (text(o.Object, "status", "phase") == "Released" || j.isRemade(claim))
	}
	return false
}

// isApplication reports whether a pod is one that must never run in both clusters.
func (j *judge) isApplication(pod object) bool {
	f := j.fateOf(pod)
	return !pod.isFinished() && f != own && !f.isReplaced() && (!j.oldRunsOn || !slices.Contains(j.skip, "namespace/"+pod.GetNamespace()))
}
