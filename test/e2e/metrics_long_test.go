//go:build e2e && long

package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"syscall"
	"testing"

	"muster/internal/finding"
	"muster/internal/lab"
	"muster/test/harness"
	"muster/test/workload/image"
)

const metricsRegistration = "/apis/apiregistration.k8s.io/v1/apiservices/v1beta1.metrics.k8s.io"

type registration struct {
	Metadata struct{ ResourceVersion string }
	Spec     struct{ Service struct{ Name string } }
	Status   struct {
		Conditions []struct{ Status, Message string }
	}
}

func wantMetricsAvailable(c *harness.Cluster) (current registration) {
	c.Eventually("the metrics API is available", func() error {
		err := c.Call(http.MethodGet, metricsRegistration, nil, &current)
		if conditions := current.Status.Conditions; err == nil && (len(conditions) == 0 || conditions[0].Status != "True") {
			err = fmt.Errorf("its conditions are %+v", conditions)
		}
		return err
	})
	return current
}

func wantServesUsage(c *harness.Cluster, server *harness.Host) {
	c.Eventually(server.Name+" knows the usage of a1", func() error { return server.Muster("kubectl", "top", "node", "a1").Err() })
}

func TestMetricsOnEveryServer(t *testing.T) {
	c := harness.Start(t, lab.IPv4)
	servers := []*harness.Host{c.Server("s1", harness.NoPods), c.Server("s2", harness.NoPods), c.Server("s3", harness.NoPods)}
	c.Agent("a1")

	c.Run("an autoscaler acts on it", func(_ *testing.T, c *harness.Cluster) {
		template := image.Pod{Name: "hungry"}.Manifest()
		c.Must(c.Call(http.MethodPost, "/apis/apps/v1/namespaces/default/deployments", image.Object{
			"metadata": image.Object{"name": "hungry"},
			"spec": image.Object{
				"selector": image.Object{"matchLabels": image.Object{"app": "hungry"}},
				"template": image.Object{"metadata": template["metadata"], "spec": template["spec"]},
			},
		}, nil))
		overOneKiB := image.Object{"name": "memory", "target": image.Object{"type": "AverageValue", "averageValue": "1Ki"}}
		c.Must(c.Call(http.MethodPost, "/apis/autoscaling/v2/namespaces/default/horizontalpodautoscalers", image.Object{
			"metadata": image.Object{"name": "hungry"},
			"spec": image.Object{
				"scaleTargetRef": image.Object{"apiVersion": "apps/v1", "kind": "Deployment", "name": "hungry"},
				"maxReplicas":    2, "metrics": []image.Object{{"type": "Resource", "resource": overOneKiB}},
			},
		}, nil))
		c.Eventually("there are two pods", func() error {
			pods, err := c.Pods("hungry")
			if err == nil && len(pods) != 2 {
				err = fmt.Errorf("there are %d", len(pods))
			}
			return err
		})
	})
	c.Run("each server answers, and describes the types", func(t *testing.T, c *harness.Cluster) {
		for _, server := range servers {
			wantServesUsage(c, server)
		}
		if text := c.Kubectl("explain", "podmetrics.containers"); !strings.Contains(text, "usage") {
			t.Errorf("kubectl explain says: %s", text)
		}
	})
	c.Run("restarts never mark it unavailable", func(t *testing.T, c *harness.Cluster) {
		before := wantMetricsAvailable(c)
		servers[1].SignalPID(pidOf(t, servers[1], "controllers"), syscall.SIGKILL)
		servers[2].Stop()
		servers[2].Restart()
		servers[2].WantReady()
		wantServesUsage(c, servers[1])
		wantServesUsage(c, servers[2])
		if after := wantMetricsAvailable(c); after.Metadata != before.Metadata {
			t.Errorf("its status was written: %+v, then %+v", before, after)
		}
	})
}

func TestMetricsMakeWayForTheUsersOwn(t *testing.T) {
	c := harness.Start(t, lab.IPv4)
	s1 := c.Server("s1", harness.NoPods)
	restartWith := func(flags ...string) {
		s1.Stop()
		s1.Start(append([]string{"server", harness.NoPods}, flags...)...)
		s1.WantReady()
	}
	const service, role = "/api/v1/namespaces/kube-system/services/muster-metrics-server", "/apis/rbac.authorization.k8s.io/v1/clusterroles/muster:metrics-server"
	wantMetricsAvailable(c)

	c.Run("switched off, nothing is left", func(t *testing.T, c *harness.Cluster) {
		restartWith("--disable", "metrics-server")
		for _, path := range []string{metricsRegistration, service, role} {
			c.WantNotFound(path)
		}
		if listening := s1.Output("cat", "/proc/net/unix"); strings.Contains(listening, "metrics-server.sock") {
			t.Errorf("metrics-server still listens:\n%s", listening)
		}
	})
	c.Run("the user's registration is left alone", func(t *testing.T, c *harness.Cluster) {
		c.Must(c.Call(http.MethodPost, "/apis/apiregistration.k8s.io/v1/apiservices", image.Object{
			"metadata": image.Object{"name": "v1beta1.metrics.k8s.io"},
			"spec": image.Object{
				"group": "metrics.k8s.io", "version": "v1beta1", "groupPriorityMinimum": 100, "versionPriority": 100,
				"service": image.Object{"namespace": "kube-system", "name": "metrics-server"},
			},
		}, nil))
		restartWith("--enable", "metrics-server")
		c.Eventually("Muster's Service is back", func() error { return c.Call(http.MethodGet, service, nil, nil) })
		restartWith("--disable", "metrics-server")
		c.WantNotFound(role)
		var current registration
		c.Must(c.Call(http.MethodGet, metricsRegistration, nil, &current))
		if current.Spec.Service.Name != "metrics-server" {
			t.Errorf("it leads to %s", current.Spec.Service.Name)
		}
	})
	var taken *finding.Finding
	c.Run("a port that is taken is a finding", func(_ *testing.T, _ *harness.Cluster) {
		s1.Serve(9100, http.NotFound)
		restartWith("--metrics-address", s1.At(9100))
		taken = s1.WantFinding(finding.PortInUse, "9100", "metrics-address")
	})
	if taken != nil {
		s1.WantCleared(taken)
		wantFigure(c, s1, "muster_ready 1")
	}
}
