package lab

import (
	"context"
	"encoding/binary"
	"fmt"
	"net"
	"net/netip"
	"os"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// A socket stays in the namespace where it was made, whichever thread uses it later.
func inHostNetwork[T any](host *Host, address string, open func() (T, error)) (socket T, err error) {
	// Given a name, the net package would resolve and dial on other threads,
	// which are on the real machine.
	if _, err := netip.ParseAddrPort(address); err != nil {
		return socket, fmt.Errorf("a socket on %s needs an IP address and a port: %w", host.name, err)
	}
	_, h, err := host.running()
	if err != nil {
		return socket, err
	}
	err = h.Init.inNetwork(func() (err error) {
		socket, err = open()
		return err
	})
	return socket, err
}

// Dial connects from the host to an IP address and port. It fits
// http.Transport.DialContext.
func (host *Host) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	return inHostNetwork(host, address, func() (net.Conn, error) { return new(net.Dialer).DialContext(ctx, network, address) })
}

// Listen accepts connections in the host. "[::]:PORT" covers both families. The
// listener belongs to the caller, and hears nothing more after a power cut.
func (host *Host) Listen(network, address string) (net.Listener, error) {
	return inHostNetwork(host, address, func() (net.Listener, error) { return net.Listen(network, address) })
}

// ListenPacket is Listen for datagrams.
func (host *Host) ListenPacket(network, address string) (net.PacketConn, error) {
	return inHostNetwork(host, address, func() (net.PacketConn, error) { return net.ListenPacket(network, address) })
}

// DialFrom is Dial by TCP from a chosen address, which the host must have or route to itself.
func (host *Host) DialFrom(ctx context.Context, source netip.Addr, address string) (net.Conn, error) {
	dialer := net.Dialer{LocalAddr: net.TCPAddrFromAddrPort(netip.AddrPortFrom(source, 0))}
	return inHostNetwork(host, address, func() (net.Conn, error) { return dialer.DialContext(ctx, "tcp", address) })
}

// Capture returns a socket from which each read gives one frame that the host has sent or received, on its cable.
func (host *Host) Capture() (socket *os.File, err error) {
	_, h, err := host.running()
	if err != nil {
		return nil, err
	}
	return capture(h.Init, hostLink)
}

// Capture is the same for all of the switch's interfaces.
func (l *Lab) Capture() (*os.File, error) {
	r, err := l.load()
	if err != nil {
		return nil, err
	}
	return capture(r.Switch, "")
}

func capture(beside Process, link string) (socket *os.File, err error) {
	err = beside.inNetwork(func() error {
		everything := binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, unix.ETH_P_ALL))
		fd, err := unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, int(everything))
		if err != nil {
			return err
		}
		socket = os.NewFile(uintptr(fd), "capture")
		const room = 64 << 20
		if err := unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, room); err != nil || link == "" {
			return err
		}
		found, err := netlink.LinkByName(link)
		if err != nil {
			return err
		}
		return unix.Bind(fd, &unix.SockaddrLinklayer{Protocol: everything, Ifindex: found.Attrs().Index})
	})
	return socket, err
}
