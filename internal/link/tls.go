// Package link is how bytes get between members: the front door, the TLS that
// authenticates them by key, the sessions that carry requests and tunnels, and
// the balancer.
package link

import (
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"slices"
	"time"

	"muster/internal/pki"
)

const (
	// ALPN marks Muster's own connections at the front door. The protocol's
	// version is negotiated inside.
	ALPN = "muster"
	// serverName is in no DNS. Whoever else presents a certificate for it has made one up on the spot.
	serverName = "link.muster.invalid"
	// Neither end reads a link certificate's dates: a wrong clock must not keep a
	// node from being told about it, nor a long sleep from refilling its certificates.
	unreadLifetime = 24 * time.Hour
)

// ServerTLS returns the front door's configuration. The server proves that the
// cluster vouches for its key; the client proves only that it holds a key.
func ServerTLS(key pki.Key, authority pki.Authority, succession string) (*tls.Config, error) {
	subject := pki.Subject{Name: serverName, Holder: pki.MemberHolder(key.PublicDER().MemberID()), Hosts: []string{serverName}}
	certificate, err := authority.Issue(subject, key.PublicDER(), time.Now(), unreadLifetime)
	if err != nil {
		return nil, err
	}
	chain := [][]byte{certificate.Raw}
	for _, voucher := range authority.Chain(succession) {
		chain = append(chain, voucher.Raw)
	}
	return &tls.Config{
		MinVersion:             tls.VersionTLS13,
		NextProtos:             []string{ALPN},
		Certificates:           []tls.Certificate{{Certificate: chain, PrivateKey: key.PrivateKey}},
		ClientAuth:             tls.RequireAnyClientCert,
		SessionTicketsDisabled: true,
	}, nil
}

// ClientTLS returns a node's configuration. It accepts any server: the caller
// judges its Vouchers, by the cluster's pin or by a shared secret.
func ClientTLS(key pki.Key) (*tls.Config, error) {
	template := &x509.Certificate{}
	der, err := x509.CreateCertificate(rand.Reader, template, template, &key.PublicKey, key.PrivateKey)
	if err != nil {
		return nil, err
	}
	return &tls.Config{
		MinVersion:         tls.VersionTLS13,
		NextProtos:         []string{ALPN},
		ServerName:         serverName,
		InsecureSkipVerify: true,
		Certificates:       []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: key.PrivateKey}},
	}, nil
}

// NeighbourTLS is for both ends of a connection between any two members, each of which goes on only if the other's key is the one that it wants.
func NeighbourTLS(key pki.Key, wanted func(memberID string) bool) (*tls.Config, error) {
	config, err := ClientTLS(key)
	if err != nil {
		return nil, err
	}
	config.ClientAuth, config.SessionTicketsDisabled = tls.RequireAnyClientCert, true
	config.VerifyConnection = func(state tls.ConnectionState) error {
		if !wanted(pki.PublicKey(state.PeerCertificates[0].RawSubjectPublicKeyInfo).MemberID()) {
			return errors.New("the other end is not that member")
		}
		return nil
	}
	return config, nil
}

// PeerKey returns the key that the other end of a finished handshake holds.
func PeerKey(conn *tls.Conn) pki.PublicKey {
	return conn.ConnectionState().PeerCertificates[0].RawSubjectPublicKeyInfo
}

// Binding returns a value that the two ends share only if nobody sits between them.
func Binding(conn *tls.Conn) ([]byte, error) {
	const size = 32
	state := conn.ConnectionState()
	return state.ExportKeyingMaterial("EXPORTER-muster-shared-secret", nil, size)
}

// Vouchers returns the pins of the authorities that vouch for a server's key, the
// one that signed first. There are none if the chain is not a Muster server's.
func Vouchers(chain []*x509.Certificate) []pki.Pin {
	if len(chain) == 0 || !slices.Contains(chain[0].DNSNames, serverName) || pki.HolderOf(chain[0]) == "" {
		return nil
	}
	return pki.Vouchers(chain)
}

// Secure is tls.Client for a connection that may become a Session.
func Secure(conn net.Conn, config *tls.Config) *tls.Conn {
	return tls.Client(&gatherer{Conn: conn}, config)
}
