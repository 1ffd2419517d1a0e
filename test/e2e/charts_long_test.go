//go:build e2e && long

package e2e

import (
	"errors"
	"net/http"
	"strings"
	"testing"

	"muster/internal/finding"
	"muster/internal/lab"
	"muster/internal/testkit"
	"muster/test/chart"
	"muster/test/harness"
	"muster/test/registry"
)

func TestCharts(t *testing.T) {
	c := startQuickly(t, lab.IPv4)
	wantObjectAt(c, helmChartPath(""))
	tellAll(c, []story{
		{name: "from an address, with a password", tell: chartComesFromAnAddress},
		{name: "from a private registry", tell: chartComesFromARegistry},
		{name: "a manifest waits for a chart's CRD", tell: manifestWaitsForAChart},
		{name: "bad objects are findings", tell: badChartsAreFindings},
		{name: "a release that was installed by hand is left alone", tell: releaseByHandIsLeftAlone},
		{name: "an upgrade deletes no claim", tell: upgradeSparesClaims, fixes: finding.ObjectKept},
		{name: "a HelmChart goes, though its release cannot", tell: stuckUninstallIsGivenUp, fixes: finding.ChartFailed},
		{name: "a damaged inventory is forgotten", tell: damagedInventoryIsForgotten, fixes: finding.ManifestInvalid},
		{name: "driver, serverSide and forceConflicts work", tell: k3sApplySettingsWork},
		{name: "failurePolicy and backOffLimit work", tell: failurePoliciesWork},
		{name: "kill -9 in mid-install heals, and upgrades nothing else", tell: interruptedInstallHeals},
		{name: "the controller can be turned off", tell: helmControllerTurnsOff},
	})
}

func chartComesFromAnAddress(t *testing.T, c *harness.Cluster) {
	const password = "open-sesame"
	host, greeter := c.Guest(), chart.Greeter("1.0.0")
	host.Serve(8080, func(w http.ResponseWriter, r *http.Request) {
		if user, given, _ := r.BasicAuth(); user != "reader" || given != password {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		chart.Repository(greeter).ServeHTTP(w, r)
	})
	c.Kubectl("create", "secret", "generic", "values", "--from-literal=values.yaml=greeting: psst")
	c.Apply(helmManifest("HelmChart", "linked", chartSpec{
		"chart": "http://" + host.At(8080) + "/" + greeter.File(), "authSecret": chartSpec{"name": "reader"},
		"targetNamespace": "elsewhere", "createNamespace": true, "valuesSecrets": []chartSpec{{"name": "values"}},
	}))
	s1 := c.On("s1")
	s1.WantFinding(finding.ChartFailed, "default/linked", "the Secret default/reader does not exist")
	c.Kubectl("create", "secret", "generic", "reader", "--from-literal=username=reader", "--from-literal=password="+password)
	wantChartDeployed(c, "linked")
	testkit.Equal(t, c.Kubectl("-n", "elsewhere", "get", "configmap", "linked", "-o", "jsonpath={.data.greeting}"), "psst")
	testkit.Omits(t, s1.Log(), password)

	c.Kubectl("patch", "helmchart", "linked", "--type=merge", "-p", `{"spec": {"targetNamespace": "default"}}`)
	s1.WantFinding(finding.ChartFailed, "default/linked", "is in the namespace elsewhere")
	c.Kubectl("delete", "helmchart", "linked")
	wantNoObjectAt(c, "/api/v1/namespaces/elsewhere/configmaps/linked")
}

func chartComesFromARegistry(t *testing.T, c *harness.Cluster) {
	s1, host := c.On("s1"), c.Guest()
	private := registry.Start(t, host.Lab, registry.Options{Login: registry.Token})
	plain := registry.Start(t, host.Lab, registry.Options{PlainHTTP: true})
	strict := registry.Start(t, host.Lab, registry.Options{Login: registry.Basic, ClientCertificate: true})
	var addresses []string
	for _, r := range []*registry.Registry{private, plain, strict} {
		r.Introduce(s1.Lab)
		r.PushChart("team/greeter", "1.0.0", chart.Greeter("1.0.0").Archive())
		addresses = append(addresses, r.PushChart("team/greeter", "1.2.0", chart.Greeter("1.2.0").Archive()))
	}
	c.Kubectl("create", "secret", "docker-registry", "pull", "--docker-server="+private.URL(), "--docker-username="+private.Username, "--docker-password="+private.Password)
	login := chartSpec{"name": "pull"}
	c.Apply(helmManifest("HelmChart", "by-secret", chartSpec{"chart": addresses[0], "version": "1.0.0", "repoCA": private.CA, "dockerRegistrySecret": login}) +
		helmManifest("HelmChart", "unverified", chartSpec{"chart": addresses[0] + ":1.0.0", "insecureSkipTLSVerify": true, "dockerRegistrySecret": login}) +
		helmManifest("HelmChart", "plain", chartSpec{"chart": addresses[1], "plainHTTP": true}) +
		helmManifest("HelmChart", "by-file", chartSpec{"chart": addresses[2], "version": "~1.2"}))
	refusal := s1.WantFinding(finding.ChartFailed, "default/by-file", "certificate")
	s1.WriteFile("/etc/muster/registries.yaml", "configs:\n"+strict.Entry(), 0o600)
	for name, version := range map[string]string{"by-secret": "1.0.0", "unverified": "1.0.0", "plain": "1.2.0", "by-file": "1.2.0"} {
		testkit.Equal(t, wantGreeting(c, name, "hello").Data["version"], version)
	}
	s1.WantCleared(refusal)
	testkit.Omits(t, s1.Log(), private.Password, strict.Password)
}

func manifestWaitsForAChart(_ *testing.T, c *harness.Cluster) {
	widget := func(name string) string {
		return "apiVersion: example.test/v1\nkind: Widget\nmetadata: {name: " + name + "}\n"
	}
	operator := chart.Chart{Name: "operator", CRDs: widgetDefinition, Templates: map[string]string{"widget.yaml": widget("of-chart")}}
	dropManifest(c.On("s1"), "operator.yaml", widget("of-file"), helmManifest("HelmChart", "operator", chartSpec{"chartContent": operator.Content()}))
	wantObjectAt(c, "/apis/example.test/v1/namespaces/default/widgets/of-chart")
	wantObjectAt(c, "/apis/example.test/v1/namespaces/default/widgets/of-file")
}

func badChartsAreFindings(t *testing.T, c *harness.Cluster) {
	const pin = "73519246"
	s1, greeter := c.On("s1"), chart.Greeter("1.0.0")
	s1.WriteFile("/var/lib/greeter.tgz", string(greeter.Archive()), 0o644)
	unquoted := chart.Chart{Name: "login", Templates: map[string]string{
		"secret.yaml": "apiVersion: v1\nkind: Secret\nmetadata: {name: login}\nstringData: {pin: " + pin + "}\n",
	}}
	greedy := chart.Chart{Name: "greedy", Templates: map[string]string{"all.yaml": `{{ repeat 3000000000 "x" }}`}}
	c.Apply(helmManifest("HelmChart", "greedy", chartSpec{"chartContent": greedy.Content()}) +
		helmManifest("HelmChart", "file", chartSpec{"chart": "/var/lib/greeter.tgz"}) +
		helmManifest("HelmChart", "garbage", chartSpec{"chartContent": "bm90IGEgY2hhcnQ="}) +
		helmManifest("HelmChart", "values", chartSpec{"chartContent": greeter.Content(), "valuesContent": "a: 1\nb: c: d\n"}) +
		helmManifest("HelmChart", "unquoted", chartSpec{"chartContent": unquoted.Content()}))
	findings := []*finding.Finding{
		s1.WantFinding(finding.ChartFailed, "default/greedy", "memory"),
		s1.WantFinding(finding.ChartFailed, "default/file", "cannot be a file"),
		s1.WantFinding(finding.ChartFailed, "default/garbage", "not a packaged chart"),
		s1.WantFinding(finding.ChartFailed, "default/values", "valuesContent", "line 2"),
		s1.WantFinding(finding.ChartFailed, "default/unquoted", "stringData.pin"),
	}
	testkit.Omits(t, s1.Log()+c.Kubectl("get", "events"), pin)

	// With no values left, none of the failed attempts' may remain.
	c.Apply(helmManifest("HelmChart", "values", chartSpec{"chartContent": greeter.Content(), "valuesContent": "greeting: hi"}))
	wantGreeting(c, "values", "hi")
	c.Apply(helmManifest("HelmChart", "values", chartSpec{"chartContent": greeter.Content()}))
	wantGreeting(c, "values", "hello")
	c.Kubectl("delete", "helmchart", "greedy", "file", "garbage", "values", "unquoted")
	for _, f := range findings {
		s1.WantCleared(f)
	}
}

func releaseRecords(c *harness.Cluster, release string) string {
	return c.Kubectl("get", "secrets", "-l", "owner=helm,name="+release, "-o", "jsonpath={.items[*].metadata.labels.status}")
}

func releaseByHandIsLeftAlone(t *testing.T, c *harness.Cluster) {
	s1, greeter := c.On("s1"), chart.Greeter("1.0.0").Content()
	// Without its HelmChart and Muster's labels, a release is just what the helm command leaves.
	c.Apply(helmManifest("HelmChart", "mine", chartSpec{"chartContent": greeter, "valuesContent": "greeting: by-hand"}))
	wantChartDeployed(c, "mine")
	c.Kubectl("label", "secret", "sh.helm.release.v1.mine.v1", "muster-helmchart-namespace-", "muster-helmchart-digest-")
	c.Kubectl("delete", "helmchart", "mine")

	c.Apply(helmManifest("HelmChart", "mine", chartSpec{"chartContent": greeter}))
	refusal := s1.WantFinding(finding.ChartFailed, "default/mine", "takeOwnership")
	c.Kubectl("delete", "helmchart", "mine")
	s1.WantCleared(refusal)
	wantGreeting(c, "mine", "by-hand")
	testkit.Equal(t, releaseRecords(c, "mine"), "deployed")

	c.Apply(helmManifest("HelmChart", "mine", chartSpec{"chartContent": greeter, "takeOwnership": true}))
	testkit.Equal(t, wantChartDeployed(c, "mine"), 2)
	wantGreeting(c, "mine", "hello")
	c.Kubectl("delete", "helmchart", "mine")
	wantNoObjectAt(c, greetingPath("mine"))
}

func upgradeSparesClaims(t *testing.T, c *harness.Cluster) {
	s1, store := c.On("s1"), chart.Greeter("1.0.0")
	store.Templates["data.yaml"] = "{{ if .Values.persist }}\n" + claimManifest("store", "") + "---\n" + greetingManifest("of-store", "hello") + "{{ end }}"
	persist := func(on bool) {
		c.Apply(helmManifest("HelmChart", "store", chartSpec{"chartContent": store.Content(), "set": chartSpec{"persist": on}}))
		wantChartDeployed(c, "store")
	}
	claim := func() string {
		return c.Kubectl("get", "pvc", "store", "-o", "jsonpath={.metadata.uid}{.metadata.deletionTimestamp}")
	}
	persist(true)
	before := claim()
	persist(false)
	wantNoObjectAt(c, greetingPath("of-store"))
	testkit.Equal(t, claim(), before)
	kept := s1.WantFinding(finding.ObjectKept, "the HelmChart default/store", "PersistentVolumeClaim default/store")
	persist(true)
	s1.WantCleared(kept)
	testkit.Equal(t, claim(), before)
	persist(false)
	s1.WantFixWorks(s1.WantFinding(finding.ObjectKept, "default/store"), harness.Fix{})
}

func stuckUninstallIsGivenUp(_ *testing.T, c *harness.Cluster) {
	s1, stuck := c.On("s1"), chart.Greeter("1.0.0")
	stuck.Templates["hook.yaml"] = "{apiVersion: v1, kind: ConfigMap, metadata: {name: Not_A_Name, annotations: {helm.sh/hook: pre-delete}}}\n"
	c.Apply(helmManifest("HelmChart", "stuck", chartSpec{"chartContent": stuck.Content()}))
	wantChartDeployed(c, "stuck")
	c.Kubectl("delete", "helmchart", "stuck", "--wait=false")
	s1.WantFixWorks(s1.WantFinding(finding.ChartFailed, "default/stuck"), harness.Fix{})
	wantNoObjectAt(c, helmChartPath("stuck"))
	wantGreeting(c, "stuck", "hello")
}

func damagedInventoryIsForgotten(_ *testing.T, c *harness.Cluster) {
	s1 := c.On("s1")
	c.Kubectl("-n", "kube-system", "create", "secret", "generic", "muster-manifest-0", "--type=muster/manifest-inventory", "--from-literal=inventory.json={")
	dropManifest(s1, "beside.yaml", greetingManifest("beside", "one"))
	s1.WantFixWorks(s1.WantFinding(finding.ManifestInvalid, "muster-manifest-0"), harness.Fix{})
	wantGreeting(c, "beside", "one")
	s1.Shell("rm /var/lib/muster/manifests/beside.yaml")
}

func failurePoliciesWork(t *testing.T, c *harness.Cluster) {
	s1 := c.On("s1")
	// Kubernetes refuses every upgrade of this one.
	frozen := chart.Greeter("1.0.0")
	frozen.Templates["greeting.yaml"] += "immutable: true\n"
	stateful := chart.Greeter("1.0.0")
	stateful.Templates["greeting.yaml"], stateful.Templates["data.yaml"] = frozen.Templates["greeting.yaml"], claimManifest("stateful", "")
	specs := map[string]chartSpec{
		"aborts":     {"chartContent": frozen.Content(), "failurePolicy": "abort"},
		"limited":    {"chartContent": frozen.Content(), "backOffLimit": 1},
		"reinstalls": {"chartContent": frozen.Content(), "failurePolicy": "reinstall"},
		"stateful":   {"chartContent": stateful.Content(), "failurePolicy": "reinstall"},
	}
	for name, spec := range specs {
		c.Apply(helmManifest("HelmChart", name, spec))
		wantChartDeployed(c, name)
		spec["valuesContent"] = "greeting: again"
		c.Apply(helmManifest("HelmChart", name, spec))
	}
	s1.WantFinding(finding.ChartFailed, "default/aborts", "failurePolicy is abort", "immutable")
	s1.WantFinding(finding.ChartFailed, "default/limited", "backOffLimit is reached")
	s1.WantFinding(finding.ChartFailed, "default/stateful", "not reinstalled", "PersistentVolumeClaim")
	wantGreeting(c, "reinstalls", "again")
	c.Eventually("a chart without a limit has failed more often", func() error {
		if records := releaseRecords(c, "stateful"); strings.Count(records, "failed") < 4 {
			return errors.New("its revisions are " + records)
		}
		return nil
	})
	wantGreeting(c, "stateful", "hello")
	testkit.Equal(t, []string{releaseRecords(c, "aborts"), releaseRecords(c, "limited")}, []string{"deployed failed", "deployed failed failed"})
	c.Kubectl("delete", "helmchart", "aborts", "limited", "reinstalls", "stateful")
}

func interruptedInstallHeals(t *testing.T, c *harness.Cluster) {
	s1, hooked := c.On("s1"), chart.Greeter("1.0.0")
	c.Apply(helmManifest("HelmChart", "bystander", chartSpec{"chartContent": chart.Greeter("1.0.0").Content()}))
	wantChartDeployed(c, "bystander")
	// No node runs pods, so the first revision waits for its hook for good.
	hooked.Templates["hook.yaml"] = `{{ if not (lookup "v1" "ConfigMap" "default" "go-on") }}
apiVersion: batch/v1
kind: Job
metadata: {name: hook, annotations: {helm.sh/hook: pre-install}}
spec: {template: {spec: {restartPolicy: Never, containers: [{name: hook, image: localhost/none}]}}}
{{ end }}`
	c.Apply(helmManifest("HelmChart", "hooked", chartSpec{"chartContent": hooked.Content()}))
	wantObjectAt(c, "/apis/batch/v1/namespaces/default/jobs/hook")
	c.Apply(greetingManifest("go-on", "now"))
	testkit.Equal(t, c.Kubectl("get", "secrets", "-l", "name=hooked", "-o", "jsonpath={.items[*].metadata.labels.status}"), "pending-install")
	s1.Kill()
	s1.Restart()
	testkit.Equal(t, wantChartDeployed(c, "hooked"), 2)
	wantGreeting(c, "hooked", "hello")
	testkit.Equal(t, c.Kubectl("get", "secrets", "-l", "name=bystander", "-o", "name"), "secret/sh.helm.release.v1.bystander.v1")
}

func helmControllerTurnsOff(t *testing.T, c *harness.Cluster) {
	s1 := c.On("s1")
	s1.Stop()
	s1.Start("server", harness.NoPods, "--disable-helm-controller")
	s1.WantReady()
	c.Apply(helmManifest("HelmChart", "ignored", chartSpec{"chartContent": chart.Greeter("1.0.0").Content()}))
	wantPruningRound(c, s1)
	testkit.Equal(t, c.Kubectl("get", "helmchart", "ignored", "-o", "jsonpath={.metadata.finalizers}{.status}"), "")
}

func k3sApplySettingsWork(t *testing.T, c *harness.Cluster) {
	spec := chartSpec{"chartContent": chart.Greeter("1.0.0").Content(), "driver": "configmap", "serverSide": "false", "set": chartSpec{"greeting": "one"}}
	apply := func(greeting string) {
		spec["set"] = chartSpec{"greeting": greeting}
		c.Apply(helmManifest("HelmChart", "mapped", spec))
	}
	wantDeployed := func(greeting, operation string) {
		wantGreeting(c, "mapped", greeting)
		wantChartDeployed(c, "mapped")
		testkit.Contains(t, c.Kubectl("get", "configmap", "mapped", "--show-managed-fields", "-o", `jsonpath={.metadata.managedFields[?(@.manager=="helm")].operation}`), operation)
	}
	apply("one")
	wantDeployed("one", "Update")
	testkit.Equal(t, []string{releaseRecords(c, "mapped"), c.Kubectl("get", "configmaps", "-l", "owner=helm", "-o", "jsonpath={.items[*].metadata.labels.status}")}, []string{"", "deployed"})
	spec["serverSide"] = true
	apply("two")
	wantDeployed("two", "Apply")

	c.Kubectl("patch", "configmap", "mapped", "-p", `{"data": {"greeting": "by hand"}}`)
	spec["forceConflicts"] = false
	apply("three")
	c.On("s1").WantFinding(finding.ChartFailed, "default/mapped", "conflict")
	spec["forceConflicts"], spec["driver"] = true, "secret"
	apply("three")
	c.On("s1").WantFinding(finding.ChartFailed, "default/mapped", "cannot change")
	c.Kubectl("delete", "helmchart", "mapped")
	wantNoObjectAt(c, greetingPath("mapped"))
}
