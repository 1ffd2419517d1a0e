//go:build e2e && long

package e2e

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"muster/internal/finding"
	"muster/internal/lab"
	"muster/internal/lab/cluster"
	"muster/internal/testkit"
	"muster/test/harness"
)

func TestInstallChangesARole(t *testing.T) {
	c := startQuickly(t, lab.IPv4)
	s1, s2, n := c.On("s1"), c.Server("s2", harness.NoPods), c.Host("n")
	c.Must(cluster.AddImage(n.Lab, harness.Workload(t)))
	n.Output("muster", "install", "agent", "--token", c.Token(cluster.Agent))
	n.Installed(cluster.Agent)
	c.Kubectl("label", "node", "n", "set=by-hand")
	makeClaim(c, "data", nil)
	data, pod, id := fillVolume(c, "data", n), c.WantPodRuns(n), n.Status().Node.ID
	wantKept := func(t *testing.T, role cluster.Role) {
		n.Installed(role)
		n.WantWell()
		c.Eventually("the Node shows its role", func() error {
			labels := c.Kubectl("get", "node", "n", "--show-labels")
			if !strings.Contains(labels, "set=by-hand") || strings.Contains(labels, "control-plane") != (role == cluster.Server) {
				return fmt.Errorf("it is %s", labels)
			}
			return nil
		})
		testkit.Equal(t, [2]string{n.Status().Node.ID, n.Status().Node.Role}, [2]string{id, string(role)})
		wantUndisturbed(t, c, pod)
		data.wantReadable(t, c)
	}

	c.Run("a refusal changes nothing", func(t *testing.T, c *harness.Cluster) {
		wantOutput(t, n.Muster("install", "server", "--token", c.Token(cluster.Server)), false, "--yes")
		wantOutput(t, n.Muster("install", "server", "--token", c.Token(cluster.Agent), "--yes"), false, "token-wrong-role")
		wantOutput(t, n.Muster("rejoin", "--token", c.Token(cluster.Server)), false, "name-in-use", "muster install server")
		wantKept(t, cluster.Agent)
	})
	c.Run("an agent becomes a server", func(t *testing.T, c *harness.Cluster) {
		n.WantFixWorks(c.WantFailure(n.Report("install", "server", "--yes"), finding.ConfigInvalid, "server token"), harness.Fix{})
		wantKept(t, cluster.Server)
		c.WantVoters(s1, s2, n)
		n.Output("muster", "install", "--tls-san", "api.test")
		n.Output("muster", "backup", "create")
	})
	c.Run("and an agent again", func(t *testing.T, c *harness.Cluster) {
		wantOutput(t, n.Muster("install", "agent", "--yes"), true, "its 1 backups", "as an agent")
		wantKept(t, cluster.Agent)
		c.WantVoters(s1, s2)
		testkit.Equal(t, n.Shell("find /var/lib/muster/pki /var/lib/muster/etcd /var/lib/muster/recovery-keys /run/muster/keys /etc/muster/kubeconfig -type f 2>/dev/null || true"), "")
		testkit.Omits(t, s1.Muster("status").Stdout, string(finding.KeysExposed))
	})
	c.Run("a change that was cut short is finished", func(t *testing.T, c *harness.Cluster) {
		// This is as the disk is when only the roster has changed.
		n.Shell("cp /var/lib/muster/membership.json /root/agent.json")
		n.Output("muster", "install", "server", "--token", c.Token(cluster.Server), "--yes")
		n.Shell("muster stop; cp /root/agent.json /var/lib/muster/membership.json")
		n.Installed("")
		n.Start("agent")
		n.WantFixWorks(n.WantFinding(finding.SettingConflict, "has this node as a server"), harness.Fix{Then: func(string) { n.Installed(cluster.Server) }})
		wantKept(t, cluster.Server)
		c.WantVoters(s1, s2, n)
	})
	c.Run("a demotion is taken up while the server is stopping", func(t *testing.T, c *harness.Cluster) {
		// A frozen child uses up its grace, and the server keeps its links meanwhile.
		n.SignalPID(pidOf(t, n, "controllers"), syscall.SIGSTOP)
		n.Shell("timeout -s INT 1 muster stop || true")
		n.Output("muster", "install", "agent", "--yes")
		wantKept(t, cluster.Agent)
		n.Output("muster", "install", "server", "--token", c.Token(cluster.Server), "--yes")
		wantKept(t, cluster.Server)
		c.WantVoters(s1, s2, n)
	})
	c.Run("the last majority is not given up", func(t *testing.T, _ *harness.Cluster) {
		s2.PowerOff()
		wantOutput(t, n.Muster("install", "agent", "--yes"), false, "quorum-at-risk")
		wantKept(t, cluster.Server)
	})
}
