//go:build e2e

package e2e

import (
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"

	"muster/internal/finding"
	"muster/internal/lab"
	"muster/internal/lab/cluster"
	"muster/test/harness"
	"muster/test/mock"
	"muster/test/workload/image"
)

// TestWorkers has the stories that need pods on both ends of a path.
func TestWorkers(t *testing.T) {
	c := harness.Start(t, lab.Dual)
	c.Server("s1", "--flannel-backend", "vxlan")
	c.Run("F1 old kubelet", oldKubeletRunsANetworkedPod)
	c.Run("damaged certificates", certificatesRefillSilently)
	c.Run("HTTPS_PROXY", proxyVariableIsForImagesOnly)
	c.Run("NAT and port forward", agentBehindNATStays)
	c.Run("matrix", doctorDrawsTheMatrix)
}

func oldKubeletRunsANetworkedPod(t *testing.T, c *harness.Cluster) {
	agent := c.Guest()
	c.Must(agent.Lab.CopyIn(harness.Stock(t, "kubelet"), "/opt/kubelet"))
	agent.Output("chmod", "755", "/opt/kubelet")
	agent.Join(cluster.Agent, c.Token(cluster.Agent), "--kubelet-path", "/opt/kubelet")
	agent.WantReady()
	if got := c.WantNode(agent.WantJoined()).Status.NodeInfo.KubeletVersion; !strings.HasPrefix(got, "v1.34.") {
		t.Errorf("the Node runs the kubelet %s", got)
	}
	old, current := c.WantPodRuns(agent), c.WantPodRuns(c.On("s1"))
	c.WantAnswer(current.Name(), c.From(old), current.URL())
	c.WantAnswer(old.Name(), c.From(current), old.URL())
	c.Eventually("cluster DNS answers the pod", func() error { return c.Exec(old.Name(), "workload", "resolve", "kubernetes.default").Err() })
}

func certificatesRefillSilently(t *testing.T, c *harness.Cluster) {
	agent := c.GuestWorker()
	member := agent.WantJoined()
	agent.Stop()
	agent.Shell("cd /var/lib/muster/certs; truncate --size 100 kubelet.crt server-ca.crt; rm kubelet-serving.crt kube-proxy.key; : > coredns.crt")
	agent.Restart()
	agent.WantReady()
	c.Must(c.Exec(c.WantPodRuns(agent).Name(), "true").Err())
	wantStillHolds(t, c, agent, member)
}

func proxyVariableIsForImagesOnly(_ *testing.T, c *harness.Cluster) {
	for name, answer := range map[string]func(net.Conn){"refuses": nil, "re-signs": mock.TLS("")} {
		c.Run(name, func(t *testing.T, c *harness.Cluster) {
			var mu sync.Mutex
			var targets []string
			proxy, err := mock.TCP(t.Context(), c.On("s1").Lab, mock.Proxy(func(target string) func(net.Conn) {
				mu.Lock()
				defer mu.Unlock()
				targets = append(targets, target)
				return answer
			}))
			c.Must(err)
			agent, url := c.Guest(), "http://"+proxy.String()
			c.Must(cluster.AddImage(agent.Lab, harness.Workload(t)))
			agent.StartWith([]string{"HTTPS_PROXY=" + url, "http_proxy=" + url, "MUSTER_TOKEN=" + c.Token(cluster.Agent)}, "agent")
			agent.WantReady()
			c.Must(c.Exec(c.WantPodRuns(agent).Name(), "true").Err())
			pull := agent.Muster("crictl", "pull", "registry.example.test/app:1")
			mu.Lock()
			defer mu.Unlock()
			if want := []string{"registry.example.test:443"}; !slices.Equal(slices.Compact(targets), want) {
				t.Errorf("the proxy was asked for %q, want %q; the pull gave %+v", targets, want, pull)
			}
		})
	}
}

func agentBehindNATStays(t *testing.T, c *harness.Cluster) {
	s1, router, agent := c.On("s1"), c.Guest(), c.Guest(lab.BehindNAT())
	forward, err := mock.TCP(t.Context(), router.Lab, mock.Forward(t.Context(), router.Lab, s1.At(6443)))
	c.Must(err)
	c.Drop(lab.Traffic{From: agent.Name, Protocol: "tcp", Port: 6443})
	agent.Join(cluster.Agent, c.Token(cluster.Agent), "--server", forward.String())
	member := agent.WantJoined()
	// With no flags, and the server's own addresses on disk, it must still use the forward.
	agent.Stop()
	agent.Restart()
	agent.WantReady()

	web, counter := c.WantPodRuns(agent), c.RunPod(agent, image.Pod{Name: "far-counter", Args: []string{"count"}})
	if log := c.Kubectl("logs", counter.Name()); !strings.HasPrefix(log, "line 1") {
		t.Errorf("the log is %q", log)
	}
	c.Eventually("the pod calls the API", func() error { return c.Exec(web.Name(), "workload", "api", "/api").Err() })
	c.Must(s1.Lab.Service("port-forward").Start([]string{"muster", "kubectl", "port-forward", "pod/" + web.Name(), "18081:8080"}))
	c.WantAnswer(web.Name(), s1, "http://127.0.0.1:18081")
	c.WantFailure(s1.Report("doctor", "--cluster"), finding.OverlayBlocked, member.Name, "s1", "VXLAN cannot cross NAT")
	wantStillHolds(t, c, agent, member)
}

func doctorDrawsTheMatrix(t *testing.T, c *harness.Cluster) {
	s1, first, second := c.On("s1"), c.GuestWorker(), c.GuestWorker()
	// brokenPaths lists the pairs whose overlay is down, and counts the pairs that were probed.
	brokenPaths := func(report harness.Report) (broken []string, pairs int) {
		probed := map[string]bool{}
		for _, row := range report.Matrix {
			for _, path := range row.Paths {
				pair := fmt.Sprint(row.Node, " to ", path.To.Name)
				if probed[pair] = true; !path.Overlay {
					broken = append(broken, pair)
				}
			}
		}
		return slices.Compact(broken), len(probed)
	}
	if broken, pairs := brokenPaths(c.WantSuccess(s1.Report("doctor", "--cluster"))); len(broken) > 0 || pairs != 6 {
		t.Errorf("of %d paths, %q are broken; want 6 good ones", pairs, broken)
	}

	c.Run("UDP 8472 cut", func(t *testing.T, c *harness.Cluster) {
		c.Drop(lab.Traffic{From: first.Name, To: second.Name, Protocol: "udp", Port: 8472})
		report := s1.Report("doctor", "--cluster")
		c.WantFailure(report, finding.OverlayBlocked, first.Name, second.Name, "UDP 8472")
		if broken, _ := brokenPaths(report); !slices.Equal(broken, []string{first.Name + " to " + second.Name, second.Name + " to " + first.Name}) {
			t.Errorf("the broken paths are %q", broken)
		}
		c.WantFailure(first.Report("doctor"), finding.OverlayBlocked, first.Name, second.Name)
	})
	c.Run("large packets vanish", func(_ *testing.T, c *harness.Cluster) {
		c.Drop(lab.Traffic{From: first.Name, To: second.Name, LongerThan: 1300})
		c.WantFailure(s1.Report("doctor", "--cluster"), finding.MTUBlackhole, first.Name, second.Name, "1300 bytes")
	})
	c.WantSuccess(s1.Report("doctor", "--cluster"))
}
