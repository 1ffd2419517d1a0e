//go:build e2e && long

package e2e

import (
	"syscall"
	"testing"

	"muster/internal/finding"
	"muster/internal/lab"
	"muster/internal/testkit"
	"muster/test/harness"
)

const etcdFolder = "/var/lib/muster/etcd"

// killEtcd leaves the server as a disk that turns read-only does: its supervisor lives, and its etcd cannot start again.
func killEtcd(t *testing.T, server *harness.Host) (mend func()) {
	etcd := pidOf(t, server, "etcd")
	server.Shell(`mount -o bind,ro "$1" "$1"`, etcdFolder)
	server.SignalPID(etcd, syscall.SIGKILL)
	return func() { server.Output("umount", "--lazy", etcdFolder) }
}

func toleratesNoFailure(status harness.Status) bool { return status.Cluster.FailuresTolerated == 0 }

func TestADeadEtcdIsNoVote(t *testing.T) {
	c := harness.Start(t, lab.IPv4)
	s1 := c.Server("s1", harness.NoPods)

	c.Run("a lone server stops calling itself leader", func(_ *testing.T, c *harness.Cluster) {
		c.WantVoters(s1)
		mend := killEtcd(t, s1)
		defer c.WantVoters(s1)
		defer mend()
		wantStatus(c, s1, "claims no quorum", func(status harness.Status) bool { return !status.Node.Leader && !status.Cluster.Quorum })
		s1.WantFinding(finding.QuorumLost, "0 running of 1")
		s1.WantFinding(finding.HostUnsupported, "read-only")
	})

	s2, s3 := c.Server("s2"), c.Server("s3", harness.NoPods)
	c.WantVoters(s1, s2, s3)

	c.Run("an etcd that hangs", func(_ *testing.T, c *harness.Cluster) {
		defer s3.Freeze(pidOf(t, s3, "etcd"))()
		c.WantFailure(s1.Report("node", "remove", "s2", "--yes"), finding.QuorumAtRisk, "1 running of 2", "s3")
		s3.WantFinding(finding.ComponentFailing, "etcd runs, but")
	})
	c.WantVoters(s1, s2, s3)

	killEtcd(t, s3)
	c.Run("no other server may go", func(t *testing.T, c *harness.Cluster) {
		c.WantFailure(s1.Report("node", "remove", "s2", "--yes"), finding.QuorumAtRisk, "1 running of 2", "s3")
		wantOutput(t, s2.Muster("leave", "--yes"), false, "quorum-at-risk")
		for _, server := range []*harness.Host{s1, s2, s3} {
			wantStatus(c, server, "tolerates no failure", toleratesNoFailure)
		}
		wantOutput(t, s1.Muster("node", "list"), true, "online, etcd is down")
		for _, server := range []*harness.Host{s1, s2} {
			wantSeat(c, server, "s3", "is without its etcd", func(seat harness.Seat) bool { return seat.EtcdDown })
		}
		wantOutput(t, c.TryKubectl("delete", "node", "s2"), false, "quorum-at-risk")
	})

	c.Run("recover goes ahead beside two supervisors that answer", func(t *testing.T, c *harness.Cluster) {
		mark(c, "committed")
		killEtcd(t, s2)
		s1.WantFinding(finding.QuorumLost, "1 running of 3")
		// The finding may be another's, and an etcd takes an election's time to give up its leader.
		for _, server := range []*harness.Host{s1, s2} {
			wantStatus(c, server, "has no quorum", func(status harness.Status) bool { return !status.Cluster.Quorum })
		}
		c.WantFailure(s2.Report("recover", "--yes"), finding.ClusterAlive, "newer data", "s1")
		s1.Output("muster", "recover", "--yes")
		wantMark(c, "committed")
		testkit.Contains(t, s1.Muster("status").Stdout, "Set aside", "rm -r /var/lib/muster/set-aside/")
	})
}
