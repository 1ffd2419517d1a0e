package lab

import (
	"errors"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// Cut drops all that the host sends or is sent, silently: its link stays up.
// It lasts, through reboots too, until Heal.
func (host *Host) Cut() error { return host.setCut(true) }

// Heal ends a Cut.
func (host *Host) Heal() error { return host.setCut(false) }

func (host *Host) setCut(cut bool) error {
	return host.update(func(r *record, h *hostRecord) error {
		if h.Cut = cut; !h.Init.Alive() {
			return nil
		}
		return host.lab.beside(r, h, func() error { return attach(h) })
	})
}

// Renumber gives the host, on or off, addresses that no host has had.
func (host *Host) Renumber() error {
	return host.update(func(r *record, h *hostRecord) error { return host.move(r, h, h.Segment) })
}

// MoveTo is Renumber onto another network.
func (host *Host) MoveTo(segment Segment) error {
	return host.update(func(r *record, h *hostRecord) error { return host.move(r, h, segment) })
}

func (host *Host) move(r *record, h *hostRecord, segment Segment) error {
	if err := r.checkSegment(h, segment); err != nil {
		return err
	}
	number, err := r.nextNumber()
	if err != nil {
		return err
	}
	old := h.prefixes()
	if h.Segment, h.Number = segment, number; !h.Init.Alive() {
		return nil
	}
	if err := host.lab.inSwitch(r, func() error { return attach(h) }); err != nil {
		return err
	}
	return h.Init.inNetwork(func() error {
		link, err := netlink.LinkByName(hostLink)
		if err != nil {
			return err
		}
		for _, prefix := range old {
			if err := netlink.AddrDel(link, toNetlink(prefix)); err != nil && !errors.Is(err, unix.EADDRNOTAVAIL) {
				return err
			}
		}
		return configure(h)
	})
}
