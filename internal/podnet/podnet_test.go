package podnet

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"muster/internal/state"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func pick(f family, v4, v6 string) string {
	if f == ipv4 {
		return v4
	}
	return v6
}

func member(number int, stack ...family) Peer {
	peer := Peer{ID: fmt.Sprintf("%016x", number), Name: fmt.Sprint("n", number)}
	for _, f := range stack {
		peer.Addresses = append(peer.Addresses, netip.MustParseAddr(fmt.Sprintf(pick(f, "192.0.2.%d", "fd00:1ab::%d"), number)))
		peer.Own = peer.Addresses
		peer.PodCIDRs = append(peer.PodCIDRs, netip.MustParsePrefix(fmt.Sprintf(pick(f, "10.42.%d.0/24", "fd42:0:0:%d::/64"), number)))
	}
	return peer
}

func sample(t *testing.T, stack ...family) Network {
	n := Network{
		Paths: state.Paths{Run: t.TempDir(), Data: t.TempDir()}, Backend: VXLAN, NodeName: "n1", Self: member(1, stack...), ClusterDomain: "cluster.local",
		APIServiceIP: netip.MustParseAddr(pick(stack[0], "10.43.0.1", "fd43::1")), BalancerPort: 6444,
		ClusterDNS: []netip.Addr{netip.MustParseAddr(pick(stack[0], "10.43.0.10", "fd43::a"))},
	}
	for _, f := range stack {
		n.ClusterCIDRs = append(n.ClusterCIDRs, netip.MustParsePrefix(pick(f, "10.42.0.0/16", "fd42::/56")))
		n.ServiceCIDRs = append(n.ServiceCIDRs, netip.MustParsePrefix(pick(f, "10.43.0.0/16", "fd43::/112")))
	}
	return n
}

func wantParts(t *testing.T, text string, present, absent []string) {
	t.Helper()
	for _, part := range slices.Concat(present, absent) {
		if want := slices.Contains(present, part); strings.Contains(text, part) != want {
			t.Errorf("presence of %q should be %v in\n%s", part, want, text)
		}
	}
}

func TestRules(t *testing.T) {
	zoned := Peer{ID: "z", Addresses: []netip.Addr{netip.MustParseAddr("fd00:1ab::9%eth0"), netip.MustParseAddr("::ffff:192.0.2.9"), {}}}
	for name, c := range map[string]struct {
		stack           []family
		peers           []Peer
		present, absent []string
	}{
		"ipv4": {
			[]family{ipv4}, []Peer{member(2, ipv4), member(1, ipv4)},
			[]string{
				"elements = { 192.0.2.1, 192.0.2.2 }", "set members_ip6 { type ipv6_addr; }", "udp dport 8472 ip6 saddr != @members_ip6 drop",
				"ip saddr 10.42.1.0/24 ip daddr != 10.42.0.0/16", "ip daddr 10.43.0.1 tcp dport 443 dnat ip to 10.42.1.1:6444",
				"ip daddr 10.42.1.1 meta l4proto { tcp, udp } th dport { 10053, 6444 }",
			},
			[]string{"fd42", "%!"},
		},
		"ipv6": {
			[]family{ipv6}, nil,
			[]string{"ip6 daddr fd43::1 tcp dport 443 dnat ip6 to [fd42:0:0:1::1]:6444", "ip6 saddr fd42:0:0:1::/64 ip6 daddr != fd42::/56"},
			[]string{"10.42", "%!"},
		},
		"dual, IPv6 first": {
			[]family{ipv6, ipv4}, nil,
			[]string{"dnat ip6 to", "ip saddr 10.42.1.0/24", "ip6 saddr fd42:0:0:1::/64"},
			[]string{"443 dnat ip to"},
		},
		"odd addresses": {
			families, []Peer{zoned},
			[]string{"{ 192.0.2.1, 192.0.2.9 }", "{ fd00:1ab::1, fd00:1ab::9 }"},
			[]string{"eth0", "invalid"},
		},
	} {
		t.Run(name, func(t *testing.T) { wantParts(t, sample(t, c.stack...).rules(c.peers, nil), c.present, c.absent) })
	}
}

func TestPodMTU(t *testing.T) {
	for _, c := range []struct {
		stack      []family
		wire, want int
	}{
		{[]family{ipv4}, 1500, 1450},
		{[]family{ipv4}, 9000, 8950},
		{[]family{ipv4}, 1280, 1230},
		{[]family{ipv4}, 0, 1450}, // the address is on no interface
		{[]family{ipv6}, 1500, 1430},
		{families, 1500, 1430},
		{families, 1280, 1280},
	} {
		n, links := sample(t, c.stack...), underlay{}
		for _, address := range n.Self.Addresses {
			links[address] = wire{mtu: c.wire}
		}
		if got := podMTU(n.overlayPlan(nil, links).Tunnels, 0); got != c.want {
			t.Errorf("%v on a wire of %d: got %d, want %d", n.Self.Addresses, c.wire, got, c.want)
		}
	}
}

func TestTunnelsLeadOnlyToPeersThatFit(t *testing.T) {
	n := sample(t, families...)
	predecessor, stranger := member(1, families...), member(4, ipv4)
	predecessor.ID = "old"
	stranger.PodCIDRs = []netip.Prefix{netip.MustParsePrefix("0.0.0.0/0")}
	tunnels := n.overlayPlan([]Peer{member(3, ipv4), n.Self, member(2, families...), predecessor, stranger, {ID: "joining"}}, nil).Tunnels
	var got []string
	for _, tunnel := range tunnels {
		for _, peer := range tunnel.Peers {
			got = append(got, fmt.Sprint(peer.PodCIDR, " via ", peer.Address))
		}
	}
	want := []string{"10.42.2.0/24 via 192.0.2.2", "10.42.3.0/24 via 192.0.2.3", "fd42:0:0:2::/64 via fd00:1ab::2"}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}

	n.Self = member(2, families...)
	if own := n.overlayPlan(nil, nil).Tunnels[0].Device.Self; own != tunnels[0].Peers[0] {
		t.Errorf("a node sees itself as %v, and its peer sees %v", own, tunnels[0].Peers[0])
	}
}

func TestConflist(t *testing.T) {
	data, err := json.Marshal(sample(t, ipv6, ipv4).conflist(1430))
	must(t, err)
	wantParts(t, string(data), []string{
		`"ranges":[[{"gateway":"fd42:0:0:1::1","subnet":"fd42:0:0:1::/64"}],[{"gateway":"10.42.1.1","subnet":"10.42.1.0/24"}]]`,
		`{"dst":"0.0.0.0/0","gw":"10.42.1.1"}`, `"mtu":1430`, `"backend":"nftables"`,
	}, nil)
}

func TestProxyArgs(t *testing.T) {
	n := sample(t, families...)
	wantParts(t, strings.Join(n.proxyArgs(true), " "), []string{"--cluster-cidr=10.42.0.0/16,fd42::/56", "--nodeport-addresses=all"}, []string{"conntrack"})
	n.ProxyArgs = []string{"nodeport-addresses=primary", "masquerade-all=true"}
	wantParts(t, strings.Join(n.proxyArgs(false), " "),
		[]string{"--nodeport-addresses=primary", " --masquerade-all=true", "--conntrack-max-per-core=0"}, []string{"=all"})
}
