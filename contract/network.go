package contract

import (
	"net/netip"
	"slices"
)

// NetworkParts is the file that tells the "network" child what to run. What it leaves out does not run.
type NetworkParts struct {
	KubeProxy bool             `json:"kubeProxy"`
	Policy    *PolicyConfig    `json:"policy,omitempty"`
	ServiceLB *ServiceLBConfig `json:"serviceLB,omitempty"`
	// MeshPlan is a file that exists while the mesh is in use.
	MeshPlan string `json:"meshPlan"`
}

// PolicyConfig is what a node needs to enforce NetworkPolicy.
type PolicyConfig struct {
	Node       string         `json:"node"`
	Kubeconfig string         `json:"kubeconfig"`
	Bridge     string         `json:"bridge"`
	PodCIDRs   []netip.Prefix `json:"podCIDRs"`
	// ClusterDNS leads to DNSPort on the gateway, and APIService to BalancerPort.
	ClusterDNS   []netip.Addr   `json:"clusterDNS"`
	APIService   netip.AddrPort `json:"apiService"`
	DNSPort      int32          `json:"dnsPort"`
	BalancerPort int32          `json:"balancerPort"`
	// Socket is where the CNI step asks, and Notes the pattern of the CNI library's files.
	Socket     string `json:"socket"`
	Notes      string `json:"notes"`
	StaticPods string `json:"staticPods"`
	// RunFile and DataFile hold what is known of the cluster, for a start with no server.
	RunFile  string `json:"runFile"`
	DataFile string `json:"dataFile"`
	// Refusal is where nft's complaints go.
	Refusal string `json:"refusal"`
}

// Gateways returns the node's own address in each of its pod ranges.
func (c PolicyConfig) Gateways() (gateways []netip.Addr) {
	for _, podCIDR := range c.PodCIDRs {
		gateways = append(gateways, podCIDR.Masked().Addr().Next())
	}
	return gateways
}

// IsOwn reports whether the address is in one of the node's pod ranges.
func (c PolicyConfig) IsOwn(address netip.Addr) bool {
	return slices.ContainsFunc(c.PodCIDRs, func(podCIDR netip.Prefix) bool { return podCIDR.Contains(address) })
}

// ServiceLBConfig is what a node needs to answer for Services of type LoadBalancer.
type ServiceLBConfig struct {
	Node string `json:"node"`
	// NodeKubeconfig may write this Node and no other. Kubeconfig only reads.
	Kubeconfig     string       `json:"kubeconfig"`
	NodeKubeconfig string       `json:"nodeKubeconfig"`
	Addresses      []netip.Addr `json:"addresses"`
	// Notes is the pattern of the CNI library's files, and Refusal where nft's complaints go.
	Notes   string `json:"notes"`
	Refusal string `json:"refusal"`
	// NodePortRefusal is Refusal for the rules that guard node ports.
	NodePortRefusal string `json:"nodePortRefusal"`
	// PoolFile takes the PoolAddresses.
	PoolFile string `json:"poolFile"`
}

// ServiceLBAnnotation is the one of its Node in which a node puts its ServiceLBReport.
const ServiceLBAnnotation = "muster/load-balancer"

// ServiceLBReport is what a node tells the servers, who write the Services' status and Events from it. It passes between nodes.
type ServiceLBReport struct {
	Version int `json:"version"`
	// Open are the ports for which this node should be listed, and Busy those that the host has.
	Open []string `json:"open,omitempty"`
	Busy []string `json:"busy,omitempty"`
}

// DNSProblem is why CoreDNS leaves out an entry of the user's ConfigMap. It writes a list of them to a file.
type DNSProblem struct {
	Key    string `json:"key"`
	Line   int    `json:"line,omitempty"`
	Reason string `json:"reason"`
}

// PoolReason is that of the condition muster/PortsHeld on a Service whose addresses are from the pool.
const PoolReason = "PoolAddress"

// PoolAddresses is the file in which the "network" child lists the addresses of the pool that its node can serve.
type PoolAddresses struct {
	Addresses []netip.Addr `json:"addresses"`
}

// CorefileMark begins the Corefile. Without it a running CoreDNS ends, since no other would come to relieve it.
const CorefileMark = "# Each CoreDNS relieves the last.\n"
