package identity

import (
	"cmp"
	"log/slog"
	"slices"
	"time"

	"muster/internal/address"
	"muster/internal/clock"
	"muster/internal/finding"
	"muster/internal/host"
	"muster/internal/join"
	"muster/internal/loop"
	"muster/internal/pki"
	"muster/internal/plan"
	"muster/internal/podnet"
	"muster/internal/roster"
	"muster/internal/state"
	"muster/internal/wire"
)

// Settle works out what this run of a member is, and stores that before anything acts on it.
func Settle(env *loop.Env, p *plan.Plan, started time.Time) (*plan.Node, *state.Record, error) {
	membership := p.Identity.Membership
	for _, name := range p.Paths.TakenFromSpares(p.Identity) {
		env.Log.Warn(name + " is damaged, and its second copy takes its place")
	}
	if err := cmp.Or(p.Paths.SaveKey(p.Identity), clearStale(env.Log, p.Paths, membership)); err != nil {
		return nil, nil, err
	}
	record := state.NewRecord(p.Paths, *membership)
	node := &plan.Node{
		Config: p.Config, Paths: p.Paths, Key: p.Identity.Key, Self: membership.Self, Door: p.DoorAddress(), Started: started,
		Settings: membership.Cluster.Settings.Adjusted(p.GivenSettings()), Given: p.GivenSettings(),
	}
	(&Addresses{Env: env, Plan: p, Node: node, Record: record}).settle()
	node.Local = p.Local
	if name := node.Self.Name; p.Config.Given("node-name") && p.WantedName() != name && roster.WithID(p.WantedName(), node.Self.ID) != name {
		env.Board.Set("name", finding.New(finding.SettingConflict, "node-name is %q, but this node joined as %q and keeps that name", p.WantedName(), name).AsWarning())
	}
	return node, record, record.Change(func(saved *state.Membership) {
		if node.Self.Role == roster.Server {
			saved.Proven = saved.LastGood()
		}
		// A drill's settings may be a copy of those of the original.
		if !saved.Cluster.Drill {
			saved.Seeds = join.NewestFirst(p.Config.Servers, saved.Seeds)
		}
		saved.Self, saved.Remembered = node.Self, node.Local
	})
}

// NewKeeper returns what will keep the node attached, knowing the cluster as the disk has it.
func NewKeeper(p *plan.Plan, membership state.Membership, instance string) *join.Keeper {
	keeper := &join.Keeper{
		Client: p.Client(), Trust: Trust(p.Paths, &membership), Instance: instance, Machine: membership.Self.Machine, Seeds: membership.Seeds, Requests: wire.Router{},
	}
	keeper.View.Set(SavedView(p.Paths, &membership))
	return keeper
}

// Trust binds a node that has joined to its cluster alone.
func Trust(paths state.Paths, membership *state.Membership) join.Trust {
	return join.Trust{Stamp: membership.Stamp(), Pins: membership.Authorities.Pins, Mismatch: func(at address.Endpoint, found pki.Stamp) error {
		summary := "the server at %s is of another cluster than the one that %s belongs to"
		if found.ClusterID == membership.Cluster.ID {
			summary = "the server at %s has keys that %s does not trust, as after restoring a backup from before a rotation"
		}
		return finding.New(finding.StateOtherCluster, summary, at, paths.Data).
			With("on disk", "%s", membership.Stamp()).With("server", "%s", found).
			WithFix("if that cluster replaces the old one: on its server, run %s; then here, %s",
				finding.Command("muster", "token", "create"), finding.Command("muster", "rejoin", "--token", "TOKEN"))
	}}
}

// SavedView is the cluster as the node last saw it.
func SavedView(paths state.Paths, membership *state.Membership) join.View {
	return join.View{Cluster: membership.Cluster, Peers: paths.KnownPeers(membership)}
}

// KnownServers returns every address at which a node has heard of a server other than itself.
func KnownServers(paths state.Paths, membership *state.Membership) []address.Endpoint {
	all, _ := SavedView(paths, membership).Endpoints(membership.Seeds, membership.Self.ID)
	return slices.DeleteFunc(all, func(endpoint address.Endpoint) bool { return slices.Contains(membership.Self.Endpoints(), endpoint) })
}

// Adopt switches to a staged identity. The old one's pods and network go first, unless they are the new one's too.
func Adopt(paths state.Paths) error {
	if err := paths.CheckFormat(); err != nil {
		return err
	}
	old, _ := paths.LoadMembership()
	staged := paths.StagedMembership()
	if staged != nil && (old == nil || old.Self.ID != staged.Self.ID || !slices.Equal(old.Self.PodCIDRs, staged.Self.PodCIDRs)) {
		if err := endPods(paths); err != nil {
			return err
		}
	}
	return paths.Adopt(clock.Now())
}

func endPods(paths state.Paths) error {
	if !state.Exists(paths.Programs()) {
		return nil
	}
	return cmp.Or(host.KillPods(paths.Programs()), podnet.Remove())
}

// clearStale sets aside the data, and ends the pods, that the last run found to be of another generation.
func clearStale(log *slog.Logger, paths state.Paths, membership *state.Membership) error {
	if membership.StaleData && state.Exists(paths.Etcd()) {
		aside, err := paths.SetAside(clock.Now(), paths.Etcd())
		if err != nil {
			return err
		}
		log.Info("the data of the earlier generation is set aside in " + aside)
	}
	if membership.StalePods {
		if err := endPods(paths); err != nil {
			return err
		}
	}
	// The caller stores this before etcd or a pod can start.
	membership.StaleData, membership.StalePods = false, false
	return nil
}
