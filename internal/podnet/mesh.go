package podnet

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"

	"muster/contract"
	"muster/internal/finding"
	"muster/internal/state"
)

const (
	// MeshDevice is the kernel's WireGuard, or else a tun device.
	MeshDevice = "muster-mesh"
	// MeshPort is not WireGuard's usual one, which a VPN on the same machine is likely to have.
	MeshPort = 8473
	// meshOverhead is that of WireGuard over IPv6.
	meshOverhead = 80
	// mostMeshMTU leaves room for PPPoE and DS-Lite, which a pod's packets may come to cross long after it has started.
	mostMeshMTU = 1400
)

// flannelWireGuard are the devices of a wireguard-native cluster before its upgrade. They hold the mesh's port.
var flannelWireGuard = []string{"flannel-wg", "flannel-wg-v6"}

func meshPlanFile(paths state.Paths) string { return paths.InRun("mesh", "plan.json") }

func (n Network) meshMTU(links underlay) int {
	mtu := mostMeshMTU
	for _, address := range n.Self.Own {
		if way := links[address]; way.mtu > 0 && way.name != Bridge {
			mtu = min(mtu, way.mtu-meshOverhead)
		}
	}
	if _, has := ipv6.prefix(n.Self.PodCIDRs); has {
		return max(mtu, minIPv6MTU) // the outer packets are then fragmented
	}
	return mtu
}

// meshPlan has every peer that has a key, so that this node receives from one before it has heard that it has moved.
func (n Network) meshPlan(peers []Peer, device contract.MeshDevice, mtu int) contract.MeshPlan {
	describe := func(peer Peer) contract.MeshPeer {
		described := contract.MeshPeer{
			ID: contract.IDOf(peer.ID), Name: peer.Name, Key: peer.WireGuardKey, Addresses: plain(peer.Own), External: plain(peer.External), PodCIDRs: peer.PodCIDRs, Server: peer.Server,
		}
		if peer.PlainWireGuard {
			described.Plain = peer.AddressFor(n.ClusterCIDRs[0])
		}
		return described
	}
	plan := contract.MeshPlan{Device: device, MTU: mtu, Inside: slices.Concat(n.ClusterCIDRs, n.ServiceCIDRs), Self: describe(n.Self), Peers: []contract.MeshPeer{}}
	// WireGuard has one peer for a key, so two that claim the same would displace each other for ever.
	claimed := map[string]bool{device.Key: true}
	for _, peer := range peers {
		if isWireGuardKey(peer.WireGuardKey) && !claimed[peer.WireGuardKey] && peer.ID != n.Self.ID && !slices.Equal(peer.PodCIDRs, n.Self.PodCIDRs) {
			claimed[peer.WireGuardKey] = true
			plan.Peers = append(plan.Peers, describe(peer))
		}
	}
	return plan
}

func plain(addresses []netip.Addr) []netip.Addr {
	return slices.Concat(ipv4.addresses(addresses), ipv6.addresses(addresses))
}

// ensureMesh sets the device up. It and its routes outlast the process that serves it.
func (n Network) ensureMesh(backend Backend, mtu int) (contract.MeshDevice, error) {
	device := contract.MeshDevice{Name: MeshDevice, Port: backend.Port(n.ClusterCIDRs[0].Addr()), Key: WireGuardPublicKey(n.NodeKey), KeyFile: n.wireGuardKeyFile()}
	if backend == WireGuard {
		if err := removeNamed(flannelWireGuard...); err != nil {
			return device, err
		}
	}
	link, err := netlink.LinkByName(MeshDevice)
	if err != nil {
		if link, err = addMeshDevice(); err != nil {
			return device, err
		}
	}
	device.Index, device.Kernel = link.Attrs().Index, link.Type() == "wireguard"
	// During a move a peer may send by the mesh what this node answers by the other backend. WireGuard checks the source itself.
	errs := []error{n.writeWireGuardKey(), setSysctl("ipv4/conf/"+MeshDevice+"/rp_filter", "2")}
	if link.Attrs().MTU != mtu {
		errs = append(errs, netlink.LinkSetMTU(link, mtu))
	}
	var wanted []netip.Prefix
	for _, podCIDR := range n.Self.PodCIDRs {
		if wanted = append(wanted, netip.PrefixFrom(podCIDR.Addr(), podCIDR.Addr().BitLen())); podCIDR.Addr().Is6() {
			errs = append(errs, setSysctl("ipv6/conf/"+MeshDevice+"/disable_ipv6", "0"))
		}
	}
	errs = append(errs, netlink.LinkSetUp(link), ensureAddresses(link, wanted))
	// The routes of another backend are each for one node's range, and so come first.
	for _, cluster := range n.ClusterCIDRs {
		errs = append(errs, netlink.RouteReplace(&netlink.Route{LinkIndex: device.Index, Dst: toIPNet(cluster.Masked()), Scope: netlink.SCOPE_LINK}))
	}
	if err := errors.Join(errs...); err != nil {
		return device, fmt.Errorf("setting up %s: %w", MeshDevice, err)
	}
	return device, nil
}

func addMeshDevice() (netlink.Link, error) {
	attributes := netlink.NewLinkAttrs()
	attributes.Name = MeshDevice
	// Asking makes the kernel load the module, if it has one.
	if netlink.LinkAdd(&netlink.Wireguard{LinkAttrs: attributes}) != nil {
		if err := netlink.LinkAdd(&netlink.Tuntap{LinkAttrs: attributes, Mode: netlink.TUNTAP_MODE_TUN, Flags: netlink.TUNTAP_NO_PI | netlink.TUNTAP_VNET_HDR}); err != nil {
			return nil, finding.New(finding.HostUnsupported, "the kernel has neither WireGuard nor tun devices, and the mesh needs one of them").With("error", "%v", err).
				WithFix("install this kernel's modules and run %s, or give this container /dev/net/tun; or choose vxlan as the cluster's flannel-backend", finding.Command("modprobe", "tun"))
		}
	}
	return netlink.LinkByName(MeshDevice)
}

// MeshIntact reports whether the device is up, with its routes. It costs far less than Apply.
func (n Network) MeshIntact() bool {
	link, err := netlink.LinkByName(MeshDevice)
	if err != nil || link.Attrs().Flags&net.FlagUp == 0 {
		return false
	}
	routes, err := netlink.RouteList(link, netlink.FAMILY_ALL)
	return err != nil || !slices.ContainsFunc(n.ClusterCIDRs, func(cluster netip.Prefix) bool {
		return !slices.ContainsFunc(routes, func(route netlink.Route) bool { return toPrefix(route.Dst) == cluster.Masked() })
	})
}

// RemoveMesh is for a node that has moved to another backend, or goes back to a build that may need the mesh's port.
func RemoveMesh(paths state.Paths) error {
	if !state.Exists(meshPlanFile(paths)) {
		return nil
	}
	EndMesh(paths)
	return errors.Join(removeNamed(MeshDevice), os.Remove(meshPlanFile(paths)))
}

func removeNamed(names ...string) (err error) {
	for _, name := range names {
		if link, absent := netlink.LinkByName(name); absent == nil {
			err = errors.Join(err, removeLink(link))
		}
	}
	return err
}

// guardMesh adds the rules that the mesh needs.
func (n Network) guardMesh(r *ruleset, f family, cluster netip.Prefix) {
	// Peers take from this node only what has a source in its pod range.
	if own := f.addresses(n.Self.Own); len(own) > 0 {
		r.masquerade.add("oifname %q %s saddr { %s } masquerade", MeshDevice, f.nft, join(own, ", "))
	}
	if !n.uses(HostGW) {
		// While the device is missing, pods' packets would take the default route in the clear.
		r.leaving.add("%s daddr %s oifname != %s drop", f.nft, cluster, n.insideLinks(f))
		r.arriving.add("%s saddr %s iifname != %s drop", f.nft, cluster, n.insideLinks(f))
	}
}

// answerAlias lets Services reach this node's host-network pods at an address that is unique, and that the overlay leads to.
func (n Network) answerAlias(r *ruleset, f family, podCIDR netip.Prefix) {
	if own := f.addresses(n.Self.Own); len(own) > 0 {
		r.alias.add("%s daddr %s meta l4proto { tcp, udp, sctp } dnat %[1]s to %[3]s", f.nft, podCIDR.Addr(), own[0])
	}
}

// carryNodePorts has pods reach by the mesh the node ports of peers whose addresses are private and of another network, and so may be behind NAT.
// An address that two nodes have names neither.
func (n Network) carryNodePorts(r *ruleset, f family, podCIDR netip.Prefix, peers []Peer, links underlay) {
	gateways := map[netip.Addr][]netip.Addr{}
	for _, peer := range peers {
		pods, has := f.prefix(peer.PodCIDRs)
		for _, own := range f.addresses(peer.Own) {
			if has && own.IsPrivate() && !pods.Contains(own) && !links.isOn(own) && !peer.PlainWireGuard && peer.Former == "" {
				gateways[own] = append(gateways[own], Gateway(pods))
			}
		}
	}
	var pairs []string
	for own, of := range gateways {
		if len(of) == 1 {
			pairs = append(pairs, fmt.Sprintf("%s : %s", own, of[0]))
		}
	}
	if slices.Sort(pairs); len(pairs) > 0 {
		r.alias.add("%s saddr %s meta l4proto { tcp, udp, sctp } th dport %s dnat %[1]s to %[1]s daddr map { %[4]s }", f.nft, podCIDR, nodePortRange, strings.Join(pairs, ", "))
	}
}
