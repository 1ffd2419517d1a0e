package announce

import (
	"cmp"
	"errors"
	"net"
	"net/netip"
	"slices"
	"sync"

	"github.com/mdlayher/arp"
	"github.com/mdlayher/ndp"
	"github.com/mdlayher/packet"
	"golang.org/x/net/ipv6"
	"golang.org/x/sys/unix"

	"muster/internal/host"
)

var everyone = net.HardwareAddr{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}

// Event is one thing that was heard on a LAN: a Heartbeat, or else a word about Address.
type Event struct {
	MAC       string
	Heartbeat *Heartbeat
	Address   netip.Addr
	// Answer is set if the sender asks who has the address, and tells it that this node does. Otherwise the sender says that it has it.
	Answer func()
}

// LAN is a node's end of one.
type LAN interface {
	Beat(member string, held []netip.Addr) error
	// Ask has whoever has the address say so. Announce says that this node does.
	Ask(netip.Addr) error
	Announce(netip.Addr) error
	// Listen has the LAN deliver the questions about these addresses, and no longer about others.
	Listen([]netip.Addr)
	Close()
}

// Networks are those that this machine is on.
type Networks struct{}

// Place returns, for each of the addresses that is in one of them, the name of the interface. One that the machine itself has is in own.
func (Networks) Place(addresses []netip.Addr) (placed map[netip.Addr]string, own map[netip.Addr]string) {
	placed, own = map[netip.Addr]string{}, map[netip.Addr]string{}
	interfaces, _ := host.Interfaces()
	for _, addr := range addresses {
		if _, name := host.LAN(interfaces, addr); name != "" {
			placed[addr] = name
		}
		for _, candidate := range interfaces {
			if slices.ContainsFunc(candidate.Prefixes, func(prefix netip.Prefix) bool { return prefix.Addr() == addr }) {
				if link, err := net.InterfaceByName(candidate.Name); err == nil {
					own[addr] = link.HardwareAddr.String()
				}
			}
		}
	}
	return placed, own
}

type sockets struct {
	link       *net.Interface
	arp, beats *packet.Conn
	// ndp is nil where the interface has no IPv6.
	ndp     *ndp.Conn
	groups  map[netip.Addr]bool
	readers sync.WaitGroup
}

// Open calls heard, from goroutines of its own, until the LAN is closed.
func (Networks) Open(name string, heard func(Event)) (LAN, error) {
	link, err := net.InterfaceByName(name)
	if err != nil {
		return nil, err
	}
	if len(link.HardwareAddr) != len(everyone) {
		return nil, errors.New(name + " is not Ethernet or Wi-Fi")
	}
	s := &sockets{link: link, groups: map[netip.Addr]bool{}}
	var arpErr, beatsErr error
	s.arp, arpErr = packet.Listen(link, packet.Datagram, unix.ETH_P_ARP, nil)
	s.beats, beatsErr = packet.Listen(link, packet.Datagram, etherType, nil)
	if err := cmp.Or(arpErr, beatsErr); err != nil {
		s.Close()
		return nil, err
	}
	s.readers.Go(func() { readFrames(s.arp, func(frame []byte, _ string) { s.hearARP(frame, heard) }) })
	s.readers.Go(func() {
		readFrames(s.beats, func(frame []byte, mac string) {
			if beat, ok := parseFrame(frame); ok {
				heard(Event{MAC: mac, Heartbeat: &beat})
			}
		})
	})
	if s.ndp, _, err = ndp.Listen(link, ndp.Unspecified); err == nil {
		var filter ipv6.ICMPFilter
		filter.SetAll(true)
		filter.Accept(ipv6.ICMPTypeNeighborSolicitation)
		filter.Accept(ipv6.ICMPTypeNeighborAdvertisement)
		_, _ = s.ndp.SetICMPFilter(&filter), s.ndp.SetControlMessage(ipv6.FlagHopLimit|ipv6.FlagInterface, true)
		s.readers.Go(func() { s.readNDP(heard) })
	}
	return s, nil
}

func readFrames(conn *packet.Conn, each func(frame []byte, mac string)) {
	for buffer := make([]byte, 2048); ; {
		n, from, err := conn.ReadFrom(buffer)
		// An interface that goes down says so once, and may come up again.
		if err == nil {
			each(buffer[:n], from.String())
		} else if !errors.Is(err, unix.ENETDOWN) {
			return
		}
	}
}

func (s *sockets) hearARP(frame []byte, heard func(Event)) {
	var p arp.Packet
	if p.UnmarshalBinary(frame) != nil || len(p.SenderHardwareAddr) != len(everyone) || slices.Equal(p.SenderHardwareAddr, s.link.HardwareAddr) {
		return
	}
	mac := p.SenderHardwareAddr.String()
	heard(Event{MAC: mac, Address: p.SenderIP})
	if p.Operation == arp.OperationRequest && p.SenderIP != p.TargetIP {
		heard(Event{MAC: mac, Address: p.TargetIP, Answer: func() { _ = s.sendARP(arp.OperationReply, p.TargetIP, p.SenderHardwareAddr, p.SenderIP) }})
	}
}

func (s *sockets) sendARP(operation arp.Operation, from netip.Addr, toMAC net.HardwareAddr, to netip.Addr) error {
	p, err := arp.NewPacket(operation, s.link.HardwareAddr, from, toMAC, to)
	if err != nil {
		return err
	}
	frame, err := p.MarshalBinary()
	if err == nil {
		_, err = s.arp.WriteTo(frame, &packet.Addr{HardwareAddr: toMAC})
	}
	return err
}

func macIn(options []ndp.Option) string {
	for _, option := range options {
		if address, ok := option.(*ndp.LinkLayerAddress); ok {
			return address.Addr.String()
		}
	}
	return ""
}

func (s *sockets) readNDP(heard func(Event)) {
	for {
		message, control, from, err := s.ndp.ReadFrom()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		// Only a neighbour's has not been counted down by a router.
		if err != nil || control == nil || control.HopLimit != ndp.HopLimit || control.IfIndex != s.link.Index {
			continue
		}
		switch m := message.(type) {
		case *ndp.NeighborSolicitation:
			if macIn(m.Options) != s.link.HardwareAddr.String() {
				heard(Event{Address: m.TargetAddress, Answer: func() { _ = s.advertise(m.TargetAddress, from) }})
			}
		case *ndp.NeighborAdvertisement:
			if mac := macIn(m.Options); mac != "" && mac != s.link.HardwareAddr.String() {
				heard(Event{MAC: mac, Address: m.TargetAddress})
			}
		}
	}
}

func (s *sockets) sendNDP(message ndp.Message, to netip.Addr) error {
	if s.ndp == nil {
		return errors.New(s.link.Name + " has no IPv6")
	}
	return s.ndp.WriteTo(message, &ipv6.ControlMessage{HopLimit: ndp.HopLimit, IfIndex: s.link.Index}, to)
}

// advertise tells all if the one who asks has no address yet.
func (s *sockets) advertise(addr, to netip.Addr) error {
	solicited := !to.WithZone("").IsUnspecified()
	if !solicited {
		to = netip.IPv6LinkLocalAllNodes()
	}
	return s.sendNDP(&ndp.NeighborAdvertisement{Solicited: solicited, Override: true, TargetAddress: addr, Options: []ndp.Option{
		&ndp.LinkLayerAddress{Direction: ndp.Target, Addr: s.link.HardwareAddr},
	}}, to)
}

func (s *sockets) Ask(addr netip.Addr) error {
	if addr.Is4() {
		return s.sendARP(arp.OperationRequest, netip.IPv4Unspecified(), everyone, addr)
	}
	group, err := ndp.SolicitedNodeMulticast(addr)
	if err != nil {
		return err
	}
	return s.sendNDP(&ndp.NeighborSolicitation{TargetAddress: addr, Options: []ndp.Option{&ndp.LinkLayerAddress{Direction: ndp.Source, Addr: s.link.HardwareAddr}}}, group)
}

func (s *sockets) Announce(addr netip.Addr) error {
	if addr.Is4() {
		return s.sendARP(arp.OperationRequest, addr, everyone, addr)
	}
	return s.advertise(addr, netip.IPv6Unspecified())
}

func (s *sockets) Beat(member string, held []netip.Addr) (err error) {
	for _, frame := range frames(member, held) {
		if err == nil {
			_, err = s.beats.WriteTo(frame, &packet.Addr{HardwareAddr: everyone})
		}
	}
	return err
}

func (s *sockets) Listen(addresses []netip.Addr) {
	wanted := map[netip.Addr]bool{}
	for _, addr := range addresses {
		if group, err := ndp.SolicitedNodeMulticast(addr); err == nil && s.ndp != nil {
			wanted[group] = s.groups[group] || wanted[group] || s.ndp.JoinGroup(group) == nil
		}
	}
	for group, joined := range s.groups {
		if joined && !wanted[group] {
			_ = s.ndp.LeaveGroup(group)
		}
	}
	s.groups = wanted
}

func (s *sockets) Close() {
	for _, conn := range []*packet.Conn{s.arp, s.beats} {
		if conn != nil {
			_ = conn.Close()
		}
	}
	if s.ndp != nil {
		_ = s.ndp.Close()
	}
	s.readers.Wait()
}
