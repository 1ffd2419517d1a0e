//go:build e2e && long

package e2e

import (
	"testing"

	"muster/internal/finding"
	"muster/internal/lab/cluster"
	"muster/test/harness"
)

func TestApplyKeepsTheQuorumWhileAServerIsGone(t *testing.T) {
	s := newSite(t)
	const noPods = "[etcd, control-plane]"
	s1, s2, s3 := s.add("s1", noPods, ""), s.add("s2", noPods, ""), s.add("s3", noPods, "")
	s.want("s1:create s2:join s3:join")
	s1.Installed(cluster.Server)
	s2.Installed(cluster.Server)
	s3.Destroy()
	s1.WantFinding(finding.QuorumAtRisk, "s3")
	s.head, s.hosts = "settings:\n  debug: false\n", s.hosts[:2]
	s1.TypeFix(s.wantRefusal(finding.QuorumAtRisk, "would have no majority"), harness.Fix{Words: map[string]string{"NAME": "s3"}})
	s.want("s1:reconfigure s2:reconfigure")
	s.c.WantVoters(s1, s2)
}
