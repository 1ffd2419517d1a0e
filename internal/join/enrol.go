package join

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"sync"

	"muster/internal/clock"
	"muster/internal/finding"
	"muster/internal/pake"
	"muster/internal/roster"
	"muster/internal/wire"
)

// serveJoin runs the transaction: check, reserve, issue, confirm.
func (s *Server) serveJoin(ctx context.Context, c *caller, message wire.Message, clockErr error) error {
	misfit := func(role roster.Role) error { return cmp.Or(clockErr, s.skew(role, c.hello.Kubernetes)) }
	var request enrolRequest
	var err error
	if message.Type == typeEnrol {
		err = message.Decode(&request)
	} else if err = s.serveProof(ctx, c, message, misfit); err == nil {
		err = notTheCallersWords(c.Expect(typeEnrol, &request))
	}
	if err != nil {
		return err
	}
	application := request.Application
	c.attempt.Name, c.attempt.Role, c.attempt.DryRun = application.Name, application.Role, request.DryRun
	if err := misfit(application.Role); err != nil {
		return err
	}
	if err := checkApplication(application); err != nil {
		return err
	}
	if err := s.identifyToken(ctx, c, request); err != nil {
		return err
	}

	// The join ends here before the caller hears that it has, so that nothing which the caller does next comes first.
	end := sync.OnceFunc(s.Presence.beginJoin(c.key.MemberID()))
	defer end()
	welcome, err := s.reserve(ctx, c, request)
	if err != nil {
		return err
	}
	if request.DryRun {
		s.Attempts.record(c.attempt.ended(WouldJoin, nil), true)
		end()
		return c.Send(wire.TypeOK, Welcome{})
	}
	if err := cmp.Or(c.Send(wire.TypeOK, welcome), c.Expect(typeConfirm, nil)); err != nil {
		s.Attempts.record(c.attempt.ended(Unfinished, nil), true)
		return nil
	}
	if err := s.update(ctx, c, func(state *roster.State) error {
		_, err := state.Confirm(c.key, clock.Now(), s.Presence)
		return err
	}); err != nil {
		return err
	}
	s.Attempts.record(c.attempt.ended(Joined, nil), true)
	end()
	return c.Send(wire.TypeOK, nil)
}

// longestField bounds each free-text field that a node puts on the roster or into a finding.
const longestField = 80

// clip copies, so that keeping the result does not keep a large message.
func clip(text string) string { return strings.Clone(text[:min(len(text), longestField)]) }

func checkMachine(machine roster.Machine) error {
	if max(len(machine.Arch), len(machine.Muster), len(machine.Kubernetes), len(machine.WireGuardKey)) > longestField || max(len(machine.Addresses), len(machine.External)) > 2 {
		return finding.New(finding.ProtocolError, "the machine's description has more than 2 addresses, or a field over %d bytes", longestField)
	}
	return nil
}

func checkApplication(application roster.Application) error {
	if application.Role != roster.Agent && application.Role != roster.Server || len(application.Hardware) > longestField {
		return finding.New(finding.ProtocolError, "the application has an unknown role, or a hardware claim over %d bytes", longestField)
	}
	return checkMachine(application.Machine)
}

// identifyToken authenticates the caller by its token, or by a key that the roster has already.
func (s *Server) identifyToken(ctx context.Context, c *caller, request enrolRequest) error {
	err := s.lookUp(ctx, c, func(state *roster.State) error {
		c.attempt.Token = cmp.Or(c.sharedSecret, state.TokenID(request.Secret))
		if member := state.Members[c.key.MemberID()]; member != nil && member.Phase != roster.Reserved {
			_, err := state.Identify(c.key)
			return err
		}
		return state.CheckToken(c.attempt.Token, request.Application.Role, clock.Now())
	})
	if err == nil {
		c.authenticate()
	}
	return err
}

var errDryRun = errors.New("dry run")

func (s *Server) reserve(ctx context.Context, c *caller, request enrolRequest) (Welcome, error) {
	admit, unheard := (*roster.State).Reserve, false
	if request.Promote && request.Application.Role == roster.Server {
		admit = (*roster.State).Promote
	} else if holder := s.Roster.Latest.Get().Named(request.Application.Name, roster.Active); holder != nil {
		s.Presence.challenge(holder.ID, c.key.MemberID())
		unheard = s.Presence.awaits(s.Presence.Seen(holder.ID))
	}
	var welcome Welcome
	err := s.update(ctx, c, func(state *roster.State) error {
		member, err := admit(state, c.key, c.attempt.Token, request.Application, clock.Now(), s.Presence)
		if err != nil {
			return err
		}
		if request.DryRun {
			return errDryRun
		}
		welcome = Welcome{*state.Cluster, member.Peer, state.Cluster.Keys.Trusted(s.Authorities)}
		return nil
	})
	switch {
	case errors.Is(err, errDryRun):
		err = nil
	case unheard && finding.Is(err, finding.NameInUse):
		err = finding.New(finding.ServerBusy, "the server has just started, and does not know yet whether %q is running", request.Application.Name).
			WithFix("wait some seconds; the join is tried again by itself")
	}
	return welcome, err
}

// serveProof is the server's half of the exchange that proves a shared secret.
func (s *Server) serveProof(ctx context.Context, c *caller, message wire.Message, misfit func(roster.Role) error) error {
	var request proveRequest
	if err := message.Decode(&request); err != nil {
		return err
	}
	c.attempt.Name, c.attempt.Role = request.Name, request.Role
	if err := misfit(request.Role); err != nil {
		return err
	}
	state, err := s.opened(ctx)
	if err != nil {
		return err
	}
	// A response lets the caller test one guess whether or not it goes on, so it is paid for first.
	refund, allowed := s.failures.reserveGuess(c.source)
	if !allowed {
		return finding.New(finding.RateLimited, "too many wrong shared secrets have come from %s", c.source)
	}
	var reply proveReply
	var exchanges [len(sharedSecrets)]*pake.Server
	for i, id := range sharedSecrets {
		var verifier []byte
		if token := state.Tokens[id]; token != nil {
			verifier = token.Verifier
		}
		if exchanges[i], reply.Responses[i], err = pake.Respond(verifier, c.binding, request.Starts[i]); err != nil {
			return finding.New(finding.ProtocolError, "the start of the shared-secret exchange is not well formed")
		}
	}
	var proof proofRequest
	if err := cmp.Or(c.Send(wire.TypeOK, reply), notTheCallersWords(c.Expect(typeProof, &proof))); err != nil {
		return err
	}
	for i, exchange := range exchanges {
		if len(proof.Proofs[i]) > 0 && exchange.Finish(proof.Proofs[i]) == nil {
			refund()
			c.sharedSecret = sharedSecrets[i]
			return c.Send(wire.TypeOK, nil)
		}
	}
	return wrongSecret(request.Role)
}
