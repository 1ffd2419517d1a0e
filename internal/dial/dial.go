// Package dial is the one dialer for cluster traffic. It goes direct whatever
// HTTP_PROXY and HTTPS_PROXY say, and explains each failure with a finding.
package dial

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"strings"
	"time"

	"muster/internal/address"
	"muster/internal/finding"
)

// Stage is a step on the way to a connection.
type Stage string

// The stages, in order.
const (
	StageName  Stage = "name"
	StageRoute Stage = "route"
	StageTCP   Stage = "tcp"
)

// timeout bounds a whole Dial. It exceeds the three seconds that the kernel
// takes to give up on ARP, so that an absent neighbour is not taken for a firewall.
const timeout = 3800 * time.Millisecond

// Dialer opens TCP connections. The zero value is ready to use.
type Dialer struct {
	// Proxy, if set, is an http:// proxy to go through by CONNECT. The name and
	// route stages then concern the proxy.
	Proxy *url.URL
	// MSS, if set, limits the size of segments, in both directions.
	MSS int
	// Passed, if set, is told of each stage that succeeded, in order, before
	// Dial returns.
	Passed func(stage Stage, detail string)
}

// Dial connects to target within four seconds. The error is a finding, unless
// ctx was cancelled. The connection fails once its peer has been silent for
// about 15 seconds.
func (d Dialer) Dial(ctx context.Context, target address.Endpoint) (*net.TCPConn, error) {
	return d.dial(ctx, target, d.MSS)
}

// DialClamped is Dial with segments of at most mss bytes, in both directions.
// If that works where Dial stalls, the path loses large packets.
func (d Dialer) DialClamped(ctx context.Context, target address.Endpoint, mss int) (*net.TCPConn, error) {
	if mss < minMSS || mss > maxMSS {
		return nil, fmt.Errorf("segment size %d is not between %d and %d", mss, minMSS, maxMSS)
	}
	return d.dial(ctx, target, mss)
}

func (d Dialer) dial(ctx context.Context, target address.Endpoint, mss int) (conn *net.TCPConn, err error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if d.Proxy != nil {
		conn, err = d.throughProxy(ctx, target, mss)
	} else {
		conn, err = d.direct(ctx, target, mss)
	}
	switch {
	case err != nil && errors.Is(ctx.Err(), context.Canceled):
		return nil, ctx.Err()
	case err != nil:
		return nil, err
	case d.Proxy != nil:
		d.pass(StageTCP, "connected to %s through the proxy %s", target, conn.RemoteAddr())
	default:
		d.pass(StageTCP, "connected to %s", conn.RemoteAddr())
	}
	return conn, nil
}

func (d Dialer) direct(ctx context.Context, target address.Endpoint, mss int) (*net.TCPConn, error) {
	addresses, err := d.addressesOf(ctx, target)
	if err != nil {
		return nil, err
	}
	conn, failures := race(ctx, addresses, target.Port(), mss)
	if conn != nil {
		d.pass(StageRoute, "from %s", conn.LocalAddr().(*net.TCPAddr).IP)
		return conn, nil
	}
	verdict := diagnose(target, failures)
	if finding.Is(verdict, finding.ConnectionRefused, finding.PortFiltered) {
		d.pass(StageRoute, "there is a route to %s", target.Host())
	}
	return nil, verdict
}

func (d Dialer) addressesOf(ctx context.Context, target address.Endpoint) ([]netip.Addr, error) {
	if ip, ok := target.Addr(); ok {
		d.pass(StageName, "%s is an IP address", ip)
		return []netip.Addr{ip}, nil
	}
	addresses, err := resolve(ctx, target)
	if err != nil {
		return nil, err
	}
	texts := make([]string, len(addresses))
	for i, ip := range addresses {
		texts[i] = ip.String()
	}
	d.pass(StageName, "%s is %s", target.Host(), strings.Join(texts, ", "))
	return addresses, nil
}

func (d Dialer) pass(stage Stage, format string, args ...any) {
	if d.Passed != nil {
		d.Passed(stage, fmt.Sprintf(format, args...))
	}
}
