package identity

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"muster/internal/address"
	"muster/internal/finding"
	"muster/internal/join"
	"muster/internal/latest"
	"muster/internal/loop"
	"muster/internal/plan"
	"muster/internal/roster"
	"muster/internal/state"
)

// Attachment acts on what the servers tell this node, and says why if they tell it nothing.
type Attachment struct {
	Env    *loop.Env
	Node   *plan.Node
	Record *state.Record
	Keeper *join.Keeper
	// TakeKeys stores a newer state of the cluster's keys.
	TakeKeys func(roster.Cluster) error
	// KeepsData is set while the generations' watch has a better explanation for a lack of servers.
	KeepsData latest.View[bool]
	// Peering is nil on an agent.
	Peering *join.Peering
	// Fellows are the servers that were listed beside cluster-init.
	Fellows []address.Endpoint

	excluded latest.Value[bool]
	// missing are the servers that have a finding.
	missing []string
}

// Excluded is set while a server says that this node must not run pods. It holds from this call on.
func (a *Attachment) Excluded() latest.View[bool] {
	if a.Record.Get().Removed != nil {
		a.excluded.Set(true)
	}
	return &a.excluded
}

// Run returns when ctx ends.
func (a *Attachment) Run(ctx context.Context) {
	missing := []latest.Signal{&a.Keeper.Missing}
	if a.Peering != nil {
		missing = append(missing, &a.Peering.Sessions)
	}
	loops := []loop.Loop{
		loop.New("servers", time.Hour, a.reportMissing, missing...),
		loop.New("verdict", time.Hour, a.followVerdict, &a.Keeper.Trouble, a.KeepsData),
		loop.New("view", time.Hour, a.saveView, &a.Keeper.View, &a.Keeper.Links),
		loop.New("role", time.Hour, a.checkRole, &a.Keeper.View, &a.Keeper.Links),
		loop.New("awaited duty", time.Hour, a.awaitedDuty, &a.Keeper.View),
	}
	if len(a.Fellows) > 0 {
		loops = append(loops, loop.New("fellows", fellowsInterval, a.checkFellows, &a.Keeper.View))
	}
	a.Env.Keep(ctx, loops...)
}

// Removal ends the run of a server that has heard that it is no member any more. It is a loop.ErrRestart.
type Removal struct {
	MemberID string
	Verdict  *finding.Finding
}

func (Removal) Error() string { return "removed" }
func (Removal) Unwrap() error { return loop.ErrRestart }

// followVerdict acts on what the servers last said about this node.
func (a *Attachment) followVerdict(context.Context) error {
	trouble := a.Keeper.Trouble.Get()
	switch removed := a.Record.Get().Removed; {
	case removed != nil:
		return removed
	case finding.Is(trouble, finding.NodeRemoved):
		a.excluded.Set(true)
		err := a.Record.Change(func(saved *state.Membership) { saved.Removed = finding.From(trouble) })
		if a.Node.Self.Role == roster.Server {
			// The next run starts no control plane, and opens no door, whether or not the disk has taken the news.
			a.Env.End(Removal{a.Node.Self.ID, finding.From(trouble)})
		}
		return errors.Join(trouble, err)
	case finding.Is(trouble, finding.ClusterRestored) && a.KeepsData.Get():
		// The watch on generations says more.
		return nil
	case finding.Is(trouble, finding.NodeCloned):
		a.excluded.Set(true)
	case len(a.Keeper.Links.Get()) > 0:
		a.excluded.Set(false)
		return a.Record.Change(func(saved *state.Membership) { saved.Confirmed = true })
	}
	return trouble
}

// saveView keeps on disk what the node needs in order to start with no server in reach.
func (a *Attachment) saveView(context.Context) error {
	view := a.Keeper.View.Get()
	self, known := view.Peer(a.Node.Self.ID)
	// A node that was readmitted after a restore may find its pod range taken.
	renumbered := known && len(a.Keeper.Links.Get()) > 0 && !slices.Equal(self.PodCIDRs, a.Node.Self.PodCIDRs)
	if err := errors.Join(
		a.TakeKeys(view.Cluster),
		a.Record.Change(func(saved *state.Membership) {
			// The two differ once the node has decided to follow another generation.
			if saved.Cluster.Generation.ID != view.Cluster.Generation.ID {
				return
			}
			keys := saved.Cluster.Keys
			saved.Cluster, saved.Servers = view.Cluster, view.Servers("")
			if saved.Cluster.Keys = keys; renumbered {
				saved.Self.PodCIDRs, saved.StalePods = self.PodCIDRs, true
			}
		}),
		a.Node.Paths.SavePeers(view.Cluster.ID, view.Peers),
	); err != nil {
		return err
	}
	// A server's own flags are about to be stored, so the view may still lack them.
	if !a.Node.Settings.RunsLike(view.Cluster.Settings.Adjusted(a.Node.Given)) {
		a.Env.Log.Info("the cluster's add-ons have been switched; restarting this node's components")
		a.Env.End(loop.ErrRestart)
	}
	if renumbered {
		a.Env.Log.Info(fmt.Sprintf("this node's pod range is now %v; its pods start afresh", self.PodCIDRs))
		a.Env.End(loop.ErrRestart)
	}
	return self.Blocked.OrNil()
}

// checkRole finds a change of role that was cut short, or that a restore has undone.
func (a *Attachment) checkRole(context.Context) error {
	self, known := a.Keeper.View.Get().Peer(a.Node.Self.ID)
	if !known || self.Role == a.Node.Self.Role || len(a.Keeper.Links.Get()) == 0 {
		return nil
	}
	return finding.New(finding.SettingConflict, "the cluster has this node as %s, and it runs as %s", self.Role.WithArticle(), a.Node.Self.Role.WithArticle()).
		WithFix("to finish the change of role, run %s", finding.Command("muster", "install", string(self.Role), "--yes"))
}

// awaitedDuty stands on the board while a split cluster lacks a part.
func (a *Attachment) awaitedDuty(context.Context) error {
	var awaited *finding.Finding
	switch roster.Awaited(a.Keeper.View.Get().Peers) {
	case roster.ControlPlaneDuty:
		awaited = finding.New(finding.RoleAwaited, "the cluster waits for a control plane, and has no API until then").WithFix("join a server without disable-apiserver")
	case roster.WorkerDuty:
		awaited = finding.New(finding.RoleAwaited, "the cluster waits for a worker, and runs no pod until then").WithFix("join an agent, or a server without disable-agent")
	}
	a.Env.Board.Set("duties", awaited.OrNil())
	return nil
}

const fellowsInterval = 20 * time.Second

// checkFellows finds servers that were meant to be one cluster, and have each founded their own.
func (a *Attachment) checkFellows(ctx context.Context) error {
	if len(a.Keeper.View.Get().Servers("")) > 1 {
		return nil
	}
	for _, fellow := range a.Fellows {
		if finding.Is(a.Keeper.Reach(ctx, fellow), finding.StateOtherCluster) {
			return finding.New(finding.StateOtherCluster, "this server is alone in its cluster, and %s, which its settings list, serves another", fellow).AsWarning().
				WithFix("leave cluster-init on the one server whose cluster is to stay; reset the others, and start them without it")
		}
	}
	return nil
}

// reportMissing names the servers that this node cannot reach while it reaches others.
func (a *Attachment) reportMissing(context.Context) error {
	view := a.Keeper.View.Get()
	var showing []string
	for id, cause := range a.Keeper.Missing.Get() {
		if server, _ := view.Peer(id); cause != nil && server.Voter && (a.Peering == nil || !a.Peering.Reaches(id)) {
			showing = append(showing, id)
			a.Env.Board.Set("server:"+id, unreachable(server.Name, finding.From(cause)))
		}
	}
	for _, id := range a.missing {
		if !slices.Contains(showing, id) {
			a.Env.Board.Set("server:"+id, nil)
		}
	}
	a.missing = showing
	return nil
}

func unreachable(name string, cause *finding.Finding) *finding.Finding {
	remove := finding.Command("muster", "node", "remove", name)
	if cause.Code == finding.StateOtherCluster {
		return cause.AsWarning().WithFix("that machine was %q, and has founded a cluster of its own: enrol it afresh with a server token, or run %s on a server of this cluster", name, remove)
	}
	if cause.Code == finding.VersionSkew {
		return cause.With("server", "%q; this node uses the others", name).AsWarning()
	}
	return finding.New(finding.PeerUnreachable, "the server %q does not answer", name).With("cause", "%s", cause.Error()).
		WithFix("read the status on that machine, and start it, or open the path to it; if it is gone for good, run %s on a server", remove)
}
