package controller

import (
	"testing"
	"time"

	"muster/contract"
	"muster/internal/finding"
	"muster/internal/loop"
	"muster/internal/loop/looptest"
	"muster/internal/roster"
	"muster/internal/testkit"
)

const (
	helmCharts   = "/apis/helm.cattle.io/v1/namespaces/shop/helmcharts/"
	chartConfigs = "/apis/helm.cattle.io/v1/namespaces/shop/helmchartconfigs/"
	soundChart   = `{"spec": {"chart": "oci://charts.test/app", "valuesContent": "a: 1"}}`
)

var installed = contract.HelmReply{Action: "install", Revision: 1, Version: "1.0.0"}

// running returns the actions that have neither had a reply nor been cancelled.
func (s *server) running() (running []*helmAction) {
	for _, action := range s.actions.Get() {
		select {
		case <-action.cancelled:
		default:
			running = append(running, action)
		}
	}
	return running
}

// helmReplies ends the one action that is running, and returns what it was asked.
func (s *server) helmReplies(reply contract.HelmReply) contract.HelmRequest {
	s.t.Helper()
	running := s.running()
	if len(running) != 1 {
		s.t.Fatalf("%d actions are running", len(running))
	}
	running[0].reply <- reply
	settle()
	return running[0].HelmRequest
}

func (s *server) chartStatus() string {
	chart := s.api.Get(helmCharts + "app")
	return chart.Text("status.conditions.0.reason") + " " + chart.Text("status.revision")
}

func (s *server) chartEvents() []string {
	return s.api.Fields("/api/v1/namespaces/shop/events", "involvedObject.kind=HelmChart", "reason")
}

func TestChartIsInstalledUpgradedAndUninstalled(t *testing.T) {
	scenario(t, func(t *testing.T, s *server) {
		s.leads(true)
		s.write(helmCharts+"app", soundChart)
		testkit.Equal(t, s.chartStatus(), "Progressing 0")
		asked := s.helmReplies(installed)
		testkit.Equal(t, []string{asked.Release, asked.Namespace, asked.Source.Chart}, []string{"app", "shop", "oci://charts.test/app"})
		testkit.Equal(t, s.chartStatus(), "Deployed 1")

		// A release that is up to date needs no Helm, in this term or the next.
		looptest.Pass(10 * time.Minute)
		s.leads(true)
		testkit.Equal(t, len(s.actions.Get()), 1)

		s.write(chartConfigs+"app", `{"spec": {"valuesContent": "a: 2"}}`)
		asked = s.helmReplies(contract.HelmReply{Action: "upgrade", Revision: 2})
		testkit.HasJSON(t, testkit.JSON(asked.Values), `[{"Text": "a: 1"}, {"Text": "a: 2"}]`)
		testkit.Equal(t, s.chartStatus(), "Deployed 2")

		s.delete(helmCharts + "app")
		testkit.Equal(t, s.chartStatus(), "Progressing 2")
		testkit.Equal(t, s.helmReplies(contract.HelmReply{Action: "uninstall"}).Uninstall, true)
		testkit.Equal(t, s.api.Get(helmCharts+"app"), nil)
		testkit.Equal(t, s.chartEvents(), []string{"Installed", "Upgraded", "Uninstalled"})
	})
}

func TestFailedChartIsTriedAgainAfterLongerPauses(t *testing.T) {
	scenario(t, func(t *testing.T, s *server) {
		s.leads(true)
		s.write(helmCharts+"app", soundChart)
		for _, pause := range []time.Duration{2 * time.Second, 4 * time.Second, 8 * time.Second} {
			failed := time.Now()
			s.helmReplies(contract.HelmReply{Action: "install", Error: "the hook failed"})
			testkit.Equal(t, s.chartStatus(), "Failed 0")
			testkit.Equal(t, looptest.Codes(s.env), []finding.Code{finding.ChartFailed})
			looptest.Pass(time.Until(failed.Add(pause - time.Millisecond)))
			testkit.Equal(t, len(s.running()), 0)
			settle()
		}
		s.helmReplies(installed)
		testkit.Equal(t, []string{s.chartStatus(), s.findings()}, []string{"Deployed 1", ""})
		testkit.Equal(t, s.chartEvents(), []string{"Failed", "Installed"})
	})
}

func TestChartsTakeTurns(t *testing.T) {
	scenario(t, func(t *testing.T, s *server) {
		s.leads(true)
		for _, name := range []string{"one", "two", "three", "four"} {
			s.write(helmCharts+name, soundChart)
		}
		testkit.Equal(t, len(s.actions.Get()), 3)
		s.running()[0].reply <- installed
		settle()
		testkit.Equal(t, []any{len(s.running()), s.running()[2].Release}, []any{3, "four"})
	})
}

func TestChartThatCameWhileNobodyWatchedIsServed(t *testing.T) {
	scenario(t, func(t *testing.T, s *server) {
		s.leads(true)
		s.cutOff()
		s.write(helmCharts+"app", soundChart)
		s.api.Intercept(nil)
		looptest.Pass(loop.LongestRetry)
		testkit.Equal(t, s.helmReplies(installed).Release, "app")
	})
}

func TestDeletingAChartInterruptsItsInstall(t *testing.T) {
	scenario(t, func(t *testing.T, s *server) {
		s.leads(true)
		s.write(helmCharts+"app", soundChart)
		s.delete(helmCharts + "app")
		testkit.Equal(t, s.helmReplies(contract.HelmReply{}).Uninstall, true)
		testkit.Equal(t, s.api.Get(helmCharts+"app"), nil)
	})
}

func TestHelmActionEndsWithTheLeadOrTheAddon(t *testing.T) {
	for name, allow := range map[string]func(*server, bool){
		"lead": (*server).leads,
		"add-on": func(s *server, on bool) {
			if on {
				s.disable()
			} else {
				s.disable(roster.HelmController)
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			scenario(t, func(t *testing.T, s *server) {
				s.leads(true)
				s.write(helmCharts+"app", soundChart)
				s.write(helmCharts+"unusable", `{}`)
				testkit.Equal(t, []any{len(s.running()), looptest.Codes(s.env)}, []any{1, []finding.Code{finding.ChartFailed}})
				allow(s, false)
				testkit.Equal(t, []any{len(s.running()), s.findings()}, []any{0, ""})
				looptest.Pass(10 * time.Minute)
				testkit.Equal(t, []any{len(s.actions.Get()), s.chartStatus()}, []any{1, "Progressing 0"})
				allow(s, true)
				s.helmReplies(installed)
				testkit.Equal(t, s.chartStatus(), "Deployed 1")
			})
		})
	}
}
