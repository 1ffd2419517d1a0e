package doctor

import (
	"fmt"
	"net/netip"
	"testing"

	"muster/internal/finding"
	"muster/internal/podnet"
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
			for _, target := range targets(roster.Settings{}, self, peers, 10250) {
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
	testkit.HasJSON(t, testkit.JSON(targets(roster.Settings{}, peers[0], peers, 10250)), `[
		{"name": "n01", "address": "192.0.2.14", "overlayAddress": "10.42.1.0", "kubeletPort": 10250},
		{"name": "n01", "address": "2001:db8::14", "overlayAddress": "fd42:0:0:1::", "kubeletPort": 10250},
		{"name": "n02", "overlayAddress": "", "kubeletPort": 0}, {"name": "n02", "overlayAddress": "", "kubeletPort": 0}
	]`)
	testkit.HasJSON(t, testkit.JSON(targets(roster.Settings{}, peers[2], peers, 10250)[0]), `{"name": "n00", "overlayAddress": "", "kubeletPort": 10250}`)
}

func TestJudge(t *testing.T) {
	judge := func(result probe.Result, seenFrom netip.Addr) []*finding.Finding {
		target := probe.Target{Name: "b", OverlayAddress: netip.MustParseAddr("10.42.1.0")}
		return Judge([]Row{{Node: "a", Paths: []Path{{To: target, Result: result}}}, {Node: "b", SeenFrom: seenFrom}}).Findings
	}
	behindNAT := netip.MustParseAddr("198.51.100.7")
	testkit.Equal(t, testkit.JSON(judge(probe.Result{Overlay: true}, behindNAT)), "[]")
	testkit.HasJSON(t, testkit.JSON(judge(probe.Result{Blackhole: true}, netip.Addr{})), `[{"code": "mtu-blackhole", "observedBy": "a"}]`)
	testkit.HasJSON(t, testkit.JSON(judge(probe.Result{Reachable: true}, netip.Addr{})), `[{"code": "overlay-blocked", "observedBy": "a"}]`)
	testkit.Contains(t, judge(probe.Result{}, behindNAT)[0].Text(), "b reaches the server from 198.51.100.7", "flannel-backend mesh")
}

func TestProbesFollowTheBackend(t *testing.T) {
	peers := dualStackPeers(2)
	peers[1].External = rostertest.Addresses("203.0.113.9")
	for backend, want := range map[string]string{
		roster.VXLAN:     `[{"address": "203.0.113.9", "overlayAddress": "10.42.1.0", "overlayPort": 8472}, {"address": "2001:db8::14", "overlayPort": 8472}]`,
		roster.WireGuard: `[{"address": "203.0.113.9", "overlayAddress": "10.42.1.0", "overlayPort": 51820}, {"overlayPort": 51820}]`,
		roster.HostGW:    `[{"address": "192.0.2.14", "overlayAddress": "10.42.1.1"}, {"overlayAddress": "fd42:0:0:1::1"}]`,
		roster.NoBackend: `[{"address": "192.0.2.14", "overlayAddress": ""}, {"overlayAddress": ""}]`,
	} {
		picked := targets(roster.Settings{FlannelBackend: backend, FlannelExternalIP: new(true)}, peers[0], peers, 10250)
		testkit.HasJSON(t, testkit.JSON(picked), want)
		findings := Judge([]Row{{Node: "n00", Paths: []Path{{To: picked[0], Result: probe.Result{Reachable: true}}}}}).Findings
		if fix, blocked := map[string]string{roster.VXLAN: "UDP 8472", roster.WireGuard: "muster-mesh", roster.HostGW: "host-gw"}[backend]; blocked {
			testkit.Contains(t, findings[0].Fix, fix)
		} else {
			testkit.Equal(t, len(findings), 0)
		}
	}
}

// These addresses are only judged. Nothing is sent to them.
func TestOnlyVXLANToPublicAddressesIsCalledUnencrypted(t *testing.T) {
	warns := func(backend, address string) bool {
		path := Path{To: probe.Target{Name: "b", Backend: backend, Address: netip.MustParseAddr(address)}}
		findings := Judge([]Row{{Node: "a", Paths: []Path{path, path}}}).Findings
		return len(findings) == 1 && findings[0].Code == finding.OverlayUnencrypted
	}
	for address, want := range map[string]bool{
		"11.0.0.1": true, "100.128.0.1": true, "2a00::1": true,
		"10.0.0.1": false, "172.16.0.1": false, "100.64.0.1": false, "192.0.2.1": false, "198.51.100.1": false, "203.0.113.1": false,
		"198.19.0.1": false, "fd00::1": false, "2001:db8::1": false, "fe80::1": false,
	} {
		if warns(roster.VXLAN, address) != want || warns(roster.WireGuard, address) {
			t.Errorf("%s: want %v for VXLAN, and never for WireGuard", address, want)
		}
	}
}

func TestARelayedPairIsOneWarning(t *testing.T) {
	row := func(from, to string, way podnet.Way) Row {
		return Row{Node: from, Paths: []Path{{To: probe.Target{Name: to, Backend: roster.Mesh}, Way: &way}}}
	}
	byRelay := podnet.Way{Relay: "s1", Fix: "open it"}
	findings := Judge([]Row{row("a", "b", byRelay), row("b", "a", byRelay), row("c", "a", podnet.Way{Direct: true})}).Findings
	testkit.HasJSON(t, testkit.JSON(findings), `[{"code": "path-relayed", "severity": "warning", "summary": "the pods of a and b talk by way of s1", "fix": "open it"}]`)
}
