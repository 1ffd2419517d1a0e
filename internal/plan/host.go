package plan

import (
	"cmp"
	"context"
	"net/netip"
	"time"

	"muster/internal/finding"
	"muster/internal/host"
	"muster/internal/kube"
	"muster/internal/latest"
	"muster/internal/link"
	"muster/internal/loop"
	"muster/internal/podnet"
	"muster/internal/roster"
	"muster/internal/state"
)

// orphanGrace is how long the children of a killed run may take to die and let go of their ports.
const orphanGrace = 5 * time.Second

// AwaitHost returns the errors of checkHost.
func (p *Plan) AwaitHost(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, orphanGrace)
	defer cancel()
	// Only a run that was killed leaves its socket behind.
	killed := state.Exists(p.Paths.ControlSocket())
	for {
		err := finding.Join(finding.Errors(p.CheckHost(true)))
		if !killed || !finding.Is(err, finding.PortInUse) || !latest.Sleep(ctx, loop.PollInterval) {
			return err
		}
	}
}

// CheckHost asks whether the machine can run this node. A node that is running holds its own ports.
func (p *Plan) CheckHost(withPorts bool) []*finding.Finding {
	needs := host.Needs{DataDir: p.Paths.Data, Pods: !p.NoPods, VXLAN: p.backend() == podnet.VXLAN}
	if !withPorts {
		return host.Check(needs)
	}
	needs.TCPPorts = []netip.AddrPort{netip.AddrPortFrom(link.Localhost, link.BalancerPort)}
	if p.Role == roster.Server {
		needs.TCPPorts = append(needs.TCPPorts, p.DoorAddress())
	}
	if !p.NoPods {
		needs.TCPPorts = append(needs.TCPPorts, netip.AddrPortFrom(netip.IPv4Unspecified(), kube.KubeletPort), netip.AddrPortFrom(link.Localhost, kube.KubeletHealthPort))
		needs.UDPPorts = p.backend().NeededPorts()
	}
	return host.Check(needs)
}

// DoorAddress is where a server listens. Go takes the unspecified IPv4 address to mean both families.
func (p *Plan) DoorAddress() netip.AddrPort {
	return netip.AddrPortFrom(cmp.Or(p.Local.BindAddress, netip.IPv4Unspecified()), p.Port)
}

// backend is the default, or what was given, on a node that has yet to join.
func (p *Plan) backend() podnet.Backend {
	if p.Joined() {
		membership := p.Identity.Membership
		// One that cannot follow a move must still start, if only to hear that the cluster has gone back.
		for _, peer := range p.Paths.KnownPeers(membership) {
			if peer.ID == membership.Self.ID && peer.FormerBackend != "" {
				return podnet.Backend(peer.FormerBackend)
			}
		}
		return podnet.Backend(membership.Cluster.Settings.Backend())
	}
	return podnet.Backend(cmp.Or(p.Config.FlannelBackend, roster.Mesh))
}
