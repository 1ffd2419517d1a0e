package node

import (
	"context"
	"errors"
	"maps"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"muster/internal/finding"
	"muster/internal/link"
	"muster/internal/wire"
)

// What servers ask of one another over the mesh, besides typeOnline.
const (
	typeEtcd     = "etcd"
	typeSighting = "sighting"
	typeRelay    = "relay"
)

// peerTimeout leaves another server the time to ping a member.
const peerTimeout = 1800 * time.Millisecond

type sightingRequest struct {
	ID     string `json:"id"`
	Except string `json:"except"`
}

type sightingReply struct {
	Seen   bool       `json:"seen"`
	Source netip.Addr `json:"source,omitzero"`
}

// relayRequest asks a server to pass a request on to a member that is attached to it.
type relayRequest struct {
	ID string `json:"id"`
}

func (s *server) peerRequests() wire.Router {
	requests := wire.Router{
		typeEtcd: func(ctx context.Context, stream wire.Conn, _ wire.Message) error {
			etcd, err := (&net.Dialer{}).DialContext(ctx, "unix", s.etcd.PeerSocket(s.self.ID))
			if err == nil {
				link.Splice(ctx, stream, etcd)
			}
			return err
		},
		typeEtcdClient:    s.lendEtcd,
		typeGivenSettings: wire.Unary(func(context.Context, wire.None) (givenSettings, error) { return s.ownGivenSettings(), nil }),
		typeRelay: func(ctx context.Context, stream wire.Conn, message wire.Message) error {
			var request relayRequest
			if err := message.Decode(&request); err != nil {
				return err
			}
			session := s.presence.Session(request.ID)
			if session == nil {
				return finding.New(finding.NodeOffline, "the member is not attached to this server")
			}
			onward, err := session.Open()
			if err == nil {
				link.Splice(ctx, stream, onward)
			}
			return err
		},
		typeSighting: wire.Unary(func(_ context.Context, request sightingRequest) (reply sightingReply, _ error) {
			reply.Source, reply.Seen = s.presence.Sighting(request.ID, request.Except)
			return reply, nil
		}),
		typeStragglers: wire.Unary(func(context.Context, wire.None) (stragglerList, error) {
			return stragglerList{s.stragglers.List()}, nil
		}),
		typeGated:       wire.Unary(s.awaitGate),
		typeFailedJoins: wire.Unary(s.failedJoins),
		typeOnline:      wire.Unary(func(context.Context, wire.None) (memberList, error) { return memberList{s.presence.Attached()}, nil }),
	}
	maps.Copy(requests, s.backupRequests())
	maps.Copy(requests, s.manifestRequests())
	return requests
}

// askPeers puts a request to every other server at once, and returns the replies that came in time.
func askPeers[Reply any](ctx context.Context, s *server, messageType string, request any) (replies []Reply) {
	ctx, cancel := context.WithTimeout(ctx, peerTimeout)
	defer cancel()
	var mu sync.Mutex
	var asking sync.WaitGroup
	for _, session := range s.mesh.Current() {
		asking.Go(func() {
			var reply Reply
			if session.Call(ctx, messageType, request, &reply) == nil {
				mu.Lock()
				defer mu.Unlock()
				replies = append(replies, reply)
			}
		})
	}
	asking.Wait()
	return replies
}

func (s *server) seenElsewhere(id, except string) (netip.Addr, bool) {
	for _, reply := range askPeers[sightingReply](context.Background(), s, typeSighting, sightingRequest{id, except}) {
		if reply.Seen {
			return reply.Source, true
		}
	}
	return netip.Addr{}, false
}

// online returns the IDs of the members that are attached to any server.
func (s *server) online(ctx context.Context) []string {
	ids := s.presence.Attached()
	for _, reply := range askPeers[memberList](ctx, s, typeOnline, nil) {
		ids = append(ids, reply.IDs...)
	}
	return slices.Compact(slices.Sorted(slices.Values(ids)))
}

var errNotAttached = errors.New("the member is attached to no server in reach")

// openTo opens a stream to a member: on its own session, or else through a
// server that it is attached to, as when it can reach only one.
func (s *server) openTo(ctx context.Context, id string) (net.Conn, error) {
	if session := s.presence.Session(id); session != nil {
		return session.Open()
	}
	for _, session := range s.mesh.Current() {
		ctx, cancel := context.WithTimeout(ctx, peerTimeout)
		stream, err := session.Stream(ctx, typeRelay, relayRequest{id}, nil)
		cancel()
		if err == nil {
			return stream.Conn, nil
		}
	}
	return nil, errNotAttached
}

// askMember makes one request of a member.
func (s *server) askMember(ctx context.Context, id, messageType string, request, reply any) error {
	stream, err := s.openTo(ctx, id)
	if err != nil {
		return err
	}
	defer stream.Close()
	return wire.Conn{Conn: stream, Limit: wire.RequestLimit}.Call(ctx, messageType, request, reply)
}

// standInForPeers listens, for each other server, on the socket where this etcd
// expects to find it, and carries the connections over the mesh.
func (s *server) standInForPeers(ctx context.Context) {
	listening := map[string]context.CancelFunc{}
	s.repair(ctx, "etcd's peers", time.Hour, func(ctx context.Context) error {
		view := s.keeper.View.Get()
		for id, stop := range listening {
			if _, member := view.Peer(id); !member {
				stop()
				delete(listening, id)
			}
		}
		for _, peer := range view.Servers(s.self.ID) {
			if listening[peer.ID] != nil {
				continue
			}
			listener, err := listenUnix(ctx, s.etcd.PeerSocket(peer.ID))
			if err != nil {
				return err
			}
			listening[peer.ID] = func() { _ = listener.Close() }
			s.tasks.Go(func() {
				wire.Accept(ctx, listener, func(ctx context.Context, etcd net.Conn) { s.carry(ctx, etcd, peer.ID, typeEtcd) })
			})
		}
		return nil
	}, &s.keeper.View)
}

func (s *server) carry(ctx context.Context, etcd net.Conn, to, messageType string) {
	waiting, cancel := context.WithTimeout(ctx, peerTimeout)
	defer cancel()
	_, _ = s.mesh.Sessions.Await(waiting, func(open map[string][]*link.Session) bool { return open[to] != nil })
	session := s.mesh.Current()[to]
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
