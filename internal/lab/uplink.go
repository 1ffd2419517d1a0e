package lab

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"

	"muster/internal/finding"
)

const (
	uplinkPrefix  = "mlab-"
	forwardSysctl = "/proc/sys/net/ipv4/ip_forward"
	// forwardingMark, as a link's alias, tells other labs that forwarding is on
	// only for the sake of labs. The last to go turns it off.
	forwardingMark = "muster lab: IPv4 forwarding was off"
)

// uplink is what a lab adds to the network namespace that made it.
type uplink struct {
	// Outside stays in that namespace, so that Down can find it from any other.
	Outside          Process      `json:"outside"`
	ForwardingWasOff bool         `json:"forwardingWasOff"`
	NameServers      []netip.Addr `json:"nameServers"`
}

func (r *record) uplinkName() string  { return uplinkPrefix + r.ID }
func (r *record) uplinkTable() string { return "muster_lab_" + r.ID }

func (l *Lab) startUplink(r *record) error {
	outside, err := startHolder(r.Cgroups.child(helperCgroup), 0)
	if err != nil {
		return err
	}
	forwarding, err := os.ReadFile(forwardSysctl)
	if err != nil {
		return err
	}
	shared, err := othersNeedForwarding(r.uplinkName())
	if err != nil {
		return err
	}
	r.Uplink = &uplink{Outside: outside, ForwardingWasOff: shared || string(forwarding) == "0\n", NameServers: machineNameServers()}
	if err := l.save(r); err != nil {
		return err
	}
	near, err := plugOutside(r)
	if err != nil {
		return fmt.Errorf("make the uplink: %w", err)
	}
	return l.inSwitch(r, func() error {
		link, err := netlink.LinkByName("uplink")
		if err != nil {
			return err
		}
		far := netip.PrefixFrom(near.Addr().Next(), near.Bits())
		if err := errors.Join(addAddresses(link, []netip.Prefix{far}), netlink.LinkSetUp(link)); err != nil {
			return err
		}
		return netlink.RouteAdd(&netlink.Route{LinkIndex: link.Attrs().Index, Gw: near.Addr().AsSlice()})
	})
}

// plugOutside makes the caller's end of the uplink, and returns its address.
// The switch hides the lab behind the other end, so no route is added here.
func plugOutside(r *record) (near netip.Prefix, err error) {
	routes, err := netlink.RouteList(nil, netlink.FAMILY_V4)
	if err != nil {
		return near, err
	}
	var taken []netip.Prefix
	for _, route := range routes {
		if prefix, err := netip.ParsePrefix(route.Dst.String()); err == nil {
			taken = append(taken, prefix)
		}
	}
	if near, err = freeTransferAddress(taken); err != nil {
		return near, err
	}
	rules := fmt.Sprintf("table ip %s {\nchain postrouting { type nat hook postrouting priority srcnat; iifname %q masquerade; }\n", r.uplinkTable(), r.uplinkName())
	if r.Uplink.ForwardingWasOff {
		// A machine that was no router becomes one for labs alone.
		rules += fmt.Sprintf("chain forward { type filter hook forward priority filter; iifname != %[1]q oifname != %[1]q drop; }\n", uplinkPrefix+"*")
	}
	if err := runNft(rules + "}\n"); err != nil {
		return near, err
	}
	attrs := netlink.NewLinkAttrs()
	attrs.Name = r.uplinkName()
	link := netlink.NewVeth(attrs)
	link.PeerName, link.PeerNamespace = "uplink", netlink.NsPid(r.Switch.PID)
	if err := netlink.LinkAdd(link); err != nil {
		return near, err
	}
	if r.Uplink.ForwardingWasOff {
		if err := errors.Join(netlink.LinkSetAlias(link, forwardingMark), writeControl(forwardSysctl, "1")); err != nil {
			return near, err
		}
	}
	return near, errors.Join(addAddresses(link, []netip.Prefix{near}), netlink.LinkSetUp(link))
}

// freeTransferAddress picks the first address of an unused /30, in the range
// that is set aside for testing networks.
func freeTransferAddress(routes []netip.Prefix) (netip.Prefix, error) {
	for third := range 256 {
		candidate := netip.PrefixFrom(netip.AddrFrom4([4]byte{198, 18, byte(third), 1}), 30)
		// Routes as wide as half the internet are default routes in effect.
		if !slices.ContainsFunc(routes, func(route netip.Prefix) bool { return route.Bits() > 1 && route.Overlaps(candidate) }) {
			return candidate, nil
		}
	}
	return netip.Prefix{}, finding.New(finding.CIDROverlap, "this machine routes all of 198.18.0.0/16, where the uplink needs four addresses").
		WithFix("drop --uplink, and bring images in with --image")
}

func othersNeedForwarding(own string) (bool, error) {
	links, err := netlink.LinkList()
	return slices.ContainsFunc(links, func(link netlink.Link) bool {
		return link.Attrs().Alias == forwardingMark && link.Attrs().Name != own
	}), err
}

// machineNameServers prefers the servers behind systemd's stub, which a host cannot reach.
func machineNameServers() []netip.Addr {
	for _, path := range []string{"/run/systemd/resolve/resolv.conf", "/etc/resolv.conf"} {
		text, _ := os.ReadFile(path)
		if servers := reachableNameServers(string(text)); len(servers) > 0 {
			return servers
		}
	}
	return nil
}

func reachableNameServers(resolvConf string) []netip.Addr {
	var servers []netip.Addr
	for line := range strings.Lines(resolvConf) {
		if words := strings.Fields(line); len(words) >= 2 && words[0] == "nameserver" {
			if server, err := netip.ParseAddr(words[1]); err == nil && server.Is4() && server.IsGlobalUnicast() {
				servers = append(servers, server)
			}
		}
	}
	return servers
}

func removeUplink(r *record) error {
	remove := func() error {
		table := "table ip " + r.uplinkTable() + "\n"
		if runNft("list "+table) != nil {
			return nil // it comes first and goes last, so nothing else is here
		}
		shared, err := othersNeedForwarding(r.uplinkName())
		if err != nil {
			return err
		}
		if r.Uplink.ForwardingWasOff && !shared {
			if err := writeControl(forwardSysctl, "0"); err != nil {
				return err
			}
		}
		if err := deleteLink(r.uplinkName()); err != nil {
			return err
		}
		return runNft("delete " + table)
	}
	if r.Uplink.Outside.Alive() {
		return r.Uplink.Outside.inNetwork(remove)
	}
	return remove()
}
