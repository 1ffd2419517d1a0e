package host

import (
	"errors"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/mdlayher/arp"
	"github.com/mdlayher/ndp"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// FloatingLifetime is how long a floating address stays without being renewed.
// The kernel then drops it, so a Muster that is killed does not keep it.
const FloatingLifetime = 4 * time.Second

// LAN returns the network of this machine that addr lies in, and the interface that is on it.
func LAN(interfaces []Interface, addr netip.Addr) (lan netip.Prefix, name string) {
	for _, candidate := range interfaces {
		for _, prefix := range candidate.Prefixes {
			if !prefix.IsSingleIP() && prefix.Contains(addr) {
				return prefix.Masked(), candidate.Name
			}
		}
	}
	return netip.Prefix{}, ""
}

// Without returns the interfaces less the given addresses.
func Without(interfaces []Interface, addresses []netip.Addr) []Interface {
	interfaces = slices.Clone(interfaces)
	for i, candidate := range interfaces {
		interfaces[i].Prefixes = slices.DeleteFunc(slices.Clone(candidate.Prefixes), func(prefix netip.Prefix) bool {
			return slices.Contains(addresses, prefix.Addr())
		})
	}
	return interfaces
}

// Floating is an address that moves between machines.
type Floating struct {
	Address   netip.Addr
	Interface string
}

// address stands alone and is deprecated, so that it is never chosen as a source.
func (f Floating) address() *netlink.Addr {
	bits := f.Address.BitLen()
	return &netlink.Addr{
		IPNet: &net.IPNet{IP: f.Address.AsSlice(), Mask: net.CIDRMask(bits, bits)},
		Flags: unix.IFA_F_NODAD, ValidLft: int(FloatingLifetime.Seconds()),
	}
}

// LANs are the networks that this machine is on.
type LANs struct{}

// Place returns the address with the interface that it belongs on, if there is one.
func (LANs) Place(addr netip.Addr) (Floating, bool) {
	interfaces, _ := Interfaces()
	_, name := LAN(interfaces, addr)
	return Floating{Address: addr, Interface: name}, name != ""
}

// Hold puts the address on the interface, or renews it there.
func (LANs) Hold(f Floating) error {
	link, err := netlink.LinkByName(f.Interface)
	if err != nil {
		return err
	}
	return netlink.AddrReplace(link, f.address())
}

// Release takes the address off.
func (LANs) Release(f Floating) {
	if link, err := netlink.LinkByName(f.Interface); err == nil {
		// If this fails, the address expires by itself.
		_ = netlink.AddrDel(link, f.address())
	}
}

// Announce tells the LAN that the address is now here.
func (LANs) Announce(f Floating) error {
	link, err := net.InterfaceByName(f.Interface)
	if err != nil {
		return err
	}
	if f.Address.Is4() {
		return announceARP(link, f.Address)
	}
	conn, _, err := ndp.Listen(link, ndp.Unspecified)
	if err != nil {
		return err
	}
	advertisement := &ndp.NeighborAdvertisement{Override: true, TargetAddress: f.Address, Options: []ndp.Option{
		&ndp.LinkLayerAddress{Direction: ndp.Target, Addr: link.HardwareAddr},
	}}
	return errors.Join(conn.WriteTo(advertisement, nil, netip.IPv6LinkLocalAllNodes()), conn.Close())
}

func announceARP(link *net.Interface, addr netip.Addr) error {
	everyone := net.HardwareAddr{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}
	packet, err := arp.NewPacket(arp.OperationRequest, link.HardwareAddr, addr, everyone, addr)
	if err != nil {
		return err
	}
	client, err := arp.Dial(link)
	if err != nil {
		return err
	}
	return errors.Join(client.WriteTo(packet, everyone), client.Close())
}
