package podnet

import (
	"bytes"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"muster/internal/finding"
)

// serviceRouteMetric lets any route of the administrator's for the same range win.
const serviceRouteMetric = 4096

func (n Network) ensureBridge(mtu int) error {
	// Left to itself a bridge takes the MAC of a port, and changes it as pods come and go.
	mac := deviceMAC(n.Self.ID, Bridge)
	attributes := netlink.NewLinkAttrs()
	attributes.Name, attributes.MTU, attributes.HardwareAddr = Bridge, mtu, mac
	err := netlink.LinkAdd(&netlink.Bridge{LinkAttrs: attributes})
	if errors.Is(err, unix.EOPNOTSUPP) {
		return finding.New(finding.HostUnsupported, "the kernel cannot make a bridge").
			WithFix("run %s, or use a kernel with CONFIG_BRIDGE", finding.Command("modprobe", "bridge"))
	}
	if err != nil && !errors.Is(err, unix.EEXIST) {
		return fmt.Errorf("making %s: %w", Bridge, err)
	}
	link, err := netlink.LinkByName(Bridge)
	if err != nil {
		return fmt.Errorf("reading %s: %w", Bridge, err)
	}
	var errs []error
	if !bytes.Equal(link.Attrs().HardwareAddr, mac) {
		errs = append(errs, netlink.LinkSetHardwareAddr(link, mac))
	}
	if link.Attrs().MTU != mtu {
		errs = append(errs, netlink.LinkSetMTU(link, mtu))
	}
	errs = append(errs, n.tuneBridge(), netlink.LinkSetUp(link), n.ensureGateways(link), n.ensureServiceRoutes(link))
	if err := errors.Join(errs...); err != nil {
		return fmt.Errorf("setting up %s: %w", Bridge, err)
	}
	return nil
}

func (n Network) ensureGateways(bridge netlink.Link) error {
	var wanted []netip.Prefix
	for _, podCIDR := range n.Self.PodCIDRs {
		wanted = append(wanted, netip.PrefixFrom(Gateway(podCIDR), podCIDR.Bits()))
	}
	return ensureAddresses(bridge, wanted)
}

func ensureAddresses(link netlink.Link, wanted []netip.Prefix) error {
	present, err := addressesOf(link)
	if err != nil {
		return err
	}
	var errs []error
	for _, address := range present {
		if !slices.Contains(wanted, address) {
			errs = append(errs, netlink.AddrDel(link, &netlink.Addr{IPNet: toIPNet(address)}))
		}
	}
	for _, address := range wanted {
		if !slices.Contains(present, address) {
			// Nothing could listen on the address while duplicate detection ran.
			errs = append(errs, netlink.AddrAdd(link, &netlink.Addr{IPNet: toIPNet(address), Flags: unix.IFA_F_NODAD}))
		}
	}
	return errors.Join(errs...)
}

// ensureServiceRoutes lets the host's own processes reach Services when it has no
// default route: the kernel looks for a route before any rule rewrites the address.
func (n Network) ensureServiceRoutes(bridge netlink.Link) error {
	var errs []error
	for _, services := range n.ServiceCIDRs {
		if _, ok := familyOf(services.Addr()).prefix(n.Self.PodCIDRs); !ok {
			continue
		}
		route := &netlink.Route{LinkIndex: bridge.Attrs().Index, Dst: toIPNet(services.Masked()), Priority: serviceRouteMetric, Scope: netlink.SCOPE_LINK}
		if err := netlink.RouteAdd(route); !errors.Is(err, unix.EEXIST) {
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}

// addressesOf leaves out the link-local address, which is the kernel's.
func addressesOf(link netlink.Link) ([]netip.Prefix, error) {
	addresses, err := uninterrupted(func() ([]netlink.Addr, error) { return netlink.AddrList(link, netlink.FAMILY_ALL) })
	var prefixes []netip.Prefix
	for _, address := range addresses {
		if prefix := toPrefix(address.IPNet); !prefix.Addr().IsLinkLocalUnicast() {
			prefixes = append(prefixes, prefix)
		}
	}
	return prefixes, err
}

// uninterrupted repeats a listing that the kernel gave up on because a pod came or went.
func uninterrupted[T any](list func() (T, error)) (found T, err error) {
	for range 10 {
		if found, err = list(); !errors.Is(err, netlink.ErrDumpInterrupted) {
			break
		}
	}
	return found, err
}
