//go:build e2e && long

package e2e

import (
	"crypto/tls"
	"encoding/json"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"testing"

	"muster/internal/finding"
	"muster/internal/lab"
	"muster/internal/lab/cluster"
	"muster/internal/testkit"
	"muster/test/harness"
	"muster/test/workload/image"
)

// scraperRights are those that kube-prometheus-stack gives its Prometheus.
const scraperRights = `
apiVersion: v1
kind: ServiceAccount
metadata: {name: prometheus}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: prometheus}
rules:
- {apiGroups: [""], resources: [nodes, nodes/metrics, services, endpoints, pods], verbs: [get, list, watch]}
- {nonResourceURLs: [/metrics], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: prometheus}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: prometheus}
subjects: [{kind: ServiceAccount, name: prometheus, namespace: default}]
`

// targetsOf selects as that chart's ServiceMonitor does, for a release called mon. Debian's Prometheus is built without that discovery.
func targetsOf(c *harness.Cluster, job string) (targets []string) {
	c.Eventually("the chart would find "+job, func() error {
		var found struct {
			Items []struct {
				Subsets []struct {
					Addresses []struct{ IP netip.Addr }
					Ports     []struct {
						Name string
						Port uint16
					}
				}
			}
		}
		selector := url.QueryEscape("release=mon,app=kube-prometheus-stack-" + job + ",jobLabel=" + job)
		c.Must(c.Call(http.MethodGet, "/api/v1/namespaces/kube-system/endpoints?labelSelector="+selector, nil, &found))
		for _, endpoints := range found.Items {
			for _, subset := range endpoints.Subsets {
				for _, address := range subset.Addresses {
					if subset.Ports[0].Name == "http-metrics" {
						targets = append(targets, netip.AddrPortFrom(address.IP, subset.Ports[0].Port).String())
					}
				}
			}
		}
		if len(targets) == 0 {
			return fmt.Errorf("there is %+v", found)
		}
		return nil
	})
	return targets
}

// scrapeConfig has the node behind NAT scraped through the API.
func scrapeConfig(c *harness.Cluster, jobs map[string]string) string {
	config := func(name, scheme, path string, labels image.Object, targets ...string) image.Object {
		return image.Object{
			"job_name": name, "scheme": scheme, "metrics_path": path, "static_configs": []image.Object{{"targets": targets, "labels": labels}},
			"bearer_token_file": "/var/run/secrets/kubernetes.io/serviceaccount/token", "tls_config": image.Object{"insecure_skip_verify": true},
		}
	}
	configs := []image.Object{config("far-proxy", "https", "/metrics", image.Object{"__param_node": "far", "__param_component": "kube-proxy"}, "kubernetes.default.svc:443")}
	for job, scheme := range jobs {
		configs = append(configs, config(job, scheme, "/metrics", nil, targetsOf(c, job)...))
	}
	for _, path := range []string{"/metrics", "/metrics/cadvisor"} {
		configs = append(configs, config(path, "https", path, image.Object{"job": "kubelet", "metrics_path": path}, c.On("s1").At(10250), c.On("a1").At(10250)))
	}
	return testkit.JSON(image.Object{"global": image.Object{"scrape_interval": "5s"}, "scrape_configs": configs})
}

func TestPrometheusFillsTheStockDashboards(t *testing.T) {
	c := harness.Start(t, lab.IPv4)
	s1 := c.Server("s1", "--kube-scheduler-arg", "bind-address=::")
	jobs := map[string]string{"kube-controller-manager": "https", "kube-scheduler": "https", "kube-etcd": "http", "kube-proxy": "http", "coredns": "http"}
	for job := range jobs {
		c.Apply(fmt.Sprintf(`{"apiVersion": "v1", "kind": "Service", "spec": {"clusterIP": "None", "selector": {"component": %[1]q}, "ports": [{"name": "http-metrics", "port": 1}]},
			"metadata": {"name": "mon-%[1]s", "namespace": "kube-system", "labels": {"app": "kube-prometheus-stack-%[1]s", "jobLabel": %[1]q, "release": "mon"}}}`, job))
	}
	c.Apply(scraperRights)
	a1, far := c.Agent("a1"), c.Host("far", lab.BehindNAT())
	far.Join(cluster.Agent, c.Token(cluster.Agent))
	c.Must(a1.Lab.CopyIn(harness.Built(t, "build/stock/prometheus/usr/bin/prometheus", "long-test-inputs"), "/opt/prometheus/prometheus"))
	a1.WriteFile("/opt/prometheus/config.json", scrapeConfig(c, jobs), 0o644)
	var volumes, mounts []image.Object
	// The workload's image has no C library.
	for name, path := range map[string]string{"prometheus": "/opt/prometheus", "lib": "/lib", "lib64": "/lib64"} {
		volumes, mounts = append(volumes, image.Object{"name": name, "hostPath": image.Object{"path": path, "type": "DirectoryOrCreate"}}), append(mounts, image.Object{"name": name, "mountPath": path})
	}
	prometheus := runPodWith(c, image.Pod{Name: "prometheus", Node: "a1", ServiceAccount: "prometheus"}, image.Object{"volumes": volumes}, image.Object{"volumeMounts": mounts, "command": []string{
		"/opt/prometheus/prometheus", "--config.file=/opt/prometheus/config.json", "--storage.tsdb.path=/tmp/data", "--web.listen-address=:8080",
	}})
	runPodWith(c, image.Pod{Name: "scheduled", ScheduledOn: "s1"}, nil, nil)

	const cadvisor = `job="kubelet", metrics_path="/metrics/cadvisor", namespace="default", pod="prometheus"`
	for _, query := range []string{
		`sum(irate(container_cpu_usage_seconds_total{` + cadvisor + `, image!=""}[5m])) by (container) > 0`,
		`sum(container_memory_working_set_bytes{` + cadvisor + `, container!="", image!=""}) by (container) > 0`,
		`sum(irate(container_network_receive_bytes_total{` + cadvisor + `}[1m])) by (pod) > 0`,
		`sum(kubelet_running_pods{job="kubelet", metrics_path="/metrics"}) == 2`,
		`sum(up{job="kube-controller-manager"}) == 1 and sum(workqueue_adds_total{job="kube-controller-manager"}) > 0`,
		`sum(scheduler_scheduling_attempt_duration_seconds_count{job="kube-scheduler"}) > 0 and sum(rest_client_requests_total{job="kube-scheduler", code=~"2.."}) > 0`,
		`absent(workqueue_adds_total{job="kube-scheduler"})`, `absent(scheduler_pending_pods{job="kube-controller-manager"})`,
		`sum(up{job="kube-proxy"}) >= 2 and sum(kubeproxy_sync_proxy_rules_duration_seconds_count{job="kube-proxy"}) > 0`,
		`sum(up{job="coredns"}) >= 2 and sum(coredns_dns_requests_total{job="coredns"}) > 0 and sum(coredns_dns_responses_total{job="coredns"}) > 0`,
		`sum(etcd_server_has_leader{job=~".*etcd.*"}) == 1 and sum(etcd_disk_wal_fsync_duration_seconds_count{job=~".*etcd.*"}) > 0`,
		`kubeproxy_sync_proxy_rules_duration_seconds_count{job="far-proxy"} > 0`,
	} {
		c.Eventually("Prometheus has a result for "+query, func() error {
			var answer struct {
				Data struct{ Result []any }
			}
			page, err := a1.Get(prometheus.URL() + "/api/v1/query?query=" + url.QueryEscape(query))
			if err == nil && (json.Unmarshal([]byte(page), &answer) != nil || len(answer.Data.Result) == 0) {
				up, _ := a1.Get(prometheus.URL() + "/api/v1/query?query=up")
				err = fmt.Errorf("it says %s, and of its targets %s", page, up)
			}
			return err
		})
	}

	c.Run("only with the right, and the scheduler also where its argument says", func(t *testing.T, c *harness.Cluster) {
		client := http.Client{Transport: &http.Transport{DialContext: far.Lab.Dial, TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, DisableKeepAlives: true}}
		for token, want := range map[string]int{"": 401, "forged": 401, c.Kubectl("create", "token", "default"): 403, c.Kubectl("create", "token", "prometheus"): 200} {
			for _, page := range []string{s1.At(10259) + "/metrics", s1.At(6443) + "/metrics?node=far&component=coredns"} {
				request := testkit.Must(http.NewRequest(http.MethodGet, "https://"+page, nil))
				request.Header.Set("Authorization", "Bearer "+token)
				response, err := client.Do(request)
				c.Must(err)
				testkit.Equal(t, []any{page, response.StatusCode, response.Body.Close()}, []any{page, want, nil})
			}
		}
		wantOutput(t, c.TryKubectl("get", "--raw", "/metrics?node=far&component=kube-etcd"), false, "runs no")
	})
}

func TestRuntimes(t *testing.T) {
	c := harness.Start(t, lab.IPv4)
	s1 := c.Host("s1")
	// crun refuses a machine that has controllers under both versions of cgroups.
	s1.Shell("! mountpoint -q /sys/fs/cgroup/unified || umount /sys/fs/cgroup/unified")
	s1.Found()
	s1.WantReady()
	earlier := c.WantPodRuns(s1)
	runsWithCrun := func(pod harness.Pod) bool {
		id := strings.TrimPrefix(c.Kubectl("get", "pod", pod.Name(), "-o", "jsonpath={.status.containerStatuses[0].containerID}"), "containerd://")
		return s1.Has("/run/muster/containerd/crun/k8s.io/" + id)
	}
	c.Run("one that is installed later gets its RuntimeClass", func(t *testing.T, c *harness.Cluster) {
		c.Must(s1.Lab.CopyIn(harness.Built(t, "build/stock/crun/usr/bin/crun", "long-test-inputs"), "/usr/local/bin/crun"))
		wantObjectAt(c, "/apis/node.k8s.io/v1/runtimeclasses/crun")
		testkit.Equal(t, runsWithCrun(runPodWith(c, image.Pod{Name: "by-class", Node: "s1"}, image.Object{"runtimeClassName": "crun"}, nil)), true)
		testkit.Equal(t, runsWithCrun(c.WantPodRuns(s1)), false)
	})
	c.Run("the default is never another than was asked for", func(t *testing.T, c *harness.Cluster) {
		s1.Stop()
		s1.Start("server", "--default-runtime", "nvidia")
		s1.WantFinding(finding.ConfigInvalid, "default-runtime", "crun, runc")
		s1.Stop()
		s1.Start("server", "--default-runtime", "crun")
		s1.WantReady()
		testkit.Equal(t, runsWithCrun(c.WantPodRuns(s1)), true)
	})
	c.Run("a device is handed over by CDI", func(t *testing.T, _ *harness.Cluster) {
		// With no device plugin to ask for it, a pod's annotation does not reach the runtime, so this goes by the CRI.
		s1.WriteFile("/etc/cdi/toy.json", `{"cdiVersion": "0.6.0", "kind": "example.test/toy", "devices": [{"name": "one",
			"containerEdits": {"deviceNodes": [{"path": "/dev/toy", "hostPath": "/dev/zero"}]}}]}`, 0o644)
		s1.WriteFile("/root/pod.json", `{"metadata": {"name": "`+earlier.Name()+`", "namespace": "default", "uid": "toy"}, "linux": {}}`, 0o644)
		s1.WriteFile("/root/toy.json", `{"metadata": {"name": "toy"}, "image": {"image": "`+image.Name+`"}, "CDI_devices": [{"name": "example.test/toy=one"}]}`, 0o644)
		spec := s1.Shell(`muster crictl inspect "$(muster crictl create --no-pull "$(muster crictl pods --quiet --name "$1")" /root/toy.json /root/pod.json)"`, earlier.Name())
		testkit.Contains(t, spec, `"path": "/dev/toy"`)
	})
	c.Run("drop-ins are tried before they are used", func(t *testing.T, c *harness.Cluster) {
		const dir = "/etc/muster/containerd.d/"
		testkit.Contains(t, s1.Output("muster", "crictl", "info"), "/etc/cdi", "/var/run/cdi")
		for name, text := range map[string]string{
			"1-old.toml":     "\ufeffversion = 2\r\n[plugins.'io.containerd.grpc.v1.cri'.containerd.runtimes.old]\r\nruntime_type = 'io.containerd.runc.v2'\r\n",
			"2-new.toml":     "[plugins.'io.containerd.cri.v1.runtime']\ncdi_spec_dirs = ['/opt/cdi']\nno_such_key = 1\ncontainerd = {default_runtime_name = 'runc'}\n",
			"3-syntax.toml":  "\n[plugins\n",
			"4-musters.toml": "root = '/opt/elsewhere'\n",
			"5-invalid.toml": "version = 3\n[plugins.'io.containerd.cri.v1.runtime']\ndrain_exec_sync_io_timeout = 'soon'\n",
		} {
			s1.WriteFile(dir+name, text, 0o644)
		}
		var findings []*finding.Finding
		for name, why := range map[string]string{"2-new.toml": "no_such_key", "3-syntax.toml": "line 2", "4-musters.toml": "data-dir", "5-invalid.toml": "drain_exec_sync_io_timeout"} {
			findings = append(findings, s1.WantFinding(finding.ConfigInvalid, dir+name, why))
		}
		wantOutput(t, s1.Muster("config", "check"), false, "3-syntax.toml")
		c.Apply(`{"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "old"}, "handler": "old"}`)
		runPodWith(c, image.Pod{Name: "by-drop-in", Node: "s1"}, image.Object{"runtimeClassName": "old"}, nil)
		testkit.Contains(t, s1.Output("muster", "crictl", "info"), "/opt/cdi")
		testkit.Equal(t, runsWithCrun(c.WantPodRuns(s1)), true)
		s1.Shell("cd " + dir + "; rm [2-5]*")
		for _, f := range findings {
			s1.WantCleared(f)
		}
	})
	wantUndisturbed(t, c, earlier)
	c.Run("a reset ends the pods of a shim that is not Muster's", func(t *testing.T, c *harness.Cluster) {
		s1.Shell("cp /var/lib/muster/bin/*/containerd-shim-runc-v2 /usr/local/bin/containerd-shim-runsc-v1")
		wantObjectAt(c, "/apis/node.k8s.io/v1/runtimeclasses/gvisor")
		runPodWith(c, image.Pod{Name: "other-shim", Node: "s1"}, image.Object{"runtimeClassName": "gvisor"}, nil)
		s1.Shell("pgrep -f '^/usr/local/bin/containerd-shim-runsc-v1'")
		s1.Output("muster", "reset", "--yes", "--purge")
		testkit.Equal(t, s1.Shell("pgrep -l 'workload|containerd' || true"), "")
	})
}

func TestComponentsArgumentsAreHonoured(t *testing.T) {
	c := harness.Start(t, lab.IPv4)
	s1 := c.Host("s1")
	for name, text := range map[string]string{
		"kubelet.yaml":        "maxPods: 250\r\n",
		"authentication.yaml": "---\n{apiVersion: apiserver.config.k8s.io/v1, kind: AuthenticationConfiguration, anonymous: {enabled: true, conditions: [{path: /livez}]}}",
		"authorization.yaml":  "---\n{apiVersion: apiserver.config.k8s.io/v1, kind: AuthorizationConfiguration, authorizers: [{type: Node, name: node}, {type: RBAC, name: rbac}]}",
		"scheduler.yaml":      "---\n{apiVersion: kubescheduler.config.k8s.io/v1, kind: KubeSchedulerConfiguration, clientConnection: {kubeconfig: /of/k3s}, profiles: [{schedulerName: default-scheduler}, {schedulerName: mine}]}",
		"config.yaml": `
kubelet-arg: [config=/etc/muster/kubelet.yaml, provider-id=rack://7, node-labels=from=argument]
kube-apiserver-arg:
- authentication-config=/etc/muster/authentication.yaml
- authorization-config=/etc/muster/authorization.yaml
- service-account-issuer=https://id.example
- enable-admission-plugins=AlwaysAdmit
kube-controller-manager-arg: [leader-elect-lease-duration=40s, bind-address=0.0.0.0]
kube-scheduler-arg: config=/etc/muster/scheduler.yaml
kube-proxy-arg: metrics-bind-address=0.0.0.0`,
	} {
		s1.WriteFile("/etc/muster/"+name, text, 0o600)
	}
	s1.Output("muster", "config", "check")
	s1.Found()
	s1.WantReady()
	pod := runPodWith(c, image.Pod{Name: "mine"}, image.Object{"schedulerName": "mine"}, nil)
	wantNodeShows(c, "s1", "{.status.capacity.pods} {.spec.providerID} {.metadata.labels.from}", "250 rack://7 argument")
	testkit.Equal(t, c.Kubectl("get", "lease", "-n", "kube-system", "kube-controller-manager", "-o", "jsonpath={.spec.leaseDurationSeconds}"), "40")
	wantOutput(t, c.Exec(pod.Name(), "workload", "api", "/version"), true)
	for path, want := range map[string]int{"/livez": http.StatusOK, "/version": http.StatusUnauthorized} {
		testkit.Equal(t, testkit.Must(anonymousStatus(s1, "https://"+s1.At(6443)+path)), want)
	}
	testkit.Equal(t, testkit.Must(anonymousStatus(s1, "https://"+s1.At(10257)+"/metrics")), http.StatusUnauthorized)
	wantOutput(t, c.TryKubectl("label", "node", "s1", "node-restriction.kubernetes.io/a=b", "--as", "system:node:s1", "--as-group", "system:nodes"), false, "forbidden")

	c.Run("a user's encryption leaves the earlier Secrets readable", func(t *testing.T, c *harness.Cluster) {
		c.Kubectl("create", "secret", "generic", "earlier", "--from-literal", "a=b")
		s1.WriteFile("/etc/muster/encryption.yaml", "{resources: [{resources: [secrets], providers: [{aescbc: {keys: [{name: mine, secret: "+strings.Repeat("A", 43)+"=}]}}]}]}", 0o600)
		s1.Stop()
		s1.Start("server", "--kube-apiserver-arg", "encryption-provider-config=/etc/muster/encryption.yaml")
		s1.WantReady()
		c.Kubectl("create", "secret", "generic", "later", "--from-literal", "a=c")
		testkit.Equal(t, c.Kubectl("get", "secrets", "-o", "jsonpath={.items[*].data.a}"), "Yg== Yw==")
		s1.Shell("grep -rqa k8s:enc:aescbc:v1:mine /var/lib/muster/etcd")
	})
}

func wantNodeShows(c *harness.Cluster, node, jsonpath, want string) {
	c.Eventually("the Node shows "+want, func() error {
		if got := strings.Join(strings.Fields(c.Kubectl("get", "node", node, "-o", "jsonpath="+jsonpath)), " "); got != want {
			return fmt.Errorf("it shows %q", got)
		}
		return nil
	})
}

func TestLabelsAndTaintsFollowTheConfig(t *testing.T) {
	c := startQuickly(t, lab.IPv4)
	a1 := c.Host("a1")
	const shown = "{.metadata.labels.typed} {.metadata.labels.zone} {.metadata.labels.gone} {.metadata.labels.theirs} {.spec.taints[*].key}"
	restartWith := func(config string) {
		a1.WriteFile("/etc/muster/config.yaml", config, 0o600)
		a1.Stop()
		a1.Restart()
		a1.WantReady()
	}
	a1.WriteFile("/etc/muster/config.yaml", "node-label: [zone=a, gone=soon]\nnode-taint: old:NoSchedule\n", 0o600)
	a1.Join(cluster.Agent, c.Token(cluster.Agent), "--node-label", "typed=once")
	a1.WantReady()
	wantNodeShows(c, "a1", shown, "once a soon old")
	c.Kubectl("label", "node", "a1", "theirs=admin")
	c.Kubectl("taint", "node", "a1", "held:NoSchedule")

	restartWith("node-label: [zone=b, theirs=mine, node-role.kubernetes.io/control-plane=true]\nnode-taint: [new:NoSchedule, held:NoSchedule]\n")
	wantNodeShows(c, "a1", shown, "once b admin held new")
	a1.WantFinding(finding.SettingConflict, "theirs=mine")
	testkit.Omits(t, c.Kubectl("get", "node", "a1", "--show-labels"), "control-plane")
	a1.WantFixWorks(a1.WantFinding(finding.NotAllowed, "control-plane"), harness.Fix{})

	restartWith("")
	wantNodeShows(c, "a1", shown, "once admin held")
	a1.WantWell()
}
