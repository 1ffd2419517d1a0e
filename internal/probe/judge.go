package probe

import (
	"cmp"
	"fmt"

	"muster/internal/finding"
	"muster/internal/roster"
)

// Judge returns what is wrong with the path from the node called from. A node
// that drops echo or inbound TCP is within its rights, so neither is a finding.
func Judge(from string, target Target, r Result) []*finding.Finding {
	var found []*finding.Finding
	if r.Blackhole {
		found = append(found, finding.New(finding.MTUBlackhole, "packets over %d bytes vanish between %s and %s", r.PathMTU, from, target.Name).
			With("passes", "%d bytes, to %s", r.PathMTU, target.Address).
			With("link MTU", "%d on %s", r.LinkMTU, from).
			WithFix("set the MTU of the network interfaces of %s and %s to %d and restart Muster on both, or let ICMP \"too big\" messages through between them",
				from, target.Name, r.PathMTU).
			SeenBy(from))
	}
	if target.OverlayAddress.IsValid() && !r.Overlay {
		found = append(found, overlayBlocked(from, target, r).SeenBy(from))
	}
	return found
}

func overlayBlocked(from string, target Target, r Result) *finding.Finding {
	// An older node, which knows only VXLAN, names no port.
	const vxlanPort = 8472
	traffic, limit := fmt.Sprint("UDP ", cmp.Or(target.OverlayPort, vxlanPort)), "; VXLAN cannot cross NAT"
	if target.Backend == roster.HostGW {
		traffic, limit = "packets with pods' addresses", "; host-gw cannot cross a router, and a cloud's network drops such packets unless told not to"
	}
	f := finding.New(finding.OverlayBlocked, "pod traffic does not pass between %s and %s", from, target.Name).
		With("overlay", "%s does not answer", target.OverlayAddress).
		WithFix("allow %s between %s and %s, in both directions%s", traffic, from, target.Name, limit)
	switch {
	case roster.IsMesh(target.Backend):
		return f.With("mesh", "neither a direct path nor a relay leads there").
			WithFix("mend what the status of %s or %s reports; if that is nothing, a firewall on one of them drops what comes from the interface muster-mesh", from, target.Name)
	case r.Reachable:
		return f.With("underlay", "%s answers", target.Address)
	case r.TCP:
		return f.With("underlay", "%s answers TCP but not echo; if its own firewall drops all echo, the overlay may work unseen", target.Address)
	}
	return f.With("underlay", "%s does not answer either", target.Address).
		WithFix("give %s and %s addresses at which they reach each other with no NAT between them, and allow %s in both directions", from, target.Name, traffic)
}
