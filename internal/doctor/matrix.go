package doctor

import (
	"context"
	"net/netip"
	"slices"
	"sync"
	"time"

	"muster/internal/clock"
	"muster/internal/finding"
	"muster/internal/podnet"
	"muster/internal/probe"
	"muster/internal/roster"
)

// MaxTargets bounds the nodes that one node probes. In a larger cluster each
// takes those that follow it by name, so that every node is still probed.
const MaxTargets = 16

// Path is what one node saw of one address of another.
type Path struct {
	To probe.Target `json:"to"`
	probe.Result
	// Broken is set by Judge on a path about which there is a finding.
	Broken bool `json:"broken"`
}

// Row is what one node saw.
type Row struct {
	Node    string `json:"node"`
	Offline bool   `json:"offline,omitempty"`
	// Time is the node's own, at the end of its probes.
	Time               time.Time `json:"time,omitzero"`
	ClockOffsetSeconds float64   `json:"clockOffsetSeconds"`
	// SeenFrom is set if the node's connection reaches the server from an address that is not the node's.
	SeenFrom netip.Addr `json:"seenFrom,omitzero"`
	Paths    []Path     `json:"paths"`
	// Diverted is set if the node's own routing rules keep it from every pod.
	Diverted *finding.Finding `json:"diverted,omitempty"`
}

// Matrix is who reaches whom, and what follows from it.
type Matrix struct {
	Rows     []Row              `json:"matrix"`
	Findings []*finding.Finding `json:"findings"`
}

// targets picks whom self probes among peers, which are sorted by name.
func targets(settings roster.Settings, self roster.Peer, peers []roster.Peer, kubeletPort uint16) []probe.Target {
	after := slices.IndexFunc(peers, func(peer roster.Peer) bool { return peer.ID == self.ID }) + 1
	others := slices.Concat(peers[after:], peers[:max(after-1, 0)])
	var picked []probe.Target
	for _, peer := range others[:min(len(others), MaxTargets)] {
		for _, podCIDR := range peer.PodCIDRs {
			target := probe.Target{Name: peer.Name, Address: podnet.PeerOf(peer, settings).AddressFor(podCIDR)}
			if !peer.NoPods {
				target.KubeletPort = kubeletPort
			}
			if backend := podnet.Backend(settings.Backend()); !peer.NoPods && !self.NoPods {
				target.Backend, target.OverlayAddress, target.OverlayPort = settings.Backend(), backend.EchoAddress(podCIDR), backend.Port(target.Address)
			}
			picked = append(picked, target)
		}
	}
	return picked
}

// Probe tests the paths from this node to its peers.
func Probe(ctx context.Context, settings roster.Settings, self roster.Peer, peers []roster.Peer, kubeletPort uint16) Row {
	picked := targets(settings, self, peers, kubeletPort)
	paths := make([]Path, len(picked))
	var probes sync.WaitGroup
	for i, target := range picked {
		probes.Go(func() { paths[i] = Path{To: target, Result: probe.Path(ctx, target)} })
	}
	probes.Wait()
	row := Row{Node: self.Name, Time: clock.Now(), Paths: paths}
	if !self.NoPods && settings.Backend() != roster.NoBackend {
		row.Diverted = podnet.Diverted(self.PodCIDRs, settings.ClusterCIDRs)
	}
	return row
}

// Judge draws the findings from the rows.
func Judge(rows []Row) Matrix {
	matrix := Matrix{Rows: rows, Findings: []*finding.Finding{}}
	seenFrom, diverted := map[string]netip.Addr{}, map[string]bool{}
	for _, row := range rows {
		if seenFrom[row.Node], diverted[row.Node] = row.SeenFrom, row.Diverted != nil; row.Diverted != nil {
			matrix.Findings = append(matrix.Findings, row.Diverted.SeenBy(row.Node))
		}
	}
	for _, row := range rows {
		if f := unencrypted(row); f != nil {
			matrix.Findings = append(matrix.Findings, f.SeenBy(row.Node))
		}
		for i, path := range row.Paths {
			for _, f := range finding.Causes(probe.Judge(row.Node, path.To, path.Result)) {
				if row.Paths[i].Broken = true; f.Code == finding.OverlayBlocked && (diverted[row.Node] || diverted[path.To.Name]) {
					continue
				}
				for _, name := range []string{row.Node, path.To.Name} {
					if source := seenFrom[name]; source.IsValid() && f.Code == finding.OverlayBlocked {
						f = behindNAT(f, path.To.Backend, name, source)
					}
				}
				matrix.Findings = append(matrix.Findings, f.SeenBy(row.Node))
			}
		}
	}
	return matrix
}

// behindNAT adds to a blocked overlay that one of its two nodes is seen under another address.
func behindNAT(f *finding.Finding, backend, name string, source netip.Addr) *finding.Finding {
	const seen = "%s reaches the server from %s, which is not its own address"
	const private = "put the nodes on one routed network, or join them by a VPN and give each its VPN address as --node-ip"
	const external = "if each node has an outside address to itself, give that as --node-external-ip, and start a server with --flannel-external-ip"
	switch backend {
	case roster.HostGW:
		return f.With("NAT", seen, name, source)
	case roster.WireGuard:
		return f.With("NAT", seen, name, source).WithFix("%s; %s", f.Fix, external)
	}
	return f.With("NAT", seen+", and VXLAN cannot cross NAT that changes ports", name, source).WithFix("%s; %s", private, external)
}
