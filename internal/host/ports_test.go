package host

import (
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"sync"
	"sync/atomic"
	"testing"

	"muster/internal/finding"
)

var protocols = []struct {
	name  string
	open  func(at string) (io.Closer, net.Addr, error)
	check func(netip.AddrPort) *finding.Finding
}{
	{"TCP", func(at string) (io.Closer, net.Addr, error) {
		listener, err := net.Listen("tcp", at)
		if err != nil {
			return nil, nil, err
		}
		return listener, listener.Addr(), nil
	}, CheckPort},
	{"UDP", func(at string) (io.Closer, net.Addr, error) {
		conn, err := net.ListenPacket("udp", at)
		if err != nil {
			return nil, nil, err
		}
		return conn, conn.LocalAddr(), nil
	}, func(at netip.AddrPort) *finding.Finding { return CheckUDPPort(at.Port()) }},
}

func TestPortInUseNamesItsOwner(t *testing.T) {
	for _, protocol := range protocols {
		socket, address, err := protocol.open("127.0.0.1:0")
		must(t, err)
		at := netip.MustParseAddrPort(address.String())
		for _, ip := range []netip.Addr{at.Addr(), netip.IPv4Unspecified(), netip.IPv6Unspecified(), {}} {
			wantFindings(t, []*finding.Finding{protocol.check(netip.AddrPortFrom(ip, at.Port()))},
				fmt.Sprintf("%s port %d is in use by host.test (PID %d)", protocol.name, at.Port(), os.Getpid()))
		}
		must(t, socket.Close())
	}
}

func TestPortOfAnotherMachinesAddress(t *testing.T) {
	wantFindings(t, []*finding.Finding{CheckPort(netip.MustParseAddrPort("203.0.113.7:6443"))}, "the address is not on this machine")
}

// A doctor may look at the ports just as a node looks at them, or opens them.
func TestCheckingAPortIsInNobodysWay(t *testing.T) {
	// The kernel hands out no port this low by itself, so no other test comes by it.
	at := netip.MustParseAddrPort("127.0.6.44:16444")
	for _, protocol := range protocols {
		var done atomic.Bool
		var doctor sync.WaitGroup
		doctor.Go(func() {
			for !done.Load() {
				_ = protocol.check(at)
			}
		})
		for range 200 {
			err := protocol.check(at).OrNil()
			if err == nil {
				var socket io.Closer
				if socket, _, err = protocol.open(at.String()); err == nil {
					err = socket.Close()
				}
			}
			if err != nil {
				t.Errorf("%s: %v", protocol.name, err)
				break
			}
		}
		done.Store(true)
		doctor.Wait()
	}
}
