package dial

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"strings"
	"time"

	"muster/internal/address"
	"muster/internal/finding"
)

const (
	// resolveTimeout leaves the rest of a Dial's time for connecting.
	resolveTimeout = 3 * time.Second
	// queryTimeout replaces the usual five seconds for each name server, in
	// which one dead server would use up the whole Dial.
	queryTimeout = 1200 * time.Millisecond
	maxAddresses = 8
)

// resolve returns at least one address for the target's name.
func resolve(ctx context.Context, target address.Endpoint) ([]netip.Addr, error) {
	ctx, cancel := context.WithTimeout(ctx, resolveTimeout)
	defer cancel()
	name := strings.TrimSuffix(target.Host(), ".")
	local := strings.HasSuffix(name, ".local")
	answers := make(chan []netip.Addr, 2)
	var systemErr error
	sources := 1
	go func() {
		resolver := net.Resolver{PreferGo: true, Dial: dialNameServer}
		var addresses []netip.Addr
		addresses, systemErr = resolver.LookupNetIP(ctx, "ip", target.Host())
		answers <- addresses
	}()
	if local {
		sources++
		go func() { answers <- lookupMulticast(ctx, name) }()
	}
	for range sources {
		if addresses := <-answers; len(addresses) > 0 {
			return inTrialOrder(addresses), nil
		}
	}
	return nil, unresolved(target, local, systemErr)
}

func unresolved(target address.Endpoint, local bool, err error) *finding.Finding {
	reason := "no such name"
	if dnsErr, ok := errors.AsType[*net.DNSError](err); ok && dnsErr.IsTimeout {
		reason = "the name server does not answer"
	} else if ok && !dnsErr.IsNotFound {
		reason = "the name server failed: " + dnsErr.Err
	}
	f := finding.New(finding.NameUnresolved, "the name in %s has no address", target).With("DNS", "%s", reason)
	if local {
		f = f.With("mDNS", "no answer").
			WithFix("check the spelling, and that %s is on this LAN and runs an mDNS responder such as Avahi; or give its IP address with --server", target.Host())
	}
	return f
}

func dialNameServer(ctx context.Context, network, server string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, network, server)
	if udp, ok := conn.(*net.UDPConn); ok {
		return impatientConn{udp}, nil
	}
	return conn, err
}

// impatientConn shortens the deadline that the resolver sets for one query.
type impatientConn struct{ *net.UDPConn }

func (c impatientConn) SetDeadline(deadline time.Time) error {
	if limit := time.Now().Add(queryTimeout); deadline.After(limit) {
		deadline = limit
	}
	return c.UDPConn.SetDeadline(deadline)
}
