// Package mock plays, on lab hosts, what a node may meet on the way to its
// server. Each mock takes a free port, and serves until its context ends.
package mock

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"net/netip"
	"time"

	"muster/internal/lab"
	"muster/internal/link"
	"muster/internal/pki"
	"muster/internal/wire"
)

// TCP serves each connection, and returns the address that it listens at.
func TCP(ctx context.Context, host *lab.Host, serve func(net.Conn)) (netip.AddrPort, error) {
	status, err := host.Status()
	if err != nil {
		return netip.AddrPort{}, err
	}
	listener, err := host.Listen("tcp", netip.AddrPortFrom(status.Addresses[0], 0).String())
	if err != nil {
		return netip.AddrPort{}, err
	}
	go wire.Accept(ctx, listener, func(_ context.Context, conn net.Conn) { serve(conn) })
	return netip.ParseAddrPort(listener.Addr().String())
}

// PlainHTTP answers as a web server does to a TLS handshake.
func PlainHTTP(conn net.Conn) {
	_, _ = io.WriteString(conn, "HTTP/1.1 400 Bad Request\r\n\r\n")
	Mute(conn)
}

// Mute listens and says nothing.
func Mute(conn net.Conn) { _, _ = io.Copy(io.Discard, conn) }

// TLS ends TLS with a certificate for the name. With no name it signs whatever
// the client asks for, as a firewall that inspects TLS does.
func TLS(name string) func(net.Conn) {
	key, authority := pki.NewKey(), pki.NewAuthority(pki.ServerCA, pki.NewID(), time.Now())
	config := &tls.Config{NextProtos: []string{"h2", "http/1.1"}, GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
		subject := cmp.Or(name, hello.ServerName)
		certificate, err := authority.Issue(pki.Subject{Name: subject, Hosts: []string{subject}}, key.PublicDER(), time.Now(), time.Hour)
		if err != nil {
			return nil, err
		}
		return &tls.Certificate{Certificate: [][]byte{certificate.Raw}, PrivateKey: key.PrivateKey}, nil
	}}
	return func(conn net.Conn) { Mute(tls.Server(conn, config)) }
}

// Forward passes each connection on, from the host to an address in the lab.
func Forward(ctx context.Context, host *lab.Host, to string) func(net.Conn) {
	return func(conn net.Conn) {
		if onward, err := host.Dial(ctx, "tcp", to); err == nil {
			link.Pipe(conn, onward)
		}
	}
}

// Proxy answers CONNECT. decide returns what serves a target's tunnel, or nil to forbid it.
func Proxy(decide func(target string) func(net.Conn)) func(net.Conn) {
	return func(conn net.Conn) {
		// A client sends nothing more until it has the answer, so the reader holds nothing back.
		request, err := http.ReadRequest(bufio.NewReader(conn))
		if err != nil {
			return
		}
		tunnel := decide(request.Host)
		if tunnel == nil {
			_, _ = io.WriteString(conn, "HTTP/1.1 403 Forbidden\r\n\r\n")
		} else if _, err := io.WriteString(conn, "HTTP/1.1 200 OK\r\n\r\n"); err == nil {
			tunnel(conn)
		}
	}
}
