package discovery

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"muster/internal/finding"
	"muster/internal/host"
	"muster/internal/latest"
)

// Run answers at the bound address, or everywhere if that is zero, and calls listening once it does.
// It returns when ctx ends or the address has moved to another interface, and is then to be called again.
func (r Responder) Run(ctx context.Context, bound netip.Addr, listening func()) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	var link net.Interface
	if bound.IsValid() {
		changes := host.WatchAddresses(ctx)
		for link = linkHolding(bound); link.Index == 0; link = linkHolding(bound) {
			if !latest.Sleep(ctx, time.Hour, changes) {
				return nil
			}
		}
		go func() {
			for latest.Sleep(ctx, time.Hour, changes) {
				if linkHolding(bound).Index != link.Index {
					stop()
				}
			}
		}()
	}
	sockets, err := listen(bound, link)
	if errors.Is(err, unix.EADDRINUSE) {
		return finding.New(finding.PortInUse, "nodes cannot look for this server on the LAN, since UDP port %d is in use", Port).
			WithFix("stop the program that has it, or start Muster with --disable-discovery").AsWarning()
	}
	if err != nil {
		return err
	}
	listening()
	r.serve(ctx, sockets)
	return nil
}

// linkHolding finds no interface for a loopback address, at which no other machine could ask.
func linkHolding(addr netip.Addr) net.Interface {
	interfaces, _ := host.Interfaces()
	for _, candidate := range interfaces {
		if host.Holds([]host.Interface{candidate}, addr) {
			if link, err := net.InterfaceByName(candidate.Name); err == nil {
				return *link
			}
		}
	}
	return net.Interface{}
}

// listen takes only the questions that are sent to the bound address, or in its family to all hosts on the link.
func listen(bound netip.Addr, link net.Interface) ([]net.PacketConn, error) {
	direct, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(netip.AddrPortFrom(bound, Port)))
	if err != nil {
		return nil, err
	}
	if !bound.IsValid() {
		return []net.PacketConn{direct}, nil
	}
	group, err := listenToAllHosts(bound.Is4(), link)
	if err != nil {
		return nil, errors.Join(err, direct.Close())
	}
	return []net.PacketConn{direct, group}, nil
}

// listenToAllHosts makes its own socket, since package net binds one for a group to every address.
func listenToAllHosts(is4 bool, link net.Interface) (net.PacketConn, error) {
	family, group := unix.AF_INET6, unix.Sockaddr(&unix.SockaddrInet6{Addr: allHosts6.As16(), Port: Port})
	if is4 {
		family, group = unix.AF_INET, &unix.SockaddrInet4{Addr: allHosts4.As4(), Port: Port}
	}
	descriptor, err := unix.Socket(family, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("socket", err)
	}
	file := os.NewFile(uintptr(descriptor), "discovery")
	defer file.Close()
	if err := unix.BindToDevice(descriptor, link.Name); err != nil {
		return nil, os.NewSyscallError("setsockopt", err)
	}
	if err := unix.Bind(descriptor, group); err != nil {
		return nil, os.NewSyscallError("bind", err)
	}
	return net.FilePacketConn(file)
}
