package join

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"muster/internal/address"
	"muster/internal/finding"
	"muster/internal/latest"
	"muster/internal/link"
	"muster/internal/roster"
	"muster/internal/wire"
)

// Peering holds a session between this server and each other one, for etcd's
// traffic. It needs no quorum, since it is how a quorum comes about: servers
// know one another's keys from their views, which they keep on disk. Either end
// may open the session, so one of the two may be behind NAT.
type Peering struct {
	// Keeper supplies the view, and the endpoints to try.
	Keeper *Keeper
	// Requests is what the other servers may ask of this one.
	Requests wire.Router
	// Sessions holds the open ones, by server ID.
	Sessions latest.Value[map[string][]*link.Session]
}

// Current returns one session for each server that has any. Of two, the newer is the likelier to be alive.
func (m *Peering) Current() map[string]*link.Session {
	current := map[string]*link.Session{}
	for id, sessions := range m.Sessions.Get() {
		current[id] = sessions[len(sessions)-1]
	}
	return current
}

// Callers is Current, for a request that is put to all.
func (m *Peering) Callers() (callers []wire.Caller) {
	for _, session := range m.Current() {
		callers = append(callers, session)
	}
	return callers
}

// Reaches reports whether there is a session with the server, or it is this one.
func (m *Peering) Reaches(serverID string) bool {
	return m.Sessions.Get()[serverID] != nil || serverID == m.Keeper.self()
}

// Run dials the servers that have no session, until ctx ends.
func (m *Peering) Run(ctx context.Context) {
	k := m.Keeper
	(&roamer{
		// Servers are few, and a quorum must not wait.
		members:   func() int { return 1 },
		endpoints: k.otherEndpoints, greet: k.greet, use: m.dial, report: func(address.Endpoint, error) {},
		changes: func() []<-chan struct{} {
			return []<-chan struct{}{k.View.Changed(), k.Hints.Changed(), m.Sessions.Changed()}
		},
		satisfied: func() bool {
			return !slices.ContainsFunc(k.View.Get().Servers(""), func(server roster.Peer) bool { return !m.Reaches(server.ID) })
		},
		wanted: func(talk *conversation) bool {
			return m.isServer(k.View.Get(), talk.server.ServerID) && !m.Reaches(talk.server.ServerID)
		},
	}).run(ctx)
}

func (m *Peering) isServer(view View, id string) bool {
	peer, _ := view.Peer(id)
	return peer.Role == roster.Server
}

func (m *Peering) dial(ctx context.Context, talk *conversation) error {
	if err := talk.ask(ctx, typePeer, peerRequest{m.Keeper.View.Get().Cluster.Generation.ID}, nil); err != nil {
		return err
	}
	_ = talk.SetDeadline(time.Time{})
	session, err := link.NodeSession(talk.server)
	if err == nil {
		m.hold(ctx, talk.server.ServerID, session)
	}
	return err
}

// accept is the other end of dial. Its refusals are not attempts to join, and are kept out of that record.
func (m *Peering) accept(ctx context.Context, c *caller, message wire.Message) error {
	var request peerRequest
	if err := message.Decode(&request); err != nil {
		return err
	}
	view, id := m.Keeper.View.Get(), c.key.MemberID()
	if peer, _ := view.Peer(id); !m.isServer(view, id) || !slices.Equal(peer.Key, c.key) {
		return c.Refuse(finding.New(finding.NotAllowed, "this server does not know that key as another server's"))
	}
	// etcd keeps its own cluster ID through a recovery, so only this keeps two histories apart.
	if request.Generation != view.Cluster.Generation.ID {
		return c.Refuse(finding.New(finding.StateOtherCluster, "the two servers are of different generations of the cluster"))
	}
	c.authenticate()
	if err := c.Send(wire.TypeOK, nil); err != nil {
		return err
	}
	_ = c.SetDeadline(time.Time{})
	session, err := link.ServerSession(c.Conn.Conn)
	if err == nil {
		m.hold(ctx, id, session)
	}
	return err
}

// hold serves a session until it ends, or its server leaves the view.
func (m *Peering) hold(ctx context.Context, id string, session *link.Session) {
	change := func(edit func([]*link.Session) []*link.Session) {
		m.Sessions.Update(func(old map[string][]*link.Session) map[string][]*link.Session {
			sessions := map[string][]*link.Session{}
			maps.Copy(sessions, old)
			if sessions[id] = edit(slices.Clone(old[id])); len(sessions[id]) == 0 {
				delete(sessions, id)
			}
			return sessions
		})
	}
	change(func(open []*link.Session) []*link.Session { return append(open, session) })
	ctx, cancel := context.WithCancel(ctx)
	var serving sync.WaitGroup
	serving.Go(func() { m.Requests.Serve(ctx, session) })
	serving.Go(func() {
		defer cancel()
		session.AbortWhenSilent(func() (bool, time.Duration) { return true, 0 })
	})
	_, _ = m.Keeper.View.Await(ctx, func(view View) bool { return !m.isServer(view, id) })
	change(func(open []*link.Session) []*link.Session {
		return slices.DeleteFunc(open, func(other *link.Session) bool { return other == session })
	})
	session.Abort()
	serving.Wait()
}
