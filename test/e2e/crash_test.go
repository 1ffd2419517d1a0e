//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"slices"
	"syscall"
	"testing"

	"muster/test/harness"
)

// watchPod returns a check that the node's web pod is still the same process.
func watchPod(t *testing.T, c *harness.Cluster, host *harness.Host) (wantUndisturbed func()) {
	pod := webPods(c)[host.Name]
	before := c.WantAnswer(pod.Name(), host, pod.URL())
	return func() {
		t.Helper()
		if now, err := harness.Ask(host, pod.URL()); err != nil || now.Instance != before.Instance {
			t.Fatalf("the pod on %s was %+v, and is %+v, %v", host.Name, before, now, err)
		}
	}
}

// wantWorking shows that the node has taken up its work again, and has had
// every chance to disturb a pod: it runs a new one, which a pod on a2 reaches.
func wantWorking(c *harness.Cluster, host *harness.Host) {
	host.WantWell()
	pod := c.WantPodRuns(host)
	pods := webPods(c)
	c.WantAnswer(pod.Name(), c.From(pods["a2"]), pod.URL())
	c.Eventually("the Service answers a pod on "+host.Name, func() error {
		_, err := harness.Ask(c.From(pods[host.Name]), "http://web")
		return err
	})
}

func childrenRestartAfterKill(t *testing.T, c *harness.Cluster) {
	everywhere := []string{"containerd", "kubelet", "network", "coredns"}
	for node, children := range map[string][]string{"s1": append([]string{"etcd", "kube-apiserver", "controllers"}, everywhere...), "a1": everywhere} {
		host := c.On(node)
		wantUndisturbed := watchPod(t, c, host)
		for _, name := range children {
			host.WantWell()
			killed := component(t, host.Status(), name)
			host.SignalPID(killed.PID, syscall.SIGKILL)
			wantUndisturbed()
			c.Eventually(name+" is back on "+node, func() error {
				status, err := host.TryStatus()
				isBack := func(now harness.Component) bool {
					return now.Name == name && now.Ready && now.PID != killed.PID && now.Restarts > killed.Restarts
				}
				if err == nil && !slices.ContainsFunc(status.Components, isBack) {
					err = fmt.Errorf("the components are %+v", status.Components)
				}
				return err
			})
			wantUndisturbed()
		}
		wantWorking(c, host)
		wantUndisturbed()
	}
}

func wantEnded(c *harness.Cluster, who string, processes ...func() (alive bool)) {
	c.Eventually(who+" has ended", func() error {
		if slices.ContainsFunc(processes, func(alive func() bool) bool { return alive() }) {
			return errors.New("one still runs")
		}
		return nil
	})
}

func podsOutliveTheSupervisor(t *testing.T, c *harness.Cluster, end func(*harness.Host)) {
	for _, node := range []string{"a1", "s1"} {
		host := c.On(node)
		wantUndisturbed := watchPod(t, c, host)
		var children []func() bool
		var mesh func() bool
		for _, child := range host.Status().Components {
			process, err := host.Lab.Process(child.PID)
			c.Must(err)
			if child.Name == "mesh" {
				mesh = process.Alive
			} else {
				children = append(children, process.Alive)
			}
		}
		pod := webPods(c)[node]
		end(host)
		wantUndisturbed()
		host.Restart()
		host.WantReady()
		c.Must(c.Exec(pod.Name(), "true").Err())
		wantWorking(c, host)
		wantUndisturbed()
		// CoreDNS ends a moment after it has been relieved.
		wantEnded(c, "each child of the old supervisor", children...)
		if !mesh() {
			t.Errorf("the mesh has not outlived the supervisor on %s", node)
		}
	}
}

func podsOutliveAKilledSupervisor(t *testing.T, c *harness.Cluster) {
	podsOutliveTheSupervisor(t, c, (*harness.Host).Kill)
}

func podsOutliveAStoppedSupervisor(t *testing.T, c *harness.Cluster) {
	podsOutliveTheSupervisor(t, c, (*harness.Host).Stop)
}

func clusterReturnsAfterAPowerCut(t *testing.T, c *harness.Cluster) {
	before := map[string]harness.Status{}
	for _, node := range nodes {
		before[node] = c.On(node).Status()
	}
	for _, node := range nodes {
		c.On(node).PowerOff()
	}
	// The agents come first, and have to wait for their server.
	for _, node := range slices.Backward(nodes) {
		c.On(node).Boot()
	}
	for _, node := range nodes {
		host := c.On(node)
		host.WantReady()
		if now := host.Status(); now.Node.ID != before[node].Node.ID || now.Cluster.ID != before[node].Cluster.ID {
			t.Errorf("%s was %+v, and is %+v", node, before[node], now)
		}
	}
	visitor := c.WantPodRuns(c.On("a1"))
	wantEveryPodAnswers(c, webPods(c), c.From(visitor), "http://web")
}
