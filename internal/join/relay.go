package join

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	"muster/contract"
	"muster/internal/address"
	"muster/internal/finding"
	"muster/internal/latest"
	"muster/internal/link"
	"muster/internal/roster"
	"muster/internal/wire"
)

type relayRequest struct {
	Instance string `json:"instance"`
}

type relayReply struct {
	// From is where the connection comes from.
	From  netip.Addr    `json:"from"`
	Pulse time.Duration `json:"pulse"`
}

// Relay is a server's. Like the peering it goes by the view, and so needs no quorum.
type Relay struct {
	View latest.View[View]

	hub link.Relay
}

// Run cuts off those who are no longer members, until ctx ends.
func (r *Relay) Run(ctx context.Context) {
	for again := true; again; {
		changed, members := r.View.Changed(), map[contract.MemberID]bool{}
		for _, peer := range r.View.Get().Peers {
			members[contract.IDOf(peer.ID)] = true
		}
		r.hub.Keep(members)
		// The limit is for one who was let in at the very moment of its removal.
		again = latest.Sleep(ctx, roster.Pace(len(members))) && latest.Sleep(ctx, time.Minute, changed)
	}
}

// serveRelay keeps its refusals out of the record of attempts to join.
func (s *Server) serveRelay(ctx context.Context, c *caller, message wire.Message) error {
	var request relayRequest
	if err := message.Decode(&request); err != nil {
		return err
	}
	view := s.Relay.View.Get()
	peer, _ := view.Peer(c.key.MemberID())
	if !slices.Equal(peer.Key, c.key) {
		return c.Refuse(finding.New(finding.NotAllowed, "this server does not know that key as a member's"))
	}
	c.authenticate()
	if err := s.Presence.checkClone(peer.ID, peer.Name, clip(request.Instance)); err != nil {
		return c.Refuse(err)
	}
	reply := relayReply{c.source, link.RelayPulse(len(view.Peers))}
	if err := c.Send(wire.TypeOK, reply); err != nil {
		return err
	}
	s.Relay.hub.Serve(ctx, contract.IDOf(peer.ID), c.Conn.Conn, reply.Pulse)
	return nil
}

// narrowMSS fits a path of 1,280 bytes in either family.
const narrowMSS = 1220

// Relays holds a connection to each server's relay. They are apart from the sessions, so pods' packets never queue before a request.
type Relays struct {
	Keeper *Keeper
	// Plug returns a connection to the mesh's process, which has been told of the relay.
	Plug func(context.Context, contract.MeshRelay) (net.Conn, error)

	held latest.Value[[]string]
	// narrow is set once a connection has ended, as it would on a path that has begun to lose large packets in silence.
	narrow atomic.Bool
}

// Run returns when ctx ends.
func (r *Relays) Run(ctx context.Context) {
	k := r.Keeper
	(&roamer{
		endpoints: k.endpoints, greet: r.greet, use: r.use, report: func(address.Endpoint, error) {}, members: k.members,
		changes: func() []<-chan struct{} {
			return []<-chan struct{}{k.View.Changed(), k.Hints.Changed(), k.Own.Changed(), r.held.Changed()}
		},
		satisfied: func() bool {
			return !slices.ContainsFunc(k.View.Get().Servers(""), func(server roster.Peer) bool { return server.Mesh && !slices.Contains(r.held.Get(), server.ID) })
		},
		wanted: func(talk *conversation) bool {
			server, _ := k.View.Get().Peer(talk.server.ServerID)
			return server.Mesh && (server.ID != k.self() || talk.server.Endpoint == k.Own.Get())
		},
	}).run(ctx)
}

func (r *Relays) greet(ctx context.Context, endpoint address.Endpoint) (*conversation, error) {
	client := r.Keeper.clientFor(endpoint)
	if r.narrow.Load() && endpoint != r.Keeper.Own.Get() {
		client.Dialer.MSS = narrowMSS
	}
	talk, err := client.greet(ctx, endpoint, &r.Keeper.Trust)
	if err == nil && talk.hello.Generation.ID != r.Keeper.View.Get().Cluster.Generation.ID {
		talk.close()
		return nil, finding.New(finding.StateOtherCluster, "the server is of another generation of the cluster")
	}
	// The handshake has large packets too.
	if finding.Is(err, finding.MTUBlackhole) {
		r.narrow.Store(true)
	}
	return talk, err
}

func (r *Relays) use(ctx context.Context, talk *conversation) error {
	var reply relayReply
	if err := talk.ask(ctx, typeRelay, relayRequest{r.Keeper.Instance}, &reply); err != nil {
		return err
	}
	_ = talk.SetDeadline(time.Time{})
	id := talk.server.ServerID
	mesh, err := r.Plug(ctx, contract.MeshRelay{Server: contract.IDOf(id), At: link.AddrOf(talk.server.RemoteAddr()), From: reply.From, Pulse: max(reply.Pulse, time.Second)})
	if err != nil {
		return err
	}
	r.held.Update(func(held []string) []string { return append(slices.Clone(held), id) })
	defer r.held.Update(func(held []string) []string {
		return slices.DeleteFunc(slices.Clone(held), func(other string) bool { return other == id })
	})
	link.Couple(ctx, talk.server.Conn, mesh)
	r.narrow.Store(true)
	return nil
}
