package podnet

import (
	"net/netip"
	"testing"

	"muster/contract"
	"muster/internal/finding"
	"muster/internal/pki"
	"muster/internal/roster"
	"muster/internal/roster/rostertest"
	"muster/internal/state"
	"muster/internal/testkit"
)

func withBackend(t *testing.T, backend Backend) (Network, underlay) {
	n := sample(t, families...)
	n.Backend, n.Self = backend, keyedMember(1)
	eth0 := wire{name: "eth0", index: 2, mtu: 1500}
	return n, underlay{
		n.Self.Addresses[0]: eth0, n.Self.Addresses[1]: eth0,
		netip.MustParseAddr("198.51.100.1"): {name: "wan", index: 3, isDefault: true}, netip.MustParseAddr("10.9.0.1"): {name: "cni0", index: 4},
	}
}

func keyedMember(number int) Peer {
	peer := member(number, families...)
	peer.WireGuardKey = WireGuardPublicKey(pki.NewKey())
	return peer
}

func TestEachBackendPlansItsOwnDevices(t *testing.T) {
	for backend, want := range map[Backend]string{
		VXLAN:  `[{"device": {"backend": "vxlan", "name": "flannel.77", "port": 8472, "mtu": 1450}}, {"device": {"name": "flannel-v6.77", "mtu": 1430}}]`,
		HostGW: `[{"device": {"backend": "host-gw", "name": "eth0", "mtu": 1500, "routeProtocol": 77}}, {"device": {"name": "eth0", "mtu": 1500}}]`,
		Mesh:   `[]`,
	} {
		n, links := withBackend(t, backend)
		testkit.HasJSON(t, testkit.JSON(n.overlayPlan(nil, links).Tunnels), want)
	}
}

func TestRulesFollowTheBackend(t *testing.T) {
	for backend, c := range map[Backend]struct{ present, absent []string }{
		HostGW: {[]string{"masquerade", `iifname != { "lo", "muster0" } drop`}, []string{"8472", "flannel"}},
		Mesh: {[]string{
			`ip daddr 10.42.0.0/16 oifname != { "lo", "muster0", "muster-mesh" } drop`, `ip6 saddr fd42::/56 iifname != { "lo", "muster0", "muster-mesh" } drop`,
		}, []string{"8472"}},
		OtherCNI: {
			[]string{"dnat ip to 192.0.2.1:6444", "ip6 daddr fd00:1ab::1 meta l4proto { tcp, udp } th dport { 10053, 6444 } iif { 2, 3 } drop"},
			[]string{"masquerade", "8472", "10.42.", Bridge},
		},
	} {
		n, links := withBackend(t, backend)
		wantParts(t, n.rules([]Peer{keyedMember(2)}, links), c.present, c.absent)
	}
}

func TestBorderFollowsTheBackend(t *testing.T) {
	const nobody, ranges = "set unwrapped_ip { type ipv4_addr; flags interval; auto-merge; }", "ip daddr { 10.42.0.0/16, 10.43.0.0/16 } iifname != "
	for backend, want := range map[Backend][]string{
		VXLAN:    {nobody, ranges + `{ "lo", "muster0", "flannel.77" } ip saddr != @routed_ip`},
		Mesh:     {nobody, `ip6 daddr { fd42::/56, fd43::/112 } iifname != { "lo", "muster0", "muster-mesh" } ip6 saddr != @routed_ip6`},
		HostGW:   {"{ 10.42.2.0/24, 192.0.2.2/32 }", "{ fd42:0:0:2::/64, fd00:1ab::2/128 }", ranges + `{ "lo", "muster0" }`, "snat ip to 192.0.2.1"},
		OtherCNI: {"ip daddr { 10.43.0.0/16 } iif { 2, 3 }"},
	} {
		n, links := withBackend(t, backend)
		n.KubeProxy, n.RoutedNetworks = true, []netip.Prefix{netip.MustParsePrefix("198.51.100.0/24")}
		wantParts(t, n.rules([]Peer{keyedMember(2)}, links), append(want, "auto-merge; elements = { 198.51.100.0/24 }"), []string{"%!"})
	}
}

func TestOnlySoundSearchDomainsReachTheCorefile(t *testing.T) {
	conf := parseResolvConf("nameserver 192.0.2.53\nsearch corp.example. . { \"a {$HOME} lan\n")
	wantParts(t, sample(t, ipv4).corefile(conf), []string{`dns-resolved" cluster.local corp.example. lan` + "\n"}, nil)
}

func TestWireGuardNeedsAKeyOfItsOwnFromEachPeer(t *testing.T) {
	n, _ := withBackend(t, Mesh)
	good, copycat, mirror, keyless, garbled := keyedMember(2), keyedMember(3), keyedMember(4), member(5, families...), keyedMember(6)
	copycat.WireGuardKey, mirror.WireGuardKey, garbled.WireGuardKey = good.WireGuardKey, n.Self.WireGuardKey, garbled.WireGuardKey+"\n"
	peers := n.meshPlan([]Peer{good, copycat, mirror, keyless, garbled}, contract.MeshDevice{Key: n.Self.WireGuardKey}, 0).Peers
	testkit.Equal(t, len(peers), 1)
	testkit.HasJSON(t, testkit.JSON(peers[0]), `{"name": "n2", "key": "`+good.WireGuardKey+`"}`)
}

func TestWireGuardKeyFollowsFromTheNodesKey(t *testing.T) {
	key := pki.NewKey()
	reread, err := pki.ParseKey(key.PEM())
	must(t, err)
	testkit.Equal(t, WireGuardPublicKey(reread), WireGuardPublicKey(key))
	testkit.Equal(t, WireGuardPublicKey(pki.NewKey()) == WireGuardPublicKey(key), false)
}

func TestHostGWNamesThePeersBehindARouter(t *testing.T) {
	n, links := withBackend(t, HostGW)
	near, far := keyedMember(2), keyedMember(3)
	tunnels := n.overlayPlan([]Peer{near, far}, links).Tunnels
	testkit.Equal(t, keepNeighbours(tunnels, func(netip.Addr, string) bool { return true }) == nil, true)
	warning := keepNeighbours(tunnels, func(address netip.Addr, link string) bool { return link == "eth0" && address != far.Addresses[0] })
	testkit.Contains(t, warning.Text(), string(finding.OverlayBlocked), "n3", "192.0.2.3")
	testkit.Equal(t, []int{len(tunnels[0].Peers), len(tunnels[1].Peers)}, []int{1, 2})
}

func TestExternalAddressesCarryOnlyAnOverlayThatAsksForThem(t *testing.T) {
	node := roster.Peer{Machine: roster.Machine{Addresses: rostertest.Addresses("192.0.2.2", "fd00:1ab::2"), External: rostertest.Addresses("203.0.113.2")}}
	for _, c := range []struct {
		backend  string
		external bool
		want     string
	}{{"", false, "192.0.2.2"}, {"", true, "203.0.113.2"}, {roster.WireGuard, true, "203.0.113.2"}, {roster.HostGW, true, "192.0.2.2"}, {roster.NoBackend, true, "192.0.2.2"}} {
		peer := PeerOf(node, roster.Settings{FlannelBackend: c.backend, FlannelExternalIP: &c.external})
		testkit.Equal(t, peer.AddressFor(ipv4.everywhere).String(), c.want)
		testkit.Equal(t, peer.AddressFor(ipv6.everywhere).String(), "fd00:1ab::2")
	}
}

func TestHostsFileHoldsOnlyNamesAndAddresses(t *testing.T) {
	machine := roster.Machine{Addresses: rostertest.Addresses("192.0.2.2", "fd00:1ab::2%a b")}
	testkit.Equal(t, hostsFile([]roster.Peer{{Name: "pi-4", Machine: machine}, {Name: "two names", Machine: machine}}), "192.0.2.2 pi-4\nfd00:1ab::2 pi-4\n")
}

func TestCustomDNSProblemsNameKeyAndLine(t *testing.T) {
	n := sample(t, ipv4)
	testkit.Equal(t, n.CustomDNSProblems() == nil, true)
	must(t, state.WriteJSON(n.customReport(), []contract.DNSProblem{{Key: "a.server", Line: 3, Reason: "why"}, {Key: "b.db", Reason: "\x1b[31m"}}))
	testkit.Contains(t, n.CustomDNSProblems().Text(), "a.server, line 3: why", "b.db: ")
	testkit.Omits(t, n.CustomDNSProblems().Text(), "\x1b")
}

func TestOwnDNSOfTheUsersIsNeverSentToItself(t *testing.T) {
	n := sample(t, ipv4)
	n.NoDNS = true
	testkit.Equal(t, n.forPods(n.outsideOnly(parseResolvConf("nameserver 127.0.0.53\n"))).String(), "")
}

func TestDuringAMoveEachPeerIsSentToByTheBackendThatItHas(t *testing.T) {
	n, links := withBackend(t, Mesh)
	moved, waiting := keyedMember(2), keyedMember(3)
	waiting.Former = VXLAN
	peers := []Peer{moved, waiting}
	n.formers = formersOf(peers)
	plan := n.overlayPlan(peers, links)
	testkit.HasJSON(t, testkit.JSON(plan.Tunnels), `[{"peers": [{"podCIDR": "10.42.3.0/24"}]}, {"peers": [{"podCIDR": "fd42:0:0:3::/64"}]}]`)
	testkit.Equal(t, len(n.meshPlan(peers, contract.MeshDevice{}, 0).Peers), 2)
	wantParts(t, n.rules(peers, links), []string{`oifname != { "lo", "muster0", "flannel.77", "muster-mesh" } drop`, "udp dport 8472 ip saddr != @members_ip drop"}, nil)

	n.Self.Former = VXLAN
	testkit.Equal(t, len(n.overlayPlan(peers, links).Tunnels[0].Peers), 2)

	n.formers, n.Self.Former = nil, ""
	testkit.HasJSON(t, testkit.JSON(n.overlayPlan(peers[:1], links)), `{"tunnels": [], "retired": [{"name": "flannel.77"}, {"name": "flannel-v6.77"}, {"backend": "host-gw"}, {}]}`)
}

func TestMeshMTUFitsThePathsThatAPodMayComeToUse(t *testing.T) {
	for wireMTU, want := range map[int][]int{9000: {1400, 1400}, 1500: {1400, 1400}, 1460: {1380, 1380}, 1280: {1200, 1280}} {
		for i, stack := range [][]family{{ipv4}, families} {
			n := sample(t, stack...)
			testkit.Equal(t, n.meshMTU(underlay{n.Self.Own[0]: {mtu: wireMTU}}), want[i])
		}
	}
}

func TestNodePortsOfOtherPrivateNetworksGoByTheMesh(t *testing.T) {
	var peers []Peer
	for i, own := range []string{"192.168.1.11", "192.168.2.11", "192.168.2.11", "192.168.3.11", "203.0.113.5"} {
		peers = append(peers, Peer{Own: []netip.Addr{netip.MustParseAddr(own)}, PodCIDRs: []netip.Prefix{netip.PrefixFrom(netip.AddrFrom4([4]byte{10, 42, byte(i + 1), 0}), 24)}})
	}
	var r ruleset
	links := underlay{netip.MustParseAddr("192.168.3.12"): {lan: netip.MustParsePrefix("192.168.3.0/24")}}
	Network{}.carryNodePorts(&r, ipv4, netip.MustParsePrefix("10.42.0.0/24"), peers, links)
	testkit.Contains(t, r.script(), "th dport 30000-32767 dnat ip to ip daddr map { 192.168.1.11 : 10.42.1.1 }")
}
