//go:build e2e && long

package e2e

import (
	"errors"
	"net/http"
	"strings"
	"testing"

	"muster/internal/finding"
	"muster/internal/lab"
	"muster/test/harness"
)

func TestFillTheDisk(t *testing.T) {
	c := harness.Start(t, lab.IPv4)
	s1 := c.Host("s1")
	// The kubelet's own threshold is 500 MiB, so a disk must be larger than that and the programs.
	s1.Shell("mkdir -p /var/lib/muster; mount -t tmpfs -o size=2g disk /var/lib/muster; mount --make-rshared /var/lib/muster")
	s1.Found("--snapshotter", "native")
	s1.WantReady()
	c.WantPodRuns(s1)
	// The image must not merely be imported again.
	s1.Shell("rm /var/lib/muster/images/*")
	s1.Output("muster", "backup", "create")
	writes := c.KeepWriting(s1)

	s1.Shell("cat /dev/zero > /var/lib/muster/ballast || true")
	full := s1.WantFinding(finding.DiskFull)
	c.WantFailure(s1.Report("backup", "create"), finding.DiskFull)
	// etcd has room set aside, so it takes some writing before it feels the lack.
	c.Eventually("a write fails", func() error {
		large := map[string]any{"metadata": map[string]any{"generateName": "large-"}, "data": map[string]string{"x": strings.Repeat("x", 1<<19)}}
		for range 40 {
			if c.Call(http.MethodPost, "/api/v1/namespaces/kube-public/configmaps", large, nil) != nil {
				return nil
			}
		}
		return errors.New("all have passed")
	})
	s1.Kill()
	s1.Restart()
	c.Eventually("status says what it waits for", func() error {
		if status, err := s1.TryStatus(); err != nil || !finding.Is(finding.Join(status.Findings), finding.DiskFull) {
			return errors.Join(err, errors.New("it reports:\n"+harness.Texts(status.Findings)))
		}
		return nil
	})

	s1.Shell("rm /var/lib/muster/ballast")
	s1.WantReady()
	s1.WantCleared(full)
	writes.WantNoneLost()
	c.WantPodRuns(s1)
	s1.Shell(`for backup in /var/lib/muster/backups/*; do muster backup verify "$backup"; done`)
	s1.WantWell()
}
