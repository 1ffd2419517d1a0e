package podnet

import (
	"maps"
	"net"
	"net/netip"
	"slices"
	"strconv"

	"github.com/vishvananda/netlink"

	hostinfo "muster/internal/host"
)

// linkIndex is the kernel's number of an interface.
type linkIndex int

func (i linkIndex) String() string { return strconv.Itoa(int(i)) }

// wire is one of the host's interfaces.
type wire struct {
	name  string
	index linkIndex
	mtu   int
	// lan is the network of the address.
	lan netip.Prefix
	// isDefault says that a default route leaves through it.
	isDefault bool
}

// underlay gives the interface that holds each of the host's addresses.
type underlay map[netip.Addr]wire

func readUnderlay() (underlay, error) {
	addresses, err := uninterrupted(func() ([]netlink.Addr, error) { return netlink.AddrList(nil, netlink.FAMILY_ALL) })
	if err != nil {
		return nil, err
	}
	interfaces, err := hostinfo.Interfaces()
	if err != nil {
		return nil, err
	}
	found := underlay{}
	for _, address := range addresses {
		if address.Scope != int(netlink.SCOPE_UNIVERSE) {
			continue // every pod's veth has a link-local address
		}
		link, err := netlink.LinkByIndex(address.LinkIndex)
		if err != nil {
			continue // it has just been deleted
		}
		w := wire{name: link.Attrs().Name, index: linkIndex(address.LinkIndex), mtu: link.Attrs().MTU, lan: toPrefix(address.IPNet).Masked()}
		if link.Attrs().Flags&net.FlagLoopback != 0 {
			w.mtu = ethernetMTU // the loopback's own says nothing about the wire
		}
		w.isDefault = slices.ContainsFunc(interfaces, func(i hostinfo.Interface) bool { return i.Default && i.Name == w.name })
		found[toPrefix(address.IPNet).Addr()] = w
	}
	return found, nil
}

// outward lists the interface that holds the address, and those with a default route.
func (u underlay) outward(address netip.Addr) []linkIndex {
	indexes := map[linkIndex]bool{}
	for held, w := range u {
		if (held == address || w.isDefault) && w.name != "lo" {
			indexes[w.index] = true
		}
	}
	return slices.Sorted(maps.Keys(indexes))
}

// isOn reports whether the address lies in one of the host's own networks.
func (u underlay) isOn(address netip.Addr) bool {
	for _, w := range u {
		if w.lan.Contains(address) {
			return true
		}
	}
	return false
}

func linkExists(name string) bool {
	_, err := netlink.LinkByName(name)
	return err == nil
}
