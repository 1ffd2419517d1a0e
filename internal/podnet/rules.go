package podnet

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
)

const ownTable = "inet muster"

// rules renders the script that replaces Muster's table in one transaction.
func (n Network) rules(peers []Peer) string {
	senders := slices.Clone(n.Self.Addresses)
	for _, peer := range peers {
		senders = append(senders, peer.Addresses...)
	}
	ports := fmt.Sprint(DNSPort)
	if n.BalancerPort != 0 {
		ports += fmt.Sprint(", ", n.BalancerPort)
	}

	var sets, api, masquerade, input, forward lines
	// A pod could otherwise forge a member's address, or borrow its own node's by masquerade.
	input.add("iifname { %q, %q, %q } udp dport %d drop", Bridge, Overlay4, Overlay6, OverlayPort)
	for _, f := range families {
		members := f.addresses(senders)
		slices.SortFunc(members, netip.Addr.Compare)
		elements := ""
		if len(members) > 0 {
			elements = fmt.Sprintf(" elements = { %s };", join(slices.Compact(members), ", "))
		}
		sets.add("set members_%s { type %s;%s }", f.nft, f.nftAddress, elements)
		input.add("udp dport %d %s saddr != @members_%[2]s drop", OverlayPort, f.nft)
		forward.add("iifname %q udp dport %d %s daddr @members_%[3]s drop", Bridge, OverlayPort, f.nft)

		podCIDR, ok := f.prefix(n.Self.PodCIDRs)
		cluster, inCluster := f.prefix(n.ClusterCIDRs)
		if !ok || !inCluster {
			continue
		}
		gateway := Gateway(podCIDR)
		input.add(`%s daddr %s meta l4proto { tcp, udp } th dport { %s } iifname != { "lo", %q, %q } drop`,
			f.nft, gateway, ports, Bridge, f.overlay)
		masquerade.add("%s saddr %s %[1]s daddr != %[3]s %[1]s daddr != %[4]s masquerade fully-random", f.nft, podCIDR, cluster, f.multicast)
		if n.APIServiceIP.BitLen() == f.bits && n.BalancerPort != 0 {
			api.add("%s daddr %s tcp dport 443 dnat %[1]s to %[3]s", f.nft, n.APIServiceIP, netip.AddrPortFrom(gateway, n.BalancerPort))
		}
	}

	var script strings.Builder
	// Adding first makes the deletion succeed on a host that has no such table yet.
	fmt.Fprintf(&script, "add table %s\ndelete table %[1]s\ntable %[1]s {\n", ownTable)
	for _, set := range sets {
		fmt.Fprintf(&script, "\t%s\n", set)
	}
	chain := func(kind, hook string, priority int, rules lines) {
		fmt.Fprintf(&script, "\tchain %s_%s {\n\t\ttype %[1]s hook %[2]s priority %[3]d; policy accept;\n", kind, hook, priority)
		for _, rule := range rules {
			fmt.Fprintf(&script, "\t\t%s\n", rule)
		}
		script.WriteString("\t}\n")
	}
	// kube-proxy and portmap translate at -100 and 100, and the first translation stands.
	chain("nat", "prerouting", -120, api)
	chain("nat", "output", -120, api)
	chain("nat", "postrouting", 110, masquerade)
	chain("filter", "input", -10, input)
	chain("filter", "forward", -10, forward)
	script.WriteString("}\n")
	return script.String()
}

type lines []string

func (l *lines) add(format string, args ...any) { *l = append(*l, fmt.Sprintf(format, args...)) }
