//go:build e2e

package e2e

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"muster/internal/finding"
	"muster/internal/lab"
	"muster/internal/lab/cluster"
	"muster/test/harness"
	"muster/test/workload/image"
)

var removalStories = []story{
	{name: "deleted while off", tell: nodeDeletedWhileOffRejoins, fixes: finding.NodeRemoved},
	{name: "remove and rejoin stopped", tell: removedNodeRejoinsWhileStopped},
	{name: "rejoin with a bad token", tell: failedRejoinChangesNothing},
	{name: "offline for good", tell: offlineNodeIsRemoved, fixes: finding.NodeOffline},
	{name: "replace a live node", tell: liveNodeCannotBeReplaced, fixes: finding.NameInUse},
	{name: "leave", tell: nodesLeave},
	{name: "the only server", tell: onlyServerStays},
	{name: "F2 deleted while running", tell: deletedNodeStaysOut},
	{name: "deleted unwatched", tell: unwatchedDeletionIsARemoval},
}

func TestRemoval(t *testing.T) { tellAll(startQuickly(t, lab.IPv6), removalStories) }

func nodeDeletedWhileOffRejoins(t *testing.T, c *harness.Cluster) {
	agent, old := c.GuestAgent()
	oldKey := agent.ReadFile(keyFile)
	c.WantNode(old)
	agent.PowerOff()
	c.Kubectl("delete", "node", old.Name)
	c.WantRemoved(old.Name)
	agent.Boot()
	agent.WantFixWorks(agent.WantFinding(finding.NodeRemoved, " UTC", "Node was deleted"), harness.Fix{})
	wantSucceeds(t, c, agent, old)
	if agent.Shell("cat /var/lib/muster/set-aside/*/node.key") != strings.TrimSpace(oldKey) {
		t.Error("the old key was not set aside")
	}
}

func removedNodeRejoinsWhileStopped(t *testing.T, c *harness.Cluster) {
	s1 := c.On("s1")
	agent, old := c.GuestAgent()
	c.WantFailure(s1.Report("node", "remove", old.Name), finding.ConfigInvalid, "not confirmed")
	c.WantFailure(agent.Report("node", "remove", "s1", "--yes"), finding.NotAllowed, "on a server")
	wantStillHolds(t, c, agent, old)

	c.WantSuccess(s1.Report("node", "remove", old.Name, "--yes"))
	c.WantRemoved(old.Name)
	agent.WantFinding(finding.NodeRemoved, "an administrator removed it")
	agent.Stop()
	c.WantFailure(agent.Report("doctor"), finding.NodeRemoved)
	if said := agent.Output("muster", "rejoin", "--token", c.Token(cluster.Agent)); !strings.Contains(said, "`muster agent`") {
		t.Errorf("rejoin does not say how to start the node: %s", said)
	}
	agent.Restart()
	wantSucceeds(t, c, agent, old)
}

func failedRejoinChangesNothing(t *testing.T, c *harness.Cluster) {
	agent, member := c.GuestAgent()
	wantRefusal(t, agent.Muster("rejoin", "--token", c.Token(cluster.Agent, "--ttl", "1ns")), finding.TokenExpired, 1, "expired")
	agent.Stop()
	agent.Restart()
	wantStillHolds(t, c, agent, member)
}

func offlineNodeIsRemoved(_ *testing.T, c *harness.Cluster) {
	s1 := c.On("s1")
	agent, member := c.GuestAgent()
	agent.Stop()
	s1.WantFixWorks(s1.WantFinding(finding.NodeOffline, strconv.Quote(member.Name), member.Addresses[0]), harness.Fix{})
	c.WantRemoved(member.Name)
}

func liveNodeCannotBeReplaced(_ *testing.T, c *harness.Cluster) {
	s1 := c.On("s1")
	_, member := c.GuestAgent()
	s1.WantFixWorks(c.WantFailure(s1.Report("node", "replace", member.Name, "--yes"), finding.NameInUse, "is online"), harness.Fix{})
	c.WantRemoved(member.Name)
}

func nodesLeave(t *testing.T, c *harness.Cluster) {
	running, _ := c.GuestAgent()
	stopped, _ := c.GuestAgent()
	stopped.Stop()
	for _, agent := range []*harness.Host{running, stopped} {
		agent.Output("muster", "leave", "--yes")
		agent.WantExit(0)
		c.WantRemoved(agent.Name)
		if agent.Has("/var/lib/muster") {
			t.Errorf("%s has kept:\n%s", agent.Name, agent.Output("find", "/var/lib/muster"))
		}
		agent.AskToJoin()
		agent.WantJoined()
	}
}

func onlyServerStays(t *testing.T, c *harness.Cluster) {
	s1 := c.On("s1")
	c.WantFailure(s1.Report("node", "remove", "s1", "--yes"), finding.QuorumAtRisk, "only server")
	wantRefusal(t, s1.Muster("leave", "--yes"), finding.QuorumAtRisk, 1, "only server")
	if member := c.Holder("s1"); !member.Online {
		t.Errorf("the server is now %+v", member)
	}
}

// asKubeletOf returns a way to GET from the server with the node's kubelet
// certificate, past the node's balancer, as a node that ignores its removal could.
func asKubeletOf(t *testing.T, c *harness.Cluster, node *harness.Host) func(path string) (io.ReadCloser, error) {
	read := func(name string) []byte { return []byte(node.ReadFile("/var/lib/muster/certs/" + name)) }
	pair, err := tls.X509KeyPair(read("kubelet.crt"), read("kubelet.key"))
	c.Must(err)
	security := &tls.Config{RootCAs: x509.NewCertPool(), Certificates: []tls.Certificate{pair}}
	security.RootCAs.AppendCertsFromPEM(read("server-ca.crt"))
	client := &http.Client{Transport: &http.Transport{DialContext: node.Lab.Dial, TLSClientConfig: security, DisableKeepAlives: true}}
	return func(path string) (io.ReadCloser, error) {
		response, err := client.Get("https://" + c.On("s1").At(6443) + path)
		if err != nil {
			return nil, err
		}
		t.Cleanup(func() { _ = response.Body.Close() })
		if response.StatusCode != http.StatusOK {
			return nil, errors.New(response.Status)
		}
		return response.Body, nil
	}
}

// whenEnded reads a stream to its end, and returns a check of whether that has come.
func whenEnded(stream io.Reader) func() error {
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		_, _ = io.Copy(io.Discard, stream)
	}()
	return func() error {
		select {
		case <-ended:
			return nil
		default:
			return errors.New("it is open")
		}
	}
}

func wantNoContainers(c *harness.Cluster, host *harness.Host) {
	c.Eventually("the pods on "+host.Name+" have stopped", func() error {
		processes, err := host.Lab.Processes()
		for _, process := range processes {
			if program := process.Args[0]; strings.HasSuffix(program, "workload") || strings.HasSuffix(program, "kubelet") {
				return fmt.Errorf("%q runs", process.Args)
			}
		}
		return err
	})
}

func deletedNodeStaysOut(t *testing.T, c *harness.Cluster) {
	agent := c.GuestWorker()
	old := agent.WantJoined()
	pod := c.RunPod(agent, image.Pod{Name: "counter", Args: []string{"count"}})
	get := asKubeletOf(t, c, agent)
	lease := "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/" + old.Name
	c.Eventually("the kubelet's certificate reads its lease", func() error { _, err := get(lease); return err })
	watch, err := get("/api/v1/services?watch=true")
	c.Must(err)
	watchEnded := whenEnded(watch)
	follower := c.On("s1").Lab.Service("follower")
	c.Must(follower.Start([]string{"muster", "kubectl", "logs", "--follow", pod.Name()}))
	c.Eventually("the log flows through the tunnel", func() error {
		if log, err := follower.Log(); err != nil || !strings.Contains(log, "line 1") {
			return errors.Join(err, fmt.Errorf("it is %q", log))
		}
		return nil
	})
	if watchEnded() == nil {
		t.Fatal("the watch ended before the removal")
	}

	c.Kubectl("delete", "node", old.Name)
	c.Eventually("the watch is closed", watchEnded)
	c.Eventually("the tunnel is closed", func() error {
		if follower.Running() {
			return errors.New("the log still flows")
		}
		return nil
	})
	agent.WantFinding(finding.NodeRemoved)
	wantNoContainers(c, agent)

	successor := c.Guest(lab.WithHostname(old.Name))
	successor.AskToJoin()
	wantSucceeds(t, c, successor, old)
	agent.Stop()
	agent.Restart()
	agent.WantFinding(finding.NodeRemoved)
	agent.WantLog("pods have been stopped")
	for _, path := range []string{lease, harness.NodePath(old.Name), "/api/v1/services"} {
		if _, err := get(path); err == nil || !strings.HasPrefix(err.Error(), "401 ") && !strings.HasPrefix(err.Error(), "403 ") {
			t.Errorf("the old certificate asked for %s, and got %v", path, err)
		}
	}
	// The successor runs no kubelet, so any trace of one is the old node's.
	c.WantNotFound(lease)
	if node := wantSucceeds(t, c, successor, old); node.Status.NodeInfo.KubeletVersion != "" {
		t.Errorf("the old kubelet has written to its successor's Node: %+v", node.Status)
	}

	agent.Output("muster", "rejoin", "--token", c.Token(cluster.Agent), "--with-node-id")
	agent.WantReady()
	c.WantPodRuns(agent)
}

func unwatchedDeletionIsARemoval(t *testing.T, c *harness.Cluster) {
	s1 := c.On("s1")
	agent, member := c.GuestAgent()
	bystander, other := c.GuestAgent()
	c.WantNode(member)
	// A connection that the API server already has needs no supervisor.
	api, err := cluster.OpenAPI(s1.Lab)
	c.Must(err)
	defer api.Close()
	c.Eventually("the roster has recorded the Node", func() error { return healthIs(c, member, "True", "NoErrors") })
	c.Must(api.Call(t.Context(), http.MethodGet, harness.NodePath(member.Name), nil, nil))
	s1.Signal(syscall.SIGSTOP)
	err = api.Call(t.Context(), http.MethodDelete, harness.NodePath(member.Name), nil, nil)
	s1.Kill()
	s1.Restart()
	s1.WantReady()
	c.Must(err)
	agent.WantFinding(finding.NodeRemoved, "Node was deleted")
	c.WantRemoved(member.Name)
	if now := bystander.WantJoined(); now.ID != other.ID {
		t.Errorf("another node was %+v, and is %+v", other, now)
	}
}
