//go:build e2e && long

package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"muster/internal/finding"
	"muster/internal/lab"
	"muster/internal/lab/cluster"
	"muster/internal/migrate"
	"muster/internal/testkit"
	"muster/test/chart"
	"muster/test/harness"
	"muster/test/peer"
	"muster/test/workload/image"
)

const migrationJournal = migrate.Folder + "/progress.json"

func migrateOn(h *harness.Host, args ...string) harness.Result {
	return h.RunWith(harness.Input{Patience: 3 * harness.Patience}, slices.Concat([]string{"muster", "migrate"}, args, []string{"--timeout", harness.Patience.String()})...)
}

func planOn(t *testing.T, h *harness.Host, args ...string) (plan migrate.Plan) {
	t.Helper()
	result := migrateOn(h, append([]string{"plan", "--output", "json"}, args...)...)
	testkit.OK(t, errors.Join(result.Err(), json.Unmarshal([]byte(result.Stdout), &plan)))
	testkit.Omits(t, result.Output(), "PRIVATE KEY")
	return plan
}

// killAtEachStep runs the command again and again, and each time kills it once its journal has got one step further.
func killAtEachStep(h *harness.Host, steps string, args ...string) {
	const script = `step=$1 later=$2; shift 2; "$@" >>/var/log/migrate.log 2>&1 &
		until grep -Eqs "\"step\": \"($later)\"" ` + migrationJournal + `; do kill -0 $! || { cat /var/log/migrate.log >&2; exit 1; }; sleep 0.01; done
		kill -9 $! || :; wait $! || :`
	all := strings.Fields("begun stopping stopped copied retiring kept-aside retired installed loading loaded releasing done")
	for step := range strings.FieldsSeq(steps) {
		h.Shell(script, slices.Concat([]string{step, strings.Join(all[slices.Index(all, step):], "|"), "muster", "migrate", "run", "--yes"}, args)...)
	}
}

func TestKubeadmMovesToNewMachinesAndBack(t *testing.T) {
	o := startOldCluster(t, "/opt/local-path-provisioner", "old1", "old2")
	c, old := o.c, o.side()
	s1, a1 := c.Host("s1"), c.Host("a1")
	addHelm(t, c, s1)
	const from = "/root/old.conf"
	admin := old.on.ReadFile(peer.AdminConf)
	s1.WriteFile(from, admin, 0o600)
	refused := func(code finding.Code, mention string, args ...string) {
		t.Helper()
		wantOutput(t, migrateOn(s1, append([]string{"run", "--yes"}, args...)...), false, string(code), mention)
		testkit.Equal(t, o.write(o.last()), o.entries+1)
		o.entries++
	}

	s1.WriteFile("/root/closed.conf", strings.ReplaceAll(admin, ":6443", ":6"), 0o600)
	s1.WriteFile("/root/weak.conf", old.on.Output("kubeadm", "kubeconfig", "user", "--client-name", "viewer"), 0o600)
	refused(finding.ConfigInvalid, "--from")
	refused(finding.ConfigInvalid, "cannot be used", "--from", "/etc/hosts")
	refused(finding.MigrationBlocked, "does not answer", "--from", "/root/closed.conf")
	refused(finding.NotAllowed, "not an administrator", "--from", "/root/weak.conf")

	plan := planOn(t, s1, "--from", from)
	testkit.Contains(t, testkit.JSON(plan), `{"kind":"Widget.example.test","count":1}`, "daemonset/kube-system/flannel", "deployment/kube-system/coredns", `"claim":"shop/data-ledger-0"`, "/srv/invoices")
	if s1.Has(migrate.Folder) || s1.Has("/var/lib/muster") {
		t.Error("the plan has written something")
	}
	install := []string{"install", "server"}
	for _, setting := range plan.Settings {
		install = append(install, "--"+setting.Key, strings.Join(setting.Values, ","))
	}
	// The new machines have no image: that too must come along.
	c.Must(s1.Muster(install...).Err())
	moved := newSide(c, s1)
	c.Must(a1.RunWith(harness.Input{Env: []string{"MUSTER_TOKEN=" + s1.Token(cluster.Agent)}}, "muster", "install").Err())
	a1.Installed(cluster.Agent)
	args := []string{"--from", from, "--node", "old2=a1"}

	refused(finding.ConfigInvalid, "runs Muster already", "--from", moved.kubeconfig)
	moved.kubectl("create", "clusterrole", "operator", "--verb=get", "--resource=pods")
	refused(finding.MigrationBlocked, "both clusters have clusterrole/operator", args...)
	moved.kubectl("delete", "clusterrole", "operator")
	a1.Shell("mkdir /srv/invoices; touch /srv/invoices/other")
	refused(finding.MigrationBlocked, "a1 has something at /srv/invoices", args...)
	a1.Shell("rm -r /srv/invoices; mount -t tmpfs -o size=50m none /srv")
	refused(finding.DiskFull, "/srv on a1 has too little room", args...)
	a1.Shell("umount /srv")
	o.last().Shell("mkdir /srv/invoices/sub; mount -t tmpfs none /srv/invoices/sub")
	refused(finding.MigrationBlocked, "a mount inside the volume", args...)
	o.last().Shell("umount /srv/invoices/sub")

	killAtEachStep(s1, "begun stopping stopped copied loading loaded releasing", args...)
	wantOutput(t, migrateOn(s1, "run"), true, "the applications run in Muster", "shop/data-ledger-0", "statefulset/shop/ledger")
	o.wantStopped(t)
	o.wantMoved(t, moved, a1)
	s1.Shell(`! grep -rq -e 'widgets.example.test' -e password "$1"`, migrate.Folder)

	wantOutput(t, migrateOn(s1, "undo"), false, "not confirmed")
	a1.Cut()
	c.WantOffline(c.Holder("a1"))
	wantOutput(t, migrateOn(s1, "undo", "--yes"), false, "a1 is out of reach")
	a1.Heal()
	c.Eventually("a1 is back", func() error {
		if !c.Holder("a1").Online {
			return errors.New("it is offline")
		}
		return nil
	})
	s1.Shell(`mv "$1" /root/moved.conf`, from)
	wantOutput(t, migrateOn(s1, "undo", "--yes"), false, "cannot be used")
	s1.Shell(`muster migrate undo --yes --from /root/moved.conf >/dev/null 2>&1 & until grep -qs moved.conf "$1"; do sleep 0.01; done; kill -9 $!; wait $! || :`, migrationJournal)
	var refusal harness.Report
	testkit.OK(t, json.Unmarshal([]byte(migrateOn(s1, "run", "--output", "json").Stdout), &refusal))
	s1.TypeFix(refusal.Findings[0], harness.Fix{})
	for _, h := range []*harness.Host{s1, a1} {
		testkit.Omits(t, h.Shell("ps -eo args"), "workload")
	}
	o.wantBack(t)
	c.Eventually("the new cluster is as it was", func() error {
		if left := moved.kubectl("get", "namespaces,persistentvolumes,crds,mutatingwebhookconfigurations,pods,resourcequotas", "-A", "-o", "name"); regexp.MustCompile(`shop|widgets|pvc-|loner|migration`).MatchString(left) {
			return errors.New(left)
		}
		return nil
	})
	testkit.Equal(t, a1.Shell("cat /var/lib/muster/storage/pvc-*/ledger | wc -l"), fmt.Sprint(o.entries))
}

func followerCommand(c *harness.Cluster, command *lab.Service, node string) (argv []string) {
	c.Within(2*harness.Patience, "the first server prints a command for "+node, func() error {
		log, _ := command.Log()
		match := regexp.MustCompile(`On ` + node + `, with this binary: +(.*)`).FindStringSubmatch(log)
		if match == nil {
			return errors.New(log)
		}
		argv = strings.Fields(match[1])
		return nil
	})
	return argv
}

func TestKubeadmIsTakenOverInPlaceAndGivenBack(t *testing.T) {
	o := startOldCluster(t, "/opt/local-path-provisioner", "old1", "old2")
	c, old1, old2 := o.c, o.hosts[0], o.hosts[1]

	var offered harness.Report
	testkit.OK(t, json.Unmarshal([]byte(old1.Muster("install", "server", "--output", "json").Stdout), &offered))
	testkit.Contains(t, harness.Texts(offered.Findings), "kubeadm runs on this machine")
	old1.TypeFix(offered.Findings[0], harness.Fix{})
	wantOutput(t, migrateOn(old2, "run", "--yes"), false, "on a server of the old cluster first")
	wantOutput(t, migrateOn(old1, "run"), false, "is taken over in place", "not confirmed")
	wantOutput(t, migrateOn(old1, "undo", "--yes"), false, "no migration to undo")

	c.Run("it is given back halfway", func(t *testing.T, _ *harness.Cluster) {
		killAtEachStep(old1, "stopped")
		o.wantStopped(t)
		wantOutput(t, old1.Muster("install", "server"), false, "in the middle of a migration")
		wantOutput(t, migrateOn(old1, "undo", "--yes"), true, "runs its applications again")
		o.wantBack(t)
	})

	killAtEachStep(old1, "begun stopping stopped copied retiring kept-aside retired installed loading loaded")
	command := old1.Lab.Service("migrate")
	c.Must(command.Start([]string{"muster", "migrate", "run"}))
	follow := followerCommand(c, command, "old2")
	o.wantStopped(t)
	killAtEachStep(old2, "retiring retired", follow[3:]...)
	wantOutput(t, old2.Run(follow...), true, "old2 has followed")
	old2.Installed(cluster.Agent)
	c.Eventually("the applications are let go", func() error { return old1.Run("grep", "-Eq", "releasing|done", migrationJournal).Err() })
	_ = command.Signal(syscall.SIGKILL)
	_, _ = command.Wait(t.Context())
	wantOutput(t, migrateOn(old1, "run"), true, "the applications run in Muster")
	o.wantMoved(t, newSide(c, old1), old2)
	old1.WantWell()
	testkit.Omits(t, old1.Shell("muster logs; muster kubectl get pv -o yaml"), string(finding.VolumeMissing), "awaited")
	testkit.Omits(t, old1.Shell("ps -eo args; ip -o link"), "kube-scheduler --", "flannel", "cni0")

	wantOutput(t, migrateOn(old1, "undo", "--yes"), false, "old2 would go on running")
	wantOutput(t, migrateOn(old2, "undo", "--yes"), true, "the old cluster's again")
	old2.Installed("")
	c.WantRemoved("old2")
	wantOutput(t, migrateOn(old1, "undo", "--yes"), true, "runs its applications again", "/var/lib/muster/storage/")
	old1.Installed("")
	o.wantBack(t)
	for _, h := range o.hosts {
		testkit.Omits(t, h.Shell("ps -eo args; ip -o link; ls /var/lib"), "muster server", "muster agent", "muster0", "muster-migration")
	}
}

// k3s cannot be built for these tests. This lays its objects, files and service over a kubeadm cluster.
func layK3sOver(o *oldCluster) {
	old, h := o.side(), o.hosts[0]
	old.helm("install", "charted", "/root/greeter.tgz", "--set", "greeting=ahoy")
	for manifest := range strings.SplitSeq(k3sManifest, "\n---\n") {
		old.apply(strings.NewReplacer("IMAGE", image.Name, "CHART", chart.Greeter("1.0.0").Content()).Replace(manifest))
	}
	old.kubectl("annotate", "node", h.Name, `k3s.io/node-args=["server","--token","********","--write-kubeconfig-mode","644","--tls-san","kube.example.test","--cluster-init",`+
		`"--kube-apiserver-arg","audit-policy-file=/var/lib/rancher/k3s/server/audit.yaml","--kube-apiserver-arg","audit-log-path=/var/log/audit.log","--egress-selector-mode","pod"]`)
	h.Shell(`mkdir -p /etc/rancher/k3s /run/k3s/containerd; cp "$1" /etc/rancher/k3s/k3s.yaml; ln -s /run/containerd/containerd.sock /run/k3s/containerd/; mv /usr/local/bin/ctr /opt/ctr`, peer.AdminConf)
	certificate, _ := selfSigned(o.c, "registry.example.test")
	for path, content := range map[string]string{
		"/usr/local/bin/k3s":           "#!/bin/sh\nshift; exec /opt/ctr \"$@\"\n",
		"/etc/rancher/k3s/config.yaml": "token: the old cluster's secret\r\nnode-label: [rack=one]\r\n",
		"/etc/rancher/k3s/ca.b64":      certificate,
		"/etc/rancher/k3s/registries.yaml": "mirrors: {docker.io: {endpoint: ['https://registry.example.test']}}\n" +
			"configs: {registry.example.test: {tls: {ca_file: /etc/rancher/k3s/ca.pem}}}\n",
		"/var/lib/rancher/k3s/server/audit.yaml":                   "apiVersion: audit.k8s.io/v1\nkind: Policy\nrules: [{level: None}]\n",
		"/var/lib/rancher/k3s/server/manifests/local-storage.yaml": greetingManifest("packaged", "hello"),
		"/var/lib/rancher/k3s/server/manifests/apps/mine.yaml":     greetingManifest("mine", "hello"),
	} {
		h.WriteFile(path, content, 0o755)
	}
	h.Shell("cd /etc/rancher/k3s; base64 -d ca.b64 >ca.pem; iptables-nft -t nat -N KUBE-SERVICES; iptables-nft -t nat -A OUTPUT -j KUBE-SERVICES; iptables-nft -A INPUT -p tcp --dport 9 -j DROP")
	old.kubectl("-n", "kube-system", "wait", "--for=condition=Complete", "job/helm-install-charted", "--timeout=100s")
}

func TestK3sAsItsSourceHasItIsTakenOver(t *testing.T) {
	o := startOldCluster(t, "/var/lib/rancher/k3s/storage", "old1")
	c, h := o.c, o.hosts[0]
	layK3sOver(o)

	plan := planOn(t, h)
	testkit.Contains(t, testkit.JSON(plan), "daemonset/kube-system/svclb-front", "deployment/kube-system/traefik", "storageclass/local-path", "apiservice/v1beta1.metrics.k8s.io",
		"egress-selector-mode", `"measured":true`, `"name":"`+image.Name)
	testkit.Omits(t, testkit.JSON(plan), "the old cluster's secret")

	wantOutput(t, migrateOn(h, "run", "--yes"), true, "the applications run in Muster")
	h.Shell("mkdir -p /var/lib/muster/backups; mount -t tmpfs -o ro,size=4k none /var/lib/muster/backups")
	wantOutput(t, migrateOn(h, "undo", "--yes"), false, "cannot be backed up", "--force")
	h.Shell("muster kubectl get --raw /readyz")
	wantOutput(t, migrateOn(h, "undo", "--yes", "--force"), true, "its objects are lost", "runs its applications again")
	h.Shell("umount /var/lib/muster/backups")
	o.wantBack(t)
	wantOutput(t, migrateOn(h, "run", "--yes"), true, "the applications run in Muster", "uninstall script")
	moved := newSide(c, h)

	// This is what k3s's uninstall script deletes.
	h.Shell("muster stop --pods; rm -rf /etc/rancher/k3s /run/k3s /run/flannel /var/lib/rancher/k3s /var/lib/kubelet /usr/local/bin/k3s /etc/init.d/k3s; muster install")
	wantOutput(t, migrateOn(h, "undo", "--yes"), false, "nothing to go back to")
	o.wantMoved(t, moved, h)
	testkit.Omits(t, moved.kubectl("get", "crds,secrets,jobs,daemonsets,deployments,serviceaccounts,clusterrolebindings,configmaps", "-A", "-o", "name"),
		"k3s", "svclb", "helm-install", "helm-charted", "helm-kube-system", "local-path", "packaged")
	testkit.Omits(t, moved.kubectl("get", "helmcharts,services,configmaps", "-A", "-o", "jsonpath={.items[*].metadata.finalizers} {.items[*].metadata.labels}"), "wrangler", "objectset", "load-balancer-cleanup")
	c.WantAnswer("loner", c.Host("client"), "http://"+h.At(8088))
	testkit.Contains(t, h.Shell("muster config show; stat -c %a /etc/muster/kubeconfig; cat /etc/muster/registries.yaml; ls /var/lib/muster/manifests/apps; iptables-nft-save"),
		"kube.example.test", "rack=one", "644", "/etc/muster/from-k3s/ca.pem", "mine.yaml", "--dport 9")
	testkit.Omits(t, h.Shell("cat /etc/muster/config.yaml.d/*; iptables-nft-save"), "the old cluster's secret", "rancher", "KUBE-SERVICES")

	// The release has not been touched, and is the HelmChart's.
	moved.kubectl("-n", "kube-system", "wait", "--for=condition=Ready", "helmchart/charted", "helmchart/traefik", "--timeout=100s")
	testkit.Equal(t, moved.kubectl("get", "configmap/charted", "-o", "jsonpath={.data.revision}"), "1")
	moved.kubectl("-n", "kube-system", "patch", "helmchart/charted", "--type=merge", "-p", `{"spec": {"valuesContent": "greeting: hi"}}`)
	wantGreeting(c, "charted", "hi")
	testkit.Contains(t, moved.kubectl("-n", "shop", "get", "middlewares", "-o", "name"), "strip")
	h.WantWell()
}
