package lab

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"syscall"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"muster/internal/finding"
)

// hostLink is a host's one network interface.
const hostLink = "eth0"

const switchRules = `
table inet lab_router {
	chain postrouting {
		type nat hook postrouting priority srcnat;
		iifname "nat" oifname != "nat" masquerade
		oifname "uplink" masquerade
	}
	chain forward {
		type filter hook forward priority filter;
		oifname "nat" iifname != "nat" ct state new drop
		iifname "uplink" ct state new drop
	}
}
`

// instantIPv6 makes addresses usable at once. The lab hands them out, so there
// are no duplicates to detect.
func instantIPv6() error {
	return setSysctls(map[string]string{"ipv6/conf/all/accept_dad": "0", "ipv6/conf/default/accept_dad": "0"})
}

func (l *Lab) startSwitch(r *record) (err error) {
	helpers := r.Cgroups.child(helperCgroup)
	if err := r.Cgroups.create(); err != nil {
		return err
	}
	if err := helpers.create(); err != nil {
		return err
	}
	if r.Switch, err = startHolder(helpers, syscall.CLONE_NEWNET); err != nil {
		return err
	}
	return r.Switch.inNetwork(func() error {
		if err := errors.Join(instantIPv6(), linkUp("lo")); err != nil {
			return err
		}
		for i, segment := range segments {
			if err := addBridge(segment, r.Family, byte(i)); err != nil {
				return fmt.Errorf("make the bridge %s of the lab %s: %w", segment, l.name, err)
			}
		}
		err := setSysctls(map[string]string{
			"ipv4/ip_forward":          "1",
			"ipv6/conf/all/forwarding": "1",
			// The router's rules must not see frames that are only being switched.
			"bridge/bridge-nf-call-iptables":  "0",
			"bridge/bridge-nf-call-ip6tables": "0",
			// Routers reach each other only through this one.
			"ipv4/conf/all/send_redirects":   "0",
			"ipv4/conf/annex/send_redirects": "0",
			// Many hosts share this router, and each should hear "unreachable" promptly.
			"ipv4/icmp_ratelimit": "0",
			"ipv6/icmp/ratelimit": "0",
		})
		if err != nil {
			return err
		}
		return runNft(switchRules)
	})
}

func addBridge(segment Segment, family Family, index byte) error {
	snooping := false
	bridge := &netlink.Bridge{LinkAttrs: netlink.NewLinkAttrs(), MulticastSnooping: &snooping}
	bridge.Name = string(segment)
	// Left alone, a bridge changes its address as ports come and go.
	bridge.HardwareAddr = net.HardwareAddr{0x02, 0x1a, 0xb0, 0, 0, index + 1}
	if err := netlink.LinkAdd(bridge); err != nil {
		return err
	}
	if err := netlink.LinkSetUp(bridge); err != nil {
		return err
	}
	return addAddresses(bridge, segment.addresses(family, gatewayNumber))
}

func (l *Lab) inSwitch(r *record, work func() error) error {
	if !r.Switch.Alive() {
		return finding.New(finding.NotRunning, "the network of the lab %q is gone, as after a restart of this machine", l.name).
			WithFix("remove the lab with %s, and bring up a new one", l.CommandLine("down"))
	}
	return r.Switch.inNetwork(work)
}

// plug gives a host that has just started its interface.
func (l *Lab) plug(r *record, h *hostRecord) error {
	mac, err := net.ParseMAC(h.Hardware.MAC)
	if err != nil {
		return err
	}
	if err := h.Init.inNetwork(func() error { return errors.Join(instantIPv6(), linkUp("lo")) }); err != nil {
		return err
	}
	err = l.beside(r, h, func() error {
		attrs := netlink.NewLinkAttrs()
		attrs.Name = h.Port
		port := netlink.NewVeth(attrs)
		port.PeerName, port.PeerHardwareAddr, port.PeerNamespace = hostLink, mac, netlink.NsPid(h.Init.PID)
		if err := netlink.LinkAdd(port); err != nil {
			return fmt.Errorf("make a veth pair: %w", err)
		}
		// Off its bridge, the port would otherwise answer for the gateway.
		mute := setSysctls(map[string]string{"ipv6/conf/" + h.Port + "/disable_ipv6": "1"})
		return errors.Join(mute, netlink.LinkSetARPOff(port), attach(h), netlink.LinkSetUp(port))
	})
	if err != nil {
		return err
	}
	if err := h.Init.inNetwork(func() error { return configure(h) }); err != nil {
		return err
	}
	// The kernel acts on a new carrier up to a second late, unless asked about the link.
	return l.beside(r, h, func() error {
		_, portErr := netlink.LinkByName(h.Port)
		_, bridgeErr := netlink.LinkByName(string(h.Segment))
		return errors.Join(portErr, bridgeErr)
	})
}

// attach puts the host's port on its bridge, or on none while it is cut.
func attach(h *hostRecord) error {
	port, err := netlink.LinkByName(h.Port)
	if err != nil {
		return err
	}
	if h.Cut {
		return netlink.LinkSetNoMaster(port)
	}
	bridge, err := netlink.LinkByName(string(h.Segment))
	if err != nil {
		return err
	}
	if err := netlink.LinkSetMaster(port, bridge); err != nil {
		return err
	}
	_, err = netlink.LinkByIndex(bridge.Attrs().Index)
	return err
}

// configure gives the calling thread's host its addresses and default routes.
func configure(h *hostRecord) error {
	if err := linkUp(hostLink); err != nil {
		return err
	}
	link, err := netlink.LinkByName(hostLink)
	if err != nil {
		return err
	}
	// A veth passes TCP in bundles of up to 64 KiB, which a rule about packet
	// size would take for one packet.
	if err := netlink.LinkSetGSOMaxSegs(link, 1); err != nil {
		return err
	}
	if err := addAddresses(link, h.prefixes()); err != nil {
		return err
	}
	for _, gateway := range h.Segment.Gateways(h.Family) {
		if err := netlink.RouteReplace(&netlink.Route{LinkIndex: link.Attrs().Index, Gw: gateway.AsSlice()}); err != nil {
			return fmt.Errorf("add a default route by %s: %w", gateway, err)
		}
	}
	return nil
}

func linkUp(name string) error {
	link, err := netlink.LinkByName(name)
	if err != nil {
		return err
	}
	return netlink.LinkSetUp(link)
}

func deleteLink(name string) error {
	link, err := netlink.LinkByName(name)
	if _, missing := errors.AsType[netlink.LinkNotFoundError](err); missing {
		return nil
	}
	if err == nil {
		err = netlink.LinkDel(link)
	}
	if errors.Is(err, unix.ENODEV) {
		return nil
	}
	return err
}

func addAddresses(link netlink.Link, prefixes []netip.Prefix) error {
	for _, prefix := range prefixes {
		if err := netlink.AddrAdd(link, toNetlink(prefix)); err != nil {
			return fmt.Errorf("add the address %s: %w", prefix, err)
		}
	}
	return nil
}

func toNetlink(prefix netip.Prefix) *netlink.Addr {
	address := &netlink.Addr{IPNet: &net.IPNet{IP: prefix.Addr().AsSlice(), Mask: net.CIDRMask(prefix.Bits(), prefix.Addr().BitLen())}}
	if prefix.Addr().Is6() {
		address.Flags = unix.IFA_F_NODAD
	}
	return address
}
