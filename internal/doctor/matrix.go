package doctor

import (
	"cmp"
	"context"
	"net/netip"
	"slices"
	"sync"
	"time"

	"muster/internal/clock"
	"muster/internal/finding"
	"muster/internal/latest"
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
	// Way is set under the mesh.
	Way *podnet.Way `json:"way,omitempty"`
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
			if backend := podnet.Backend(cmp.Or(peer.FormerBackend, settings.Backend())); !peer.NoPods && !self.NoPods {
				target.Backend, target.OverlayAddress, target.OverlayPort = string(backend), backend.EchoAddress(podCIDR), backend.Port(peer.PodCIDRs[0].Addr())
			}
			picked = append(picked, target)
		}
	}
	return picked
}

// Probe tests the paths from this node to its peers.
func Probe(ctx context.Context, settings roster.Settings, self roster.Peer, peers []roster.Peer, kubeletPort uint16, ways podnet.Ways) Row {
	picked := targets(settings, self, peers, kubeletPort)
	var meshed []string
	for _, peer := range peers {
		if slices.ContainsFunc(picked, func(target probe.Target) bool { return target.Name == peer.Name && roster.IsMesh(target.Backend) }) {
			meshed = append(meshed, peer.Name)
			ways.Retry(ctx, peer.ID)
		}
	}
	searchEnd := time.Now().Add(longestSearch)
	paths := make([]Path, len(picked))
	var probes sync.WaitGroup
	for i, target := range picked {
		probes.Go(func() { paths[i] = Path{To: target, Result: probe.Path(ctx, target)} })
	}
	probes.Wait()
	if len(meshed) > 0 {
		addWays(ctx, paths, ways, searchEnd)
	}
	row := Row{Node: self.Name, Time: clock.Now(), Paths: paths}
	if !self.NoPods && settings.Backend() != roster.NoBackend {
		row.Diverted = podnet.Diverted(self.PodCIDRs, settings.ClusterCIDRs)
	}
	return row
}

// longestSearch is how long the mesh looks for a direct way.
const longestSearch = 4 * time.Second

// addWays waits until each way that answers is direct, or has a reason why not.
func addWays(ctx context.Context, paths []Path, ways podnet.Ways, end time.Time) {
	const pause = 100 * time.Millisecond
	for searching := true; searching; searching = searching && time.Now().Before(end) && latest.Sleep(ctx, pause) {
		found := ways.List(ctx)
		searching = false
		for i, path := range paths {
			if path.Overlay && roster.IsMesh(path.To.Backend) {
				way := podnet.WayTo(found, path.To.Name)
				paths[i].Way, searching = way, searching || way == nil || !way.Direct && way.Fix == ""
			}
		}
	}
}

// relayed warns once for each pair of nodes.
func relayed(rows []Row) (found []*finding.Finding) {
	said := map[[2]string]bool{}
	for _, row := range rows {
		for _, path := range row.Paths {
			pair := [2]string{min(row.Node, path.To.Name), max(row.Node, path.To.Name)}
			if way := path.Way; way != nil && way.Fix != "" && !said[pair] {
				said[pair] = true
				found = append(found, finding.New(finding.PathRelayed, "the pods of %s and %s talk by way of %s", pair[0], pair[1], way.Relay).
					With("round trip", "%s", podnet.Milliseconds(way.RoundTrip)).WithFix("%s", way.Fix).SeenBy(row.Node))
			}
		}
	}
	return found
}

// Judge draws the findings from the rows.
func Judge(rows []Row) Matrix {
	matrix := Matrix{Rows: rows, Findings: append([]*finding.Finding{}, relayed(rows)...)}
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
	if roster.IsMesh(backend) {
		return f
	}
	if backend != roster.HostGW {
		return f.With("NAT", seen+", and VXLAN cannot cross NAT that changes ports", name, source).WithFix("%s", podnet.MoveToMesh)
	}
	return f.With("NAT", seen, name, source).WithFix("%s", podnet.MoveToMesh)
}
