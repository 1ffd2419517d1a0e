//go:build e2e

package e2e

import (
	"fmt"
	"net/http"
	"testing"

	"muster/internal/finding"
	"muster/internal/testkit"
	"muster/test/chart"
	"muster/test/harness"
)

type chartSpec = map[string]any

func helmManifest(kind, name string, spec chartSpec) string {
	return testkit.JSON(map[string]any{
		"apiVersion": "helm.cattle.io/v1", "kind": kind, "metadata": map[string]any{"name": name, "namespace": "default"}, "spec": spec,
	}) + "\n"
}

func helmChartPath(name string) string {
	return "/apis/helm.cattle.io/v1/namespaces/default/helmcharts/" + name
}

// wantChartDeployed waits until a HelmChart's present spec is deployed, and returns the release's revision.
func wantChartDeployed(c *harness.Cluster, name string) int {
	var found struct {
		Metadata struct{ Generation int }
		Status   struct {
			Revision   int
			Conditions []struct {
				Status, Reason, Message string
				ObservedGeneration      int
			}
		}
	}
	c.Eventually("the HelmChart "+name+" is deployed", func() error {
		err := c.Call(http.MethodGet, helmChartPath(name), nil, &found)
		if ready := found.Status.Conditions; err == nil && (len(ready) == 0 || ready[0].Status != "True" || ready[0].ObservedGeneration != found.Metadata.Generation) {
			err = fmt.Errorf("it is %+v", found)
		}
		return err
	})
	return found.Status.Revision
}

func chartLivesAndGoes(t *testing.T, c *harness.Cluster) {
	s1 := c.On("s1")
	broken := chart.Greeter("0.9.0")
	broken.Templates["broken.yaml"] = "# one\n# two\n{{ .Values.no.such }}\n"
	repository := c.Guest()
	repository.Serve(8080, chart.Repository(chart.Greeter("1.0.0"), chart.Greeter("1.1.0"), chart.Greeter("2.0.0")).ServeHTTP)
	spec := chartSpec{
		"repo": "http://" + repository.At(8080), "chart": "greeter", "version": "1.0.0",
		"valuesContent": "greeting: hi\nsize: 1\nkept: true\n", "set": chartSpec{"size": 3, "list": "a,b", "flags.on": "true"},
	}
	dropManifest(s1, "charts.yaml", helmManifest("HelmChart", "greeter", spec), helmManifest("HelmChart", "broken", chartSpec{"chartContent": broken.Content()}))
	testkit.Equal(t, wantGreeting(c, "greeter", "hi").Data, map[string]string{
		"version": "1.0.0", "revision": "1", "greeting": "hi", "values": `{"flags":{"on":true},"greeting":"hi","kept":true,"list":"a,b","size":3}`,
	})
	testkit.Equal(t, wantChartDeployed(c, "greeter"), 1)
	failure := s1.WantFinding(finding.ChartFailed, "default/broken", "greeter/templates/broken.yaml:3")

	spec["version"] = "^1"
	dropManifest(s1, "charts.yaml", helmManifest("HelmChart", "greeter", spec), helmManifest("HelmChartConfig", "greeter", chartSpec{"valuesContent": "greeting: ahoy"}))
	wantGreeting(c, "greeter", "ahoy")
	wantChartDeployed(c, "greeter")
	testkit.Equal(t, wantGreeting(c, "greeter", "ahoy").Data["version"], "1.1.0")
	c.Kubectl("delete", "helmchart", "broken")
	s1.WantCleared(failure)
	testkit.Contains(t, c.Kubectl("get", "events", "--field-selector", "involvedObject.kind=HelmChart"), "Installed", "Upgraded", "broken.yaml:3")

	dropManifest(s1, "charts.yaml", "# nothing\n")
	kept := s1.WantFinding(finding.ObjectKept, "charts.yaml", "HelmChart default/greeter", "HelmChartConfig default/greeter")
	wantGreeting(c, "greeter", "ahoy")
	s1.WantFixWorks(kept, harness.Fix{})
	wantNoObjectAt(c, helmChartPath("greeter"))
	wantNoObjectAt(c, helmChartPath("broken"))
	wantNoObjectAt(c, greetingPath("greeter"))
	testkit.Equal(t, c.Kubectl("get", "secrets", "-l", "owner=helm", "-o", "name"), "")
}
