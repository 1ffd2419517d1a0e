package podnet

import (
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

const (
	ownTable = "inet muster"
	// strangerChain judges what is sent to a pod or a ClusterIP from outside the cluster.
	strangerChain = "from_stranger"
)

// ruleset is the content of Muster's table.
type ruleset struct {
	sets, stranger, api, alias, asMember, masquerade, arriving, input, forward, leaving lines
}

// rules renders the script that replaces Muster's table in one transaction.
func (n Network) rules(peers []Peer, links underlay) string {
	var r ruleset
	if n.uses(VXLAN) {
		n.guardVXLAN(&r, peers)
	}
	if n.BindAddress.IsValid() {
		n.guardKubelet(&r)
	}
	for _, address := range n.hostAddresses() {
		f := familyOf(address)
		n.guardHostPorts(&r, address, links)
		n.guardBorder(&r, f, peers, links)
		if n.APIServiceIP.BitLen() == f.bits && n.BalancerPort != 0 {
			r.api.add("%s daddr %s tcp dport 443 dnat %[1]s to %[3]s", f.nft, n.APIServiceIP, netip.AddrPortFrom(address, n.BalancerPort))
		}
		podCIDR, _ := f.prefix(n.Self.PodCIDRs)
		cluster, inCluster := f.prefix(n.ClusterCIDRs)
		if !inCluster || n.Backend == OtherCNI {
			continue
		}
		r.masquerade.add("%s saddr %s %[1]s daddr != %[3]s %[1]s daddr != %[4]s masquerade fully-random", f.nft, podCIDR, cluster, f.multicast)
		if n.uses(HostGW) {
			n.sendAsMember(&r, f, podCIDR, cluster)
		}
		if n.mesh() != "" {
			n.guardMesh(&r, f, cluster)
			n.answerAlias(&r, f, podCIDR)
			n.carryNodePorts(&r, f, podCIDR, peers, links)
		}
	}
	return r.script()
}

// guardVXLAN lets only members send to a port that checks nothing itself.
func (n Network) guardVXLAN(r *ruleset, peers []Peer) {
	senders := slices.Clone(n.Self.Addresses)
	for _, peer := range peers {
		senders = append(senders, peer.Addresses...)
	}
	// A pod could otherwise forge a member's address, or borrow its own node's by masquerade.
	r.input.add("iifname %s udp dport %d drop", nameSet(Bridge, Overlay4, Overlay6, MeshDevice), OverlayPort)
	for _, f := range families {
		members := f.addresses(senders)
		slices.SortFunc(members, netip.Addr.Compare)
		elements := ""
		if len(members) > 0 {
			elements = fmt.Sprintf(" elements = { %s };", join(slices.Compact(members), ", "))
		}
		r.sets.add("set members_%s { type %s;%s }", f.nft, f.nftAddress, elements)
		r.input.add("udp dport %d %s saddr != @members_%[2]s drop", OverlayPort, f.nft)
		r.forward.add("iifname %q udp dport %d %s daddr @members_%[3]s drop", Bridge, OverlayPort, f.nft)
	}
}

// guardHostPorts keeps DNS and the balancer, which listen on the address, from other machines.
func (n Network) guardHostPorts(r *ruleset, address netip.Addr, links underlay) {
	f, ports := familyOf(address), fmt.Sprint(DNSPort)
	if n.BalancerPort != 0 {
		ports += fmt.Sprint(", ", n.BalancerPort)
	}
	strangers := "iifname != " + n.insideLinks(f)
	if n.Backend == OtherCNI {
		// Its pods' interfaces and addresses could be any, so this names the ways in from outside.
		outward := links.outward(address)
		if len(outward) == 0 {
			return
		}
		// By index, since an interface's name is free text.
		strangers = "iif { " + join(outward, ", ") + " }"
	}
	r.input.add("%s daddr %s meta l4proto { tcp, udp } th dport { %s } %s drop", f.nft, address, ports, strangers)
}

// nameSet writes Muster's own names of interfaces.
func nameSet(names ...string) string {
	var quoted []string
	for _, name := range names {
		quoted = append(quoted, strconv.Quote(name))
	}
	return "{ " + strings.Join(quoted, ", ") + " }"
}

func (r ruleset) script() string {
	var script strings.Builder
	// Adding first makes the deletion succeed on a host that has no such table yet.
	fmt.Fprintf(&script, "add table %s\ndelete table %[1]s\ntable %[1]s {\n", ownTable)
	for _, set := range r.sets {
		fmt.Fprintf(&script, "\t%s\n", set)
	}
	chain := func(name, hook string, rules lines) {
		if len(rules) == 0 {
			return
		}
		fmt.Fprintf(&script, "\tchain %s {\n", name)
		if hook != "" {
			fmt.Fprintf(&script, "\t\ttype %s; policy accept;\n", hook)
		}
		for _, rule := range rules {
			fmt.Fprintf(&script, "\t\t%s\n", rule)
		}
		script.WriteString("\t}\n")
	}
	chain(strangerChain, "", r.stranger)
	// kube-proxy and portmap translate at -100 and 100, and the first translation stands.
	chain("nat_prerouting", "nat hook prerouting priority -120", r.api)
	chain("nat_output", "nat hook output priority -120", r.api)
	chain("nat_alias", "nat hook prerouting priority -80", r.alias)
	chain("nat_as_member", "nat hook postrouting priority 90", r.asMember)
	chain("nat_postrouting", "nat hook postrouting priority 110", r.masquerade)
	chain("filter_prerouting", "filter hook prerouting priority -150", r.arriving)
	chain("filter_input", "filter hook input priority -10", r.input)
	chain("filter_forward", "filter hook forward priority -10", r.forward)
	chain("filter_postrouting", "filter hook postrouting priority 0", r.leaving)
	script.WriteString("}\n")
	return script.String()
}

type lines []string

func (l *lines) add(format string, args ...any) { *l = append(*l, fmt.Sprintf(format, args...)) }
