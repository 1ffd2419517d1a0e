//go:build chaos

package chaos

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"

	"muster/internal/finding"
	"muster/internal/lab/cluster"
	"muster/internal/payload"
	"muster/internal/testkit"
	"muster/test/harness"
)

const nextBuild = "/root/next"

// upgrades takes the cluster from one of two builds to the other, and back.
type upgrades struct {
	builds [2]string
	// from is the server that has the file, while one is under way.
	from *harness.Host
	// done counts those that have ended, and repeated how often one had failed and was begun again.
	done, repeated int
}

// otherBuild is the one under test with a byte more.
func (r *run) otherBuild() string {
	built, dir := harness.Built(r.t, "build/"+runtime.GOARCH, "build"), r.t.TempDir()
	bare, packed := filepath.Join(dir, "bare"), filepath.Join(dir, "muster")
	testkit.OK(r.t, os.WriteFile(bare, append(testkit.Must(os.ReadFile(filepath.Join(built, "muster"))), 0), 0o755))
	testkit.OK(r.t, payload.Append(packed, bare, testkit.Must(filepath.Glob(filepath.Join(built, "*.zip"))), payload.StampOf(harness.Binary(r.t)).Release))
	return packed
}

type upgradeReport struct {
	State    string
	Findings []*finding.Finding
}

func upgradeOn(server *harness.Host) (report upgradeReport) {
	_ = json.Unmarshal([]byte(server.Muster("upgrade", "status", "-o", "json").Stdout), &report)
	return report
}

// beginUpgrade returns once the roster has it, so that the next episodes strike while it runs.
func (r *run) beginUpgrade(server *harness.Host) {
	r.upgrades.from = server
	r.c.Must(server.Lab.CopyIn(r.upgrades.builds[(r.upgrades.done+1)%2], nextBuild))
	server.Shell(`sync "$1"`, nextBuild)
	r.giveUpgrade()
}

func (r *run) giveUpgrade() {
	server := r.upgrades.from
	command := server.Lab.Service("upgrade")
	r.c.Within(healing, "the upgrade runs", func() error {
		if upgradeOn(server).State == "running" {
			return nil
		}
		if command.Running() {
			return fmt.Errorf("the command on %s has yet to record it", server.Name)
		}
		said, _ := command.Log()
		r.c.Must(command.Start([]string{"muster", "upgrade", nextBuild}))
		return fmt.Errorf("the command has said: %s", said)
	})
}

// awaitUpgrade gives the command again if a fault has made a node go back, as the finding says to.
func (r *run) awaitUpgrade() {
	server := r.upgrades.from
	if server == nil {
		return
	}
	ended := func() error {
		if report := upgradeOn(server); report.State != "done" && report.State != "failed" {
			return fmt.Errorf("it is %q:\n%s", report.State, harness.Texts(report.Findings))
		}
		return nil
	}
	if r.c.Within(healing, "the upgrade has ended", ended); upgradeOn(server).State == "failed" {
		r.t.Log(strings.TrimSpace(harness.Texts(upgradeOn(server).Findings)))
		r.upgrades.repeated++
		r.giveUpgrade()
		r.c.Within(healing, "the upgrade has ended, with no fault in its way", ended)
	}
	if report := upgradeOn(server); report.State != "done" {
		r.t.Fatalf("the upgrade is %q:\n%s", report.State, harness.Texts(report.Findings))
	}
	digest := strings.Fields(server.Output("sha256sum", nextBuild))[0]
	for _, h := range append(r.servers[:len(r.servers):len(r.servers)], r.agents...) {
		r.c.Eventually(h.Name+" runs the new build", func() error {
			return h.Run("sh", "-ec", `sha256sum "$1" "/proc/$(pgrep -f "^$1 $2")/exe" | grep -c "^$3" | grep -qx 2`, "sh", installed, string(cluster.RoleOf(h.Name)), digest).Err()
		})
	}
	r.upgrades.from = nil
	r.upgrades.done++
}
