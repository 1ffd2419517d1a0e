//go:build e2e

package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"muster/internal/addon/volumes"
	"muster/internal/finding"
	"muster/internal/testkit"
	"muster/test/harness"
)

const volumeBackupsFolder = "/var/lib/muster/backups/volumes"

// jobCommand is that of a backup, a restore or a move.
func jobCommand(args ...string) []string {
	argv := slices.Concat([]string{"muster", "volume"}, args, []string{"-o", "json"})
	if args[0] != "backup" {
		argv = append(argv, "--yes")
	}
	return argv
}

func runJob(c *harness.Cluster, on *harness.Host, args ...string) (job volumes.Job) {
	c.Must(json.Unmarshal([]byte(on.Output(jobCommand(args...)...)), &job))
	return job
}

func listedVolume(c *harness.Cluster, claim string) (found volumes.Listed) {
	c.Eventually(claim+" is listed", func() error {
		var listing volumes.Listing
		result := c.AnyServer().Muster("volume", "list", "-o", "json")
		_ = json.Unmarshal([]byte(result.Stdout), &listing)
		for _, found = range listing.Volumes {
			if found.Claim == "default/"+claim {
				return nil
			}
		}
		return errors.New(result.Output())
	})
	return found
}

// oddFiles fills the working directory with all that a backup has to keep, and with a link that leads out of it.
const oddFiles = `head -c 3000000 /dev/urandom >noise; ln noise twin; ln -s /etc outside; mkfifo pipe
	truncate -s 1G sparse; echo end >>sparse
	mkdir -m 2750 "a folder"; echo secret >"a folder/naïve"; chmod 4710 "a folder/naïve"; chown -h 4321:8765 "a folder" outside
	touch -d '2001-02-03 04:05:06.789' noise "a folder"`

// inventory describes a folder, so that two with the same content, owners, modes, times and links read alike.
func inventory(on *harness.Host, folder string) string {
	return on.Shell(`cd "$1"; find . -mindepth 1 ! -name 'hook-*' \( -type d -printf '%p %M %U:%G %T@\n' -o -printf '%p %M %U:%G %T@ %s %n %l\n' \) | sort
		cksum noise note; tail -c 4 sparse; test "$(du -k sparse | cut -f1)" -lt 1024`, folder)
}

func directoryOf(on *harness.Host, claim string) string {
	return on.Shell(`echo ` + volumesFolder + `/*_default_` + claim)
}

func volumeIsBackedUp(t *testing.T, c *harness.Cluster) {
	s1, a1 := c.On("s1"), c.On("a1")
	makeClaim(c, "data", nil)
	data := fillVolume(c, "data", a1)
	a1.Shell(`cd "$1"; `+oddFiles, data.directory)
	before := inventory(a1, data.directory)
	c.WantFailure(s1.Report("volume", "restore", "data", "--yes"), finding.NotFound, "no backup of default/data")
	c.WantFailure(s1.Report("volume", "backup", "dta"), finding.NotFound, "no claim default/dta")
	c.WantFailure(a1.Report("volume", "backups"), finding.NotAllowed)

	c.Kubectl("annotate", "pod", "data", "muster/backup-before=false")
	c.WantFailure(s1.Report("volume", "backup", "data"), finding.BackupFailed, "muster/backup-before")
	c.Kubectl("annotate", "--overwrite", "pod", "data", "muster/backup-before=echo >/data/hook-before", `muster/backup-after=["touch", "/data/hook-after"]`)
	first := runJob(c, s1, "backup", "default/data")
	testkit.Equal(t, first.Places, []string{"s1"})
	testkit.Equal(t, a1.Has(data.directory+"/hook-after"), true)
	if listed := listedVolume(c, "data"); listed.Node != "a1" || listed.Bytes < 3e6 || !listed.LastBackup.Equal(first.Taken) {
		t.Errorf("the list has %+v after %+v", listed, first)
	}
	testkit.Equal(t, s1.Shell(`grep -rlF -e secret -e 'a folder' "$1" || true`, volumeBackupsFolder), "")

	c.Must(c.Exec("data", "workload", "write", "/data/note", "later").Err())
	if second := runJob(c, s1, "backup", "data"); second.Sent > first.Sent/10 {
		t.Errorf("with little changed %d bytes were sent, and at first %d", second.Sent, first.Sent)
	}

	// A folder of backups and the key are enough, on a machine that is in no cluster.
	visitor, at := c.On("visitor"), first.Taken.Format(time.RFC3339Nano)
	visitor.WriteFile("/root/recovery.key", s1.Output("muster", "backup", "key"), 0o600)
	c.Must(visitor.RunWith(harness.Input{Stdin: s1.Run("tar", "-c", "-C", volumeBackupsFolder, ".").Stdout}, "sh", "-ec", "mkdir /root/backups /root/out; tar -x -C /root/backups").Err())
	members := visitor.Shell(`muster volume export default/data --from /root/backups --key-file /root/recovery.key --at "$1" | tar -t`, at)
	testkit.Contains(t, members, "hook-before", "a folder/", "sparse")
	testkit.Omits(t, members, "hook-after", "passwd")

	runJob(c, s1, "restore", "data", "--at", at, "--as", "earlier", "--to", "a2")
	testkit.Equal(t, inventory(c.On("a2"), directoryOf(c.On("a2"), "earlier")), before)
	startClaimUser(c, "earlier", nil)
	wantClaimUserRuns(c, "earlier")
	testkit.Equal(t, c.Exec("earlier", "workload", "read", "/data/note").Stdout, "data")
	localVolume{claim: "earlier"}.dropClaim(c)

	runJob(c, s1, "restore", "data", "--at", at)
	data.wantReadable(t, c)
	testkit.Equal(t, a1.Shell(`cat `+volumesFolder+`/.deleted/*_default_data/note`), "later")

	testkit.Contains(t, s1.Output("muster", "backup", "verify", "default/data"), "whole, and open: 2")
	pack := s1.Shell(`pack=$(ls -S "$1"/*/packs/* | head -1); printf damage | dd of="$pack" bs=1 seek=1000 conv=notrunc status=none; basename "$pack"`, volumeBackupsFolder)
	c.WantFailure(s1.Report("backup", "verify", "default/data"), finding.BackupDamaged, pack)
	c.WantFailure(s1.Report("volume", "restore", "data", "--yes"), finding.BackupDamaged, pack)
	testkit.Equal(t, inventory(a1, data.directory), before)
	runJob(c, s1, "backup", "data", "--full")
	s1.Output("sh", "-ec", "muster volume export data >/dev/null")
	data.dropClaim(c)
}

// journal adds a numbered line to one file, and then the same to another, without end. It goes on where it stopped.
const journal = `cd /data; n=$(tail -1 first 2>/dev/null); [ "$(tail -1 second 2>/dev/null)" = "$n" ] || echo "$n" >>second
	trap exit TERM; while :; do n=$((n + 1)); echo $n >>first; echo $n >>second; usleep 5000; done`

func startJournal(c *harness.Cluster, claim string) {
	makeClaim(c, claim, nil)
	c.Apply(strings.Replace(fmt.Sprintf(roaming, claim, "volumes: [{name: data, persistentVolumeClaim: {claimName: "+claim+"}}]"),
		"args: [relay],", "command: "+testkit.JSON([]string{"sh", "-c", journal})+",", 1))
}

// wantJournal checks that no line is missing, and that the two files are of one moment. It returns the last number.
func wantJournal(t *testing.T, on *harness.Host, folder string) (last int) {
	t.Helper()
	var first, second int
	_, err := fmt.Sscan(on.Shell(`cd "$1"; for file in second first; do awk '$1 != NR { exit 1 } END { print NR }' $file; done`, folder), &second, &first)
	if err != nil || second == 0 || first < second {
		t.Fatalf("the journal in %s ends at %d and %d: %v", folder, first, second, err)
	}
	return first
}

// wantJournalBackedUp reads the newest backup, whose second file may lack one line at most.
func wantJournalBackedUp(t *testing.T, server *harness.Host, claim string) {
	t.Helper()
	folder := server.Shell(`folder=$(mktemp -d); muster volume export "$1" | tar -x -C "$folder" ./first ./second; echo "$folder"`, claim)
	if first, second := wantJournal(t, server, folder), strings.Count(server.ReadFile(folder+"/second"), "\n"); first > second+1 {
		t.Errorf("the backup mixes moments: its files end at %d and %d", first, second)
	}
}

func volumeMoves(t *testing.T, c *harness.Cluster) {
	s1, a1, a2 := c.On("s1"), c.On("a1"), c.On("a2")
	startJournal(c, "journal")
	wantOnlyPod(c, "journal", isNode("a1"))
	a1.Shell(`cd "$1"; echo note >note; `+oddFiles, directoryOf(a1, "journal"))
	runJob(c, s1, "backup", "journal")
	wantJournalBackedUp(t, s1, "journal")

	c.WantFailure(s1.Report("volume", "move", "journal", "--to", "a3", "--yes"), finding.NotFound, "a3")
	c.WantFailure(s1.Report("volume", "move", "journal", "--to", "a2"), finding.ConfigInvalid, "--yes")
	testkit.Equal(t, runJob(c, s1, "move", "journal", "--to", "a2").Node, "a2")
	wantOnlyPod(c, "journal", isNode("a2"))
	testkit.Equal(t, c.Kubectl("get", "pvc", "journal", "-o", "jsonpath={.status.phase} {.status.capacity}"), c.Kubectl("get", "pvc", "journal", "-o", "jsonpath=Bound {.spec.resources.requests}"))
	testkit.Contains(t, strings.Join(runJob(c, s1, "move", "journal", "--to", "a2").Notes, ""), "already")
	c.Eventually("the old copy is set aside", func() error { return a1.Run("sh", "-c", "test -d "+volumesFolder+"/.deleted/*_default_journal").Err() })
	left := wantJournal(t, a1, a1.Shell("echo "+volumesFolder+"/.deleted/*_default_journal"))
	c.Eventually("the pod goes on from where it was", func() error {
		if now := wantJournal(t, a2, directoryOf(a2, "journal")); now <= left {
			return fmt.Errorf("it is at %d, and was at %d", now, left)
		}
		return nil
	})
	c.Kubectl("delete", "deployment,pvc", "journal", "--wait=false")
}
