package charts

import (
	"encoding/json"
	"fmt"
	"testing"
	"time"

	"muster/contract"
	"muster/internal/testkit"
)

func chartWith(spec string) *helmChart {
	var h helmChart
	if err := json.Unmarshal([]byte(`{"metadata": {"name": "app", "namespace": "shop"}, "spec": {`+spec+`}}`), &h); err != nil {
		panic(err)
	}
	return &h
}

func TestReleaseThatHasMovedInCountsAsInstalledUntilItsChartChanges(t *testing.T) {
	h := chartWith("")
	h.Metadata.Generation = 1
	testkit.Equal(t, h.installedDigest("wanted"), "")
	h.Metadata.Annotations = map[string]string{InstalledAnnotation: "true"}
	testkit.Equal(t, h.installedDigest("wanted"), "wanted")
	h.Metadata.Generation++
	testkit.Equal(t, h.installedDigest("wanted"), "")
}

func TestSources(t *testing.T) {
	for spec, want := range map[string]contract.ChartSource{
		`"chart": "app", "repo": " https://a.test/charts ", "version": "1"`: {Chart: "app", Repo: "https://a.test/charts", Version: "1"},
		`"chart": "alias/app", "repo": "http://[fd00::1]:80"`:               {Chart: "app", Repo: "http://[fd00::1]:80"},
		`"chart": "app", "repo": "oci://a.test/team/"`:                      {Chart: "oci://a.test/team/app"},
		`"chart": "https://a.test/app.tgz", "repo": "https://b.test"`:       {Chart: "https://a.test/app.tgz"},
		`"chart": "/etc/app", "chartContent": "YW\r\n Jj\n"`:                {Content: []byte("abc")},
	} {
		r, err := requestFor(chartWith(spec))
		testkit.OK(t, err)
		testkit.Equal(t, r.HelmRequest, contract.HelmRequest{Release: "app", Namespace: "shop", Owner: "shop", Timeout: defaultTimeout, Driver: "secret", Source: want})
	}
}

func TestUnusableSpecsSayWhy(t *testing.T) {
	for spec, want := range map[string]string{
		``:                                       "needs spec.chart",
		`"chart": "/var/lib/app.tgz"`:            "cannot be a file",
		`"chart": "./app"`:                       "cannot be a file",
		`"chart": "file://host/app.tgz"`:         "cannot be a file",
		`"chart": "app", "repo": "file:///repo"`: "spec.repo must",
		`"chart": "https://%{KUBERNETES_API}%/static/charts/app.tgz"`: "chartContent",
		`"chartContent": "YWJj", "helmVersion": "v2"`:                 "spec.helmVersion",
		`"chartContent": "YWJj", "backOffLimit": -1`:                  "spec.backOffLimit",
		`"chartContent": "???"`:                                       "base64",
		`"chartContent": "YWJj", "timeout": "300"`:                    "spec.timeout",
		`"chartContent": "YWJj", "timeout": "100h"`:                   "spec.timeout",
	} {
		h := chartWith(spec)
		testkit.Contains(t, testkit.Err(requestFor(h)).Error(), want)
		h.Metadata.DeletionTimestamp = &h.Metadata.CreationTimestamp
		testkit.Equal(t, testkit.Must(requestFor(h)).HelmRequest, contract.HelmRequest{Release: "app", Owner: "shop", Uninstall: true, Timeout: defaultTimeout})
	}
}

func TestDigestChangesOnlyWithWhatTheReleaseHolds(t *testing.T) {
	base := request{HelmRequest: contract.HelmRequest{Namespace: "shop", Source: contract.ChartSource{Chart: "app", Repo: "https://a.test"}}, stamps: []string{"a: 1"}}
	// Clusters have stored this.
	testkit.Equal(t, base.digest(), "1-ba9ca75ce213e9dae00c9d4abfb2c95d3e3bdbb7")
	differs := func(change func(*request)) bool {
		changed := base
		change(&changed)
		return changed.digest() != base.digest()
	}
	testkit.Equal(t, []bool{
		differs(func(r *request) { r.Source.Password, r.Timeout, r.Set = "new", time.Hour, map[string]any{} }),
		differs(func(r *request) { r.Source.Version = "2" }),
		differs(func(r *request) { r.Source.Content = []byte("abc") }),
		differs(func(r *request) { r.stamps = nil }),
		differs(func(r *request) { r.Set = map[string]any{"a": 1} }),
	}, []bool{false, true, true, true, true})
}

func TestDockerLoginIsTheRegistrysOwn(t *testing.T) {
	const config = `{"auths": {"https://index.docker.io/v1/": {"auth": "aHViOmE6Yg=="}, "a.test:5000": {"username": "own", "password": "c"}}}`
	for registry, want := range map[string]contract.ChartSource{
		"registry-1.docker.io": {Username: "hub", Password: "a:b"}, "a.test:5000": {Username: "own", Password: "c"}, "a.test": {},
	} {
		var got contract.ChartSource
		testkit.Equal(t, addDockerLogin(&got, []byte(config), registry), want.Username != "")
		testkit.Equal(t, got, want)
	}
}

func TestFailureNamesFileAndLine(t *testing.T) {
	for cause, want := range map[string]string{
		`parse error at (app/templates/a.yaml:7): unexpected EOF`:                                       "app/templates/a.yaml:7",
		`app/charts/db/templates/sub/b.yaml:3:10 executing "x" at <.Values.no>: nil pointer`:            "db/templates/sub/b.yaml:3",
		`YAML parse error on app/templates/a.yaml: error converting YAML to JSON: yaml: line 4: broken`: "app/templates/a.yaml, line 4 of what it renders",
	} {
		testkit.Equal(t, failure(chartWith(""), "fails", cause).Evidence[0].Value, want)
	}
}

func TestFailurePolicy(t *testing.T) {
	for given, want := range map[[2]string]string{{}: "retry", {" Abort\r\n", ""}: "abort", {"abort", "reinstall"}: "reinstall", {"ignore", ""}: ""} {
		var r request
		err := r.setPolicies(values{FailurePolicy: given[0]}, values{FailurePolicy: given[1]})
		testkit.Equal(t, []bool{r.FailurePolicy == want, err == nil}, []bool{want != "", want != ""})
	}
}

func TestHelmChartConfigDecidesHowObjectsAreApplied(t *testing.T) {
	for _, c := range []struct {
		own, override values
		want          string
	}{
		{values{}, values{}, "true true"},
		{values{ServerSide: false, ForceConflicts: new(false)}, values{}, "false false"},
		{values{ServerSide: "false", ForceConflicts: new(true)}, values{ServerSide: " Auto", ForceConflicts: new(false)}, "auto false"},
	} {
		var r request
		testkit.OK(t, r.setPolicies(c.own, c.override))
		testkit.Equal(t, fmt.Sprint(r.ServerSide, " ", r.ForceConflicts), c.want)
	}
	testkit.Contains(t, new(request).setPolicies(values{ServerSide: "maybe"}, values{}).Error(), "spec.serverSide")
}

func TestBackOffLimitCountsRetries(t *testing.T) {
	limited, leaving := chartWith(`"backOffLimit": 1`), chartWith(`"backOffLimit": 0`)
	leaving.Metadata.DeletionTimestamp = &leaving.Metadata.CreationTimestamp
	testkit.Equal(t, []bool{limited.givesUp(1), limited.givesUp(2), leaving.givesUp(9), chartWith("").givesUp(9)}, []bool{false, true, false, false})
}

func TestAnObjectIsKeptUntilTheReleaseHasItAgain(t *testing.T) {
	a, b, c := contract.Object{Name: "a"}, contract.Object{Name: "b"}, contract.Object{Name: "c"}
	testkit.Equal(t, keptAfter([]contract.Object{a, b}, contract.HelmReply{Spared: []contract.Object{b, c}, Held: []contract.Object{a}}), []contract.Object{b, c})
}
