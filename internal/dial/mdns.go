package dial

import (
	"context"
	"errors"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/net/dns/dnsmessage"
	"golang.org/x/net/ipv4"
)

const (
	mdnsTimeout = 1500 * time.Millisecond
	// mdnsRepeat is short because Wi-Fi does not retransmit multicast.
	mdnsRepeat = 400 * time.Millisecond
	// mdnsLinger is the wait, after the first answer, for the other family's:
	// the first may be one that this machine cannot reach.
	mdnsLinger = 50 * time.Millisecond
	// maxMDNSMessage is the limit of RFC 6762, section 17.
	maxMDNSMessage = 9000
)

var (
	mdnsGroup4 = netip.MustParseAddrPort("224.0.0.251:5353")
	mdnsGroup6 = netip.MustParseAddrPort("[ff02::fb]:5353")
)

// lookupMulticast makes one-shot queries (RFC 6762, section 5.1) on every
// multicast interface. They come from an ordinary port and are answered by
// unicast, so they do not disturb a responder on this machine.
func lookupMulticast(ctx context.Context, name string) []netip.Addr {
	ctx, cancel := context.WithTimeout(ctx, mdnsTimeout)
	defer cancel()
	interfaces, _ := net.Interfaces()
	answers := make(chan []netip.Addr)
	for _, link := range interfaces {
		if link.Flags&net.FlagUp != 0 && link.Flags&net.FlagMulticast != 0 {
			// A link that lacks a family fails to send, which is just no answer.
			go func() { _ = ask(ctx, link, mdnsGroup4, name, answers) }()
			go func() { _ = ask(ctx, link, mdnsGroup6, name, answers) }()
		}
	}
	var found []netip.Addr
	var enough <-chan time.Time
	for len(found) < 4*maxAddresses {
		select {
		case addresses := <-answers:
			if found = append(found, addresses...); enough == nil {
				enough = time.After(mdnsLinger)
			}
		case <-enough:
			return found
		case <-ctx.Done():
			return found
		}
	}
	return found
}

// ask queries one group on one link, and passes on answers until ctx ends.
func ask(ctx context.Context, link net.Interface, group netip.AddrPort, name string, answers chan<- []netip.Addr) error {
	network := "udp6"
	if group.Addr().Is4() {
		network = "udp4"
	}
	conn, err := net.ListenUDP(network, nil)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	if group.Addr().Is4() {
		if err := ipv4.NewPacketConn(conn).SetMulticastInterface(&link); err != nil {
			return err
		}
	}
	group = netip.AddrPortFrom(group.Addr().WithZone(link.Name), group.Port())
	id := uint16(rand.Uint32())
	buffer := make([]byte, maxMDNSMessage)
	for {
		if err := sendQueries(conn, group, id, name); err != nil {
			return err
		}
		if err := conn.SetReadDeadline(time.Now().Add(mdnsRepeat)); err != nil {
			return err
		}
		for {
			n, from, err := conn.ReadFromUDPAddrPort(buffer)
			if errors.Is(err, os.ErrDeadlineExceeded) {
				break
			} else if err != nil {
				return err
			}
			if addresses := parseAnswer(buffer[:n], id, name, link.Name); len(addresses) > 0 && from.Port() == group.Port() {
				select {
				case answers <- addresses:
				case <-ctx.Done():
				}
			}
		}
	}
}

// sendQueries puts each question in a message of its own, as small responders
// read only the first.
func sendQueries(conn *net.UDPConn, group netip.AddrPort, id uint16, name string) error {
	question, err := dnsmessage.NewName(name + ".")
	if err != nil {
		return err
	}
	for _, kind := range []dnsmessage.Type{dnsmessage.TypeA, dnsmessage.TypeAAAA} {
		query := dnsmessage.Message{
			Header:    dnsmessage.Header{ID: id},
			Questions: []dnsmessage.Question{{Name: question, Type: kind, Class: dnsmessage.ClassINET}},
		}
		packet, err := query.Pack()
		if err != nil {
			return err
		}
		if _, err := conn.WriteToUDPAddrPort(packet, group); err != nil {
			return err
		}
	}
	return nil
}

// parseAnswer returns the addresses of name in a response that came by link.
func parseAnswer(packet []byte, id uint16, name, link string) []netip.Addr {
	var response dnsmessage.Message
	// Some responders send ID 0, as they would by multicast.
	if response.Unpack(packet) != nil || !response.Response || response.RCode != dnsmessage.RCodeSuccess || (response.ID != id && response.ID != 0) {
		return nil
	}
	var addresses []netip.Addr
	for _, record := range slices.Concat(response.Answers, response.Additionals) {
		var ip netip.Addr
		switch body := record.Body.(type) {
		case *dnsmessage.AResource:
			ip = netip.AddrFrom4(body.A)
		case *dnsmessage.AAAAResource:
			ip = netip.AddrFrom16(body.AAAA).Unmap()
		}
		switch {
		case record.Header.TTL == 0, !strings.EqualFold(record.Header.Name.String(), name+"."): // TTL 0 withdraws a record.
		case ip.IsLinkLocalUnicast():
			addresses = append(addresses, ip.WithZone(link))
		case ip.IsGlobalUnicast():
			addresses = append(addresses, ip)
		}
	}
	return addresses
}
