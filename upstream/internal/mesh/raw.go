package mesh

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync"

	"golang.org/x/sys/unix"
)

const udpHeader = 8

// rawPort sends and receives UDP on WireGuard's port, beside the socket that holds it. That one may be the kernel's own.
type rawPort struct {
	port uint16
	// mu keeps a low limit of hops to the packet that it is meant for.
	mu sync.Mutex
	// v6 is nil on a machine that has no IPv6.
	v4, v6 *net.IPConn
}

// openRawPort hands probes to receive, unless that is nil.
func openRawPort(port uint16, receive func(packet []byte, from route)) (*rawPort, error) {
	r := &rawPort{port: port}
	var err error
	if r.v4, err = r.open("ip4:17", receive); err != nil {
		return nil, fmt.Errorf("open a raw socket: %w", err)
	}
	if r.v6, err = r.open("ip6:17", receive); errors.Is(err, unix.EAFNOSUPPORT) {
		return r, nil
	} else if err != nil {
		return nil, fmt.Errorf("open a raw socket: %w", err)
	}
	const checksumOffset = 6
	return r, setOption(r.v6, unix.IPPROTO_IPV6, unix.IPV6_CHECKSUM, checksumOffset)
}

func (r *rawPort) open(network string, receive func([]byte, route)) (*net.IPConn, error) {
	conn, err := net.ListenIP(network, nil)
	if err != nil {
		return nil, err
	}
	filter := []unix.SockFilter{{Code: unix.BPF_RET | unix.BPF_K}}
	if receive != nil {
		filter = r.probeFilter(network == "ip4:17")
		go r.listen(conn, receive)
	}
	return conn, control(conn, func(fd int) error {
		const room = 4 << 20
		_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_SNDBUFFORCE, room)
		return unix.SetsockoptSockFprog(fd, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]})
	})
}

// probeFilter keeps all other UDP in the kernel. Only IPv4 shows a filter the IP header.
func (r *rawPort) probeFilter(hasIPHeader bool) []unix.SockFilter {
	start := unix.SockFilter{Code: unix.BPF_LDX | unix.BPF_IMM}
	if hasIPHeader {
		start.Code = unix.BPF_LDX | unix.BPF_B | unix.BPF_MSH
	}
	return []unix.SockFilter{
		start,
		{Code: unix.BPF_LD | unix.BPF_H | unix.BPF_IND, K: 2},
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: uint32(r.port), Jf: 3},
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_IND, K: udpHeader},
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: binary.BigEndian.Uint32(probeMagic[:]), Jf: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: largestPacket},
		{Code: unix.BPF_RET | unix.BPF_K},
	}
}

// largestPacket is above what any node's MTU gives.
const largestPacket = 4 << 10

func (r *rawPort) listen(conn *net.IPConn, receive func([]byte, route)) {
	for buffer := make([]byte, largestPacket); ; {
		n, from, err := conn.ReadFromIP(buffer)
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err == nil && n > udpHeader {
			address, _ := netip.AddrFromSlice(from.IP)
			receive(buffer[udpHeader:n], route{address: netip.AddrPortFrom(address.Unmap(), binary.BigEndian.Uint16(buffer))})
		}
	}
}

// send drops what cannot be sent, as the network would. hops is zero for the usual limit.
func (r *rawPort) send(to netip.AddrPort, packet []byte, hops int) {
	conn, level, limit := r.v4, unix.IPPROTO_IP, unix.IP_TTL
	if to.Addr().Is6() {
		conn, level, limit = r.v6, unix.IPPROTO_IPV6, unix.IPV6_UNICAST_HOPS
	}
	if conn == nil {
		return
	}
	// IPv4 allows a datagram with no checksum, and for IPv6 the kernel fills it in.
	datagram := make([]byte, udpHeader, udpHeader+len(packet))
	binary.BigEndian.PutUint16(datagram, r.port)
	binary.BigEndian.PutUint16(datagram[2:], to.Port())
	binary.BigEndian.PutUint16(datagram[4:], uint16(udpHeader+len(packet)))
	var target unix.Sockaddr = &unix.SockaddrInet6{Addr: to.Addr().As16()}
	if to.Addr().Is4() {
		target = &unix.SockaddrInet4{Addr: to.Addr().As4()}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	// This does not wait for room: packets for a neighbour that is gone take some up for seconds.
	_ = control(conn, func(fd int) error {
		if hops > 0 {
			if err := unix.SetsockoptInt(fd, level, limit, hops); err != nil {
				return err
			}
			defer func() { _ = unix.SetsockoptInt(fd, level, limit, -1) }()
		}
		return unix.Sendto(fd, append(datagram, packet...), 0, target)
	})
}

func setOption(conn *net.IPConn, level, option, value int) error {
	return control(conn, func(fd int) error { return unix.SetsockoptInt(fd, level, option, value) })
}

func control(conn *net.IPConn, use func(fd int) error) error {
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	var useErr error
	err = raw.Control(func(fd uintptr) { useErr = use(int(fd)) })
	return errors.Join(err, useErr)
}
