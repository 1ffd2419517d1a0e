package lab

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"syscall"

	"github.com/vishvananda/netlink"

	"muster/internal/finding"
)

// RouterKind is how a home router treats UDP. Each lets in only the answers to what has gone out.
type RouterKind string

// The kinds.
const (
	// PortsKept gives a packet the same source port on the outside, unless that is taken.
	PortsKept RouterKind = "ports-kept"
	// PortsScrambled gives it another for each destination.
	PortsScrambled RouterKind = "ports-scrambled"
	UDPBlocked     RouterKind = "udp-blocked"
)

// Like many real ones, a router does not firewall itself. So a packet that comes too early takes a port away.
var routerRules = map[RouterKind][2]string{PortsKept: {}, PortsScrambled: {"fully-random", ""}, UDPBlocked: {"", "meta l4proto udp drop"}}

// Check refuses a name that is no kind.
func (k RouterKind) Check() error {
	if _, known := routerRules[k]; !known {
		return finding.New(finding.ConfigInvalid, "%.64q is not a kind of router", k).WithFix("choose ports-kept, ports-scrambled or udp-blocked")
	}
	return nil
}

// routerRecord describes its outside like a host's, on the Annex.
type routerRecord struct {
	hostRecord
	Kind RouterKind `json:"kind"`
	// Hosts counts those that have been put behind it.
	Hosts int `json:"hosts"`
}

// Router is a home router, with a Site behind it. It does not hairpin.
type Router struct {
	lab  *Lab
	name string
}

// Behind puts the host on the router's site. The first hosts of all sites have the same address.
func Behind(router *Router) HostOption { return func(s *hostSpec) { s.router = router.name } }

func (r *record) router(name string) *routerRecord {
	if i := slices.IndexFunc(r.Routers, func(router *routerRecord) bool { return router != nil && router.Name == name }); i >= 0 {
		return r.Routers[i]
	}
	return nil
}

func (r *record) admitBehind(name string, h *hostRecord) error {
	router := r.router(name)
	if router.Hosts++; router.Hosts > MaxAddresses {
		return finding.New(finding.CIDRExhausted, "the site has given out all of its %d addresses", MaxAddresses).WithFix("add another router")
	}
	h.Segment, h.Router, h.Number = Site, name, firstHostNumber+router.Hosts-1
	h.Port, r.Hosts = fmt.Sprintf("port%d", h.Number), append(r.Hosts, h)
	return nil
}

// onSwitch is what the switch sees of the host.
func (r *record) onSwitch(h *hostRecord) *hostRecord {
	if h.Router != "" {
		return &r.router(h.Router).hostRecord
	}
	return h
}

// beside runs work in the network that has the other end of the host's cable.
func (l *Lab) beside(r *record, h *hostRecord, work func() error) error {
	if h.Router != "" && r.Switch.Alive() {
		return r.router(h.Router).Init.inNetwork(work)
	}
	return l.inSwitch(r, work)
}

// AddRouter makes one with no host behind it.
func (l *Lab) AddRouter(name string, kind RouterKind) (*Router, error) {
	if err := errors.Join(checkName("router", name), kind.Check()); err != nil {
		return nil, err
	}
	return &Router{l, name}, l.update(func(r *record) (err error) {
		if r.router(name) != nil {
			return finding.New(finding.NameInUse, "the lab already has a router %q", name).WithFix("choose another name")
		}
		router := &routerRecord{hostRecord: hostRecord{Name: name, Hardware: newHardware(), Family: r.Family, Segment: Annex}, Kind: kind}
		if router.Number, err = r.nextNumber(); err != nil {
			return err
		}
		router.Port = fmt.Sprintf("port%d", router.Number)
		if router.Init, err = startHolder(r.Cgroups.child(helperCgroup), syscall.CLONE_NEWNET); err != nil {
			return err
		}
		r.Routers = append(r.Routers, router)
		if err := l.plug(r, &router.hostRecord); err != nil {
			return err
		}
		return router.Init.inNetwork(router.furnish)
	})
}

func (router *routerRecord) furnish() error {
	rules := routerRules[router.Kind]
	return errors.Join(router.detour(), addBridge(Site, router.Family, byte(len(segments))), setSysctls(map[string]string{
		"ipv4/ip_forward": "1", "ipv6/conf/all/forwarding": "1", "bridge/bridge-nf-call-iptables": "0", "bridge/bridge-nf-call-ip6tables": "0",
	}), runNft(fmt.Sprintf(`table inet lab_router {
		chain postrouting { type nat hook postrouting priority srcnat; oifname %[1]q masquerade %[2]s; }
		chain forward { type filter hook forward priority filter; iifname %[1]q ct state new drop; %[3]s
		}
	}`, hostLink, rules[0], rules[1])))
}

// detour has it reach other routers through the switch, as homes reach each other through their providers.
func (router *routerRecord) detour() error {
	link, err := netlink.LinkByName(hostLink)
	if err != nil {
		return err
	}
	for i, gateway := range Annex.Gateways(router.Family) {
		own := router.prefixes()[i]
		err = errors.Join(err,
			netlink.RouteReplace(&netlink.Route{LinkIndex: link.Attrs().Index, Dst: toNetlink(netip.PrefixFrom(gateway, gateway.BitLen())).IPNet, Scope: netlink.SCOPE_LINK}),
			netlink.RouteDel(&netlink.Route{LinkIndex: link.Attrs().Index, Dst: toNetlink(own.Masked()).IPNet, Scope: netlink.SCOPE_LINK}))
	}
	return err
}

func (router *Router) update(change func(*record, *routerRecord) error) error {
	return router.lab.update(func(r *record) error { return change(r, r.router(router.name)) })
}

// Forget drops its mappings, as a restart does.
func (router *Router) Forget() error {
	return router.update(func(_ *record, found *routerRecord) error { return found.Init.inNetwork(forgetConnections) })
}

func forgetConnections() error { return netlink.ConntrackTableFlush(netlink.ConntrackTable) }

// Renumber gives it another outside address.
func (router *Router) Renumber() error {
	return router.update(func(r *record, found *routerRecord) error {
		if err := (&Host{lab: router.lab}).move(r, &found.hostRecord, Annex); err != nil {
			return err
		}
		return found.Init.inNetwork(func() error { return errors.Join(found.detour(), forgetConnections()) })
	})
}

// Nft applies an nftables script in the router.
func (router *Router) Nft(script string) error {
	return router.update(func(_ *record, found *routerRecord) error {
		return found.Init.inNetwork(func() error { return runNft(script) })
	})
}
