// Package podnet is a node's share of the pod network: the bridge, the overlay's
// plan, the packet rules, and the configuration of kube-proxy and CoreDNS.
package podnet

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"net"
	"net/netip"
	"path/filepath"
	"slices"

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
	// Own are on the machine's interfaces, and External are those under which the outside knows it.
	Own, External []netip.Addr
	PodCIDRs      []netip.Prefix
	// WireGuardKey is public, and in base64.
	WireGuardKey string
	// PlainWireGuard is set on a node of a build that has no mesh.
	PlainWireGuard, Server bool
	// Former is the backend by which it receives, until it has followed a change of the cluster's.
	Former Backend
}

// Network is one node's view of the pod network.
type Network struct {
	Paths    state.Paths
	Programs payload.Programs
	NodeName string
	Self     Peer
	Backend  Backend
	// formers are those that this node or a peer still needs.
	formers []Backend
	// NodeKey is needed for the mesh only.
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

// Applied is what Apply has set up.
type Applied struct {
	// Backend is the cluster's, unless this node cannot follow a change of that.
	Backend Backend
	// Mesh is set if its process may be started, and MeshPeers counts those that it leads to.
	Mesh      bool
	MeshPeers int
	// Warning is about peers whose pods cannot be reached, or a change that cannot be followed.
	Warning error
}

// Apply repairs whatever differs from what the peers call for. They may include
// this node. A step that fails does not hold up the others, except that neither
// the overlay nor pods are set up without the rules that guard them.
func (n Network) Apply(peers []Peer) (applied Applied, err error) {
	if len(n.Self.PodCIDRs) == 0 {
		return applied, errors.New("this node has no pod range")
	}
	links, err := readUnderlay()
	if err != nil {
		return applied, err
	}
	if n.Backend == OtherCNI {
		return Applied{Backend: OtherCNI}, errors.Join(n.enableForwarding(), runNFT(n.rules(nil, links)), state.WriteJSON(n.planFile(), contract.OverlayPlan{}))
	}
	n.formers = formersOf(append(slices.Clip(peers), n.Self))
	var mesh contract.MeshPlan
	if backend := n.mesh(); backend != "" {
		device, err := n.ensureMesh(backend, n.meshMTU(links))
		switch own := cmp.Or(n.Self.Former, n.Backend); {
		case err == nil:
			mesh = n.meshPlan(peers, device, n.meshMTU(links))
		case own.IsMesh():
			return applied, err
		default:
			n.Backend, n.formers, applied.Warning = own, slices.DeleteFunc(n.formers, Backend.IsMesh), finding.From(err).AsWarning()
		}
	}
	applied.Backend, applied.Mesh, applied.MeshPeers = n.Backend, mesh.MTU > 0, len(mesh.Peers)
	plan := n.overlayPlan(peers, links)
	applied.Warning = errors.Join(applied.Warning, keepNeighbours(plan.Tunnels, isNeighbour).OrNil())
	mtu := podMTU(plan.Tunnels, mesh.MTU)
	hostErr := errors.Join(n.enableForwarding(), n.ensureBridge(mtu))
	if err := runNFT(n.rules(peers, links)); err != nil {
		return applied, errors.Join(hostErr, err)
	}
	if applied.Mesh {
		err = state.WriteJSON(meshPlanFile(n.Paths), mesh)
	} else {
		err = RemoveMesh(n.Paths)
	}
	return applied, errors.Join(hostErr, err, state.WriteJSON(n.planFile(), plan),
		state.WriteJSON(filepath.Join(ConfigDir(n.Paths), "10-muster.conflist"), n.conflist(mtu)))
}

func formersOf(nodes []Peer) (formers []Backend) {
	for _, node := range nodes {
		if node.Former != "" && !slices.Contains(formers, node.Former) {
			formers = append(formers, node.Former)
		}
	}
	return formers
}

func (n Network) uses(backend Backend) bool {
	return backend == n.Backend || slices.Contains(n.formers, backend)
}

// mesh is the name under which it is in use, if it is.
func (n Network) mesh() Backend {
	for _, backend := range []Backend{Mesh, WireGuard} {
		if n.uses(backend) {
			return backend
		}
	}
	return ""
}

func (n Network) hostAddresses() []netip.Addr { return n.Backend.HostAddresses(n.Self) }

// deviceMAC derives a device's address from the member's ID, so that peers know
// it without being told and it is the same after a reboot.
func deviceMAC(memberID, device string) net.HardwareAddr {
	sum := sha256.Sum256([]byte(device + "\x00" + memberID))
	sum[0] = sum[0]&^1 | 2 // unicast, locally administered
	return sum[:6]
}
