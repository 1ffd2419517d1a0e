package node

import (
	"context"
	"fmt"
	"net/netip"
	"time"

	"muster/internal/clock"
	"muster/internal/finding"
	"muster/internal/join"
	"muster/internal/latest"
	"muster/internal/pki"
	"muster/internal/roster"
	"muster/internal/state"
)

const (
	joinRetry = time.Second
	// secretRetry is longer, since each try of a shared secret is a guess that the server counts.
	secretRetry = 3 * time.Second
)

// establish returns the node's identity, founding or joining a cluster if it has none yet.
// The plan is updated if the settings were read again meanwhile.
func (n *node) establish(ctx context.Context, p *plan) (state.Identity, error) {
	membership := p.identity.Membership
	switch {
	case membership == nil && p.mayFound() && !p.client().AnyCluster(ctx, p.config.Servers):
		if ctx.Err() != nil {
			return p.identity, context.Cause(ctx)
		}
		return n.found(p)
	case membership == nil && p.checkToken() != nil:
		return p.identity, p.checkToken()
	case membership == nil || p.canResume():
		return n.enrol(ctx, p)
	}
	// An unconfirmed join with no token at hand is confirmed by attaching.
	n.progress(fmt.Sprintf("starting %s, %s of cluster %s", membership.Self.Name, membership.Self.Role.WithArticle(), membership.Cluster.ID))
	return p.identity, nil
}

// canResume reports whether a join that was cut short can be made again with the token at hand.
func (p *plan) canResume() bool {
	membership, generated := p.identity.Membership, p.token.Generated
	return !membership.Confirmed && membership.Founder == nil && p.checkToken() == nil &&
		(generated == nil || generated.Cluster.ClusterID == membership.Cluster.ID)
}

// founder returns the settings of the cluster that this machine would create, and its own record in it.
func (p *plan) founder() (roster.Settings, roster.Member, error) {
	application, err := p.apply(netip.Addr{})
	if err != nil {
		return roster.Settings{}, roster.Member{}, err
	}
	if len(application.Addresses) == 0 {
		return roster.Settings{}, roster.Member{}, finding.New(finding.AddressFamilyMissing, "this machine has no network address").
			WithFix("bring up an interface with an address that other nodes could reach")
	}
	settings := p.givenSettings()
	settings.ClusterDomain, settings.NameReuse = p.config.ClusterDomain, p.config.NameReuse
	families := application.Addresses
	if len(p.config.NodeIPs) > 0 {
		families = p.config.NodeIPs
	}
	if settings, err = settings.Complete(families); err != nil {
		return settings, roster.Member{}, err
	}
	application.Addresses, err = settings.Fit(application.Addresses, application.Networks)
	member := roster.NewMember(p.identity.Key.PublicDER(), application, clock.Now())
	member.PodCIDRs = settings.Block(0)
	return settings, *member, err
}

func (n *node) found(p *plan) (state.Identity, error) {
	settings, founder, err := p.founder()
	if err != nil {
		return state.Identity{}, err
	}
	cluster := roster.Cluster{Format: roster.Format, ID: pki.NewID(), Generation: roster.Generation{ID: pki.NewID()}, Founded: founder.Joined, Settings: settings}
	keyring := pki.NewKeyring(cluster.ID, cluster.Founded)
	identity := state.Identity{Key: p.identity.Key, Membership: &state.Membership{
		Cluster: cluster, Self: founder.Peer, Authorities: pki.BundlesOf(keyring.Signers[pki.FirstID]), Founder: &founder, Seeds: p.config.Servers, Remembered: p.local,
	}}
	if err := p.paths.Stage(identity, keyring); err != nil {
		return identity, err
	}
	if err := p.paths.Adopt(clock.Now()); err != nil {
		return identity, err
	}
	n.progress("created cluster " + cluster.ID)
	return identity, nil
}

// enrol keeps trying to join, and says why it cannot whenever the reason changes.
func (n *node) enrol(ctx context.Context, p *plan) (state.Identity, error) {
	// The key is saved first, so that a join that is cut short can be resumed.
	if err := state.WriteFile(p.paths.Key(), p.identity.Key.PEM()); err != nil {
		return p.identity, err
	}
	n.log.Info(fmt.Sprintf("joining %v as %s", p.endpoints(), p.wantedName()))
	for {
		membership, err := p.enrolOnce(ctx, p.paths.SaveMembership)
		if ctx.Err() != nil {
			return p.identity, context.Cause(ctx)
		}
		n.board.Set("join", err)
		if err == nil {
			n.progress(fmt.Sprintf("joined cluster %s as %s", membership.Cluster.ID, membership.Self.Name))
			return state.Identity{Key: p.identity.Key, Membership: membership}, nil
		}
		pause := joinRetry
		if p.token.Shared != "" && finding.Is(err, finding.TokenUnknown, finding.RateLimited) {
			pause = secretRetry
		}
		paused := time.Now()
		hints := join.NewestFirst(p.hintsForToken(ctx, err), p.hints)
		if !latest.Sleep(ctx, pause-time.Since(paused)) {
			return p.identity, context.Cause(ctx)
		}
		*p = *n.reread(ctx, p)
		p.hints = hints
	}
}

// reread returns the plan that the settings give now, if they are sound and still ask to join.
func (n *node) reread(ctx context.Context, old *plan) *plan {
	cfg, err := n.options.Config()
	if err != nil || cfg.DataDir != old.config.DataDir {
		return old
	}
	fresh, err := newPlan(ctx, cfg, old.role, old.identity)
	if err != nil || fresh.check() != nil || fresh.checkToken() != nil {
		return old
	}
	return fresh
}

// enrolOnce makes one attempt. save is called before the join is confirmed, and after.
func (p *plan) enrolOnce(ctx context.Context, save func(*state.Membership) error) (*state.Membership, error) {
	var membership *state.Membership
	var only *join.Trust
	if p.joined() {
		only = new(trust(p.paths, p.identity.Membership))
	}
	_, err := p.client().Enrol(ctx, join.Enrolment{
		Endpoints: p.endpoints(), Token: p.token, Trust: only, Apply: p.apply,
		Save: func(welcome join.Welcome) error {
			membership = &state.Membership{
				Cluster: welcome.Cluster, Self: welcome.Self, Authorities: welcome.Authorities,
				Seeds: p.endpoints(), Remembered: p.local, Joining: p.role == roster.Server, Inheriting: p.role == roster.Server,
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
