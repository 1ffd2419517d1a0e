package podnet

import (
	"fmt"
	"net/netip"
	"slices"
)

const (
	// masqueradeMark is how kube-proxy notes a packet whose source it is going to replace.
	masqueradeMark = 0x4000
	nodePortRange  = "30000-32767"
)

// guardBorder drops what a machine outside the cluster addresses to a pod or a ClusterIP. It judges before any
// translation, while a node port, a host port, a load balancer and a reply to a pod still have the node's address.
func (n Network) guardBorder(r *ruleset, f family, peers []Peer, links underlay) {
	guarded, outside := f.prefixes(slices.Concat(n.ClusterCIDRs, n.ServiceCIDRs)), "iifname != "+n.insideLinks(f)
	if n.Backend == OtherCNI {
		// That CNI decides who reaches its pods, and only kube-proxy's addresses are Muster's to guard.
		outward := links.outward(n.Self.AddressFor(f.everywhere))
		if !n.KubeProxy || len(outward) == 0 {
			return
		}
		guarded, outside = f.prefixes(n.ServiceCIDRs), "iif { "+join(outward, ", ")+" }"
	}
	r.rangeSet("routed", f, n.RoutedNetworks)
	r.rangeSet("unwrapped", f, n.unwrappedSenders(f, peers))
	r.arriving.add("%s daddr { %s } %s %[1]s saddr != @routed_%[1]s %[1]s saddr != @unwrapped_%[1]s jump %[4]s", f.nft, join(guarded, ", "), outside, strangerChain)
	// "Established" would let a stranger keep a connection that it had before these rules.
	r.stranger = lines{"ct direction reply return", "ct state related return", "drop"}
}

// guardKubelet holds the kubelet to the bind-address. It cannot be bound there, since tunnels lead to it over loopback.
func (n Network) guardKubelet(r *ruleset) {
	for _, f := range families {
		if open := f.addresses(append(slices.Clone(n.Self.Addresses), n.BindAddress)); len(open) > 0 {
			r.input.add("tcp dport %d %s daddr { %s } accept", n.KubeletPort, f.nft, join(open, ", "))
		}
	}
	r.input.add("tcp dport %d iifname != %s ct direction original drop", n.KubeletPort, nameSet("lo", Bridge))
}

// insideLinks are the interfaces by which only this node and the cluster's pods send.
func (n Network) insideLinks(f family) string {
	names := []string{"lo", Bridge}
	if n.uses(VXLAN) {
		names = append(names, f.vxlanDevice)
	}
	if n.mesh() != "" {
		names = append(names, MeshDevice)
	}
	return nameSet(names...)
}

// unwrappedSenders are the parts of the cluster whose packets arrive like any neighbour's, and are known by their source alone.
func (n Network) unwrappedSenders(f family, peers []Peer) (senders []netip.Prefix) {
	switch {
	case n.Backend == OtherCNI:
		return n.ClusterCIDRs
	case n.uses(HostGW):
		for _, peer := range peers {
			senders = append(senders, peer.PodCIDRs...)
			for _, address := range f.addresses(peer.Addresses) {
				senders = append(senders, netip.PrefixFrom(address, f.bits))
			}
		}
	}
	return senders
}

// sendAsMember has what this node sends or relays to other nodes' pods leave under the address by which
// they know it. On an interface with several addresses the kernel could pick another, which their border drops.
func (n Network) sendAsMember(r *ruleset, f family, podCIDR, cluster netip.Prefix) {
	own := n.Self.AddressFor(podCIDR)
	if !own.IsValid() {
		return
	}
	entrances := join(f.addresses(slices.Concat(n.Self.Addresses, n.External)), ", ")
	for _, kind := range []string{
		fmt.Sprintf("meta mark & %#x != 0", masqueradeMark),
		// A load balancer's connections are masqueraded too, but carry no mark.
		fmt.Sprintf("ct original %s daddr { %s } meta l4proto { tcp, udp } ct original proto-dst != %s", f.nft, entrances, nodePortRange),
		fmt.Sprintf("%s saddr != { %s, %s } %[1]s saddr != @routed_%[1]s", f.nft, cluster, own),
	} {
		r.asMember.add("%s daddr %s %[1]s daddr != %[3]s %[4]s oifname != %[6]q snat %[1]s to %[5]s fully-random", f.nft, cluster, podCIDR, kind, own, MeshDevice)
	}
}

// rangeSet declares the set NAME_ip or NAME_ip6. The ranges may overlap.
func (r *ruleset) rangeSet(name string, f family, ranges []netip.Prefix) {
	elements := ""
	if ranges = f.prefixes(ranges); len(ranges) > 0 {
		elements = fmt.Sprintf(" elements = { %s };", join(ranges, ", "))
	}
	r.sets.add("set %s_%s { type %s; flags interval; auto-merge;%s }", name, f.nft, f.nftAddress, elements)
}
