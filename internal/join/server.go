package join

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/netip"
	"slices"
	"time"

	"muster/internal/clock"
	"muster/internal/finding"
	"muster/internal/latest"
	"muster/internal/link"
	"muster/internal/pki"
	"muster/internal/roster"
	"muster/internal/version"
	"muster/internal/wire"
)

// Server is a server's end of the protocol.
type Server struct {
	// Name is told only to callers who have authenticated.
	Name        string
	Cluster     roster.Cluster
	Kubernetes  string
	Authorities pki.Bundles
	Roster      *roster.Store
	Presence    *Presence
	Attempts    *Attempts
	Peering     *Peering
	Relay       *Relay
	APIReady    latest.View[bool]
	// Standing, if set, says how this server stands now.
	Standing func() Standing
	// Stragglers collects the nodes that joined after the backup that the cluster was restored from.
	Stragglers *Stragglers
	// Heir takes over from a server that leaves.
	Heir Heir
	// Requests returns what an attached member may ask for.
	Requests func(memberID string) wire.Router

	failures limiter
	feed     feed
}

// Standing is the part of a ServerHello that changes while the server runs.
type Standing struct {
	Generation       roster.Generation
	Quorum, EtcdDown bool
}

// caller is the other end of one conversation.
type caller struct {
	wire.Conn
	key     pki.PublicKey
	source  netip.Addr
	binding []byte
	hello   nodeHello
	// attempt collects what the record of attempts will say.
	attempt Attempt
	// sharedSecret is the ID of the one that the caller has proved.
	sharedSecret  string
	leaveLobby    func()
	authenticated bool
}

func (c *caller) authenticate() {
	c.authenticated = true
	c.leaveLobby()
}

// Serve holds a conversation on a connection from the front door.
func (s *Server) Serve(ctx context.Context, conn *tls.Conn, authenticated func()) {
	if binding, err := link.Binding(conn); err == nil {
		s.serve(ctx, conn, &caller{key: link.PeerKey(conn), source: link.AddrOf(conn.RemoteAddr()), binding: binding, leaveLobby: authenticated})
	}
}

func (s *Server) serve(ctx context.Context, conn net.Conn, c *caller) {
	c.Conn, c.attempt = wire.Conn{Conn: conn, Limit: wire.RequestLimit}, Attempt{Source: c.source, key: c.key.MemberID()}
	_ = c.SetDeadline(time.Now().Add(conversationTimeout))
	err := s.converse(ctx, c)
	refusal, refused := errors.AsType[*finding.Finding](err)
	if !refused {
		return
	}
	if c.authenticated {
		refusal = refusal.SeenBy(s.Name)
	}
	s.Attempts.record(c.attempt.ended(Refused, refusal), c.authenticated)
	if !c.authenticated && !s.failures.allow(c.source) {
		// The caller keeps its place in the lobby meanwhile, which caps its rate.
		latest.Sleep(ctx, time.Second)
	}
	_ = c.Refuse(refusal)
}

func (s *Server) converse(ctx context.Context, c *caller) error {
	if err := c.Expect(typeHello, &c.hello); err != nil {
		return notTheCallersWords(err)
	}
	// The caller's clock is compared as of now, not after whatever follows.
	clockErr := clock.Skew("this machine", c.hello.Time, "the server", clock.Now())
	if !slices.Contains(c.hello.Protocols, Protocol) {
		return finding.New(finding.VersionSkew, "Muster %.40s on this machine speaks no join protocol that Muster %s on the server knows", c.hello.Muster, version.Muster).
			With("server", "protocol %d", Protocol).WithFix("upgrade the servers first")
	}
	hello := ServerHello{Protocol: Protocol, Muster: version.Muster, Kubernetes: s.Kubernetes, Time: clock.Now(), ClusterID: s.Cluster.ID, Generation: s.Cluster.Generation}
	if s.Standing != nil {
		standing := s.Standing()
		hello.Generation, hello.Quorum, hello.EtcdDown = standing.Generation, standing.Quorum, standing.EtcdDown
	}
	if err := c.Send(wire.TypeOK, hello); err != nil {
		return err
	}
	request, err := c.Receive()
	if err != nil {
		return err
	}
	switch request.Type {
	case typeProve, typeEnrol:
		return s.serveJoin(ctx, c, request, clockErr)
	case typeAttach:
		return s.serveAttach(ctx, c, request)
	case typeLeave, typeDemote:
		return s.serveLeave(ctx, c, request)
	case typeHandOver:
		if s.Heir != nil {
			return s.serveHandOver(ctx, c, request)
		}
	case typeFarewell:
		return s.serveFarewell(ctx, c, request)
	case typePeer:
		if s.Peering != nil {
			return s.Peering.accept(ctx, c, request)
		}
	case typeRelay:
		if s.Relay != nil {
			return s.serveRelay(ctx, c, request)
		}
	case typeSupersede:
		if s.Peering != nil {
			return s.Peering.Keeper.serveSupersede(c, request)
		}
	case typeAbandon:
		var abandon abandonRequest
		_ = request.Decode(&abandon)
		return finding.New(finding.TokenOtherCluster, "the machine was looking for cluster %.16s, and this is %s", abandon.ClusterID, s.Cluster.ID)
	}
	return finding.New(finding.VersionSkew, "Muster %s on the server does not know the request %.32q", version.Muster, request.Type).
		WithFix("upgrade the servers first")
}

// notTheCallersWords keeps a caller from planting a finding of its own in the
// record of attempts, by sending a refusal where a request belongs.
func notTheCallersWords(err error) error {
	if _, ok := errors.AsType[*finding.Finding](err); ok {
		return finding.New(finding.ProtocolError, "a message was out of order, not well formed, or over %d bytes", wire.RequestLimit)
	}
	return err
}

// skew applies the policy of the caller's role.
func (s *Server) skew(role roster.Role, kubernetes string) error {
	if role == roster.Server {
		return version.ServerSkew(clip(kubernetes), s.Kubernetes)
	}
	return version.Skew(clip(kubernetes), s.Kubernetes)
}
