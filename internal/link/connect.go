package link

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"muster/internal/address"
	"muster/internal/dial"
	"muster/internal/finding"
	"muster/internal/pki"
)

const (
	handshakeTimeout = 3 * time.Second
	sizeProbeTimeout = time.Second
)

// ServerConn is a connection to something that has proved to be a server of the
// cluster in Stamp. Whether that is the right cluster is for the caller to judge.
type ServerConn struct {
	*tls.Conn
	Endpoint address.Endpoint
	Stamp    pki.Stamp
	// Vouchers has the pin in Stamp, then those of the authorities that it succeeded.
	Vouchers []pki.Pin
	ServerID string
}

// Source is this machine's address on the connection.
func (c *ServerConn) Source() netip.Addr { return AddrOf(c.LocalAddr()) }

// AddrOf returns the IP address of one end of a TCP connection.
func AddrOf(end net.Addr) netip.Addr {
	tcp, _ := end.(*net.TCPAddr)
	return tcp.AddrPort().Addr().Unmap()
}

// Connect reaches a front door, or explains what is at the endpoint instead.
func Connect(ctx context.Context, dialer dial.Dialer, endpoint address.Endpoint, key pki.Key) (*ServerConn, error) {
	config, err := ClientTLS(key)
	if err != nil {
		return nil, err
	}
	tcp, err := dialer.Dial(ctx, endpoint)
	if err != nil {
		return nil, err
	}
	conn, err := handshake(ctx, tcp, config, handshakeTimeout)
	if errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil {
		return nil, explainSilence(ctx, dialer, endpoint, config)
	}
	if err != nil {
		return nil, explainHandshake(endpoint, err)
	}
	state := conn.ConnectionState()
	vouchers := Vouchers(state.PeerCertificates)
	if state.NegotiatedProtocol != ALPN || len(vouchers) == 0 {
		_ = conn.Close()
		return nil, explainStranger(endpoint, state)
	}
	return &ServerConn{conn, endpoint, pki.StampOf(state.PeerCertificates[1]), vouchers, PeerKey(conn).MemberID()}, nil
}

func handshake(ctx context.Context, tcp net.Conn, config *tls.Config, timeout time.Duration) (*tls.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	// HTTP is offered too, so that a stranger completes the handshake and shows
	// its certificate instead of hanging up on an unknown protocol.
	config = config.Clone()
	config.NextProtos = append(slices.Clip(config.NextProtos), "http/1.1")
	conn := Secure(tcp, config)
	if err := conn.HandshakeContext(ctx); err != nil {
		_ = tcp.Close()
		return nil, err
	}
	return conn, nil
}

func notMuster(endpoint address.Endpoint, what string) *finding.Finding {
	return finding.New(finding.NotAMusterServer, "%s is not a Muster server: %s", endpoint, what)
}

func explainHandshake(endpoint address.Endpoint, err error) error {
	if header, ok := errors.AsType[tls.RecordHeaderError](err); ok {
		if string(header.RecordHeader[:]) == "HTTP/" {
			return notMuster(endpoint, "it speaks plain HTTP")
		}
		return notMuster(endpoint, "it does not speak TLS").With("it said", "%q…", header.RecordHeader[:])
	}
	return notMuster(endpoint, "it broke off the TLS handshake").With("error", "%v", err)
}

func explainStranger(endpoint address.Endpoint, state tls.ConnectionState) error {
	certificate := state.PeerCertificates[0]
	var f *finding.Finding
	switch {
	case slices.Contains(certificate.DNSNames, serverName) || certificate.Subject.CommonName == serverName || state.NegotiatedProtocol == ALPN:
		f = finding.New(finding.TLSIntercepted, "something on the way to %s opens TLS, and signs a certificate of its own", endpoint)
	case slices.Contains(certificate.DNSNames, "kubernetes.default"):
		f = notMuster(endpoint, "it is the API server of another kind of Kubernetes")
	default:
		f = notMuster(endpoint, "it is some other TLS service")
	}
	return f.With("subject", "%.120s", certificate.Subject).With("issuer", "%.120s", certificate.Issuer)
}

// packetSizes are what tunnels and broken links commonly let through, largest
// first. Zero is the control: the size that has just failed.
var packetSizes = []int{0, 1480, 1460, 1440, 1420, 1400, 1380, 1360, 1340, 1320, 1300, 1280, 1200, 1000, 576}

// explainSilence tells a path that swallows large packets from a listener that
// says nothing, by trying the handshake again in smaller segments.
func explainSilence(ctx context.Context, dialer dial.Dialer, endpoint address.Endpoint, config *tls.Config) error {
	ctx, cancel := context.WithTimeout(ctx, sizeProbeTimeout)
	defer cancel()
	dialer.Passed = nil
	headers := 20 + 20
	if addr, _ := endpoint.Addr(); addr.Is6() {
		headers = 40 + 20
	}
	passes := make([]bool, len(packetSizes))
	var probes sync.WaitGroup
	for i, size := range packetSizes {
		probes.Go(func() {
			var tcp *net.TCPConn
			var err error
			if size == 0 {
				tcp, err = dialer.Dial(ctx, endpoint)
			} else {
				tcp, err = dialer.DialClamped(ctx, endpoint, size-headers)
			}
			if err != nil {
				return
			}
			defer tcp.Close()
			_, err = handshake(ctx, tcp, config, sizeProbeTimeout)
			passes[i] = err == nil
		})
	}
	probes.Wait()
	switch largest := slices.Index(passes, true); largest {
	case -1:
		return finding.New(finding.NotAMusterServer, "%s accepts the connection and then says nothing: it is not a Muster server, or one that stands still", endpoint).
			WithFix("if a server belongs there, see whether its machine is frozen or overloaded; if not, correct the address and port")
	case 0:
		return finding.New(finding.ConnectionLost, "%s was too slow to finish the TLS handshake", endpoint)
	default:
		return finding.New(finding.MTUBlackhole, "large packets between this machine and %s vanish, with no ICMP error", endpoint).
			With("passes", "%d bytes", packetSizes[largest]).
			WithFix("set the MTU of this machine's interface to %d, or let ICMP \"too big\" messages through", packetSizes[largest])
	}
}
