package dial

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// headStart is how long an address is tried before the next one joins in.
	headStart = 150 * time.Millisecond
	// refusalGrace is how long a race lasts once any address has refused. It
	// lets another address lose one SYN, and still reports within two seconds.
	refusalGrace = 1500 * time.Millisecond
)

// failure is why one address gave no connection.
type failure struct {
	to  netip.AddrPort
	err error
}

// race returns the first connection to any of the addresses, or else a failure
// for each.
func race(ctx context.Context, addresses []netip.Addr, port uint16, mss int) (*net.TCPConn, []failure) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	type outcome struct {
		conn *net.TCPConn
		failure
	}
	outcomes := make(chan outcome)
	graceOver := time.After(refusalGrace)
	var giveUp <-chan time.Time
	var winner *net.TCPConn
	var failures []failure
	for running := 0; running > 0 || len(addresses) > 0; {
		var next <-chan time.Time
		if len(addresses) > 0 {
			to := netip.AddrPortFrom(addresses[0], port)
			addresses, next = addresses[1:], time.After(headStart)
			running++
			go func() {
				conn, err := connect(ctx, to, mss)
				outcomes <- outcome{conn, failure{to, err}}
			}()
		}
		select {
		case <-next:
		case <-giveUp:
			cancel()
		case o := <-outcomes:
			running--
			switch {
			case o.err != nil:
				failures = append(failures, o.failure)
				if errors.Is(o.err, unix.ECONNREFUSED) {
					giveUp = graceOver
				}
			case winner == nil:
				winner, addresses = o.conn, nil
				cancel()
			default:
				_ = o.conn.Close()
			}
		}
	}
	return winner, failures
}

// inTrialOrder drops repeats, alternates the families so that a broken one
// costs a single head start, puts link-local addresses last, and keeps at most
// maxAddresses.
func inTrialOrder(addresses []netip.Addr) []netip.Addr {
	var leading, other, linkLocal, ordered []netip.Addr
	seen := map[netip.Addr]bool{}
	for _, ip := range addresses {
		ip = ip.Unmap()
		switch {
		case seen[ip]:
		case ip.IsLinkLocalUnicast():
			linkLocal = append(linkLocal, ip)
		case len(leading) == 0 || leading[0].Is4() == ip.Is4():
			leading = append(leading, ip)
		default:
			other = append(other, ip)
		}
		seen[ip] = true
	}
	for len(leading) > 0 {
		ordered, leading = append(ordered, leading[0]), leading[1:]
		if len(other) > 0 {
			leading, other = other, leading
		}
	}
	ordered = append(ordered, linkLocal...)
	return ordered[:min(len(ordered), maxAddresses)]
}
