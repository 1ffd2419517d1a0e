package mock

import (
	"context"
	"net"
	"net/netip"
	"strconv"
	"strings"

	"golang.org/x/net/dns/dnsmessage"
	"golang.org/x/net/ipv4"
	"golang.org/x/net/ipv6"

	"muster/internal/lab"
)

// MDNS answers multicast queries for the name with one of the host's addresses, in that address's family.
func MDNS(ctx context.Context, host *lab.Host, name string, addr netip.Addr) error {
	text, err := host.Output(ctx, "cat", "/sys/class/net/eth0/ifindex")
	if err != nil {
		return err
	}
	var link net.Interface
	if link.Index, err = strconv.Atoi(strings.TrimSpace(text)); err != nil {
		return err
	}
	network, at := "udp6", "[::]:5353"
	if addr.Is4() {
		network, at = "udp4", "0.0.0.0:5353"
	}
	conn, err := host.ListenPacket(network, at)
	if err != nil {
		return err
	}
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	if addr.Is4() {
		go answerQueries(conn, name, dnsmessage.TypeA, &dnsmessage.AResource{A: addr.As4()})
		return ipv4.NewPacketConn(conn).JoinGroup(&link, &net.UDPAddr{IP: net.ParseIP("224.0.0.251")})
	}
	go answerQueries(conn, name, dnsmessage.TypeAAAA, &dnsmessage.AAAAResource{AAAA: addr.As16()})
	return ipv6.NewPacketConn(conn).JoinGroup(&link, &net.UDPAddr{IP: net.ParseIP("ff02::fb")})
}

func answerQueries(conn net.PacketConn, name string, kind dnsmessage.Type, record dnsmessage.ResourceBody) {
	buffer := make([]byte, 1500)
	for {
		n, asker, err := conn.ReadFrom(buffer)
		if err != nil {
			return
		}
		var message dnsmessage.Message
		if message.Unpack(buffer[:n]) != nil || len(message.Questions) == 0 {
			continue
		}
		question := message.Questions[0]
		if question.Type != kind || question.Name.String() != name+"." {
			continue
		}
		message.Response = true
		message.Answers = []dnsmessage.Resource{{Header: dnsmessage.ResourceHeader{Name: question.Name, Class: dnsmessage.ClassINET, TTL: 10}, Body: record}}
		if packet, err := message.Pack(); err == nil {
			_, _ = conn.WriteTo(packet, asker)
		}
	}
}
