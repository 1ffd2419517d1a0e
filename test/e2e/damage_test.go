//go:build e2e && long

package e2e

import (
	"slices"
	"strings"
	"testing"

	"muster/internal/finding"
	"muster/internal/lab"
	"muster/internal/testkit"
	"muster/test/harness"
)

// damages are scripts that spoil the file $f, as a failing disk or a power cut does.
var damages = []struct{ name, script string }{
	{"empty", `: >"$f"`},
	{"zeroed", `size=$(stat -c %s "$f"); : >"$f"; truncate -s "$size" "$f"`},
	// A database ends in room that it has never used, whose loss would be no damage.
	{"halved", `size=$(stat -c %s "$f"); used=$(($(stat -c '%b * %B' "$f"))); truncate -s $(((used < size ? used : size) / 2)) "$f"`},
}

// spoil stops the node and its pods, damages the files that find's arguments select, and returns their names. The node is left stopped.
func spoil(h *harness.Host, script, selection string) string {
	h.Output("muster", "stop", "--pods")
	h.WantExit(0)
	return h.Shell(`cd /var/lib/muster; find ` + selection + ` -type f -print | while read -r f; do ` + script + `; echo "$f"; done`)
}

// everyFile leaves out what is the user's, the second copies, and what a server can get only from another or from a backup.
const everyFile = `. /etc/muster /var/lib/kubelet /var/lib/cni \( -path ./images -o -path ./spare -o -path ./set-aside -o -path ./backups -o -path ./etcd -o -path ./pki -o -path ./recovery-keys \) -prune -o`

func TestEveryFileHeals(t *testing.T) {
	c := harness.Start(t, lab.IPv4)
	s1, a1 := c.Server("s1"), c.Agent("a1")
	for _, damage := range damages {
		for _, h := range []*harness.Host{a1, s1} {
			c.Run(damage.name+" on "+h.Name, func(t *testing.T, c *harness.Cluster) {
				c.WantPodRuns(h)
				before := h.Status().Node
				testkit.Contains(t, spoil(h, damage.script, everyFile), "node.key", "membership.json", "format", "meta.db", "/runc", "certs/", "cpu_manager_state")
				h.Reboot()
				h.WantReady()
				h.WantWell()
				testkit.Contains(t, h.Log(), "node.key is damaged", "membership.json is damaged")
				c.WantPodRuns(h)
				if now := h.Status().Node; now.ID != before.ID || now.Role != before.Role {
					t.Errorf("it was %+v, and is %+v", before, now)
				}
			})
		}
	}
	c.Run("the snapshotter's database alone, under pods that run", func(_ *testing.T, c *harness.Cluster) {
		pod := c.WantPodRuns(a1)
		a1.Stop()
		a1.Shell(`f=$(echo /var/lib/muster/containerd/io.containerd.snapshotter.v1.overlayfs/metadata.db); ` + damages[1].script)
		a1.Restart()
		a1.WantLog("metadata.db is damaged")
		a1.WantReady()
		c.Eventually("the pod runs again", func() error { return c.Exec(pod.Name(), "true").Err() })
		c.WantPodRuns(a1)
	})
	c.Run("runc, while the node runs", func(_ *testing.T, c *harness.Cluster) {
		a1.Shell(`f=$(echo /var/lib/muster/bin/*/runc); cp "$f" "$f.copy"; dd if=/dev/zero of="$f.copy" bs=1M seek=1 count=1 conv=notrunc; mv "$f.copy" "$f"`)
		a1.WantLog("unpacked again: runc")
		c.WantPodRuns(a1)
	})
}

func TestDamagedServerComesBackAsAServer(t *testing.T) {
	c := startQuickly(t, lab.IPv4)
	s1 := c.On("s1")
	s1.Output("muster", "backup", "key")
	// follow has the server start, and types the fix that it prints.
	follow := func(c *harness.Cluster, h *harness.Host, mention string) {
		h.Restart()
		found := h.WantFinding(finding.StateDamaged, mention)
		h.WantFixWorks(found, harness.Fix{Server: c.On("s1"), Words: map[string]string{"FILE": backupFile}, Then: func(string) {
			if status, _ := h.TryStatus(); status.Node.Role == "" {
				h.Restart()
			}
		}})
	}
	c.Run("alone, an empty database that etcd's log can fill again", func(_ *testing.T, c *harness.Cluster) {
		mark(c, "in-the-log")
		spoil(s1, damages[0].script, "etcd/member/snap/db")
		s1.Restart()
		c.WantVoters(s1)
		wantMark(c, "in-the-log")
	})
	// After a restore the log no longer reaches back to the start, so the empty file comes last.
	for _, damage := range slices.Backward(damages) {
		for _, file := range []string{"etcd/member/snap/db", "pki/server-ca.key"} {
			c.Run("alone, "+damage.name+" "+file, func(_ *testing.T, c *harness.Cluster) {
				name := strings.ToLower(damage.name + "-" + file[:3])
				mark(c, name)
				s1.Output("muster", "backup", "create")
				spoil(s1, damage.script, file)
				follow(c, s1, "backup restore")
				c.WantVoters(s1)
				wantMark(c, name)
			})
		}
	}
	c.Run("alone, both copies of its key", func(_ *testing.T, c *harness.Cluster) {
		mark(c, "after-the-last-backup")
		spoil(s1, damages[0].script, "node.key spare/node.key")
		follow(c, s1, "muster recover")
		c.WantVoters(s1)
		wantMark(c, "after-the-last-backup")
	})
	c.Run("alone, both copies of its membership", func(_ *testing.T, c *harness.Cluster) {
		s1.Output("muster", "backup", "create")
		spoil(s1, damages[1].script, "membership.json spare/membership.json")
		follow(c, s1, "backup restore")
		c.WantVoters(s1)
	})
	c.Run("alone, its data, with a backup only elsewhere", func(_ *testing.T, c *harness.Cluster) {
		mark(c, "kept-elsewhere")
		takeBackup(s1)
		spoil(s1, damages[1].script, "etcd")
		s1.Shell("rm /var/lib/muster/backups/*")
		follow(c, s1, "backup restore FILE")
		wantMark(c, "kept-elsewhere")
	})
	c.Run("alone, its recovery key", func(_ *testing.T, _ *harness.Cluster) {
		spoil(s1, damages[1].script, "recovery-keys")
		s1.Restart()
		s1.WantFixWorks(s1.WantFinding(finding.BackupFailed, "--rotate"), harness.Fix{})
		s1.Output("muster", "backup", "create")
	})

	s2 := c.Server("s2", harness.NoPods)
	c.Run("one of two, its data", func(_ *testing.T, c *harness.Cluster) {
		c.WantVoters(s1, s2)
		spoil(s2, damages[1].script, "etcd")
		follow(c, s2, "muster recover")
		c.WantVoters(s1, s2)
	})
	c.Run("one of two, both copies of its membership", func(_ *testing.T, c *harness.Cluster) {
		spoil(s2, damages[2].script, "membership.json spare/membership.json")
		follow(c, s2, "muster recover")
		c.WantVoters(s1, s2)
	})
	s3 := c.Server("s3", harness.NoPods)
	c.Run("one of three, both copies of its key", func(_ *testing.T, c *harness.Cluster) {
		c.WantVoters(s1, s2, s3)
		spoil(s3, damages[0].script, "node.key spare/node.key")
		follow(c, s3, "--role server")
		c.WantVoters(s1, s2, s3)
	})
	for _, damage := range damages {
		c.Run("one of three, "+damage.name+" data and keys", func(_ *testing.T, c *harness.Cluster) {
			spoil(s3, damage.script, "etcd pki recovery-keys departed.json")
			s3.Restart()
			c.WantVoters(s1, s2, s3)
		})
	}
}

func TestMovedDataDirectory(t *testing.T) {
	c := startQuickly(t, lab.IPv4)
	a1 := c.Agent("a1")
	makeClaim(c, "data", nil)
	data := fillVolume(c, "data", a1)
	a1.Stop()
	a1.Shell("mv /var/lib/muster /var/lib/moved")
	a1.Start("agent", "--data-dir", "/var/lib/moved")
	a1.WantReady()
	c.WantPodRuns(a1)
	c.Eventually("its pod reads the volume again", func() error { return c.Exec(data.claim, "workload", "read", "/data/note").Err() })
	data.wantReadable(t, c)
	testkit.Omits(t, a1.Log(), string(finding.VolumeMissing))
	data.dropClaim(c)
	data.wantDeleted(t, c, a1)
	testkit.Equal(t, strings.Count(c.On("s1").Output("muster", "volume", "deleted"), "default/data"), 1)
}
