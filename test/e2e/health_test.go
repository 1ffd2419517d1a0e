//go:build e2e

package e2e

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"muster/internal/finding"
	"muster/internal/testkit"
	"muster/test/harness"
)

var healthStories = []story{
	{name: "logs and restart", tell: logsAndRestartWork},
	{name: "a VPN's routing rule", tell: divertedPodsAreNamed, fixes: finding.RouteDiverted},
	{name: "hung children", tell: hungChildrenAreNamedAndRestarted},
	{name: "hung supervisor", tell: statusOutlivesAHungSupervisor, fixes: finding.ComponentFailing},
}

func wantStatus(c *harness.Cluster, on *harness.Host, what string, ok func(harness.Status) bool) {
	c.Eventually(on.Name+" "+what, func() error {
		status, err := on.TryStatus()
		if err == nil && !ok(status) {
			err = fmt.Errorf("its status is %+v", status)
		}
		return err
	})
}

func pidOf(t *testing.T, host *harness.Host, name string) int {
	return component(t, host.Status(), name).PID
}

func hungChildrenAreNamedAndRestarted(t *testing.T, c *harness.Cluster) {
	wantUndisturbed := watchPod(t, c, c.On("a1"))
	frozen := map[string][]string{"s1": {"etcd", "kube-apiserver", "controllers"}, "a1": {"containerd", "kubelet", "network", "coredns"}}
	before := map[string]harness.Status{}
	for node, children := range frozen {
		host := c.On(node)
		host.WantWell()
		before[node] = host.Status()
		for _, name := range children {
			host.Freeze(component(t, before[node], name).PID)
		}
	}
	for node, children := range frozen {
		for _, name := range children {
			c.On(node).WantFinding(finding.ComponentFailing, name+" runs, but does not answer")
		}
	}
	for node, children := range frozen {
		wantStatus(c, c.On(node), "has new children", func(status harness.Status) bool {
			for _, name := range children {
				if now := component(t, status, name); !now.Ready || now.PID == component(t, before[node], name).PID {
					return false
				}
			}
			return true
		})
	}
	wantWorking(c, c.On("a1"))
	wantUndisturbed()
}

func statusOutlivesAHungSupervisor(_ *testing.T, c *harness.Cluster) {
	a1 := c.On("a1")
	a1.Signal(syscall.SIGSTOP)
	c.WantFailure(a1.Report("install"), finding.ComponentFailing, "has not answered")
	a1.WantFixWorks(c.WantFailure(a1.Report("status"), finding.ComponentFailing, "has not answered"), harness.Fix{Then: func(string) {
		a1.WantExit(128 + int(syscall.SIGKILL))
		a1.Restart()
	}})
	a1.WantReady()
}

func logsAndRestartWork(t *testing.T, c *harness.Cluster) {
	s1, a1 := c.On("s1"), c.On("a1")
	wantUndisturbed := watchPod(t, c, a1)
	following := s1.Lab.Service("logs")
	c.Must(following.Start([]string{"muster", "logs", "--node", "a1", "-f"}))
	before := pidOf(t, a1, "network")
	wantOutput(t, a1.Muster("restart", "kube-proxy"), true, "network is ready again")
	if pidOf(t, a1, "network") == before {
		t.Error("it is the same process")
	}
	c.Eventually("the server follows the agent's log", func() error {
		if log := testkit.Must(following.Log()); !strings.Contains(log, "as an administrator has asked") {
			return fmt.Errorf("it has printed:\n%s", log)
		}
		return nil
	})
	c.Must(following.Signal(syscall.SIGTERM))
	testkit.Equal(t, strings.Count(a1.Muster("logs", "kubelet", "-n", "3").Stdout, "\n"), 3)
	wantOutput(t, a1.Muster("logs", "etcd"), false, "has written no log")
	wantOutput(t, a1.Muster("restart", "etcd"), false, "not-found", "kubelet")

	s1.WriteFile("/etc/muster/config.yaml", "cluster-cidr: 10.99.0.0/16\n", 0o600)
	wantOutput(t, s1.Muster("config", "check"), false, "setting-conflict")
	wantOutput(t, s1.Muster("restart"), false, "setting-conflict")
	s1.WriteFile("/etc/muster/config.yaml", "data-dir: /opt/empty\n", 0o600)
	wantOutput(t, s1.Muster("config", "check"), false, "data-missing")
	wantOutput(t, s1.Muster("restart"), false, "data-missing")
	s1.WriteFile("/etc/muster/config.yaml", "node-ip: 203.0.113.9\n", 0o600)
	wantOutput(t, s1.Muster("config", "check"), false, "not an address of this machine")
	s1.WriteFile("/etc/muster/config.yaml", "private-registry: /root/registries.yaml\n", 0o600)
	s1.WriteFile("/root/registries.yaml", "mirror: {}\n", 0o600)
	wantOutput(t, s1.Muster("config", "check"), false, "/root/registries.yaml")
	// Those of backups keep no server down.
	s1.WriteFile("/etc/muster/config.yaml", "etcd-s3-bucket: b\n", 0o600)
	wantOutput(t, s1.Muster("config", "check"), false, "etcd-s3 is not")
	s1.WriteFile("/etc/muster/config.yaml", "etcd-snapshot-dir: /etc/muster/config.yaml\n", 0o600)
	wantOutput(t, s1.Muster("config", "check"), false, "is not a folder")
	s1.WriteFile("/etc/muster/config.yaml", "etcd-snapshot-retention: many\n", 0o600)
	readySince := func() string {
		return c.Kubectl("get", "node", "s1", "-o", `jsonpath={.status.conditions[?(@.type=="Ready")].lastTransitionTime}`)
	}
	since := readySince()
	wantOutput(t, s1.Muster("restart"), true, "muster is ready again")
	s1.WantFinding(finding.ConfigInvalid, "etcd-snapshot-retention", "prunes no backup")
	s1.Shell("rm /etc/muster/config.yaml")
	// A new pod shows that the kubelet has been in touch with the API for some time.
	c.WantPodRuns(s1)
	testkit.Equal(t, readySince(), since)
	wantUndisturbed()
}

func divertedPodsAreNamed(t *testing.T, c *harness.Cluster) {
	s1, a1 := c.On("s1"), c.On("a1")
	family := map[bool]string{true: "-4", false: "-6"}[a1.Addresses()[0].Is4()]
	// As a VPN does, it leaves the LAN alone.
	a1.Shell(`ip link add vpn type veth peer name vpn-end; ip link set vpn up; ip link set vpn-end up
		ip $1 route add default dev vpn table 52; ip $1 route add throw "$(ip $1 route show dev eth0 proto kernel | awk '!/fe80/ { print $1; exit }')" table 52
		ip $1 rule add pref 5270 lookup 52`, family)
	diverted := a1.WantFinding(finding.RouteDiverted, "vpn", "5270")
	found := s1.Muster("doctor", "--cluster").Stdout
	testkit.Contains(t, found, string(finding.RouteDiverted))
	testkit.Omits(t, found, string(finding.OverlayBlocked))
	a1.WantFixWorks(diverted, harness.Fix{})
	pods := webPods(c)
	c.WantAnswer(pods["a1"].Name(), c.From(pods["a2"]), pods["a1"].URL())
	a1.Shell("ip link del vpn; ip $1 rule del pref 5270; ip $1 rule del pref 5269", family)
}
