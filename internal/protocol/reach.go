package protocol

import (
	"context"
	"maps"
	"net"
	"net/netip"
	"slices"

	"muster/internal/finding"
	"muster/internal/join"
	"muster/internal/link"
	"muster/internal/loop"
	"muster/internal/roster"
	"muster/internal/wire"
)

// Reach is a server's way to every member, whichever server that is attached to.
type Reach struct {
	Presence *join.Presence
	Peering  *join.Peering
}

// Handle does this server's part for the others.
func (r *Reach) Handle(peering wire.Router) {
	Online.Offer(peering, func() MemberList { return MemberList{r.Presence.Attached()} })
	Sighting.Handle(peering, func(_ context.Context, request SightingRequest) (reply SightingReply, _ error) {
		reply.Source, reply.Seen = r.Presence.Sighting(request.ID, request.Except)
		return reply, nil
	})
	Heard.Offer(peering, r.Presence.Heard)
	peering[Relay] = r.relay
}

func (r *Reach) relay(ctx context.Context, stream wire.Conn, message wire.Message) error {
	var request relayRequest
	if err := message.Decode(&request); err != nil {
		return err
	}
	session := r.Presence.Session(request.ID)
	if session == nil {
		return finding.New(finding.NodeOffline, "the member is not attached to this server")
	}
	onward, err := session.Open()
	if err == nil {
		link.Splice(ctx, stream, onward)
	}
	return err
}

// SeenElsewhere asks the other servers for their sighting of a member.
func (r *Reach) SeenElsewhere(id, except string) (netip.Addr, bool) {
	for _, reply := range Sighting.AskAll(context.Background(), r.Peering.Callers(), SightingRequest{id, except}) {
		if reply.Seen {
			return reply.Source, true
		}
	}
	return netip.Addr{}, false
}

// HeardElsewhere asks the other servers whom they have heard lately.
func (r *Reach) HeardElsewhere(ctx context.Context) map[string]string {
	heard := map[string]string{}
	for _, reply := range Heard.AskAll(ctx, r.Peering.Callers(), wire.None{}) {
		maps.Copy(heard, reply)
	}
	return heard
}

// Online returns the IDs of the members that are attached to any server.
func (r *Reach) Online(ctx context.Context) []string {
	ids := r.Presence.Attached()
	for _, reply := range Online.AskAll(ctx, r.Peering.Callers(), wire.None{}) {
		ids = append(ids, reply.IDs...)
	}
	return slices.Compact(slices.Sorted(slices.Values(ids)))
}

var errNotAttached = loop.Symptom(finding.New(finding.ConnectionLost, "the member is attached to no server in reach"))

// OpenTo opens a stream to a member: on its own session, or else through a
// server that it is attached to, as when it can reach only one.
func (r *Reach) OpenTo(ctx context.Context, id string) (net.Conn, error) {
	if session := r.Presence.Session(id); session != nil {
		return session.Open()
	}
	for _, session := range r.Peering.Current() {
		ctx, cancel := context.WithTimeout(ctx, PeerTimeout)
		stream, err := session.Stream(ctx, Relay, relayRequest{id}, nil)
		cancel()
		if err == nil {
			return stream.Conn, nil
		}
	}
	return nil, errNotAttached
}

// Ask makes one request of a member.
func (r *Reach) Ask(ctx context.Context, id, messageType string, request, reply any) error {
	stream, err := r.OpenTo(ctx, id)
	if err != nil {
		return err
	}
	defer stream.Close()
	return wire.Conn{Conn: stream, Limit: wire.RequestLimit}.Call(ctx, messageType, request, reply)
}

// Offline is the finding for a member that no server has a session with.
func Offline(member *roster.Member, lastSeen string) *finding.Finding {
	return finding.New(finding.NodeOffline, "%q is not connected to any server", member.Name).
		With("address", "%s", member.Addresses[0]).With("last seen", "%s", lastSeen).
		WithFix("start Muster on it, and ask it for its status; if the machine is gone for good, run %s", finding.Command("muster", "node", "remove", member.Name))
}
