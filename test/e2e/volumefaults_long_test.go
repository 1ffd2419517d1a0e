//go:build e2e && long

package e2e

import (
	"errors"
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/johannesboyne/gofakes3"
	"github.com/johannesboyne/gofakes3/backend/s3mem"

	"muster/internal/finding"
	"muster/internal/lab"
	"muster/internal/lab/cluster"
	"muster/internal/testkit"
	"muster/test/harness"
	"muster/test/obstacle"
)

// slowServer keeps a copy under way for long enough to be struck, since all of it passes the server.
const slowServer = `table inet slow { chain input { type filter hook input priority 0; iifname "eth0" meta length > 1000 limit rate over 4 mbytes/second drop; }
	chain output { type filter hook output priority 0; oifname "eth0" meta length > 1000 limit rate over 4 mbytes/second drop; }; }` + "\n"

func TestVolumeJobsAreCutShort(t *testing.T) {
	c := harness.Start(t, lab.IPv4)
	s1 := c.Server("s1", harness.NoPods)
	here, there := c.Agent("a1"), c.Agent("a2")
	wantDefaultClass(c, "local-path")
	startJournal(c, "journal")
	wantOnlyPod(c, "journal", isNode("a1"))
	// This makes the stop of the pod a step that can be struck.
	c.Kubectl("patch", "deployment", "journal", "-p", `{"spec": {"strategy": {"type": "Recreate", "rollingUpdate": null}, "template": {"spec": {"terminationGracePeriodSeconds": 5,
		"containers": [{"name": "workload", "lifecycle": {"preStop": {"sleep": {"seconds": 3}}}}]}}}}`)
	c.Kubectl("rollout", "status", "deployment/journal", "--timeout=100s")
	newNoise := func() string {
		return here.Shell(`cd "$1"; head -c 30000000 /dev/urandom >noise; cksum noise`, directoryOf(here, "journal"))
	}
	command := s1.Lab.Service("command")

	type blow struct {
		name   string
		strike func() (undo func())
	}
	powerCut := func(h **harness.Host) func() func() { return func() func() { (*h).PowerOff(); return (*h).Boot } }
	interrupt := blow{"an interrupt", func() func() { _ = command.Signal(syscall.SIGINT); return func() {} }}
	kill := blow{"a kill of the server", func() func() { s1.Kill(); return s1.Restart }}
	source, target := blow{"a power cut at the source", powerCut(&here)}, blow{"a power cut at the target", powerCut(&there)}
	cut := blow{"a cut link", func() func() { here.Cut(); return here.Heal }}

	for _, step := range []struct {
		job, stage string
		blows      []blow
	}{
		{"backup", "reading on", []blow{kill, source}},
		{"move", "copying to", []blow{kill, cut, target}},
		{"move", "stopping the pods", []blow{interrupt, kill, source, target}},
		{"restore", "reading from", []blow{source}},
		{"restore", "stopping the pods", []blow{kill}},
	} {
		for _, b := range step.blows {
			c.Run(fmt.Sprintf("%s, %s, %s", step.job, step.stage, b.name), func(t *testing.T, c *harness.Cluster) {
				noise, args, least := newNoise(), []string{step.job, "journal"}, wantJournal(t, here, directoryOf(here, "journal"))
				switch step.job {
				case "move":
					args = append(args, "--to", there.Name)
				case "restore":
					runJob(c, s1, "backup", "journal")
					newNoise()
				}
				if step.stage != "stopping the pods" {
					s1.Nft(slowServer)
				}
				c.Must(command.Start(jobCommand(args...)))
				c.Eventually("the job is "+step.stage, func() error {
					if log := testkit.Must(command.Log()); !strings.Contains(log, step.stage) {
						return errors.New(log)
					}
					return nil
				})
				undo := b.strike()
				if code := testkit.Must(command.Wait(t.Context())); code == 0 {
					t.Errorf("the command has succeeded:\n%s", testkit.Must(command.Log()))
				}
				s1.Nft("add table inet slow\ndelete table inet slow\n")
				undo()
				for _, h := range []*harness.Host{s1, here, there} {
					h.WantReady()
					h.WantJoined()
				}
				// With nothing typed, the application is back where it was.
				wantOnlyPod(c, "journal", isNode(here.Name))

				if runJob(c, s1, args...); step.job == "move" {
					here, there = there, here
				}
				wantOnlyPod(c, "journal", isNode(here.Name))
				wantOneCopy(c, here, there)
				testkit.Equal(t, here.Shell(`cd "$1"; cksum noise`, directoryOf(here, "journal")), noise)
				if last := wantJournal(t, here, directoryOf(here, "journal")); last < least {
					t.Errorf("the journal was at %d, and is at %d", least, last)
				}
			})
		}
	}
	s1.Output("muster", "backup", "verify", "--volumes")
	wantJournalBackedUp(t, s1, "journal")
}

func wantOneCopy(c *harness.Cluster, hosts ...*harness.Host) {
	c.Eventually("one copy is in its place, and none is on its way", func() error {
		var copies []string
		for _, h := range hosts {
			copies = append(copies, strings.Fields(h.Shell(`ls -A "$1" | grep -e ^pvc- -e ^.incoming || true`, volumesFolder))...)
		}
		if len(copies) != 1 {
			return fmt.Errorf("there are %q", copies)
		}
		return nil
	})
}

func TestVolumeJobsOnFullDisks(t *testing.T) {
	c := harness.Start(t, lab.IPv4)
	s1, a1, a2 := c.Host("s1"), c.Host("a1"), c.Host("a2")
	s1.Shell(`mkdir /var/lib/small; mount -t tmpfs -o size=60m,mode=700 disk /var/lib/small`)
	s1.Found(harness.NoPods, "--etcd-snapshot-dir", "/var/lib/small/backups", "--default-local-storage-path", "/var/lib/volumes")
	s1.WantReady()
	a2.Shell(`mkdir /var/lib/volumes; mount -t tmpfs -o size=40m,mode=700 disk /var/lib/volumes`)
	for _, h := range []*harness.Host{a1, a2} {
		h.Join(cluster.Agent, c.Token(cluster.Agent))
		h.WantReady()
	}
	wantDefaultClass(c, "local-path")
	makeClaim(c, "large", nil)
	large := fillVolume(c, "large", nil)
	runJob(c, s1, "move", "large", "--to", "a1")
	a1.Shell(`head -c 55000000 /dev/urandom >"$1/noise"`, large.directory)

	// The server's disk would just hold it, and is spared.
	job := runJob(c, s1, "backup", "large")
	testkit.Equal(t, job.Places, []string{"a2"})
	testkit.Contains(t, strings.Join(job.Notes, "\n"), "passed over")
	testkit.Equal(t, s1.Shell(`find /var/lib/small -path '*/packs/*'`), "")
	s1.Output("muster", "backup", "create")

	for _, verb := range []string{"move", "restore"} {
		c.WantFailure(s1.Report("volume", verb, "large", "--to", "a2", "--yes"), finding.DiskFull)
		large.wantReadable(t, c)
	}
	a2.Shell(`mount -o remount,size=400m /var/lib/volumes`)
	runJob(c, s1, "move", "large", "--to", "a2")
	large.wantReadable(t, c)
}

func TestVolumesReturnWithTheClusterFromS3(t *testing.T) {
	c := harness.Start(t, lab.IPv4)
	store, s1, spare := c.Host("store"), c.Host("s1"), c.Host("spare")
	objects := s3mem.New()
	c.Must(objects.CreateBucket("backups"))
	store.Serve(s3Port, gofakes3.New(objects).Server().ServeHTTP)
	s1.WriteFile(obstacle.ClockFile, "0s", 0o600)
	c.Must(cluster.AddImage(s1.Lab, harness.Workload(t)))
	s1.StartWith([]string{obstacle.WrongClock}, "server")
	s1.WantReady()
	wantDefaultClass(c, "local-path")
	makeClaim(c, "data", nil)
	makeClaim(c, "cache", nil)
	c.Kubectl("annotate", "pvc", "cache", "muster/backup=False")
	data := fillVolume(c, "data", nil)
	fillVolume(c, "cache", nil)

	// Nobody asks for these backups.
	s1.WriteFile(obstacle.ClockFile, "11m", 0o600)
	exposed := s1.WantFinding(finding.VolumeUnprotected, "the claim default/data has")
	testkit.Equal(t, listedVolume(c, "data").Places, []string{"s1"})
	for _, setting := range [][2]string{
		{"etcd-s3-endpoint", store.At(s3Port)}, {"etcd-s3-insecure", "true"}, {"etcd-s3-bucket", "backups"}, {"etcd-s3-folder", "site/a"},
		{"etcd-s3-access-key", "muster"}, {"etcd-s3-secret-key", "-"}, {"etcd-s3", "true"},
	} {
		c.Must(s1.RunWith(harness.Input{Stdin: s3Secret}, "muster", "config", "set", setting[0], setting[1]).Err())
	}
	s1.WantCleared(exposed)
	if cache := listedVolume(c, "cache"); cache.Scheduled || !cache.LastBackup.IsZero() {
		t.Errorf("the claim that opted out is %+v", cache)
	}
	s1.WriteFile(obstacle.ClockFile, "0s", 0o600)
	// The node restarts for that, and the command comes while it does.
	s1.WantLog("the clock was set back")
	s1.Output("muster", "backup", "create")
	spare.WriteFile(recoveryKey, s1.Output("muster", "backup", "key"), 0o600)
	s1.Destroy()

	useS3(store, "", spare)
	_, inS3 := backupsOf(spare)
	spare.Output("muster", "backup", "restore", inS3[0].Location, "--key-file", recoveryKey, "--yes")
	spare.Found()
	spare.WantReady()
	testkit.Equal(t, runJob(c, spare, "restore", "data").Node, "spare")
	data.wantReadable(t, c)
}

// Each restore comes as the kubelet mounts the volume for the pod that the last one has let start.
func TestRestoresInQuickSuccession(t *testing.T) {
	c := harness.Start(t, lab.IPv4)
	s1 := c.Server("s1")
	wantDefaultClass(c, "local-path")
	startJournal(c, "journal")
	wantOnlyPod(c, "journal", isNode("s1"))
	s1.Output("muster", "volume", "backup", "journal")
	for round := range 20 {
		s1.Shell(`sleep "$1"; muster volume restore journal --yes`, fmt.Sprintf("0.%02d", 5*round))
	}
	wantOnlyPod(c, "journal", isNode("s1"))
	s1.WantWell()
}
