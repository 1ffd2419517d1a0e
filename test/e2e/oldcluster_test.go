//go:build e2e && long

package e2e

import (
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"

	"muster/internal/lab"
	"muster/internal/lab/cluster"
	"muster/internal/testkit"
	"muster/test/chart"
	"muster/test/harness"
	"muster/test/peer"
	"muster/test/workload/image"
)

var (
	//go:embed testdata/shop.yaml
	shopManifest string
	//go:embed testdata/k3s.yaml
	k3sManifest string
)

// oldCluster is a real kubeadm cluster, with applications.
type oldCluster struct {
	c     *harness.Cluster
	hosts []*harness.Host
	// storage is the folder of its provisioned volumes, and facts are what must be the same on either side.
	storage, facts string
	entries        int
}

const k3sShim = "/var/lib/rancher/k3s/data/0a1b/bin/containerd-shim-runc-v2"

func startOldCluster(t *testing.T, storage string, names ...string) *oldCluster {
	o := &oldCluster{c: harness.StartExactly(t, lab.IPv4), storage: storage}
	c := o.c
	kubeadm := &peer.Kubeadm{Programs: harness.Built(t, "build/peer", "long-test-inputs"), Packed: harness.Built(t, "build/"+runtime.GOARCH, "build"), Scratch: t.TempDir()}
	for i, name := range names {
		h, role := c.Host(name), cluster.Agent
		if i == 0 {
			role = cluster.Server
		}
		c.Must(errors.Join(kubeadm.Furnish(context.Background(), h.Lab, role, harness.Workload(t)),
			h.Lab.CopyIn(harness.Built(t, "build/stock/containerd/usr/bin/ctr", "long-test-inputs"), "/usr/local/bin/ctr")))
		service := "kubelet"
		if o.hosts = append(o.hosts, h); o.isK3s() {
			service = "k3s"
			h.Shell(`mkdir -p "$(dirname "$1")"; mv /usr/local/bin/containerd-shim-runc-v2 "$1"; ln -s "$1" /usr/local/bin/`, k3sShim)
		}
		c.Must(peer.AddService(h.Lab, service))
		if i == 0 {
			addHelm(t, c, h)
			c.Must(kubeadm.StartServer(h.Lab))
		} else {
			join, err := kubeadm.PrepareJoin(context.Background(), role, h.Lab, o.hosts[0].Lab)
			c.Must(errors.Join(err, join()))
		}
		c.Within(2*harness.Patience, name+" is a node of kubeadm's", func() error {
			c.Must(kubeadm.Failure(h.Lab))
			return o.side().try("wait", "--for=condition=Ready", "node/"+name).Err()
		})
	}
	o.deploy()
	return o
}

func (o *oldCluster) isK3s() bool { return strings.Contains(o.storage, "k3s") }

// side is the administrator's way into one of the clusters.
type side struct {
	c          *harness.Cluster
	on         *harness.Host
	program    []string
	kubeconfig string
}

func (o *oldCluster) side() side { return side{o.c, o.hosts[0], []string{"kubectl"}, peer.AdminConf} }

func newSide(c *harness.Cluster, server *harness.Host) side {
	server.Installed(cluster.Server)
	return side{c, server, []string{"muster", "kubectl"}, "/etc/muster/kubeconfig"}
}

func (s side) try(args ...string) harness.Result {
	return s.on.Run(slices.Concat(s.program, []string{"--kubeconfig", s.kubeconfig}, args)...)
}

func (s side) kubectl(args ...string) string {
	result := s.try(args...)
	s.c.Must(result.Err())
	return strings.TrimSpace(result.Stdout)
}

// apply waits for the definitions and the webhooks that a manifest needs.
func (s side) apply(manifest string) {
	s.on.WriteFile("/root/manifest.yaml", manifest, 0o600)
	s.c.Eventually("the manifest applies", func() error { return s.try("apply", "-f", "/root/manifest.yaml").Err() })
}

func (s side) helm(args ...string) {
	s.on.Output(append([]string{"/root/helm", "--kubeconfig", s.kubeconfig}, args...)...)
}

func addHelm(t *testing.T, c *harness.Cluster, h *harness.Host) {
	c.Must(h.Lab.CopyIn(harness.Stock(t, "helm"), "/root/helm"))
	web := chart.Greeter("1.0.0")
	h.WriteFile("/root/greeter.tgz", string(web.Archive()), 0o600)
	web.Templates["web.yaml"] = `{apiVersion: apps/v1, kind: Deployment, metadata: {name: web}, spec: {selector: {matchLabels: {app: web}}, template: {metadata: {labels: {app: web}},
  spec: {containers: [{name: c, image: "` + image.Name + `", env: [{name: GREETING, value: "{{ .Values.greeting }}"}]}]}}}}`
	h.WriteFile("/root/web.tgz", string(web.Archive()), 0o600)
}

func (o *oldCluster) last() *harness.Host { return o.hosts[len(o.hosts)-1] }

func (o *oldCluster) volume() string {
	return o.storage + "/pvc-6f1c0a52-3b0e-4d6c-9a41-0c7d5e2b8f13_shop_data-ledger-0"
}

func (o *oldCluster) deploy() {
	old, node := o.side(), o.last()
	certificate, key := selfSigned(o.c, "operator.widgets.svc")
	node.Shell(`mkdir -p -m 777 "$1"; cd "$1"; echo odd >'a "name" -x'; chown 1234:4321 a*; chmod 2640 a*; ln a* twin; ln -s /etc/shadow link; truncate -s 40M holes`, o.volume())
	for manifest := range strings.SplitSeq(shopManifest, "\n---\n") {
		old.apply(strings.NewReplacer("IMAGE", image.Name, "CERTIFICATE", certificate, "KEY", key, "NODE", node.Name, "STORAGE", o.storage).Replace(manifest))
	}
	old.helm("install", "web", "/root/web.tgz", "--namespace", "shop", "--set", "greeting=first")
	old.helm("upgrade", "web", "/root/web.tgz", "--namespace", "shop", "--set", "greeting=second", "--wait")
	old.kubectl("label", "node", node.Name, "disk=ssd", "node-role.kubernetes.io/worker=")
	old.kubectl("taint", "node", node.Name, "slow=yes:PreferNoSchedule")
	old.kubectl("-n", "shop", "wait", "--for=condition=Complete", "job/invoice", "--timeout=100s")
	old.kubectl("-n", "shop", "wait", "--for=condition=Failed", "job/doomed", "--timeout=100s")
	o.entries = o.write(node)
	old.kubectl("wait", "--for=condition=Ready", "pod/loner", "--timeout=100s")
	o.facts = old.facts()
}

// write adds an entry to the ledger by its node port, and returns the entry's number.
func (o *oldCluster) write(through *harness.Host) (entry int) {
	o.c.Eventually("the ledger answers", func() error {
		page, err := through.Get("http://" + netip.AddrPortFrom(through.Addresses()[0], 30090).String())
		entry, _ = strconv.Atoi(strings.TrimSpace(page))
		return err
	})
	return entry
}

func (s side) facts() string {
	return strings.Join([]string{
		s.kubectl("-n", "shop", "get", "service/ledger", "secret/first", "serviceaccount/default", "cronjob/leap", "-o",
			"jsonpath={range .items[*]}{.spec.clusterIP} {.spec.ports[0].nodePort} {.data.password} {.imagePullSecrets} {.spec.suspend}\n{end}"),
		s.kubectl("-n", "shop", "get", "widgets.v1.example.test", "first", "-o", "jsonpath={.spec.size} {.status.passwords} {.metadata.finalizers}"),
		s.kubectl("-n", "shop", "get", "jobs", "-o", "jsonpath={range .items[*]}{.metadata.name} {.spec.suspend} {.status.succeeded} {.status.failed} {.status.completionTime}\n{end}"),
		s.kubectl("-n", "shop", "get", "replicasets,controllerrevisions", "-o", "name"),
		s.kubectl("get", "namespace", "shop", "-o", "jsonpath={.metadata.labels.team}"),
	}, "\n")
}

func (o *oldCluster) wantStopped(t *testing.T) {
	t.Helper()
	for _, h := range o.hosts {
		testkit.Omits(t, h.Shell("ps -eo args"), "workload ledger", "workload operator")
	}
}

// wantMoved wants all of the shop at work in Muster, with the ledger's data on the node.
func (o *oldCluster) wantMoved(t *testing.T, moved side, node *harness.Host) {
	t.Helper()
	testkit.Equal(t, o.write(node), o.entries+1)
	testkit.Equal(t, moved.facts(), o.facts)
	testkit.Equal(t, node.ReadFile("/srv/invoices/log"), "sent\n")
	testkit.Equal(t, moved.kubectl("-n", "shop", "get", "pods", "-l", "job-name", "-o", "name"), "")
	testkit.Equal(t, moved.kubectl("-n", "shop", "get", "secret/first", "-o", "jsonpath={.metadata.ownerReferences[*].uid}"),
		moved.kubectl("-n", "shop", "get", "widgets.v2.example.test", "first", "-o", "jsonpath={.metadata.uid}"))
	testkit.Equal(t, moved.kubectl("-n", "shop", "get", "pod/ledger-0", "-o", "jsonpath={.metadata.labels.admitted} {.spec.nodeName}"), "yes "+node.Name)
	testkit.Equal(t, moved.kubectl("-n", "shop", "exec", "ledger-0", "--", "sh", "-c", `cd /data; stat -c '%u %g %a %h' a*; readlink link; du -k holes`), "1234 4321 2640 2\n/etc/shadow\n0\tholes")
	wantOutput(t, moved.try("-n", "shop", "patch", "widget/first", "--type=merge", "-p", `{"spec": {"size": 0}}`), false, "a widget needs a size")
	moved.kubectl("wait", "--for=condition=Ready", "pod/loner", "--timeout=100s")
	testkit.Contains(t, moved.kubectl("get", "node", node.Name, "-o", "jsonpath={.metadata.labels} {.spec.taints}"), `"disk":"ssd"`, "node-role.kubernetes.io/worker", `"slow"`)
	token := moved.kubectl("-n", "widgets", "get", "secret/operator-token", "-o", "go-template={{.data.token | base64decode}}")
	moved.on.WriteFile("/root/review.json", testkit.JSON(image.Object{"apiVersion": "authentication.k8s.io/v1", "kind": "TokenReview", "spec": image.Object{"token": token}}), 0o600)
	testkit.Equal(t, moved.kubectl("create", "-f", "/root/review.json", "-o", "jsonpath={.status.user.username}"), "system:serviceaccount:widgets:operator")
	testkit.Omits(t, moved.kubectl("get", "namespaces,resourcequotas,daemonsets,deployments,configmaps,clusterrolebindings", "-A", "-o", "name"), "resourcequota/", "flannel", "kube-proxy", "kubeadm", "system:coredns", "apps/coredns")

	moved.helm("upgrade", "web", "/root/web.tgz", "--namespace", "shop", "--set", "greeting=third", "--wait")
	testkit.Equal(t, moved.kubectl("-n", "shop", "get", "configmap/web", "-o", "jsonpath={.data.greeting} {.data.revision}"), "third 3")
	var listed struct {
		Volumes []struct{ Claim, Node string }
	}
	testkit.OK(t, json.Unmarshal([]byte(moved.on.Output("muster", "volume", "list", "-o", "json")), &listed))
	testkit.Equal(t, fmt.Sprint(listed.Volumes), "[{shop/data-ledger-0 "+node.Name+"}]")
}

// wantBack wants the old cluster at work on its data as it was.
func (o *oldCluster) wantBack(t *testing.T) {
	t.Helper()
	old := o.side()
	testkit.Equal(t, o.write(o.last()), o.entries+1)
	o.entries++
	testkit.Equal(t, old.facts(), o.facts)
	testkit.Equal(t, o.last().ReadFile("/srv/invoices/log"), "sent\n")
	old.kubectl("wait", "--for=condition=Ready", "pod/loner", "--timeout=100s")
	old.kubectl("-n", "shop", "rollout", "status", "deployment/web", "--timeout=100s")
	testkit.Equal(t, old.kubectl("get", "resourcequotas", "-A", "-o", "name"), "")
	testkit.Omits(t, old.kubectl("get", "all", "-A", "-o", "yaml"), "muster/held")
}
