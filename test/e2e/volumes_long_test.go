//go:build e2e && long

package e2e

import (
	"net/http"
	"strings"
	"testing"

	"muster/internal/finding"
	"muster/internal/lab"
	"muster/internal/lab/cluster"
	"muster/internal/testkit"
	"muster/test/harness"
)

func TestVolumesOutliveTheirNodesTroubles(t *testing.T) {
	c := harness.Start(t, lab.IPv4)
	s1 := c.Server("s1", harness.NoPods)
	a1 := c.Agent("a1")
	wantDefaultClass(c, "local-path")
	newVolume := func(c *harness.Cluster, claim string) localVolume {
		makeClaim(c, claim, nil)
		return fillVolume(c, claim, a1)
	}
	restartWith := func(flags ...string) {
		s1.Stop()
		s1.Start(append([]string{"server", harness.NoPods}, flags...)...)
		s1.WantReady()
	}
	data := newVolume(c, "data")

	c.Run("a node that was off deletes when it is back", func(t *testing.T, c *harness.Cluster) {
		doomed := newVolume(c, "doomed")
		a1.PowerOff()
		// The volume goes first, which must not lose track of its directory.
		c.Must(c.Call(http.MethodDelete, volumesPath+"/"+doomed.name, nil, nil))
		doomed.dropClaim(c)
		wantEventAbout(c, doomed.name, "not deleted yet")
		a1.Boot()
		a1.WantReady()
		doomed.wantDeleted(t, c, a1)
		data.wantKept(t, a1)
	})
	c.Run("nothing is deleted across a mount", func(t *testing.T, c *harness.Cluster) {
		outer, inner := newVolume(c, "outer"), newVolume(c, "inner")
		points := []string{outer.directory, inner.directory + "/mounted"}
		a1.Shell(`mkdir /var/lib/other; echo precious > /var/lib/other/note; for point; do mkdir -p "$point"; mount --bind /var/lib/other "$point"; done`, points...)
		for _, v := range []localVolume{outer, inner} {
			v.dropClaim(c)
			wantEventAbout(c, v.name, "is a mount point")
		}
		if note := a1.ReadFile("/var/lib/other/note"); note != "precious\n" {
			t.Fatalf("the mounted file holds %q", note)
		}
		a1.Shell(`for point; do ! mountpoint -q "$point" || umount "$point"; done`, points...)
		outer.wantDeleted(t, c, a1)
		inner.wantDeleted(t, c, a1)
	})
	c.Run("data survives a reset", func(t *testing.T, c *harness.Cluster) {
		a1.Stop()
		c.Must(a1.Muster("reset", "--yes").Err())
		c.Kubectl("delete", "node", a1.Name)
		c.WantNotFound(claimUsersPath + "/" + data.claim)
		a1.Join(cluster.Agent, c.Token(cluster.Agent))
		a1.WantReady()
		startClaimUser(c, data.claim, nil)
		data.wantReadable(t, c)
	})
	c.Run("switched off, it touches no data", func(t *testing.T, c *harness.Cluster) {
		waiting := newVolume(c, "waiting")
		restartWith("--disable", "local-storage")
		c.WantNotFound(classesPath + "/local-path")
		waiting.dropClaim(c)
		c.Must(c.Call(http.MethodDelete, volumesPath+"/"+waiting.name, nil, nil))
		c.WantNotFound(volumesPath + "/" + waiting.name)
		waiting.wantKept(t, a1)
		data.wantReadable(t, c)
	})
	c.Run("the folder can move", func(t *testing.T, c *harness.Cluster) {
		restartWith("--enable", "local-storage", "--default-local-storage-path", "/var/lib/my volumes")
		wantDefaultClass(c, "local-path")
		moved := newVolume(c, "moved")
		if !strings.HasPrefix(moved.directory, "/var/lib/my volumes/") {
			t.Errorf("the directory is %s", moved.directory)
		}
		moved.dropClaim(c)
		moved.wantDeleted(t, c, a1)
		data.wantReadable(t, c)
	})
	c.Run("a reimaged node does not get an empty volume", func(t *testing.T, c *harness.Cluster) {
		old := c.Holder(a1.Name)
		a1.Reimage()
		c.WantOffline(old)
		a1.Join(cluster.Agent, c.Token(cluster.Agent))
		a1.WantReady()
		c.WantNotFound(claimUsersPath + "/" + data.claim)
		startClaimUser(c, data.claim, nil)
		wantEventAbout(c, data.claim, "does not exist")
		missing := a1.WantFinding(finding.VolumeMissing, data.directory)
		s1.Kill()
		s1.Restart()
		s1.WantReady()
		newVolume(c, "later")
		if a1.Has(data.directory) {
			t.Fatal("the directory was made again")
		}
		data.dropClaim(c)
		c.WantNotFound(volumesPath + "/" + data.name)
		a1.WantCleared(missing)
	})
}

func TestVolumesOnTheirOwnDisk(t *testing.T) {
	const point, folder = "/var/lib/disk", "/var/lib/disk/volumes"
	c := harness.Start(t, lab.IPv4)
	s1 := c.Server("s1", harness.NoPods, "--default-local-storage-path", folder)
	a1 := c.Agent("a1")
	a1.Shell(`mkdir /var/lib/device "$1"; mount -t tmpfs -o size=64m disk /var/lib/device`, point)
	mount := func() { a1.Output("mount", "--bind", "/var/lib/device", point) }
	mount()
	wantDefaultClass(c, "local-path")
	newVolume := func(c *harness.Cluster, claim string) localVolume {
		makeClaim(c, claim, nil)
		return fillVolume(c, claim, a1)
	}
	data, doomed := newVolume(c, "data"), newVolume(c, "doomed")

	c.Run("while it is not mounted, all waits", func(t *testing.T, c *harness.Cluster) {
		data.dropPod(c)
		a1.Stop()
		a1.Output("umount", point)
		a1.Restart()
		makeClaim(c, "early", nil)
		startClaimUser(c, "early", a1)
		startClaimUser(c, data.claim, nil)
		doomed.dropClaim(c)
		wantEventAbout(c, "early", "not there")
		wantEventAbout(c, doomed.name, "not there")
		wantEventAbout(c, data.claim, "does not exist")
		missing := a1.WantFinding(finding.DataMissing, folder, "mount "+point)
		testkit.Omits(t, harness.Texts(a1.Status().Findings), string(finding.VolumeMissing))
		testkit.Equal(t, a1.Output("ls", "-A", point), "")

		mount()
		a1.WantCleared(missing)
		data.wantReadable(t, c)
		wantClaimUserRuns(c, "early")
		doomed.wantDeleted(t, c, a1)
	})
	c.Run("a volume comes back after its claim was made anew", func(t *testing.T, c *harness.Cluster) {
		anew := newVolume(c, doomed.claim)
		c.Must(c.Exec(anew.claim, "workload", "write", "/data/note", "anew").Err())
		testkit.Contains(t, s1.Output("muster", "volume", "undelete", doomed.claim), "muster kubectl delete -n default pvc doomed")
		anew.dropClaim(c)
		anew.wantDeleted(t, c, a1)
		makeClaim(c, doomed.claim, nil)
		startClaimUser(c, doomed.claim, nil)
		doomed.wantReadable(t, c)

		c.WantFailure(s1.Report("volume", "erase", anew.name), finding.ConfigInvalid)
		anew.wantDeleted(t, c, a1)
		s1.Output("muster", "volume", "erase", anew.name, "--yes")
		anew.wantErased(c, a1)
	})
	c.Run("a short disk gives up the oldest deleted volume", func(t *testing.T, c *harness.Cluster) {
		a1.Shell(`head -c 30000000 /dev/zero > "$1/bulk"`, doomed.directory)
		for _, v := range []localVolume{doomed, data} {
			v.dropClaim(c)
			v.wantDeleted(t, c, a1)
		}
		a1.Shell(`head -c 25000000 /dev/zero > "$1/ballast"`, point)
		doomed.wantErased(c, a1)
		a1.WantLog("short of room")
		testkit.Contains(t, s1.Output("muster", "volume", "deleted"), data.name)
	})
	c.Run("deleting a volume frees a disk that is full", func(_ *testing.T, c *harness.Cluster) {
		hog := newVolume(c, "hog")
		a1.Shell(`cat /dev/zero > "$1/bulk" || true`, hog.directory)
		data.wantErased(c, a1)
		a1.Shell(`cat /dev/zero >> "$1/bulk" || true`, hog.directory)
		hog.dropClaim(c)
		c.WantNotFound(volumesPath + "/" + hog.name)
		hog.wantErased(c, a1)
	})
}
