package offline

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"muster/internal/address"
	"muster/internal/api"
	"muster/internal/config"
	"muster/internal/finding"
	"muster/internal/host"
	"muster/internal/identity"
	"muster/internal/join"
	"muster/internal/latest"
	"muster/internal/loop"
	"muster/internal/plan"
	"muster/internal/roster"
	"muster/internal/state"
	"muster/internal/version"
)

// HasOtherRole reports whether this machine is a member that its own disk, or the roster, does not have in that role.
func HasOtherRole(cfg *config.Config, role roster.Role) bool {
	paths := state.NewPaths(cfg.DataDir)
	membership, _ := paths.LoadMembership()
	return membership != nil && (membership.Self.Role != role || roleOnRoster(paths, membership) != role)
}

// roleOnRoster is as the node last heard it.
func roleOnRoster(paths state.Paths, membership *state.Membership) roster.Role {
	self, _ := identity.SavedView(paths, membership).Peer(membership.Self.ID)
	return cmp.Or(self.Role, membership.Self.Role)
}

// ChangeRole makes this member a server or an agent, and leaves it stopped. It keeps its key, its Node and its pods. The
// roster changes first, so running it again finishes one that was cut short. The Departure is nil unless it was a server.
func ChangeRole(ctx context.Context, cfg *config.Config, role roster.Role, confirm func(name string) error) (*Departure, error) {
	was, err := plan.OfMember(cfg, "change a node's role")
	if err != nil {
		return nil, err
	}
	old := was.Identity.Membership
	if old.Removed != nil {
		return nil, old.Removed
	}
	p, err := plan.New(ctx, cfg, role, state.Identity{Key: was.Identity.Key, Membership: new(inRole(*old, role, cfg))})
	if err != nil {
		return nil, err
	}
	if err := cmp.Or(p.Check(), p.CheckBackups(), checkRoleChange(p, old)); err != nil {
		return nil, err
	}
	if err := confirm(old.Self.Name); err != nil {
		return nil, err
	}
	var departure *Departure
	if role == roster.Agent {
		departure = departureOf(was)
		departure.handOver(ctx)
		err = demote(ctx, was)
	} else if roleOnRoster(p.Paths, old) != role {
		err = promote(ctx, p)
	}
	if err != nil {
		return nil, err
	}
	return departure, settleRole(ctx, p, departure)
}

func checkRoleChange(p *plan.Plan, old *state.Membership) error {
	switch {
	case p.Role == roster.Agent && len(identity.SavedView(p.Paths, old).Servers(old.Self.ID)) == 0:
		return roster.OnlyServer(old.Self.Name)
	case p.Role == roster.Agent:
		return nil
	case !p.Token.Given() && roleOnRoster(p.Paths, old) != p.Role:
		_, malformed := plan.ParseToken(p.Config)
		return cmp.Or(malformed, error(finding.New(finding.ConfigInvalid, "%q is an agent, and needs a server token to become a server", old.Self.Name).
			WithFix("%s", roster.HowToBecome(p.Role))))
	case old.Self.Role == roster.Agent:
		return host.CheckPort(p.DoorAddress()).OrNil()
	}
	return nil
}

// inRole returns the membership with nothing left in it of the other role.
func inRole(m state.Membership, role roster.Role, cfg *config.Config) state.Membership {
	if m.Self.Role == role {
		return m
	}
	isServer := role == roster.Server
	m.Self.Role, m.Self.Voter, m.Self.Port, m.Self.NoEtcd, m.Self.NoAPI = role, false, 0, cfg.DisableEtcd, cfg.DisableAPIServer
	// It has no data of a build before this one.
	m.Self.Muster, m.Self.Kubernetes, m.Proven, m.BackedUpFor = version.Muster, version.Kubernetes, state.Build{}, ""
	m.Joining, m.Inheriting, m.Remembered.BindAddress = isServer, isServer, cfg.BindAddress
	if m.Servers = slices.DeleteFunc(slices.Clone(m.Servers), func(server roster.Peer) bool { return server.ID == m.Self.ID }); isServer {
		m.Servers = append(m.Servers, m.Self)
	}
	return m
}

func promote(ctx context.Context, p *plan.Plan) error {
	membership := p.Identity.Membership
	_, err := p.Client().Enrol(ctx, join.Enrolment{
		Endpoints: address.Distinct(p.Endpoints(), identity.KnownServers(p.Paths, membership)), Token: p.Token, Trust: new(identity.Trust(p.Paths, membership)),
		Apply: p.Apply, Promote: true,
		Save: func(welcome join.Welcome) error {
			if welcome.Self.Role != roster.Server {
				return finding.New(finding.VersionSkew, "the server that answered is too old to change a member's role").WithFix("upgrade all servers first")
			}
			return nil
		},
	})
	return err
}

func demote(ctx context.Context, p *plan.Plan) error {
	membership := p.Identity.Membership
	instance, err := ownInstance(ctx, p.Paths)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, api.Timeout)
	defer cancel()
	for accepted := false; ; accepted = true {
		role, err := p.Client().Demote(ctx, identity.KnownServers(p.Paths, membership), identity.Trust(p.Paths, membership), instance)
		switch {
		case role == roster.Agent:
			return nil
		// The others may be busy electing meanwhile.
		case err != nil && (!accepted || finding.Is(err, finding.QuorumAtRisk, finding.NodeRemoved)):
			return err
		case !latest.Sleep(ctx, 4*loop.PollInterval):
			return errStillInEtcd
		}
	}
}

// settleRole makes the disk agree with the roster. The membership comes last, since it is what shows that there is work left.
func settleRole(ctx context.Context, p *plan.Plan, departure *Departure) error {
	lock, err := stopAndLock(ctx, p.Paths)
	if err != nil {
		return err
	}
	defer lock.Release()
	// The node may have changed it until it stopped.
	membership, err := p.Paths.LoadMembership()
	if err != nil {
		return err
	}
	if departure != nil {
		defer departure.farewell(ctx)
		if err := cmp.Or(departure.finish(ctx), removeServerFiles(p)); err != nil {
			return err
		}
	}
	return p.Paths.SaveMembership(new(inRole(*membership, p.Role, p.Config)))
}

// removeServerFiles takes the node's own certificates too, which it asks for again.
func removeServerFiles(p *plan.Plan) (err error) {
	doomed := []string{p.Paths.Etcd(), p.Paths.PKI(), p.Paths.Certs(), p.Paths.Departed(), p.Paths.Scratch(), p.Paths.InRun("keys")}
	for _, path := range append([]string{state.AdminKubeconfig}, p.Identity.Membership.Remembered.Given.All("write-kubeconfig")...) {
		if isOwnKubeconfig(p.Paths, path) {
			doomed = append(doomed, path)
		}
	}
	for _, path := range doomed {
		_, removeErr := remove(path)
		err = errors.Join(err, removeErr)
	}
	return err
}
