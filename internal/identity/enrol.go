// Package identity is who this machine is in its cluster, and how it stays that: founding or joining,
// acting on what the servers say about it, and following a new address or a new generation.
package identity

import (
	"context"
	"fmt"
	"time"

	"muster/internal/address"
	"muster/internal/clock"
	"muster/internal/config"
	"muster/internal/discovery"
	"muster/internal/finding"
	"muster/internal/host"
	"muster/internal/join"
	"muster/internal/latest"
	"muster/internal/loop"
	"muster/internal/pki"
	"muster/internal/plan"
	"muster/internal/roster"
	"muster/internal/state"
)

const (
	joinRetry = time.Second
	// secretRetry is longer, since each try of a shared secret is a guess that the server counts.
	secretRetry = 3 * time.Second
)

// Enrolment gives a machine its identity.
type Enrolment struct {
	Env *loop.Env
	// Reload reads the settings again, so that a corrected token takes effect while the join is refused.
	Reload func() (*config.Config, error)
}

// Establish founds or joins a cluster, unless the machine has one. The plan that it returns has a membership.
func (e *Enrolment) Establish(ctx context.Context, p *plan.Plan) (*plan.Plan, error) {
	membership := p.Identity.Membership
	switch {
	case membership == nil && p.MayFound() && !p.Client().AnyCluster(ctx, p.Config.Servers):
		if ctx.Err() != nil {
			return nil, context.Cause(ctx)
		}
		identity, err := e.found(p)
		return p.As(identity), err
	case membership == nil && p.CheckToken() != nil:
		return nil, p.CheckToken()
	case membership == nil || p.CanResume():
		return e.enrol(ctx, p)
	}
	// An unconfirmed join with no token at hand is confirmed by attaching.
	e.Env.Progress(fmt.Sprintf("starting %s, %s of cluster %s", membership.Self.Name, membership.Self.Role.WithArticle(), membership.Cluster.ID))
	return p, nil
}

func (e *Enrolment) found(p *plan.Plan) (state.Identity, error) {
	settings, founder, err := p.Founder()
	if err != nil {
		return state.Identity{}, err
	}
	cluster := roster.Cluster{Format: roster.Format, ID: pki.NewID(), Generation: roster.Generation{ID: pki.NewID()}, Founded: founder.Joined, Settings: settings}
	keyring := pki.NewKeyring(cluster.ID, cluster.Founded)
	identity := state.Identity{Key: p.Identity.Key, Membership: &state.Membership{
		Cluster: cluster, Self: founder.Peer, Authorities: pki.BundlesOf(keyring.Signers[pki.FirstID]), Founder: &founder, Seeds: p.Config.Servers, Remembered: p.Local,
	}}
	if err := p.Paths.Stage(identity, keyring); err != nil {
		return identity, err
	}
	if err := p.Paths.Adopt(clock.Now()); err != nil {
		return identity, err
	}
	e.Env.Progress("created cluster " + cluster.ID)
	return identity, nil
}

// enrol keeps trying to join, and says why it cannot whenever the reason changes.
func (e *Enrolment) enrol(ctx context.Context, p *plan.Plan) (*plan.Plan, error) {
	// The key is saved first, so that a join that is cut short can be resumed.
	if err := state.WriteFile(p.Paths.Key(), p.Identity.Key.PEM()); err != nil {
		return nil, err
	}
	e.Env.Log.Info(fmt.Sprintf("joining %v as %s", p.Endpoints(), p.WantedName()))
	for {
		membership, err := EnrolOnce(ctx, p, p.Paths.SaveMembership)
		if ctx.Err() != nil {
			return nil, context.Cause(ctx)
		}
		e.Env.Board.Set("join", err)
		if err == nil {
			e.Env.Progress(fmt.Sprintf("joined cluster %s as %s", membership.Cluster.ID, membership.Self.Name))
			return p.As(state.Identity{Key: p.Identity.Key, Membership: membership}), nil
		}
		pause := joinRetry
		if p.Token.Shared != "" && finding.Is(err, finding.TokenUnknown, finding.RateLimited) {
			pause = secretRetry
		}
		paused := time.Now()
		hints := join.NewestFirst(hintsForToken(ctx, p, err), p.Hints)
		if !latest.Sleep(ctx, pause-time.Since(paused)) {
			return nil, context.Cause(ctx)
		}
		p = e.reread(ctx, p)
		p.Hints = hints
	}
}

// reread returns the plan that the settings give now, if they are sound and still ask to join.
func (e *Enrolment) reread(ctx context.Context, old *plan.Plan) *plan.Plan {
	cfg, err := e.Reload()
	if err != nil || cfg.DataDir != old.Config.DataDir {
		return new(*old)
	}
	fresh, err := plan.New(ctx, cfg, old.Role, old.Identity)
	if err != nil || fresh.Check() != nil || fresh.CheckToken() != nil {
		return new(*old)
	}
	return fresh
}

// EnrolOnce makes one attempt. save is called before the join is confirmed, and after.
func EnrolOnce(ctx context.Context, p *plan.Plan, save func(*state.Membership) error) (*state.Membership, error) {
	var membership *state.Membership
	var only *join.Trust
	if p.Joined() {
		only = new(Trust(p.Paths, p.Identity.Membership))
	}
	_, err := p.Client().Enrol(ctx, join.Enrolment{
		Endpoints: p.Endpoints(), Token: p.Token, Trust: only, Apply: p.Apply,
		Save: func(welcome join.Welcome) error {
			membership = &state.Membership{
				Cluster: welcome.Cluster, Self: welcome.Self, Authorities: welcome.Authorities,
				Seeds: p.Endpoints(), Remembered: p.Local, Joining: p.Role == roster.Server, Inheriting: p.Role == roster.Server,
			}
			if err := membership.Check(); err != nil {
				return finding.New(finding.ProtocolError, "the server's welcome cannot be used: %v", err)
			}
			return save(membership)
		},
	})
	if err != nil {
		return nil, err
	}
	membership.Confirmed = true
	return membership, save(membership)
}

// hintsForToken looks on the LAN for the cluster of a token whose own addresses
// lead nowhere, as when it is older than today's servers. The token's pin still
// decides who is trusted.
func hintsForToken(ctx context.Context, p *plan.Plan, failure error) []address.Endpoint {
	generated := p.Token.Generated
	if generated == nil || len(p.Config.Servers) > 0 || !p.Local.UsesLAN() ||
		!finding.Is(failure, finding.NoRoute, finding.PortFiltered, finding.ConnectionRefused) {
		return nil
	}
	return discovery.Find(ctx, generated.Cluster.ClusterID, nil, host.InterfaceNames())
}
