package offline

import (
	"cmp"
	"context"
	"os"
	"slices"
	"strings"
	"time"

	"muster/internal/address"
	"muster/internal/api"
	"muster/internal/config"
	"muster/internal/finding"
	"muster/internal/identity"
	"muster/internal/join"
	"muster/internal/latest"
	"muster/internal/pki"
	"muster/internal/plan"
	"muster/internal/roster"
	"muster/internal/state"
)

// Rejoined is the outcome of Rejoin.
type Rejoined struct {
	api.Member
	ClusterID string
	// Running is set if a running Muster has taken up the new identity.
	Running bool
}

// Rejoin enrols this machine with a new key. The old state is touched only once
// the cluster has accepted the new key, and is then set aside, not deleted.
// confirm is asked once the settings have been checked, and before anything is changed.
func Rejoin(ctx context.Context, cfg *config.Config, confirm func() error) (Rejoined, error) {
	t, err := takeOver(ctx, cfg, "enrol a node")
	if err != nil {
		return Rejoined{}, err
	}
	defer t.release()
	paths := t.paths
	// Damage is one of the reasons to be here, so an unreadable membership is as good as none.
	old, _ := paths.LoadMembership()
	p, err := planRejoin(ctx, cfg, old)
	if err != nil {
		return Rejoined{}, err
	}
	if err := confirm(); err != nil {
		return Rejoined{}, err
	}
	membership, err := enrolPatiently(ctx, p, func(membership *state.Membership) error {
		if old != nil {
			membership.FormerClusters = slices.Compact(append(old.FormerClusters, old.Cluster.ID))
		}
		return paths.Stage(state.Identity{Key: p.Identity.Key, Membership: membership}, pki.Keyring{})
	})
	if finding.Is(err, finding.NameInUse) && old != nil && old.Removed == nil && old.Self.Role != p.Role && old.Self.Name == p.WantedName() {
		return Rejoined{}, finding.From(err).WithFix("if that is this machine, and it is only to change its role, %s", roster.HowToBecome(p.Role))
	} else if err != nil {
		return Rejoined{}, err
	}
	rejoined := Rejoined{api.Describe(membership.Self, t.running), membership.Cluster.ID, t.running}
	return rejoined, t.adopt(ctx, func(status api.Status) bool { return status.Node.ID == membership.Self.ID })
}

// PodsHere names, as NAMESPACE/NAME, the pods that a member has run last. It goes by their logs, and so needs no server.
func PodsHere(cfg *config.Config) (names []string) {
	if membership, _ := state.NewPaths(cfg.DataDir).LoadMembership(); membership != nil && membership.Removed != nil {
		return nil
	}
	folders, _ := os.ReadDir("/var/log/pods")
	for _, folder := range folders {
		if parts := strings.Split(folder.Name(), "_"); len(parts) == 3 {
			names = append(names, finding.Printable(parts[0]+"/"+parts[1]))
		}
	}
	return slices.Compact(names)
}

// enrolPatiently waits for a server that is busy, as one is that has just been recovered.
func enrolPatiently(ctx context.Context, p *plan.Plan, save func(*state.Membership) error) (*state.Membership, error) {
	for began := time.Now(); ; {
		membership, err := identity.EnrolOnce(ctx, p, save)
		if !finding.Is(err, finding.ServerBusy) || time.Since(began) > api.Timeout || !latest.Sleep(ctx, time.Second) {
			return membership, err
		}
	}
}

// planRejoin carries over the name, role, settings and servers that the machine had, unless others are given.
func planRejoin(ctx context.Context, given *config.Config, old *state.Membership) (*plan.Plan, error) {
	cfg, role := *given, roster.Agent
	if old != nil {
		role = old.Self.Role
	}
	p, err := plan.New(ctx, &cfg, RoleFor(&cfg, role), state.Identity{Membership: old})
	if err != nil {
		return nil, err
	}
	p.Identity.Membership, p.Local.Interface = nil, ""
	if p.Token, err = plan.ParseToken(&cfg); err != nil {
		return nil, err
	}
	if old != nil {
		if !cfg.WithNodeID {
			cfg.NodeName = cmp.Or(cfg.NodeName, old.Self.Name)
		}
		sameCluster := p.Token.Generated == nil || p.Token.Generated.Cluster.ClusterID == old.Cluster.ID
		if len(cfg.Servers) == 0 && sameCluster {
			cfg.Servers = address.Distinct(p.Endpoints(), identity.KnownServers(p.Paths, old))
		}
	}
	return p, cmp.Or(p.CheckToken(), p.CheckNodeIPs(), roster.CheckName(p.WantedName()))
}

// Repoint checks that a server of this node's cluster answers at the address, and has the node keep it.
func Repoint(ctx context.Context, cfg *config.Config, endpoint address.Endpoint) (running bool, err error) {
	p, err := plan.OfMember(cfg, "repoint a node")
	if err != nil {
		return false, err
	}
	membership := p.Identity.Membership
	keeper := join.Keeper{Client: p.Client(), Trust: identity.Trust(p.Paths, membership)}
	if err := keeper.Reach(ctx, endpoint); err != nil {
		return false, err
	}
	lock, err := p.Paths.Lock()
	if finding.Is(err, finding.AlreadyRunning) {
		_, err := api.AddSeed.Call(ctx, p.Paths, endpoint)
		return true, err
	}
	if err != nil {
		return false, err
	}
	defer lock.Release()
	membership.Seeds = join.NewestFirst([]address.Endpoint{endpoint}, membership.Seeds)
	return false, p.Paths.SaveMembership(membership)
}
