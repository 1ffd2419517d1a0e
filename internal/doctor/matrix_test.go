package doctor

import (
	"fmt"
	"net/netip"
	"testing"

	"muster/internal/finding"
	"muster/internal/probe"
	"muster/internal/roster"
	"muster/internal/roster/rostertest"
	"muster/internal/testkit"
)

// dualStackPeers are only ever chosen among, never probed.
func dualStackPeers(count int) (peers []roster.Peer) {
	settings := rostertest.Settings("10.42.0.0/16", "fd42::/56")
	for i := range count {
		name := fmt.Sprintf("n%02d", i)
		peers = append(peers, roster.Peer{ID: name, Name: name, PodCIDRs: settings.Block(i), Machine: rostertest.Agent(name).Machine})
	}
	return peers
}

func TestEveryNodeIsProbedAsOftenAsAnyOther(t *testing.T) {
	const families = 2
	for _, count := range []int{1, 3, MaxTargets + 1, 40} {
		peers, probed := dualStackPeers(count), map[string]int{}
		for _, self := range peers {
			for _, target := range targets(self, peers, 10250) {
				if probed[target.Name]++; target.Name == self.Name {
					t.Errorf("%s probes itself", self.Name)
				}
			}
		}
		for _, peer := range peers {
			testkit.Equal(t, probed[peer.Name], families*min(count-1, MaxTargets))
		}
	}
}

func TestOverlayIsProbedOnlyBetweenNodesWithPods(t *testing.T) {
	peers := dualStackPeers(3)
	peers[2].NoPods = true
	testkit.HasJSON(t, testkit.JSON(targets(peers[0], peers, 10250)), `[
		{"name": "n01", "address": "192.0.2.14", "overlayAddress": "10.42.1.0", "kubeletPort": 10250},
		{"name": "n01", "address": "2001:db8::14", "overlayAddress": "fd42:0:0:1::", "kubeletPort": 10250},
		{"name": "n02", "overlayAddress": "", "kubeletPort": 0}, {"name": "n02", "overlayAddress": "", "kubeletPort": 0}
	]`)
	testkit.HasJSON(t, testkit.JSON(targets(peers[2], peers, 10250)[0]), `{"name": "n00", "overlayAddress": "", "kubeletPort": 10250}`)
}

func TestJudge(t *testing.T) {
	judge := func(result probe.Result, seenFrom netip.Addr) []*finding.Finding {
		target := probe.Target{Name: "b", OverlayAddress: netip.MustParseAddr("10.42.1.0")}
		return Judge([]Row{{Node: "a", Paths: []Path{{target, result}}}, {Node: "b", SeenFrom: seenFrom}}).Findings
	}
	behindNAT := netip.MustParseAddr("198.51.100.7")
	testkit.Equal(t, testkit.JSON(judge(probe.Result{Overlay: true}, behindNAT)), "[]")
	testkit.HasJSON(t, testkit.JSON(judge(probe.Result{Blackhole: true}, netip.Addr{})), `[{"code": "mtu-blackhole", "observedBy": "a"}]`)
	testkit.HasJSON(t, testkit.JSON(judge(probe.Result{Reachable: true}, netip.Addr{})), `[{"code": "overlay-blocked", "observedBy": "a"}]`)
	testkit.Contains(t, judge(probe.Result{}, behindNAT)[0].Text(), "b reaches the server from 198.51.100.7", "VPN")
}
