//go:build e2e && long

package e2e

import (
	"errors"
	"fmt"
	"strings"
	"syscall"
	"testing"

	"muster/internal/finding"
	"muster/internal/lab"
	"muster/test/harness"
)

func TestEtcdIsCompactedAndDefragmented(t *testing.T) {
	c := harness.Start(t, lab.IPv4)
	quickCompaction := []string{harness.NoPods, "--kube-apiserver-arg", "etcd-compaction-interval=2s"}
	servers := []*harness.Host{c.Server("s1", quickCompaction...), c.Server("s2", quickCompaction...), c.Server("s3", quickCompaction...)}
	writes := c.KeepWriting(servers[0])
	const ballast, ballastMiB = "/api/v1/namespaces/kube-public/configmaps", 48
	for i := range ballastMiB {
		c.Must(c.Call("POST", ballast, map[string]any{
			"metadata": map[string]any{"name": fmt.Sprint("ballast-", i), "labels": map[string]string{"ballast": ""}},
			"data":     map[string]string{"x": strings.Repeat("x", 1<<20-1024)},
		}, nil))
	}
	c.Kubectl("-n", "kube-public", "delete", "configmap", "-l", "ballast", "--wait=false")
	for _, server := range servers {
		server.WantLog("defragmenting etcd")
		c.Eventually(server.Name+"'s database shrinks", func() error {
			if large := server.Shell("find /var/lib/muster/etcd/member/snap/db -size +24M"); large != "" {
				return errors.New("it is still over 24 MiB")
			}
			return nil
		})
	}
	c.WantVoters(servers...)
	writes.WantNoneLost()
}

func TestFullDatabaseRecovers(t *testing.T) {
	c := harness.Start(t, lab.IPv4)
	s1 := c.Server("s1", harness.NoPods, "--etcd-arg", "quota-backend-bytes=16777216")
	const path = "/api/v1/namespaces/default/configmaps"
	version := func(i int) map[string]any {
		return map[string]any{"metadata": map[string]any{"name": "history"}, "data": map[string]string{"x": fmt.Sprint(i, strings.Repeat("x", 1<<19))}}
	}
	c.Must(c.Call("POST", path, version(0), nil))
	// Only old revisions fill it, so dropping them is enough.
	for i := 1; c.Call("PUT", path+"/history", version(i), nil) == nil; i++ {
		if i > 200 {
			t.Fatal("the quota stops nothing")
		}
	}
	s1.WantLog("✗ datastore-full")
	c.KeepWriting(s1).WantNoneLost()
	s1.WantWell()
}

func TestSlowDiskIsReported(t *testing.T) {
	c := harness.Start(t, lab.IPv4)
	s1 := c.Server("s1", harness.NoPods)
	writes := c.KeepWriting(s1)
	// Holding up each sync is what an SD card does.
	slowness := s1.Lab.Service("slow-disk")
	c.Must(slowness.Start([]string{"strace", "-f", "-o", "/dev/null", "-e", "trace=fdatasync", "-e", "inject=fdatasync:delay_exit=200000", "-p", fmt.Sprint(pidOf(t, s1, "etcd"))}))
	slow := s1.WantFinding(finding.DiskSlow, "/var/lib/muster")
	c.Must(slowness.Signal(syscall.SIGTERM))
	s1.WantLog(string(slow.Code) + " has cleared")
	writes.WantNoneLost()
}
