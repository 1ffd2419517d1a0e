package migrate

import (
	"cmp"
	"fmt"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"muster/internal/finding"
	"muster/internal/roster"
	"muster/internal/roster/rostertest"
	"muster/internal/testkit"
	"muster/internal/version"
)

// sketched makes a cluster of lines such as "Pod shop/web {spec: {nodeName: one}}". A custom kind has its group, as in
// Widget.example.test, and an object's UID is its name.
func sketched(sketch string) *snapshot {
	s := &snapshot{Server: "https://192.0.2.1:6443", Kubernetes: version.Kubernetes}
	for line := range strings.Lines(strings.TrimSpace(sketch)) {
		words := append(strings.SplitN(strings.TrimSpace(line), " ", 3), "{}")
		kind, group, custom := strings.Cut(words[0], ".")
		kind, inVersion, _ := strings.Cut(kind, "@")
		r := resource{Group: group, Version: cmp.Or(inVersion, "v1"), Name: strings.ToLower(kind) + "s", Kind: kind, Custom: custom}
		item := &unstructured.Unstructured{}
		if err := item.UnmarshalJSON(testkit.Must(yaml.YAMLToJSON([]byte("{apiVersion: " + r.Version + ", kind: " + kind + ", " + words[2][1:])))); err != nil {
			panic(err)
		}
		namespace, name, namespaced := strings.Cut(words[1], "/")
		if !namespaced {
			namespace, name = "", namespace
		}
		item.SetNamespace(namespace)
		item.SetName(name)
		item.SetUID(types.UID(name))
		s.Lists = append(s.Lists, &list{r, []*unstructured.Unstructured{item}})
	}
	return s
}

const (
	ready    = `{status: {conditions: [{type: Ready, status: "True"}]}}`
	twoNodes = "Node one " + ready + "\nNode two " + ready + "\n"
)

var (
	inPlace     = ground{Self: "one"}
	newMachines = ground{NewNodes: []string{"n1", "n2"}}
)

func ownedBy(name string) string {
	return `metadata: {ownerReferences: [{uid: ` + name + `, controller: true}]}`
}

func summaries(p *Plan) string {
	var all []string
	for _, f := range p.Findings {
		all = append(all, fmt.Sprint(f.Severity, ": ", f.Summary))
	}
	return strings.Join(all, "\n")
}

func TestFates(t *testing.T) {
	const around = `
		Namespace closing {metadata: {deletionTimestamp: "2026-01-01T00:00:00Z"}}
		Service shop/selecting {spec: {selector: {app: a}}}
		Deployment shop/web
		DaemonSet kube-system/kube-proxy
		PersistentVolumeClaim shop/scratch {metadata: {ownerReferences: [{kind: Pod, uid: gone, controller: true}]}}
	`
	addon := func(name string) string {
		return `{metadata: {annotations: {` + appliedByKind + `: "k3s.cattle.io/v1, Kind=Addon", ` + appliedByName + `: ` + name + `}}}`
	}
	for line, want := range map[string]fate{
		"Secret shop/password":                              moves,
		"Widget.example.test shop/first":                    moves,
		"Widget@v1alpha1.example.test shop/first":           moves,
		"Pod shop/loner":                                    moves,
		"ReplicaSet shop/web-1 {" + ownedBy("web") + "}":    moves,
		"Endpoints shop/by-hand":                            moves,
		"Deployment kube-system/mine":                       moves,
		"Pod kube-system/k3s-dashboard {spec: {}}":          moves,
		"Deployment shop/coredns":                           moves,
		"Namespace flannel":                                 moves,
		"ConfigMap kube-system/coredns-custom":              moves,
		"ConfigMap default/mine " + addon("mine"):           moves,
		"Secret kube-system/k3s-mine " + addon("mine"):      moves,
		"Namespace default":                                 merges,
		"ServiceAccount shop/default":                       merges,
		"Pod shop/web-1-a {" + ownedBy("web") + "}":         remade,
		"Pod shop/over {status: {phase: Succeeded}}":        remade,
		"Endpoints shop/selecting":                          remade,
		"ConfigMap shop/kube-root-ca.crt":                   remade,
		"Secret closing/any":                                remade,
		"Node one":                                          own,
		"Service default/kubernetes":                        own,
		"Secret kube-system/one.node-password.k3s":          own,
		"Secret kube-system/bootstrap-token-abcdef":         own,
		"ClusterRoleBinding kubeadm:cluster-admins":         own,
		"Addon.k3s.cattle.io kube-system/mine":              own,
		"ResourceQuota shop/" + holdName:                    own,
		"Deployment kube-system/coredns":                    clusterDNS,
		"StorageClass local-path " + addon("local-storage"): localPath,
		"DaemonSet kube-flannel/anything":                   podNetwork,
		"IPPool.crd.projectcalico.org pool":                 podNetwork,
		"Pod kube-system/p {" + ownedBy("kube-proxy") + "}": proxy,
		"CiliumNetworkPolicy.cilium.io shop/rule":           foreign,
		"PodSecurityPolicy@v1beta1 strict":                  unserved,
		"Secret shop/unwanted":                              skipped,
		"Secret junk/any":                                   skipped,
		"PersistentVolume kept {status: {phase: Released}}": moves,
		"PersistentVolume v {spec: {persistentVolumeReclaimPolicy: Delete, claimRef: {namespace: shop, name: scratch}}}": remade,
	} {
		x := sketched(around + line).index()
		if got := newJudge(x, []string{"secret/shop/unwanted", "namespace/junk"}).fateOf(x.all[len(x.all)-1]); got != want {
			t.Errorf("%s: got %q, want %q", line, got, want)
		}
	}
}

func TestPairingOfNodes(t *testing.T) {
	for _, c := range []struct {
		newNodes string
		given    map[string]string
		want     string
	}{
		{"n1", nil, "[{one n1} {two n1}]"},
		{"n1 n2 n3", nil, "[{one n1} {two n2}]"},
		{"a one", nil, "[{one one} {two a}]"},
		{"n1 n2", map[string]string{"one": "n2"}, "[{one n2} {two n1}]"},
		{"n1 n2", map[string]string{"three": "n2"}, "does not pair"},
		{"n1 n2", map[string]string{"one": "n9"}, "does not pair"},
		{"", nil, "too few nodes"},
	} {
		p := makePlan("m", sketched(twoNodes), ground{NewNodes: strings.Fields(c.newNodes)}, Options{Nodes: c.given})
		testkit.Contains(t, cmp.Or(summaries(p), fmt.Sprint(p.Nodes)), c.want)
	}
}

func mounting(path string) string { return `volumes: [{hostPath: {path: ` + path + `}}]` }

func TestWhichFoldersAreCopied(t *testing.T) {
	volume := func(path, provisioner string) string {
		return `PersistentVolume v {metadata: {annotations: {` + provisionedBy + `: "` + provisioner + `"}}, spec: {hostPath: {path: ` + path + `}, claimRef: {namespace: shop, name: data},` +
			` nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: ` + hostnameLabel + `, operator: In, values: [two]}]}]}}}}`
	}
	pod := func(name, node, path string) string {
		return "Pod shop/" + name + " {spec: {nodeName: " + node + ", " + mounting(path) + "}}\n"
	}
	const storage = "/var/lib/muster/storage/pvc-"
	for _, c := range []struct {
		sketch string
		on     ground
		want   string
	}{
		{volume("/opt/v", "rancher.io/local-path"), inPlace, "two:/opt/v two:" + storage},
		{volume("/opt/v", "rancher.io/local-path"), newMachines, "two:/opt/v n2:" + storage},
		{volume("/var/lib/rancher/k3s/storage/v", ""), inPlace, "two:/var/lib/rancher/k3s/storage/v two:" + storage},
		{volume("/srv/v", ""), inPlace, ""},
		{volume("/srv/v", ""), newMachines, "two:/srv/v n2:/srv/v"},
		{pod("p", "one", "/srv/a") + pod("q", "one", "/srv/a/b/"), newMachines, "one:/srv/a n1:/srv/a"},
		{pod("p", "one", "/") + pod("q", "one", "/var") + pod("s", "one", "/srv/../run/x"), newMachines, ""},
		{pod("p", "one", "/etc/shop"), newMachines, "one:/etc/shop n1:/etc/shop"},
		{pod("p", "one", "/var/log/shop"), newMachines, "one:/var/log/shop n1:/var/log/shop"},
		{volume("/usr/local/data", ""), newMachines, "two:/usr/local/data n2:/usr/local/data"},
		{volume("/tmp", ""), newMachines, "two:/tmp n2:/tmp"},
		{volume("/var/log", ""), newMachines, "warning: the volume v is /var/log, which is the system's own"},
		{pod("p", "one", "/etc/rancher/k3s"), inPlace, "warning: pods mount the old distribution's own folders"},
		{pod("r", "one", "/etc/ssl"), newMachines, "warning: pods mount /etc/ssl, which lie in the system's own folders and are not copied"},
		{pod("p", "one", "/srv/a") + pod("q", "two", "/srv/a"), ground{NewNodes: []string{"n1"}}, "error: /srv/a is on both one and two"},
		{pod("p", "one", "/var/lib/rancher/k3s/x"), inPlace, "warning: pods mount the old distribution's own folders"},
		{pod("p", "one", "/var/lib/kubelet/mine"), inPlace, "error: pods in shop mount /var/lib/kubelet/mine"},
		{pod("p", "one", "/var/lib/kubelet/plugins/driver") + pod("q", "one", "/var/lib/kubelet"), inPlace, ""},
		{pod("p", "two", "/opt/v/logs") + volume("/opt/v", "rancher.io/local-path"), inPlace, "error: pod/shop/p mounts shop/data by its path"},
		{"PersistentVolume v {spec: {hostPath: {path: /srv/v}}}", newMachines, "warning: the data of the volume v is not copied"},
		{"PersistentVolume v {spec: {nfs: {path: /v}}}", newMachines, "warning: the volumes v move without their data"},
	} {
		p := makePlan("m", sketched(twoNodes+c.sketch), c.on, Options{})
		var copies []string
		for _, v := range only(p.Volumes, func(v *Volume) bool { return v.Copied }) {
			copies = append(copies, v.Node+":"+v.Path+" "+v.To+":"+v.Destination)
		}
		if got := cmp.Or(summaries(p), strings.Join(copies, ", ")); !strings.HasPrefix(got, c.want) || len(copies) > 1 || c.want == "" && got != "" {
			t.Errorf("%s: got %q, want %q", c.sketch, got, c.want)
		}
	}
}

func TestWhatAPlanNames(t *testing.T) {
	for sketch, want := range map[string]string{
		"Node three\nPod shop/p {spec: {nodeName: three}}": "error: the old node three is not ready",
		"Node three":                              "",
		"PodSecurityPolicy@v1beta1 strict":        "warning: Muster does not serve v1beta1, so podsecuritypolicy/strict cannot move",
		"CiliumNetworkPolicy.cilium.io shop/rule": "traffic that they forbid will pass",
		"Job shop/busy":                           "job/shop/busy are not finished",
		`ConfigMap kube-system/coredns {data: {Corefile: ".:53 { forward . 192.0.2.53 }"}}`:       "Corefile has rules of its own",
		`ConfigMap kube-system/coredns {data: {Corefile: ".:53 { forward . /etc/resolv.conf }"}}`: "",
	} {
		if got := summaries(makePlan("m", sketched(twoNodes+sketch), inPlace, Options{})); !strings.Contains(got, want) || want == "" && got != "" {
			t.Errorf("%s: got %q, want %q", sketch, got, want)
		}
	}
	newer := sketched(twoNodes)
	newer.Kubernetes = "v1.999.0"
	testkit.Contains(t, summaries(makePlan("m", newer, inPlace, Options{})), "error: the old cluster has Kubernetes v1.999.0")
	for _, word := range []string{"pvc/shop/data", "node/one", "/no/such"} {
		testkit.Contains(t, summaries(makePlan("m", sketched(twoNodes), newMachines, Options{Skip: []string{word}})), "error: --skip")
	}
}

func TestNoProtectionOrFolderIsLostUnsaid(t *testing.T) {
	const rule, pod = "CiliumNetworkPolicy.cilium.io shop/rule", "Pod shop/p {spec: {nodeName: one, volumes: [{emptyDir: {}}, {hostPath: {path: /etc/ssl}}]}}"
	testkit.Contains(t, summaries(makePlan("m", sketched(twoNodes+rule), inPlace, Options{})), "error: only the old pod network")
	testkit.Equal(t, summaries(makePlan("m", sketched(twoNodes+rule), inPlace, Options{Skip: []string{"ciliumnetworkpolicy.cilium.io/shop/rule"}})), "")
	testkit.Contains(t, summaries(makePlan("m", sketched(twoNodes+pod), newMachines, Options{})), "pod/shop/p have in emptyDir", "pods mount /etc/ssl")
	testkit.Equal(t, len(makePlan("m", sketched(twoNodes+pod), newMachines, Options{}).Volumes), 0)
	testkit.Omits(t, summaries(makePlan("m", sketched(twoNodes+pod), inPlace, Options{})), "/etc/ssl")
}

func TestOnlyAWholeNamespaceRunsOnInTheOldCluster(t *testing.T) {
	old, options := sketched(twoNodes+"Namespace stays\nPod stays/p\nPod shop/p"), Options{Skip: []string{"namespace/stays", "pod/shop/p"}}
	for want, on := range map[string]ground{"[pod/shop/p]": newMachines, "[pod/stays/p pod/shop/p]": inPlace} {
		p := makePlan("m", old, on, options)
		testkit.Equal(t, fmt.Sprint(ids(only(p.old.byKind["Pod"], p.judge.isApplication))), want)
	}
}

func TestMountInsideAVolumeIsRefused(t *testing.T) {
	for mount, refused := range map[string]bool{`/srv/my\040data/sub`: true, `/srv/my\040data`: false, `/srv/my\040data2/sub`: false} {
		f := checkMounts(&Volume{Path: "/srv/my data"}, "/srv/my data\n36 35 0:40 / "+mount+" rw - tmpfs none rw")
		if testkit.Equal(t, f != nil, refused); refused {
			testkit.Contains(t, f.Fix, "--skip '/srv/my data'")
		}
	}
}

func TestFitWithAnExistingCluster(t *testing.T) {
	const old = twoNodes + `Namespace kube-system
		Namespace shop
		Secret shop/password
		Service shop/web {spec: {clusterIP: 10.96.0.20, ports: [{nodePort: 30080}]}}`
	for _, c := range []struct {
		theirs, serviceRange string
		options              Options
		want                 finding.Code
	}{
		{"Namespace shop", "10.96.0.0/12", Options{}, ""},
		{"Namespace kube-system", "10.96.0.0/12", Options{}, finding.ConfigInvalid},
		{"Secret shop/password", "10.96.0.0/12", Options{}, finding.MigrationBlocked},
		{"Secret shop/password", "10.96.0.0/12", Options{Skip: []string{"secret/shop/password"}}, ""},
		{"Secret shop/password {metadata: {annotations: {" + movedNote + ": m}}}", "10.96.0.0/12", Options{}, ""},
		{"Service a/b {spec: {clusterIP: 10.96.0.20}}", "10.96.0.0/12", Options{}, finding.MigrationBlocked},
		{"Service a/b {spec: {ports: [{nodePort: 30080}]}}", "10.96.0.0/12", Options{NewServiceAddresses: true}, finding.MigrationBlocked},
		{"Namespace shop", "10.43.0.0/16", Options{}, finding.SettingConflict},
		{"Namespace shop", "10.43.0.0/16", Options{NewServiceAddresses: true}, ""},
	} {
		p := makePlan("m", sketched(old), newMachines, c.options)
		p.checkFit(sketched(c.theirs).index(), roster.Settings{ClusterDomain: "cluster.local", ServiceCIDRs: rostertest.Prefixes(c.serviceRange)})
		testkit.Code(t, finding.Join(finding.Errors(p.Findings)), c.want)
	}
}
