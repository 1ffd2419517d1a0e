//go:build e2e

package podnet

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"

	"muster/internal/nstest"
)

func TestANeighbourWithARouteReachesNoPod(t *testing.T) {
	for _, backend := range []Backend{Mesh, VXLAN, HostGW} {
		t.Run(string(backend), func(t *testing.T) { nstest.Run(t, func(t *testing.T) { neighbourIsKeptOut(t, backend) }) })
	}
}

func neighbourIsKeptOut(t *testing.T, backend Backend) {
	node := newHost(t, nstest.Here(t), 1, families)
	node.Backend = backend
	neighbour, itself := node.net.Attach("wire"), member(2, families...)
	node.apply()
	pod := node.addPod("pod")
	reflectSource(pod, 80)
	reflectSource(neighbour, 80)
	for i, f := range families {
		own, its := node.Self.Addresses[i], itself.Addresses[i]
		podAddress, clusterIP := Gateway(node.Self.PodCIDRs[i]).Next(), node.ServiceCIDRs[i].Addr().Next().Next()
		node.net.IP(fmt.Sprintf("address add %s/%d dev wire", own, node.Self.PodCIDRs[i].Bits()))
		neighbour.IP(fmt.Sprintf("address add %s/%d dev eth0", its, node.Self.PodCIDRs[i].Bits()),
			fmt.Sprintf("route add %s via %s", node.ClusterCIDRs[i], own), fmt.Sprintf("route add %s via %s", node.ServiceCIDRs[i], own))
		// In kube-proxy's place, this leads a ClusterIP and a node port to the pod.
		must(t, runNFT(fmt.Sprintf("table %s services { chain in { type nat hook prerouting priority dstnat; %[1]s daddr { %[2]s, %[3]s } dnat to %[4]s; }; }\n", f.nft, clusterIP, own, podAddress)))

		for _, c := range []struct {
			name   string
			routed []netip.Prefix
			peers  []Peer
			open   bool
		}{
			{"a stranger", nil, nil, false},
			{"in a routed network", []netip.Prefix{f.everywhere, netip.PrefixFrom(its, f.bits)}, nil, true},
			{"beside a routed network", []netip.Prefix{netip.PrefixFrom(its.Next(), f.bits)}, nil, false},
			{"a member", nil, []Peer{itself}, backend == HostGW},
		} {
			node.RoutedNetworks = c.routed
			node.apply(c.peers...)
			eventually(t, "the node port answers "+c.name, func() bool { return seenAs(neighbour, own, 80) == its })
			eventually(t, "the pod gets replies from "+c.name, func() bool { return seenAs(pod, its, 80) == own })
			for _, target := range []netip.Addr{podAddress, clusterIP} {
				if c.open {
					eventually(t, fmt.Sprint(c.name, " reaches ", target), func() bool { return seenAs(neighbour, target, 80) == its })
				} else if seenAs(neighbour, target, 80).IsValid() {
					t.Errorf("%s reaches %s", c.name, target)
				}
			}
		}
	}
}

func TestTheKubeletsPortFollowsTheBindAddress(t *testing.T) {
	nstest.Run(t, func(t *testing.T) {
		node := newHost(t, nstest.Here(t), 1, families)
		neighbour, itself, spare := node.net.Attach("wire"), member(2, families...), member(3, families...)
		node.KubeletPort = 10250
		reflectSource(node.net, node.KubeletPort)
		for i := range families {
			bits := node.Self.PodCIDRs[i].Bits()
			node.net.IP(fmt.Sprintf("address add %s/%d dev wire", node.Self.Addresses[i], bits), fmt.Sprintf("address add %s/%d dev wire", spare.Addresses[i], bits))
			neighbour.IP(fmt.Sprintf("address add %s/%d dev eth0", itself.Addresses[i], bits))
		}
		for _, node.BindAddress = range []netip.Addr{{}, node.Self.Addresses[0], spare.Addresses[1]} {
			node.apply()
			for _, target := range slices.Concat(node.Self.Addresses, spare.Addresses) {
				eventually(t, fmt.Sprint("the node reaches itself at ", target), func() bool { return seenAs(node.net, target, node.KubeletPort).IsValid() })
				answers := func() bool { return seenAs(neighbour, target, node.KubeletPort).IsValid() }
				if !node.BindAddress.IsValid() || target == node.BindAddress || slices.Contains(node.Self.Addresses, target) {
					eventually(t, fmt.Sprint("the neighbour reaches ", target), answers)
				} else if answers() {
					t.Errorf("bound to %s, it answers at %s", node.BindAddress, target)
				}
			}
		}
	})
}
