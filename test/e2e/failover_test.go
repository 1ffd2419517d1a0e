//go:build e2e

package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"muster/internal/finding"
	"muster/internal/lab"
	"muster/internal/lab/cluster"
	"muster/test/harness"
	"muster/test/workload/image"
)

// readiness is a Node's Ready condition. Any change of its status moves Since.
type readiness struct {
	Type, Status string
	Since        string `json:"lastTransitionTime"`
}

func readinessOf(c *harness.Cluster, name string) (readiness, error) {
	var node struct {
		Status struct{ Conditions []readiness }
	}
	if err := c.Call(http.MethodGet, harness.NodePath(name), nil, &node); err != nil {
		return readiness{}, err
	}
	for _, condition := range node.Status.Conditions {
		if condition.Type == "Ready" {
			return condition, nil
		}
	}
	return readiness{}, fmt.Errorf("%s has no Ready condition", name)
}

// wantGivenUp waits until no new pod would go to the dead node. The scheduler goes by the taint alone,
// which is a later write than the Ready condition: a pod that comes in between can still be sent there.
func wantGivenUp(c *harness.Cluster, dead *harness.Host) {
	type taint struct{ Key, Effect string }
	c.Eventually("Kubernetes gives up on "+dead.Name, func() error {
		var node struct{ Spec struct{ Taints []taint } }
		err := c.Call(http.MethodGet, harness.NodePath(dead.Name), nil, &node)
		if err == nil && !slices.Contains(node.Spec.Taints, taint{"node.kubernetes.io/unreachable", "NoSchedule"}) {
			err = fmt.Errorf("its taints are %v", node.Spec.Taints)
		}
		return err
	})
}

func wantAPIEndpoints(c *harness.Cluster, servers ...*harness.Host) {
	var want []string
	for _, server := range servers {
		want = append(want, server.Addresses()[0].String())
	}
	slices.Sort(want)
	c.Eventually("the kubernetes Service lists the live servers", func() error {
		var slice struct {
			Endpoints []struct{ Addresses []string }
		}
		err := c.Call(http.MethodGet, "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices/kubernetes", nil, &slice)
		var got []string
		for _, endpoint := range slice.Endpoints {
			got = append(got, endpoint.Addresses...)
		}
		if slices.Sort(got); err == nil && !slices.Equal(got, want) {
			err = fmt.Errorf("it lists %v, want %v", got, want)
		}
		return err
	})
}

// wantUndisturbed wants the pod to be the one it was, and never to have restarted.
func wantUndisturbed(t *testing.T, c *harness.Cluster, before harness.Pod) {
	t.Helper()
	var now harness.Pod
	c.Eventually("the pod is running", func() error {
		if err := c.Call(http.MethodGet, "/api/v1/namespaces/default/pods/"+before.Name(), nil, &now); err != nil {
			return err
		}
		return now.Ready()
	})
	if now.Metadata.UID != before.Metadata.UID || now.Status.ContainerStatuses[0].RestartCount != 0 {
		t.Errorf("the pod was %+v, and is %+v", before, now)
	}
}

func TestF5ThreeServersOnIPv6Only(t *testing.T) {
	outliveFirstServer(t, harness.StartExactly(t, lab.IPv6))
}

func outliveFirstServer(t *testing.T, c *harness.Cluster) {
	s1 := c.Server("s1")
	a1 := c.Agent("a1")
	pod := c.WantPodRuns(a1)
	oldToken := c.Token(cluster.Agent)
	s2 := c.Server("s2")
	if warning := s1.WantFinding(finding.QuorumAtRisk, "third server"); warning.Severity != finding.Warning {
		t.Errorf("two servers give %s", warning.Text())
	}
	s3 := c.Server("s3")
	c.WantVoters(s1, s2, s3)
	wantAPIEndpoints(c, s1, s2, s3)
	if status := s2.Output("muster", "status"); !strings.Contains(status, "can still take: 1") {
		t.Errorf("three servers give the status\n%s", status)
	}
	before := map[string]readiness{}
	for _, name := range []string{"s2", "s3", "a1"} {
		var err error
		before[name], err = readinessOf(c, name)
		c.Must(err)
	}
	writes := c.KeepWriting(a1)

	s1.Cut()
	s1.Destroy()

	writes.WantAccepted()
	a1.WantFinding(finding.PeerUnreachable, `"s1"`)
	wantAPIEndpoints(c, s2, s3)
	for _, server := range []*harness.Host{s2, s3} {
		server.Output("muster", "kubectl", "exec", pod.Name(), "--", "true")
		server.Output("muster", "kubectl", "logs", pod.Name())
	}
	// The token knows only the dead server. One newcomer is told of s2, and the other must ask the LAN.
	for name, flags := range map[string][]string{"told": {"--server", s2.At(6443)}, "untold": nil} {
		newcomer := c.Host(name)
		newcomer.Join(cluster.Agent, oldToken, append(flags, harness.NoPods)...)
		newcomer.WantJoined()
	}
	c.WantAnswer(pod.Name(), c.From(c.WantPodRuns(s2)), pod.URL())
	wantGivenUp(c, s1)
	// By now the lease of any node that had depended on s1 would have run out too.
	for name, was := range before {
		if now, err := readinessOf(c, name); err != nil || now != was {
			t.Errorf("%s was %+v, and is %+v: %v", name, was, now, err)
		}
	}
	for _, survivor := range []*harness.Host{a1, s2, s3} {
		c.RunPod(survivor, image.Pod{Name: "on-" + survivor.Name, ScheduledOn: survivor.Name})
	}
	c.Must(c.Call(http.MethodPost, "/api/v1/namespaces/default/pods", image.Pod{Name: "scheduled"}.Manifest(), nil))
	c.Kubectl("wait", "--for=condition=Ready", "pod/scheduled", "--timeout=100s")
	wantUndisturbed(t, c, pod)
	writes.WantNoneLost()
}
