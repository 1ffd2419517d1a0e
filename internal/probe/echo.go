package probe

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"time"

	"golang.org/x/net/icmp"
	"golang.org/x/net/ipv4"
	"golang.org/x/net/ipv6"
	"golang.org/x/sys/unix"
)

const (
	// echoTimeout is how long an address may stay silent, and echoRepeat how
	// often it is asked meanwhile.
	echoTimeout = 2 * time.Second
	echoRepeat  = 250 * time.Millisecond

	icmpHeader = 8
	maxPacket  = 65535
	// socketBuffer holds one round of the search at the largest size.
	socketBuffer = 4 << 20
)

// ErrNoReply says that every echo request went unanswered.
var ErrNoReply = errors.New("no echo reply")

// family is what differs between ICMP and ICMPv6.
type family struct {
	network        string
	header         int
	request, reply icmp.Type
	// The socket option that forbids fragmenting.
	level, option, value int
}

func familyOf(a netip.Addr) family {
	if a.Unmap().Is4() {
		return family{"ip4:1", ipv4.HeaderLen, ipv4.ICMPTypeEcho, ipv4.ICMPTypeEchoReply, unix.IPPROTO_IP, unix.IP_MTU_DISCOVER, unix.IP_PMTUDISC_DO}
	}
	return family{"ip6:58", ipv6.HeaderLen, ipv6.ICMPTypeEchoRequest, ipv6.ICMPTypeEchoReply, unix.IPPROTO_IPV6, unix.IPV6_MTU_DISCOVER, unix.IPV6_PMTUDISC_DO}
}

// Echo sends an unfragmented ICMP echo request whose whole IP packet has
// packetSize bytes, and returns the round trip. It repeats the request for up
// to two seconds. The error wraps EMSGSIZE if the packet is known to be too
// big for the path, and ErrNoReply after silence. It needs root.
func Echo(ctx context.Context, to netip.Addr, packetSize int) (time.Duration, error) {
	if smallest := familyOf(to).header + icmpHeader; packetSize < smallest || packetSize > maxPacket {
		return 0, fmt.Errorf("an echo to %s has between %d and %d bytes, not %d", to, smallest, maxPacket, packetSize)
	}
	p, err := newPinger(ctx, to)
	if err != nil {
		return 0, err
	}
	defer p.close()
	roundTrip, err := p.echo(ctx, packetSize)
	if err != nil {
		return 0, fmt.Errorf("echo of %d bytes to %s: %w", packetSize, to, err)
	}
	return roundTrip, nil
}

// pinger exchanges echoes with one address. Its socket is connected, so the
// kernel applies each ICMP "too big" to it, and refuses that size from then on.
type pinger struct {
	family
	conn *net.IPConn
	// close releases the socket, as the end of the context does.
	close func()
	id    int
	// requests is indexed by sequence number.
	requests []request
	buffer   []byte
}

type request struct {
	size int
	sent time.Time
}

func newPinger(ctx context.Context, to netip.Addr) (*pinger, error) {
	if !to.IsValid() || to.IsUnspecified() || to.IsMulticast() {
		return nil, fmt.Errorf("%s is not the address of one machine", to)
	}
	f := familyOf(to)
	conn, err := net.DialIP(f.network, nil, &net.IPAddr{IP: to.AsSlice(), Zone: to.Zone()})
	if err != nil {
		return nil, err
	}
	var optionErr error
	raw, err := conn.SyscallConn()
	if err == nil {
		err = raw.Control(func(fd uintptr) {
			optionErr = unix.SetsockoptInt(int(fd), f.level, f.option, f.value)
			// Where these are not allowed, the defaults still do for usual MTUs.
			_ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, socketBuffer)
			_ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_SNDBUFFORCE, socketBuffer)
		})
	}
	if err := errors.Join(err, optionErr); err != nil {
		_ = conn.Close()
		return nil, err
	}
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	return &pinger{
		family: f, conn: conn, close: func() { stop(); _ = conn.Close() },
		id: int(uint16(rand.Uint32())), buffer: make([]byte, maxPacket),
	}, nil
}

func (p *pinger) echo(ctx context.Context, size int) (time.Duration, error) {
	failure := ErrNoReply
	for range echoTimeout / echoRepeat {
		if err := p.send(size); errors.Is(err, unix.EMSGSIZE) {
			return 0, err
		} else if err != nil {
			failure = err
		}
		if answered, ok := p.receive(time.Now().Add(echoRepeat)); ok {
			return time.Since(answered.sent), nil
		}
		if ctx.Err() != nil {
			return 0, ctx.Err()
		}
	}
	return 0, failure
}

func (p *pinger) send(size int) error {
	body := &icmp.Echo{ID: p.id, Seq: len(p.requests), Data: make([]byte, size-p.header-icmpHeader)}
	packet, err := (&icmp.Message{Type: p.request, Body: body}).Marshal(nil)
	if err != nil {
		return err
	}
	p.requests = append(p.requests, request{size, time.Now()})
	if _, err = p.conn.Write(packet); err != nil {
		// That may have been the pending ICMP error of an earlier packet.
		_, err = p.conn.Write(packet)
	}
	return err
}

// receive returns the next request to be answered, or false at the deadline.
func (p *pinger) receive(deadline time.Time) (request, bool) {
	if p.conn.SetReadDeadline(deadline) != nil {
		return request{}, false
	}
	for {
		n, _, err := p.conn.ReadFromIP(p.buffer)
		if errors.Is(err, os.ErrDeadlineExceeded) || errors.Is(err, net.ErrClosed) {
			return request{}, false
		} else if err != nil {
			continue // The socket reports each ICMP error once.
		}
		if answered, ok := p.match(p.buffer[:n]); ok {
			return answered, true
		}
	}
}

// match finds the request that a packet answers in full. A raw socket also
// sees the replies to other programs.
func (p *pinger) match(packet []byte) (request, bool) {
	message, err := icmp.ParseMessage(p.reply.Protocol(), packet)
	if err != nil || message.Type != p.reply {
		return request{}, false
	}
	body, ok := message.Body.(*icmp.Echo)
	if !ok || body.ID != p.id || body.Seq >= len(p.requests) || p.requests[body.Seq].size != p.header+len(packet) {
		return request{}, false
	}
	return p.requests[body.Seq], true
}
