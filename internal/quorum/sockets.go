package quorum

import (
	"context"
	"math/rand/v2"
	"net"
	"slices"
	"sync"
	"time"

	"muster/internal/datastore"
	"muster/internal/finding"
	"muster/internal/join"
	"muster/internal/latest"
	"muster/internal/link"
	"muster/internal/loop"
	"muster/internal/plan"
	"muster/internal/protocol"
	"muster/internal/roster"
	"muster/internal/wire"
)

// Sockets carries etcd's traffic over the peering, so that etcd never learns an address.
type Sockets struct {
	Env     *loop.Env
	Node    *plan.Node
	View    latest.View[join.View]
	Peering *join.Peering
	Etcd    datastore.Etcd
	Lead    latest.View[roster.Lead]
}

// Handle leads other servers to this one's etcd.
func (s *Sockets) Handle(peering wire.Router) {
	peering[protocol.EtcdClient] = s.lend
	peering[protocol.Etcd] = func(ctx context.Context, stream wire.Conn, _ wire.Message) error {
		etcd, err := (&net.Dialer{}).DialContext(ctx, "unix", s.Etcd.PeerSocket(s.Node.Self.ID))
		if err == nil {
			link.Splice(ctx, stream, etcd)
		}
		return err
	}
}

// Run listens, for each other server, on the socket where this etcd expects to find it. On a server that
// has no etcd it stands in for that instead, so that nothing else there need know. It returns when ctx ends.
func (s *Sockets) Run(ctx context.Context) {
	var carrying sync.WaitGroup
	defer carrying.Wait()
	listening := map[string]net.Listener{}
	s.Env.Keep(ctx, loop.New("etcd's sockets", time.Hour, func(ctx context.Context) error {
		wanted := s.wanted()
		for path, listener := range listening {
			if wanted[path] == nil {
				_ = listener.Close()
				delete(listening, path)
			}
		}
		for path, carry := range wanted {
			if listening[path] != nil {
				continue
			}
			listener, err := wire.ListenUnix(ctx, path)
			if err != nil {
				return err
			}
			listening[path] = listener
			carrying.Go(func() { wire.Accept(ctx, listener, carry) })
		}
		return nil
	}, s.View))
}

// wanted returns, by path, what to do with a connection to each socket.
func (s *Sockets) wanted() map[string]func(context.Context, net.Conn) {
	if s.Node.Self.NoEtcd {
		return map[string]func(context.Context, net.Conn){s.Etcd.ClientSocket(): s.borrow}
	}
	sockets := map[string]func(context.Context, net.Conn){}
	for _, peer := range s.View.Get().Servers(s.Node.Self.ID) {
		sockets[s.Etcd.PeerSocket(peer.ID)] = func(ctx context.Context, etcd net.Conn) { s.carry(ctx, etcd, peer.ID, protocol.Etcd) }
	}
	return sockets
}

func (s *Sockets) borrow(ctx context.Context, client net.Conn) {
	voters := slices.DeleteFunc(s.View.Get().Servers(s.Node.Self.ID), func(peer roster.Peer) bool { return !peer.Voter || !s.Peering.Reaches(peer.ID) })
	// A client that is turned away dials again, and may draw another.
	if len(voters) > 0 {
		s.carry(ctx, client, voters[rand.N(len(voters))].ID, protocol.EtcdClient)
	}
}

// Examine asks a server's etcd how it is.
func (s *Sockets) Examine(ctx context.Context, id string) datastore.Condition {
	return datastore.Examine(ctx, s.dial(id, s.Etcd.PeerSocket(id), protocol.Etcd), s.dial(id, s.Etcd.ClientSocket(), protocol.EtcdClient))
}

// dial leads to a socket of a server's etcd: this server's by its path, and another's by a request over the peering.
func (s *Sockets) dial(id, ownSocket, messageType string) datastore.Dial {
	return func(ctx context.Context) (net.Conn, error) {
		if id == s.Node.Self.ID {
			return (&net.Dialer{}).DialContext(ctx, "unix", ownSocket)
		}
		session := s.Peering.Current()[id]
		if session == nil {
			return nil, protocol.ErrNoLink
		}
		stream, err := session.Stream(ctx, messageType, nil, nil)
		return stream.Conn, err
	}
}

// lend carries another server's connection for as long as this one's etcd can serve it.
func (s *Sockets) lend(ctx context.Context, stream wire.Conn, _ wire.Message) error {
	if s.Node.Self.NoEtcd || s.Lead.Get().Leader == "" {
		return finding.New(finding.QuorumLost, "%s has no etcd that follows a leader", s.Node.Self.Name)
	}
	etcd, err := (&net.Dialer{}).DialContext(ctx, "unix", s.Etcd.ClientSocket())
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		defer etcd.Close()
		for leaderless := false; latest.Sleep(ctx, SickAfter) && (!leaderless || s.Lead.Get().Leader != ""); {
			leaderless = s.Lead.Get().Leader == ""
		}
	}()
	link.Splice(ctx, stream, etcd)
	return nil
}

func (s *Sockets) carry(ctx context.Context, etcd net.Conn, to, messageType string) {
	waiting, cancel := context.WithTimeout(ctx, protocol.PeerTimeout)
	defer cancel()
	_, _ = s.Peering.Sessions.Await(waiting, func(open map[string][]*link.Session) bool { return open[to] != nil })
	session := s.Peering.Current()[to]
	if session == nil {
		return
	}
	stream, err := session.Stream(waiting, messageType, nil, nil)
	if err != nil {
		return
	}
	defer context.AfterFunc(ctx, func() { _ = stream.SetDeadline(time.Now()) })()
	link.Pipe(etcd, stream.Conn)
}
