package identity

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"time"

	"muster/internal/address"
	"muster/internal/clock"
	"muster/internal/finding"
	"muster/internal/join"
	"muster/internal/latest"
	"muster/internal/loop"
	"muster/internal/plan"
	"muster/internal/roster"
	"muster/internal/state"
	"muster/internal/wire"
)

const (
	// electionPatience keeps an election from counting as the loss of the quorum.
	electionPatience = 8 * time.Second
	// contestedAfter is how long two generations must both have a quorum before that is more than a server's first moments.
	contestedAfter = 15 * time.Second
	rivalInterval  = time.Second
)

// Generations is one node's watch on other histories of its cluster.
type Generations struct {
	Env    *loop.Env
	Node   *plan.Node
	Record *state.Record
	Keeper *join.Keeper
	// Survey returns the cluster's servers of any generation that answer, at the known addresses and at more.
	Survey    func(ctx context.Context, more []address.Endpoint) []join.Sighting
	FindOnLAN func(context.Context) []address.Endpoint
	// Server is nil on an agent.
	Server *Serving

	keepsData latest.Value[bool]
	// quorumAt is when this node's generation was last known to have a quorum, and rivalSince since when an earlier one has.
	quorumAt, rivalSince time.Time
	// revision is that of this server's data, once it has been read.
	revision int64
}

// Serving is what a server adds to that watch.
type Serving struct {
	Roster    *roster.Store
	Gated     latest.View[*roster.State]
	HasQuorum func() bool
	Lead      latest.Signal
	// Revision reads that of the data on disk, which is zero if there is none.
	Revision func(context.Context) (int64, error)
	// Tell has a server of an earlier generation come and look.
	Tell func(context.Context, address.Endpoint)
}

// KeepsData is set while this server will not give up its data for a restored backup.
func (g *Generations) KeepsData() latest.View[bool] { return &g.keepsData }

func (g *Generations) seesQuorum() bool {
	if g.Server != nil {
		return g.Server.HasQuorum()
	}
	return len(g.Keeper.Routes.Get()) > 0
}

// lookoutInterval is how often a restored cluster's servers look for the old one, which has no reason to call them.
func (g *Generations) lookoutInterval() time.Duration {
	generation := g.Keeper.View.Get().Cluster.Generation
	switch age := clock.Now().Sub(generation.Began); {
	case g.Server == nil || len(generation.Ancestors) == 0 && !generation.Supersedes || age > 30*24*time.Hour:
		return 0
	case age < time.Hour:
		return 5 * time.Second
	default:
		return time.Minute
	}
}

// Run returns when ctx ends.
func (g *Generations) Run(ctx context.Context) {
	diverged, due, hadQuorum := g.Keeper.Diverged.Changed(), g.lookoutInterval() > 0, false
	for {
		wake := []<-chan struct{}{g.Keeper.Routes.Changed()}
		if g.Server != nil {
			wake = append(wake, g.Server.Lead.Changed())
		}
		hasQuorum := g.seesQuorum()
		if hasQuorum || hadQuorum {
			g.quorumAt = time.Now()
		}
		hadQuorum = hasQuorum
		select {
		case <-diverged:
			diverged, due = g.Keeper.Diverged.Changed(), true
		default:
		}
		pause := g.lookoutInterval()
		if due && g.survey(ctx) {
			pause = rivalInterval
			latest.Sleep(ctx, rivalInterval)
		}
		if due = pause > 0; !latest.Sleep(ctx, cmp.Or(pause, time.Hour), append(wake, diverged)...) {
			return
		}
	}
}

// survey reports whether another generation is running.
func (g *Generations) survey(ctx context.Context) bool {
	own, asked := g.Keeper.View.Get().Cluster.Generation, time.Now()
	var onLAN []address.Endpoint
	if g.lookoutInterval() > 0 {
		onLAN = g.FindOnLAN(ctx)
	}
	var rivals []join.Sighting
	for _, server := range g.Survey(ctx, onLAN) {
		if server.Generation.ID != own.ID {
			rivals = append(rivals, server)
		} else if server.Quorum {
			g.quorumAt = asked
		}
	}
	hasQuorum := asked.Sub(g.quorumAt) < electionPatience
	older := func(server join.Sighting) bool { return g.hasNewerData(ctx, own, server.Generation) }
	if later, follows := generationToFollow(own, hasQuorum, rivals); follows && !older(later) {
		g.Env.Fail(g.follow(later))
		g.Env.End(loop.ErrRestart)
	} else if g.Server != nil {
		standing, keeps := g.confront(ctx, own, rivals), false
		for _, server := range rivals {
			if !hasQuorum && older(server) {
				standing, keeps = keepingData(server), true
			}
		}
		if g.Env.Board.Set("generations", standing); keeps != g.keepsData.Get() {
			g.keepsData.Set(keeps)
		}
	}
	return len(rivals) > 0
}

// hasNewerData reports whether this server would lose data by following a restore that nobody has told it to.
func (g *Generations) hasNewerData(ctx context.Context, own, restored roster.Generation) bool {
	if g.Server == nil || !restored.RollsBack(own) {
		return false
	}
	if g.revision == 0 {
		var err error
		if g.revision, err = g.Server.Revision(ctx); err != nil {
			// What cannot be read now may yet be mended.
			g.revision = math.MaxInt64
		}
	}
	return g.revision > restored.Rollback.Revision
}

func keepingData(restored join.Sighting) *finding.Finding {
	return finding.New(finding.ClusterRestored, "the server at %s runs a restored backup; this server has newer data, keeps it, and waits", restored.Endpoint).
		With("restored", "%s", clock.Stamp(restored.Generation.Rollback.At)).
		WithFix("run %s on the server whose data is to count, and the others follow it; if that is this one, start its fellow servers first",
			finding.Command("muster", "recover", "--supersede"))
}

// generationToFollow picks the latest of those that this node's yields to.
func generationToFollow(own roster.Generation, hasQuorum bool, rivals []join.Sighting) (latest join.Sighting, found bool) {
	for _, server := range rivals {
		if own.YieldsTo(server.Generation, hasQuorum) && (!found || server.Generation.LaterThan(latest.Generation)) {
			latest, found = server, true
		}
	}
	return latest, found
}

// follow only records the decision. The next run acts on it, as it would after a crash.
func (g *Generations) follow(server join.Sighting) error {
	g.Env.Log.Info(fmt.Sprintf("the cluster was restored at %s; following it to %s", clock.Stamp(server.Generation.Began), server.Endpoint))
	return g.Record.Change(func(saved *state.Membership) {
		saved.Cluster.Generation, saved.Cluster.Keys.Serial = server.Generation, roster.NoSerial
		saved.Seeds = join.NewestFirst([]address.Endpoint{server.Endpoint}, saved.Seeds)
		if saved.Self.Role == roster.Server {
			saved.StaleData, saved.Joining, saved.Founder, saved.Restoration = true, true, nil, nil
		}
	})
}

// confront is what a server does about the generations that it does not follow.
func (g *Generations) confront(ctx context.Context, own roster.Generation, rivals []join.Sighting) error {
	var standing *finding.Finding
	earlierIsAlive := false
	for _, server := range rivals {
		switch earlier := own.LaterThan(server.Generation); {
		case earlier && own.Supersedes:
			g.Server.Tell(ctx, server.Endpoint)
		case !earlier || server.Quorum || own.RollsBack(server.Generation):
			standing, earlierIsAlive = join.OtherGeneration(own, server).AsWarning(), earlierIsAlive || earlier
		}
	}
	if !earlierIsAlive || g.rivalSince.IsZero() {
		g.rivalSince = time.Now()
	}
	if !own.Contested && time.Since(g.rivalSince) > contestedAfter {
		_ = g.edit(ctx, func(generation *roster.Generation) { generation.Contested = !generation.Supersedes })
	}
	if own.Contested && standing == nil {
		standing = finding.New(finding.ClusterRestored, "the cluster that this one was restored from has been seen running, so no more nodes follow this one").
			WithFix("if this is to replace it, run %s on a server", finding.Command("muster", "recover", "--supersede")).AsWarning()
	}
	if own.Contested && standing != nil {
		standing = standing.With("contested", "nodes that have not followed this generation yet will not")
	}
	return standing.OrNil()
}

// Supersede makes a server's generation the one that all others follow.
func (g *Generations) Supersede(ctx context.Context, _ wire.None) (wire.None, error) {
	var others []roster.Generation
	for _, server := range g.Survey(ctx, g.FindOnLAN(ctx)) {
		others = append(others, server.Generation)
	}
	err := g.edit(ctx, func(generation *roster.Generation) { *generation = generation.Overtaking(clock.Now(), others...) })
	g.Keeper.Diverged.Set(struct{}{})
	return wire.None{}, err
}

func (g *Generations) edit(ctx context.Context, change func(*roster.Generation)) error {
	if g.Server.Gated.Get() == nil {
		return loop.Symptom(finding.New(finding.QuorumLost, "this server has not read the roster from etcd yet").WithFix("wait until it is ready; its status says what for"))
	}
	return g.Server.Roster.Change(ctx, func(members *roster.State) error {
		members.EditCluster(func(c *roster.Cluster) { change(&c.Generation) })
		return nil
	})
}
