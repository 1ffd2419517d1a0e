//go:build e2e && long

package e2e

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"muster/internal/finding"
	"muster/internal/lab/cluster"
	"muster/internal/latest"
	"muster/test/harness"
	"muster/test/workload/image"
)

const spreadService = `{"apiVersion": "v1", "kind": "List", "items": [
	{"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"}, "spec": {"replicas": 2, "selector": {"matchLabels": {"app": "web"}},
		"template": {"metadata": {"labels": {"app": "web"}}, "spec": {"containers": [{"name": "c", "image": "` + image.Name + `",
			"lifecycle": {"preStop": {"sleep": {"seconds": 5}}}, "readinessProbe": {"tcpSocket": {"port": 8080}, "periodSeconds": 1}}]}}}},
	{"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "web"}, "spec": {"minAvailable": 1, "selector": {"matchLabels": {"app": "web"}}}},
	{"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web"}, "spec": {"type": "NodePort", "selector": {"app": "web"}, "ports": [{"port": 8080, "nodePort": 30080}]}}]}`

// keepAsking calls the Service through each of the nodes, until the function that it returns says what failed.
func keepAsking(c *harness.Cluster, client *harness.Host, nodes ...*harness.Host) (stop func() (failures []string, calls int)) {
	c.Apply(spreadService)
	c.Kubectl("rollout", "status", "deployment/web")
	var urls []string
	for _, node := range nodes {
		urls = append(urls, "http://"+netip.AddrPortFrom(node.Addresses()[0], 30080).String())
		c.Eventually("the Service answers", func() error { _, err := client.Get(urls[len(urls)-1]); return err })
	}
	var asking sync.WaitGroup
	var failures []string
	calls := 0
	ctx, cancel := context.WithCancel(context.Background())
	asking.Go(func() {
		for ; latest.Sleep(ctx, 100*time.Millisecond); calls++ {
			if _, err := client.Get(urls[calls%len(urls)]); err != nil {
				failures = append(failures, time.Now().Format("15:04:05 ")+err.Error())
			}
		}
	})
	return func() ([]string, int) {
		cancel()
		asking.Wait()
		return failures, calls
	}
}

func versionsOf(server *harness.Host) string {
	return server.Shell(`muster node list -o json | sed -n 's/.*"muster": "\(.*\)".*/\1/p' | sort -u`)
}

func TestApplyUpgradesFromAnEarlierBuild(t *testing.T) {
	s := newSite(t)
	c := s.c
	c.Must(s.laptop.Lab.CopyIn(latestRelease(t), "/opt/earlier"))
	s.program, s.head = "/opt/earlier", "upgrade: {drain: true}\n"
	var servers []*harness.Host
	for _, name := range []string{"s1", "s2", "s3"} {
		servers = append(servers, s.add(name, "[etcd, control-plane]", ""))
	}
	a1, a2 := s.add("a1", "agent", ""), s.add("a2", "agent", "")
	s.want("s1:create s2:join s3:join a1:join a2:join")
	for _, server := range servers {
		server.Installed(cluster.Server)
	}
	if before := versionsOf(servers[0]); before != versionOfBinary(t, latestRelease(t)) {
		t.Fatalf("the nodes run %s", before)
	}

	stop, writes := keepAsking(c, s.laptop, a1, a2), c.KeepWriting(servers[0])
	s.program = "muster"
	s.want("s1:upgrade s2:upgrade s3:upgrade a1:upgrade a2:upgrade")
	if failures, calls := stop(); len(failures) > 0 || calls == 0 {
		t.Errorf("of %d calls to the Service, these failed: %q", calls, failures)
	}
	writes.WantNoneLost()
	if after := versionsOf(servers[0]); after != versionOfBinary(t, harness.Binary(t)) {
		t.Errorf("the nodes run %s", after)
	}
	wantOutput(t, servers[0].Muster("backup", "list"), true, "manual")
	if nodes := c.Kubectl("get", "nodes"); strings.Contains(nodes, "SchedulingDisabled") {
		t.Errorf("a node is left cordoned:\n%s", nodes)
	}

	c.Run("a budget that allows no eviction stops it", func(_ *testing.T, c *harness.Cluster) {
		c.Kubectl("patch", "pdb", "web", "--patch", `{"spec": {"minAvailable": 2}}`)
		s.head = "upgrade: {drain: true, timeout: 8s}\n"
		s.hosts[3] = strings.Replace(s.hosts[3], ", }", ", settings: {debug: false}}", 1)
		report, _ := s.apply()
		c.WantFailure(report, finding.UpgradeFailed, "a1 could not be drained", "disruption budget")
	})

	s.head, s.hosts = "", slices.Delete(s.hosts[:3:3], 0, 1)
	s.hosts = append(s.hosts, fmt.Sprintf("  - {address: '%s', role: agent}\n", a1.Addresses()[0]))
	servers[0].Installed("")
	s.want("s2:keep s3:keep a1:keep a2:remove s1:remove", "--prune", "--yes")
	c.WantVoters(servers[1:]...)
	if status := servers[1].Muster("status").Output(); strings.Contains(status, string(finding.KeysExposed)) {
		t.Errorf("s1 has not left cleanly:\n%s", status)
	}
}

func TestApplyRollsAFailedUpgradeBack(t *testing.T) {
	s := newSite(t)
	c := s.c
	s1, a1 := s.add("s1", "server", ""), s.add("a1", "agent", "")
	s.want("s1:create a1:join")
	s1.Installed(cluster.Server)
	a1.Installed(cluster.Agent)
	stop, untouched := keepAsking(c, s.laptop, s1, a1), a1.Status().Components[0]

	c.Must(s.laptop.Lab.CopyIn(brokenBuild(t), "/root/site/broken"))
	s.head = "binaries: broken\nupgrade: {timeout: 30s}\n"
	_ = s.wantRefusal(finding.UpgradeFailed, "old binary", "this build is broken", "s1")
	s1.WantWell()
	if failures, calls := stop(); len(failures) > 0 || a1.Status().Components[0] != untouched {
		t.Errorf("of %d calls to the Service, these failed: %q; a1 had %+v, and has %+v", calls, failures, untouched, a1.Status().Components)
	}
	s.head = ""
	s.want("s1:keep a1:keep")
	c.WantPodRuns(s1)
}
