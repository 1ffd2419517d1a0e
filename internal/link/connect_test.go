package link_test

import (
	"context"
	"crypto/tls"
	"io"
	"net"
	"slices"
	"testing"
	"time"

	"muster/internal/dial"
	"muster/internal/finding"
	"muster/internal/link"
	"muster/internal/pki"
	"muster/internal/roster/rostertest"
	"muster/internal/testkit"
	"muster/internal/wire"
)

func connectTo(t *testing.T, serve func(net.Conn)) (*link.ServerConn, error) {
	endpoint := testkit.Serve(t, func(ctx context.Context, listener net.Listener) {
		wire.Accept(ctx, listener, func(_ context.Context, conn net.Conn) { serve(conn) })
	})
	conn, err := link.Connect(testkit.Context(t), dial.Dialer{}, endpoint, nodeKey)
	if err == nil {
		t.Cleanup(func() { _ = conn.Close() })
	}
	return conn, err
}

func TestBothEndsLearnWhoTheOtherIs(t *testing.T) {
	handshakes := make(chan *tls.Conn, 1)
	connect := func() (*link.ServerConn, *tls.Conn) {
		conn := testkit.Must(connectTo(t, func(conn net.Conn) {
			secured := tls.Server(conn, serverTLS)
			_ = secured.Handshake()
			handshakes <- secured
		}))
		return conn, testkit.Receive(t, handshakes)
	}
	node, server := connect()
	testkit.Equal(t, node.Stamp, pki.StampOf(authority.Certificate))
	testkit.Equal(t, node.ServerID, serverKey.PublicDER().MemberID())
	testkit.Equal(t, node.Source(), link.Localhost)
	testkit.Equal(t, link.PeerKey(server), nodeKey.PublicDER())

	binding := testkit.Must(link.Binding(node.Conn))
	testkit.Equal(t, testkit.Must(link.Binding(server)), binding)
	if _, other := connect(); slices.Equal(testkit.Must(link.Binding(other)), binding) {
		t.Error("two connections have the same binding")
	}
}

func saying(text string) func(net.Conn) {
	return func(conn net.Conn) {
		_, _ = io.WriteString(conn, text)
		_, _ = io.Copy(io.Discard, conn)
	}
}

// presenting serves a certificate from the issuer, with the cluster's authority next in the chain.
func presenting(issuer pki.Authority, host, protocol string) func(net.Conn) {
	key := pki.NewKey()
	subject := pki.Subject{Name: host, Hosts: []string{host}, Holder: "member:0123456789abcdef"}
	leaf := testkit.Must(issuer.Issue(subject, key.PublicDER(), time.Now(), time.Hour))
	config := &tls.Config{
		NextProtos:   []string{protocol},
		Certificates: []tls.Certificate{{Certificate: [][]byte{leaf.Raw, authority.Certificate.Raw}, PrivateKey: key.PrivateKey}},
	}
	return func(conn net.Conn) { _, _ = io.Copy(io.Discard, tls.Server(conn, config)) }
}

func TestStrangersAreToldApart(t *testing.T) {
	namesake := pki.NewAuthority(pki.ServerCA, rostertest.ClusterID, rostertest.Epoch)
	for name, c := range map[string]struct {
		serve func(net.Conn)
		want  finding.Code
		says  string
	}{
		"a web server":            {saying("HTTP/1.1 400 Bad Request\r\n\r\n"), finding.NotAMusterServer, "plain HTTP"},
		"an SSH server":           {saying("SSH-2.0-OpenSSH\r\n"), finding.NotAMusterServer, "SSH-2"},
		"one that hangs up":       {func(conn net.Conn) { _, _ = conn.Read(make([]byte, 1)) }, finding.NotAMusterServer, "broke off"},
		"an HTTPS site":           {presenting(namesake, "www.example.com", "http/1.1"), finding.NotAMusterServer, "www.example.com"},
		"another Kubernetes":      {presenting(namesake, "kubernetes.default", "http/1.1"), finding.NotAMusterServer, "another kind of Kubernetes"},
		"an inspecting proxy":     {presenting(namesake, "link.muster.invalid", "http/1.1"), finding.TLSIntercepted, "opens TLS"},
		"a copy of the public CA": {presenting(namesake, "link.muster.invalid", "muster"), finding.TLSIntercepted, "opens TLS"},
		"a stolen API key":        {presenting(authority, "kubernetes", "muster"), finding.TLSIntercepted, "opens TLS"},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := connectTo(t, c.serve)
			testkit.Code(t, err, c.want)
			testkit.Contains(t, finding.From(err).Text(), c.says)
		})
	}
}
