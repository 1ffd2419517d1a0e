package podnet

import (
	"bytes"
	"encoding/json"
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"muster/contract"
	"muster/internal/finding"
	"muster/internal/roster"
	"muster/internal/state"
)

// The tables that the parts of the "network" child, and portmap, write.
var (
	proxyTables     = []string{"ip kube-proxy", "ip6 kube-proxy"}
	policyTables    = []string{"inet muster-policy", "bridge muster-policy"}
	serviceLBTables = []string{"inet muster-servicelb", "inet muster-nodeports"}
	hostPortTables  = []string{"ip cni_hostport", "ip6 cni_hostport"}
)

// sandboxNotes matches the CNI library's note on each of Muster's pods.
const sandboxNotes = resultsDir + "/" + networkName + "-*"

// nodePortGuard is the part of the load balancer that applies source ranges to node ports.
const nodePortGuard = "node-ports"

func (n Network) refusalFile(part string) string { return n.Paths.InRun(part + ".refused") }
func (n Network) partsFile() string              { return n.Paths.InRun("network.json") }
func (n Network) policySocket() string           { return n.Paths.InRun("policy.sock") }

// PoolFile has the contract.PoolAddresses. It outlasts a restart, as kube-proxy's rules do, and not a boot.
func PoolFile(paths state.Paths) string { return paths.InRun("pool.json") }

// policyDir holds what the pod network needs after a reboot, before a server is in reach.
func (n Network) policyDir() string { return n.Paths.InData("policy") }

// parts is the file that tells the "network" child what to run.
func (n Network) parts() contract.NetworkParts {
	parts := contract.NetworkParts{KubeProxy: n.KubeProxy, MeshPlan: meshPlanFile(n.Paths)}
	if n.Policy {
		parts.Policy = &contract.PolicyConfig{
			Node: n.NodeName, Kubeconfig: n.ProxyKubeconfig, Bridge: Bridge, PodCIDRs: n.Self.PodCIDRs,
			ClusterDNS: n.ClusterDNS, DNSPort: DNSPort, APIService: netip.AddrPortFrom(n.APIServiceIP, 443), BalancerPort: int32(n.BalancerPort),
			Socket: n.policySocket(), Notes: sandboxNotes, StaticPods: n.Paths.StaticPods(),
			RunFile: n.Paths.InRun("policies.json"), DataFile: filepath.Join(n.policyDir(), "policies.json"),
			Refusal: n.refusalFile(roster.NetworkPolicy),
		}
	}
	if n.ServiceLB {
		all := slices.Concat(n.Self.Addresses, n.External)
		addresses := slices.SortedFunc(slices.Values(slices.Concat(ipv4.addresses(all), ipv6.addresses(all))), netip.Addr.Compare)
		parts.ServiceLB = &contract.ServiceLBConfig{
			Node: n.NodeName, Addresses: slices.Compact(addresses), Kubeconfig: n.ProxyKubeconfig, NodeKubeconfig: n.NodeKubeconfig,
			Notes: sandboxNotes, Refusal: n.refusalFile(roster.ServiceLB), NodePortRefusal: n.refusalFile(nodePortGuard), PoolFile: PoolFile(n.Paths),
		}
	}
	return parts
}

// RefusedRules reports a part of the "network" child whose rules the kernel will not take.
func (n Network) RefusedRules() error {
	var errs []error
	for _, part := range []struct {
		runs                bool
		name, addon, option string
	}{
		{n.Policy, roster.NetworkPolicy, roster.NetworkPolicy, "CONFIG_NF_TABLES_BRIDGE"},
		{n.ServiceLB, roster.ServiceLB, roster.ServiceLB, "CONFIG_NFT_SOCKET"},
		{n.ServiceLB, nodePortGuard, roster.ServiceLB, "CONFIG_NFT_FIB_INET"},
	} {
		if complaint, _ := os.ReadFile(n.refusalFile(part.name)); part.runs && len(complaint) > 0 {
			firstLine, _, _ := bytes.Cut(complaint, []byte("\n"))
			errs = append(errs, finding.New(finding.HostUnsupported, "nft refuses the rules of %s, which is not working on this node", part.addon).
				With("error", "%s", firstLine).
				WithFix("use nftables 1.0.1 or later on a kernel that has %s, or start the servers with --disable=%s", part.option, part.addon))
		}
	}
	return errors.Join(errs...)
}

func (n Network) prepareParts() error {
	if err := errors.Join(n.removeIdleTables(), n.resumeLeaseOrder()); err != nil {
		return err
	}
	if n.Policy {
		if err := os.MkdirAll(n.policyDir(), 0o700); err != nil {
			return err
		}
	}
	return state.WriteJSON(n.partsFile(), n.parts())
}

// removeIdleTables cleans up after the parts that have been switched off.
func (n Network) removeIdleTables() error {
	// Only if Muster's kube-proxy ran last are the tables not those of one that the user has installed.
	var last contract.NetworkParts
	if data, err := os.ReadFile(n.partsFile()); err == nil {
		_ = json.Unmarshal(data, &last)
	}
	var idle []string
	if !n.KubeProxy && last.KubeProxy {
		idle = append(idle, proxyTables...)
	}
	if !n.Policy {
		idle = append(idle, policyTables...)
	}
	if !n.ServiceLB {
		idle = append(idle, serviceLBTables...)
	}
	if len(idle) == 0 {
		return nil
	}
	present, err := presentTables(idle...)
	if err != nil || len(present) == 0 {
		return err
	}
	return runNFT("delete table " + strings.Join(present, "\ndelete table ") + "\n")
}
