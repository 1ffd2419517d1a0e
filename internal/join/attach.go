package join

import (
	"cmp"
	"context"
	"time"

	"golang.org/x/net/netutil"

	"muster/internal/clock"
	"muster/internal/finding"
	"muster/internal/link"
	"muster/internal/roster"
	"muster/internal/wire"
)

// maxRequests bounds the requests that one member has open at a time.
const maxRequests = 32

// identifyKey authenticates the caller as a member.
func (s *Server) identifyKey(ctx context.Context, c *caller) (member *roster.Member, err error) {
	err = s.lookUp(ctx, c, func(state *roster.State) error {
		if known := state.Members[c.key.MemberID()]; known != nil {
			c.attempt.Name, c.attempt.Role = known.Name, known.Role
		}
		member, err = state.Identify(c.key)
		return err
	})
	if err == nil {
		c.authenticate()
	}
	return member, err
}

// serveAttach turns the connection into the member's session. A wrong clock is
// no reason to refuse it: a node that has joined stays joined, and reports the skew itself.
func (s *Server) serveAttach(ctx context.Context, c *caller, message wire.Message) error {
	var request attachRequest
	if err := message.Decode(&request); err != nil {
		return err
	}
	member, err := s.identifyKey(ctx, c)
	if finding.Is(err, finding.NodeUnknown) && request.Claim != nil {
		return cmp.Or(s.noteStraggler(c, request), err)
	}
	if err != nil {
		return err
	}
	if err := checkMachine(request.Machine); err != nil {
		return err
	}
	claim, err := s.Presence.claim(member.ID, member.Name, clip(request.Instance), c.source)
	if err != nil {
		return err
	}
	if err := s.admit(ctx, c, member, request.Machine); err != nil {
		s.Presence.release(member.ID, claim)
		s.Presence.SetFindings(member.ID, []*finding.Finding{finding.From(err).With("node", "%s", member.Name).SeenBy(s.Name)})
		return err
	}
	_ = c.Send(wire.TypeOK, nil)
	_ = c.SetDeadline(time.Time{})
	session, err := link.ServerSession(c.Conn.Conn)
	if err != nil {
		s.Presence.release(member.ID, claim)
		return nil
	}
	defer s.Presence.release(member.ID, s.Presence.establish(member.ID, claim, session))
	s.serveSession(ctx, member, session)
	return nil
}

func (s *Server) admit(ctx context.Context, c *caller, member *roster.Member, machine roster.Machine) error {
	if err := s.skew(member.Role, machine.Kubernetes); err != nil {
		return err
	}
	if s.Roster.Latest.Get().AttachedAs(member.ID, machine) {
		// With nothing to write, a node can attach to a server that has lost its quorum.
		return nil
	}
	err := s.update(ctx, c, func(state *roster.State) error {
		_, err := state.Attach(c.key, machine, clock.Now(), s.Presence)
		return err
	})
	if err == nil && member.Phase == roster.Reserved {
		s.Attempts.record(c.attempt.ended(Joined, nil), true)
	}
	return err
}

// serveSession returns when the session ends. Removing the member, or changing its role, ends it and every tunnel in it.
func (s *Server) serveSession(ctx context.Context, member *roster.Member, session *link.Session) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer s.feed.subscribe(s.Roster, member.ID, member.Role, cancel)()
	requests := s.Requests(member.ID)
	requests[typeWatch] = s.serveWatch
	requests.Serve(ctx, netutil.LimitListener(session, maxRequests))
}

// serveLeave removes the caller or makes it an agent, unless it is a copy of a machine that is running.
func (s *Server) serveLeave(ctx context.Context, c *caller, message wire.Message) error {
	var request leaveRequest
	if err := message.Decode(&request); err != nil {
		return err
	}
	member, err := s.identifyKey(ctx, c)
	if err != nil {
		return err
	}
	if err := s.Presence.checkClone(member.ID, member.Name, clip(request.Instance)); err != nil {
		return err
	}
	if member.Voter && member.Leaving == "" && s.Presence.Recount != nil {
		s.Presence.Recount(ctx)
	}
	var reply any
	if err := s.update(ctx, c, func(state *roster.State) error {
		if message.Type == typeLeave {
			return state.Remove(member.ID, roster.Left, clock.Now(), s.Presence)
		}
		member, err := state.Identify(c.key)
		if err == nil {
			err = state.Demote(member, clock.Now(), s.Presence)
			reply = demoteReply{state.Members[member.ID].Role}
		}
		return err
	}); err != nil {
		return err
	}
	return c.Send(wire.TypeOK, reply)
}
