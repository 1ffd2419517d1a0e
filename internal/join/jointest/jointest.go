// Package jointest runs a real front door and join server on loopback, over a roster in memory.
package jointest

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/sha256"
	"crypto/tls"
	"net/netip"
	"testing"

	"muster/internal/address"
	"muster/internal/join"
	"muster/internal/latest"
	"muster/internal/link"
	"muster/internal/pki"
	"muster/internal/roster"
	"muster/internal/roster/rostertest"
	"muster/internal/testkit"
	"muster/internal/token"
	"muster/internal/wire"
)

// Key returns the same key for the same machine, so that member IDs can be recorded.
func Key(machine string) pki.Key {
	scalar := sha256.Sum256([]byte(machine))
	return pki.Key{PrivateKey: testkit.Must(ecdsa.ParseRawPrivateKey(elliptic.P256(), scalar[:]))}
}

// ID returns the machine's member ID.
func ID(machine string) string { return Key(machine).PublicDER().MemberID() }

// Client returns the machine's end of the protocol.
func Client(machine string) join.Client {
	return join.Client{Key: Key(machine), Kubernetes: rostertest.Kubernetes}
}

// Cluster is one server.
type Cluster struct {
	*join.Server
	Backend  *rostertest.Backend
	Stamp    pki.Stamp
	TLS      *tls.Config
	Endpoint address.Endpoint
	// API is set while the server's API is ready.
	API *latest.Value[bool]
}

// New returns a cluster that does not listen yet. Every one has the same ID, and its own authority.
func New() *Cluster {
	key := Key(rostertest.ServerName)
	authority := pki.NewAuthority(pki.ServerCA, rostertest.ClusterID, rostertest.Epoch)
	state := rostertest.Founded(key.PublicDER(), rostertest.Settings("10.42.0.0/22"))
	store, backend := rostertest.Stored(state)
	api := &latest.Value[bool]{}
	return &Cluster{
		API: api, Backend: backend, Stamp: pki.StampOf(authority.Certificate), TLS: testkit.Must(link.ServerTLS(key, authority, "")),
		Server: &join.Server{
			Name: rostertest.ServerName, Cluster: *state.Cluster, Kubernetes: rostertest.Kubernetes,
			Authorities: map[pki.Purpose]string{pki.ServerCA: string(pki.CertificatePEM(authority.Certificate))},
			Roster:      store, Presence: join.NewPresence(), Attempts: &join.Attempts{}, APIReady: api,
			Requests: func(string) wire.Router { return wire.Router{} },
		},
	}
}

// Listen opens a front door, until the test ends.
func (c *Cluster) Listen(t testing.TB) *Cluster {
	c.Endpoint = testkit.Serve(t, (&link.Door{TLS: c.TLS, Muster: c.Serve}).Serve)
	return c
}

// Start is New and Listen.
func Start(t testing.TB) *Cluster { return New().Listen(t) }

// Change commits a change to the roster.
func (c *Cluster) Change(t testing.TB, change func(*roster.State) error) {
	t.Helper()
	testkit.OK(t, c.Roster.Update(t.Context(), change))
}

// Token stores a generated token with the given limits, for agents unless they name a role.
func (c *Cluster) Token(t testing.TB, limits roster.Token) token.Token {
	generated := token.Generate(roster.Agent, c.Stamp, nil)
	record := roster.TokenFor(generated.Secret[:])
	limits.ID, limits.Verifier = record.ID, record.Verifier
	if limits.Role == "" {
		limits.Role = roster.Agent
	}
	c.Change(t, func(s *roster.State) error { return s.AddToken(limits) })
	return token.Token{Generated: generated}
}

// Enrolment is a join that saves nothing.
func (c *Cluster) Enrolment(with token.Token, application roster.Application) join.Enrolment {
	return join.Enrolment{
		Endpoints: []address.Endpoint{c.Endpoint}, Token: with,
		Apply: func(netip.Addr) (roster.Application, error) { return application, nil },
		Save:  func(join.Welcome) error { return nil },
	}
}

// Join enrols an agent under its machine's name.
func (c *Cluster) Join(t testing.TB, machine string) {
	t.Helper()
	_, err := Client(machine).Enrol(testkit.Context(t), c.Enrolment(c.Token(t, roster.Token{}), rostertest.Agent(machine)))
	testkit.OK(t, err)
}
