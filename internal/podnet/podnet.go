// Package podnet is a node's share of the pod network: the bridge, the overlay's
// plan, the packet rules, and the configuration of kube-proxy and CoreDNS.
package podnet

import (
	"crypto/sha256"
	"errors"
	"net"
	"net/netip"
	"path/filepath"

	"muster/contract"
	"muster/internal/finding"
	"muster/internal/payload"
	"muster/internal/pki"
	"muster/internal/state"
)

const (
	// DNSPort is where CoreDNS listens. Port 53 is left to the host.
	DNSPort = 10053
	// OverlayPort is the UDP port of VXLAN.
	OverlayPort = 8472
	// Bridge joins the node's pods.
	Bridge = "muster0"
	// Overlay4 is the VXLAN device for IPv4. Flannel names it after the VNI.
	Overlay4 = "flannel.77"
	// Overlay6 is the VXLAN device for IPv6.
	Overlay6 = "flannel-v6.77"

	// vni is not flannel's default, so another cluster's devices are never taken for Muster's.
	vni = 77
)

// Peer is a member, as far as the pod network cares.
type Peer struct {
	ID, Name string
	// Addresses may send overlay packets. The first of each family receives them.
	Addresses []netip.Addr
	PodCIDRs  []netip.Prefix
	// WireGuardKey is public, and in base64.
	WireGuardKey string
}

// Network is one node's view of the pod network.
type Network struct {
	Paths    state.Paths
	Programs payload.Programs
	NodeName string
	Self     Peer
	Backend  Backend
	// NodeKey is needed for WireGuard only.
	NodeKey pki.Key

	ClusterCIDRs, ServiceCIDRs []netip.Prefix
	ClusterDNS                 []netip.Addr
	ClusterDomain              string
	// RoutedNetworks may send straight to pods and ClusterIPs.
	RoutedNetworks []netip.Prefix
	// With a BindAddress, other machines reach KubeletPort only there and at the node's own addresses.
	BindAddress netip.Addr
	KubeletPort uint16

	// Connections to APIServiceIP:443 go to the node's BalancerPort.
	APIServiceIP netip.Addr
	BalancerPort uint16

	ProxyKubeconfig, DNSKubeconfig string
	// NodeKubeconfig has the kubelet's rights.
	NodeKubeconfig string
	// ResolvConf, if set, is read in place of the host's resolv.conf.
	ResolvConf string
	// Policy, ServiceLB and KubeProxy say which parts of the "network" child run.
	Policy, ServiceLB, KubeProxy bool
	// NoDNS is set if cluster DNS is left to the user.
	NoDNS bool
	// External are the addresses under which the outside knows this node.
	External []netip.Addr
	// ProxyArgs are kube-proxy's flags as name=value. They win over the defaults.
	ProxyArgs []string
}

// Gateway is the node's own address among its pods. The address before it
// belongs to the overlay's device.
func Gateway(podCIDR netip.Prefix) netip.Addr { return podCIDR.Masked().Addr().Next() }

// ConfigDir is where containerd looks for the CNI configuration.
func ConfigDir(paths state.Paths) string { return paths.InRun("cni") }

// Apply repairs whatever differs from what the peers call for. They may include
// this node. A step that fails does not hold up the others, except that neither
// the overlay nor pods are set up without the rules that guard them. The warning
// is about peers whose pods cannot be reached.
func (n Network) Apply(peers []Peer) (warning *finding.Finding, err error) {
	if len(n.Self.PodCIDRs) == 0 {
		return nil, errors.New("this node has no pod range")
	}
	links, err := readUnderlay()
	if err != nil {
		return nil, err
	}
	if n.Backend == OtherCNI {
		return nil, errors.Join(n.enableForwarding(), runNFT(n.rules(nil, links)), state.WriteJSON(n.planFile(), contract.OverlayPlan{}))
	}
	if n.Backend == WireGuard {
		if err := n.prepareWireGuard(); err != nil {
			return nil, err
		}
	}
	tunnels := n.tunnels(peers, links)
	if n.Backend == HostGW {
		warning = keepNeighbours(tunnels, isNeighbour)
	}
	mtu := podMTU(tunnels)
	hostErr := errors.Join(n.enableForwarding(), n.ensureBridge(mtu))
	if err := runNFT(n.rules(peers, links)); err != nil {
		return warning, errors.Join(hostErr, err)
	}
	return warning, errors.Join(hostErr,
		state.WriteJSON(n.planFile(), contract.OverlayPlan{Tunnels: tunnels}),
		state.WriteJSON(filepath.Join(ConfigDir(n.Paths), "10-muster.conflist"), n.conflist(mtu)))
}

func (n Network) hostAddresses() []netip.Addr { return n.Backend.HostAddresses(n.Self) }

// deviceMAC derives a device's address from the member's ID, so that peers know
// it without being told and it is the same after a reboot.
func deviceMAC(memberID, device string) net.HardwareAddr {
	sum := sha256.Sum256([]byte(device + "\x00" + memberID))
	sum[0] = sum[0]&^1 | 2 // unicast, locally administered
	return sum[:6]
}
