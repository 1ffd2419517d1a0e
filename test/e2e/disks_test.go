//go:build e2e && long

package e2e

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"muster/internal/finding"
	"muster/internal/lab"
	"muster/internal/lab/cluster"
	"muster/internal/testkit"
	"muster/test/harness"
)

// plugIn mounts a stand-in for a disk, which a reboot unmounts.
func plugIn(h *harness.Host, mountPoint string) {
	h.Shell(`mkdir -p "/var/lib/disks$1" "$1"; mount --bind "/var/lib/disks$1" "$1"`, mountPoint)
}

func TestDataDiskThatIsNotMountedYet(t *testing.T) {
	c := harness.Start(t, lab.IPv4)
	const data, backups = "/var/lib/muster", "/opt/backups"
	s1, a1 := c.Host("s1"), c.Host("a1")
	plugIn(s1, data)
	plugIn(s1, backups)
	plugIn(a1, data)
	s1.Found(harness.NoPods, "--etcd-snapshot-dir", backups)
	s1.WantReady()
	a1.Join(cluster.Agent, c.Token(cluster.Agent), harness.NoPods)
	agent := a1.WantJoined()
	mark(c, "before")
	s1.Output("muster", "backup", "create")
	kubeconfig := s1.ReadFile("/etc/muster/kubeconfig")

	c.Run("each role waits, names the mount, and goes on", func(t *testing.T, c *harness.Cluster) {
		for _, h := range []*harness.Host{s1, a1} {
			h.Reboot()
			h.WantFinding(finding.DataMissing, data+", which is not mounted")
			c.WantFailure(h.Report("status"), finding.DataMissing)
			c.WantFailure(h.Report("doctor"), finding.DataMissing)
			testkit.Equal(t, h.Shell("ls -A "+data), "")
		}
		c.WantFailure(s1.Report("token", "create"), finding.DataMissing)
		for _, h := range []*harness.Host{s1, a1} {
			plugIn(h, data)
			h.WantReady()
		}
		wantMark(c, "before")
		testkit.Equal(t, a1.WantJoined().ID, agent.ID)
		testkit.Equal(t, s1.ReadFile("/etc/muster/kubeconfig"), kubeconfig)
	})

	c.Run("no backup goes to the bare mount point", func(t *testing.T, c *harness.Cluster) {
		missing := s1.WantFinding(finding.DataMissing, backups+", which is not mounted")
		c.WantFailure(s1.Report("backup", "create"), finding.DataMissing)
		testkit.Equal(t, s1.Shell("ls -A "+backups), "")
		plugIn(s1, backups)
		s1.WantCleared(missing)
		s1.Output("muster", "backup", "create")
		if local, _ := backupsOf(s1); len(local) < 2 || !strings.HasPrefix(local[0].Location, backups) {
			t.Errorf("the backups are %+v", local)
		}
	})

	c.Run("backups start afresh when their disk is gone", func(_ *testing.T, _ *harness.Cluster) {
		s1.Shell(`umount "$1"`, backups)
		s1.WantFixWorks(s1.WantFinding(finding.DataMissing, backups+", which is not mounted"), harness.Fix{})
		s1.Output("muster", "backup", "create")
	})

	c.Run("a copy under the mount point is used only when asked", func(t *testing.T, _ *harness.Cluster) {
		a1.Stop()
		a1.Shell(`umount "$1"; cp -a "/var/lib/disks$1/." "$1"`, data)
		a1.Restart()
		a1.WantFixWorks(a1.WantFinding(finding.DataMissing, "holds another copy"), harness.Fix{})
		testkit.Equal(t, a1.WantJoined().ID, agent.ID)
	})

	for _, loss := range []struct{ name, script, dir string }{
		{"a disk that is gone", "rm -r /var/lib/muster", data},
		{"a data-dir that has changed", "true", "/var/lib/elsewhere"},
	} {
		c.Run("reset is the fix for "+loss.name, func(t *testing.T, c *harness.Cluster) {
			a1.Stop()
			a1.Shell(loss.script)
			a1.Start("agent", harness.NoPods, "--data-dir", loss.dir)
			a1.TypeFix(a1.WantFinding(finding.DataMissing), harness.Fix{})
			a1.WantExit(0)
			a1.Join(cluster.Agent, c.Token(cluster.Agent), harness.NoPods, "--data-dir", loss.dir)
			if a1.WantJoined().ID == agent.ID {
				t.Error("it has its old key")
			}
		})
	}
}

func TestWipesDeleteOnlyWhatIsMusters(t *testing.T) {
	c := harness.Start(t, lab.IPv4)
	s1 := c.Host("s1")
	listing := func(dir string) string { return s1.Shell(`find "$1" -type f | sort`, dir) }

	c.Run("another program's folder, or a newer Muster's", func(t *testing.T, _ *harness.Cluster) {
		s1.Shell(`for dir in bin certs logs pki etcd; do mkdir -p /opt/app/$dir; echo theirs > /opt/app/$dir/file; done; cp -a /opt/app /opt/newer; echo 2 > /opt/newer/format`)
		before := listing("/opt")
		for _, command := range [][]string{{"reset", "--yes", "--purge"}, {"uninstall", "--yes", "--force"}, {"server", harness.NoPods}} {
			wantRefusal(t, s1.Muster(append(command, "-d", "/opt/app")...), finding.ConfigInvalid, 2, "nothing in it was touched")
			wantRefusal(t, s1.Muster(append(command, "-d", "/opt/newer")...), finding.VersionSkew, 1, "format 2")
		}
		testkit.Equal(t, listing("/opt"), before)
	})

	const othersKubeconfig = "apiVersion: v1\nkind: Config\nclusters: [{name: work, cluster: {server: 'https://192.0.2.1'}}]\n"
	s1.Shell("mkdir -p /opt/disk/muster/storage/volume; echo precious > /opt/disk/muster/storage/volume/file; ln -s /opt/disk/muster /var/lib/muster")
	s1.WriteFile("/etc/muster/kubeconfig", othersKubeconfig, 0o600)
	s1.Found(harness.NoPods)
	s1.WantReady()
	testkit.Equal(t, strings.TrimSpace(s1.Shell("cat /etc/muster/kubeconfig.replaced-*")), strings.TrimSpace(othersKubeconfig))

	backupIn := func(t *testing.T, result harness.Result) string {
		path := regexp.MustCompile(`backed up in (\S+)`).FindStringSubmatch(result.Stderr)
		if path == nil {
			t.Fatalf("no backup is named in: %s", result.Output())
		}
		return path[1]
	}
	c.Run("the last server backs up, and asks", func(t *testing.T, c *harness.Cluster) {
		for _, command := range [][]string{{"reset"}, {"uninstall"}, {"rejoin", "--token", c.Token(cluster.Server)}} {
			declined := s1.RunWith(harness.Input{Stdin: "n\n"}, append([]string{"muster"}, command...)...)
			wantRefusal(t, declined, finding.ConfigInvalid, 2, "not confirmed")
			s1.Output("muster", "backup", "verify", backupIn(t, declined))
		}
		s1.WantWell()
	})

	c.Run("also when it is stopped, and the link to its disk stays", func(t *testing.T, c *harness.Cluster) {
		mark(c, "last")
		s1.Kill()
		path := backupIn(t, s1.Muster("reset", "--yes"))
		if s1.Has("/opt/disk/muster/etcd") || strings.TrimSpace(s1.Shell("cat /var/lib/muster/storage/volume/file")) != "precious" {
			t.Errorf("the reset left:\n%s", listing("/opt/disk"))
		}
		s1.Output("muster", "backup", "restore", path)
		s1.Restart()
		s1.WantReady()
		wantMark(c, "last")
	})

	c.Run("or has lost its membership", func(t *testing.T, _ *harness.Cluster) {
		s1.Stop()
		s1.Shell("echo damaged | tee /var/lib/muster/membership.json /var/lib/muster/spare/membership.json")
		s1.Output("muster", "backup", "restore", backupIn(t, s1.Muster("reset", "--yes")))
	})
}

func TestRemovedServerWithAFullDiskStopsServing(t *testing.T) {
	c := startQuickly(t, lab.IPv4)
	s1, s2 := c.On("s1"), c.Host("s2")
	s2.Shell("mkdir -p /var/lib/muster; mount -t tmpfs -o size=2g disk /var/lib/muster")
	s2.Join(cluster.Server, c.Token(cluster.Server), harness.NoPods)
	s3 := c.Server("s3", harness.NoPods)
	c.WantVoters(s1, s2, s3)
	// An etcd that is removed gives back room as it ends, so it gets a disk of its own.
	s2.Stop()
	s2.Shell("mv /var/lib/muster/etcd /var/lib/etcd-disk; mkdir /var/lib/muster/etcd; mount --bind /var/lib/etcd-disk /var/lib/muster/etcd")
	s2.Restart()
	c.WantVoters(s1, s2, s3)
	s2.Shell("cat /dev/zero > /var/lib/muster/ballast || true")
	s1.Output("muster", "node", "remove", "s2", "--yes")
	c.Eventually("the port is closed", func() error {
		if _, err := s1.Get("http://" + s2.At(6443)); !errors.Is(err, syscall.ECONNREFUSED) {
			return fmt.Errorf("it gives: %w", err)
		}
		return nil
	})
	s2.Shell("rm /var/lib/muster/ballast")
	s2.WantFinding(finding.NodeRemoved)
}
