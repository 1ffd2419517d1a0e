package mesh

import (
	"net/netip"
	"slices"
	"time"
)

const (
	// seenFor is how long an address at which a peer has seen this node is offered to others.
	seenFor     = time.Minute
	locateEvery = 2 * time.Second
	mostSeen    = 3
	mostMirrors = 3
)

// whereabouts is where this node is, as it knows and as others see it.
type whereabouts struct {
	// readNetworks returns the machine's addresses, each with the length of its network.
	readNetworks func() []netip.Prefix
	networks     []netip.Prefix
	located      time.Time
	// seen has the newest first.
	seen []sighting
}

type sighting struct {
	address netip.AddrPort
	at      time.Time
}

// locateSelf reads the machine's addresses, and asks some servers which one its packets arrive from.
func (f *finder) locateSelf(now time.Time) {
	if now.Sub(f.located) < locateEvery {
		return
	}
	f.located = now
	f.networks = slices.DeleteFunc(f.readNetworks(), func(network netip.Prefix) bool { return !f.isOutside(network.Addr()) })
	mirrors := 0
	for _, planned := range f.plan.Peers {
		if p := f.peers[planned.ID]; planned.Server && !p.plain.IsValid() && mirrors < mostMirrors {
			mirrors++
			f.awake[p] = true
			for _, address := range f.usable(f.addressesOf(p)) {
				f.ping(p, route{address: address}, 0, false, now)
			}
		}
	}
}

func (f *finder) noteSeen(address netip.AddrPort, now time.Time) {
	f.seen = slices.DeleteFunc(f.seen, func(s sighting) bool { return s.address == address })
	f.seen = slices.Insert(f.seen[:min(len(f.seen), mostSeen-1)], 0, sighting{address, now})
}

// candidates are the addresses at which a peer may reach this node, the likeliest first.
func (f *finder) candidates(now time.Time) (found []netip.AddrPort) {
	add := func(address netip.AddrPort) {
		if f.isOutside(address.Addr()) && !slices.Contains(found, address) && len(found) < mostCandidates {
			found = append(found, address)
		}
	}
	for _, address := range slices.Concat(f.plan.Self.Addresses, f.plan.Self.External) {
		add(f.atPort(address))
	}
	for _, s := range f.seen {
		if now.Sub(s.at) < seenFor {
			add(s.address)
		}
	}
	// Most routers keep a port's number, and a port that is forwarded has it too. So this needs no server that takes UDP.
	var sources []netip.Addr
	for _, relay := range f.relays {
		sources = append(sources, relay.From)
	}
	slices.SortFunc(sources, netip.Addr.Compare)
	for _, source := range sources {
		add(f.atPort(source))
	}
	// A machine's other interfaces may be private for a reason. But its public IPv6 address is a way round NAT, whatever the cluster's family.
	for _, network := range f.networks {
		if own := network.Addr(); !slices.ContainsFunc(found, func(other netip.AddrPort) bool { return other.Addr().Is4() == own.Is4() }) {
			add(f.atPort(own))
		}
	}
	return found
}

func (f *finder) atPort(address netip.Addr) netip.AddrPort {
	return netip.AddrPortFrom(address, f.plan.Device.Port)
}

// addressesOf are those that need no word from the peer. It is behind no router at them, or behind one that forwards the port.
func (f *finder) addressesOf(p *peer) (found []netip.AddrPort) {
	for _, address := range slices.Concat(p.planned.Addresses, p.planned.External, []netip.Addr{f.relays[p.id].At}) {
		found = append(found, f.atPort(address))
	}
	return found
}

// usable leaves out repeats, and what would lead to this machine or into the mesh itself.
func (f *finder) usable(addresses []netip.AddrPort) (kept []netip.AddrPort) {
	for _, address := range addresses {
		isOwn := slices.ContainsFunc(f.networks, func(own netip.Prefix) bool { return own.Addr() == address.Addr() })
		if f.isOutside(address.Addr()) && !isOwn && !slices.Contains(kept, address) {
			kept = append(kept, address)
		}
	}
	return kept
}

func (f *finder) isOutside(address netip.Addr) bool {
	return address.IsGlobalUnicast() && !slices.ContainsFunc(f.plan.Inside, func(inside netip.Prefix) bool { return inside.Contains(address) })
}

// isNear reports whether the route stays on one of this machine's own networks.
func (f *finder) isNear(r route) bool {
	return slices.ContainsFunc(f.networks, func(own netip.Prefix) bool { return own.Contains(r.address.Addr()) })
}
