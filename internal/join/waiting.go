package join

import (
	"context"
	"time"

	"muster/internal/finding"
	"muster/internal/roster"
	"muster/internal/wire"
)

const (
	// rosterWait is how long a caller is kept waiting for an etcd that says nothing. It is
	// shorter than the conversation, so that the refusal still arrives.
	rosterWait = 7 * time.Second
	// waitNotice is the time between two "wait" messages.
	waitNotice = 2 * time.Second
)

// opened returns the roster as this server last saw it, waiting for a server that is still starting.
func (s *Server) opened(ctx context.Context) (*roster.State, error) {
	ctx, cancel := context.WithTimeout(ctx, rosterWait)
	defer cancel()
	state, err := s.Roster.Latest.Await(ctx, func(state *roster.State) bool {
		// Restored data holds the roster of the old generation, until the server has changed that.
		return state != nil && state.Cluster != nil && state.Cluster.Generation.ID == s.Cluster.Generation.ID
	})
	if err != nil {
		return nil, finding.New(finding.QuorumLost, "the server has not been able to read its roster from etcd since it started")
	}
	return state, nil
}

// patiently runs a step that needs etcd. A caller who can wait is kept waiting for as long
// as the queue moves, since a refusal would only bring it back with another handshake.
func (s *Server) patiently(ctx context.Context, c *caller, step func(context.Context) error) error {
	ctx, giveUp := context.WithCancel(ctx)
	defer giveUp()
	began, outcome := time.Now(), make(chan error, 1)
	go func() { outcome <- step(ctx) }()
	notices, limit := time.NewTicker(waitNotice), time.NewTimer(rosterWait)
	defer notices.Stop()
	defer limit.Stop()
	for waits := 0; ; {
		select {
		case err := <-outcome:
			return err
		case <-limit.C:
			if c.hello.Patient && s.Roster.Answering(began) {
				limit.Reset(waitNotice)
				continue
			}
		case <-notices.C:
			if !c.hello.Patient {
				continue
			}
			_ = c.SetDeadline(time.Now().Add(conversationTimeout))
			if waits++; waits <= wire.MostWaits && c.Send(wire.TypeWait, nil) == nil {
				continue
			}
		}
		giveUp()
		return <-outcome
	}
}

func (s *Server) update(ctx context.Context, c *caller, change func(*roster.State) error) error {
	return s.patiently(ctx, c, func(ctx context.Context) error { return s.Roster.Update(ctx, change) })
}

// lookUp runs a read of the roster. A miss in this server's copy is checked
// against etcd, in case the record is only a moment old.
func (s *Server) lookUp(ctx context.Context, c *caller, read func(*roster.State) error) error {
	state, err := s.opened(ctx)
	if err != nil || read(state) == nil {
		return err
	}
	if err := s.patiently(ctx, c, func(ctx context.Context) (err error) {
		state, err = s.Roster.Current(ctx)
		return err
	}); err != nil {
		return err
	}
	return read(state)
}
