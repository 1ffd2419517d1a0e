package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"muster/internal/address"
	"muster/internal/clock"
	"muster/internal/finding"
	"muster/internal/join"
	"muster/internal/latest"
	"muster/internal/payload"
	"muster/internal/roster"
	"muster/internal/state"
)

const (
	// electionPatience keeps an election from counting as the loss of the quorum.
	electionPatience = 8 * time.Second
	// contestedAfter is how long two generations must both have a quorum before that is more than a server's first moments.
	contestedAfter = 15 * time.Second
	rivalInterval  = time.Second
)

// generations is one node's watch on other histories of its cluster.
type generations struct {
	*member
	// own is nil on an agent.
	own *server
	// quorumAt is when this node's generation was last known to have a quorum, and rivalSince since when an earlier one has.
	quorumAt, rivalSince time.Time
	// revision is that of this server's data, once it has been read.
	revision int64
}

// hasQuorum needs no etcd on a lone server, which is its own majority.
func (s *server) hasQuorum() bool {
	self, _ := s.keeper.View.Get().Peer(s.self.ID)
	return s.leader.Get() != "" || (self.Voter && s.quorum().Voters == 1 && !s.remembered().Joining)
}

func (g *generations) seesQuorum() bool {
	if g.own != nil {
		return g.own.hasQuorum()
	}
	return len(g.keeper.Routes.Get()) > 0
}

// lookoutInterval is how often a restored cluster's servers look for the old one, which has no reason to call them.
func (g *generations) lookoutInterval() time.Duration {
	generation := g.keeper.View.Get().Cluster.Generation
	switch age := clock.Now().Sub(generation.Began); {
	case g.own == nil || len(generation.Ancestors) == 0 && !generation.Supersedes || age > 30*24*time.Hour:
		return 0
	case age < time.Hour:
		return 5 * time.Second
	default:
		return time.Minute
	}
}

func (g *generations) run(ctx context.Context) {
	diverged, due, hadQuorum := g.keeper.Diverged.Changed(), g.lookoutInterval() > 0, false
	for {
		wake := []<-chan struct{}{g.keeper.Routes.Changed()}
		if g.own != nil {
			wake = append(wake, g.own.leader.Changed())
		}
		hasQuorum := g.seesQuorum()
		if hasQuorum || hadQuorum {
			g.quorumAt = time.Now()
		}
		hadQuorum = hasQuorum
		select {
		case <-diverged:
			diverged, due = g.keeper.Diverged.Changed(), true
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
func (g *generations) survey(ctx context.Context) bool {
	own, asked := g.keeper.View.Get().Cluster.Generation, time.Now()
	var onLAN []address.Endpoint
	if g.lookoutInterval() > 0 {
		onLAN = g.findOnLAN(ctx)
	}
	var rivals []join.Sighting
	for _, server := range g.keeper.Survey(ctx, onLAN) {
		if server.Generation.ID != own.ID {
			rivals = append(rivals, server)
		} else if server.Quorum {
			g.quorumAt = asked
		}
	}
	hasQuorum := asked.Sub(g.quorumAt) < electionPatience
	older := func(server join.Sighting) bool { return g.hasNewerData(ctx, own, server.Generation) }
	if later, follows := generationToFollow(own, hasQuorum, rivals); follows && !older(later) {
		g.endOn(g.follow(later))
		g.end(errRestart)
	} else if g.own != nil {
		standing, keeps := g.confront(ctx, own, rivals), false
		for _, server := range rivals {
			if !hasQuorum && older(server) {
				standing, keeps = keepingData(server), true
			}
		}
		if g.board.Set("generations", standing); keeps != g.keepsData.Get() {
			g.keepsData.Set(keeps)
		}
	}
	return len(rivals) > 0
}

// hasNewerData reports whether this server would lose data by following a restore that nobody has told it to.
func (g *generations) hasNewerData(ctx context.Context, own, restored roster.Generation) bool {
	if g.own == nil || !restored.RollsBack(own) || !holdsData(g.paths, new(g.remembered())) {
		return false
	}
	if g.revision == 0 {
		// What cannot be read now may yet be mended.
		g.revision = math.MaxInt64
		if programs, err := g.programs.datastore(); err == nil {
			_ = withDataOnDisk(ctx, g.paths, programs.Path(payload.Datastore), func(data clusterData, _ string) error {
				g.revision = data.revision
				return nil
			})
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
func (g *generations) follow(server join.Sighting) error {
	g.log.Info(fmt.Sprintf("the cluster was restored at %s; following it to %s", clock.Stamp(server.Generation.Began), server.Endpoint))
	return g.remember(func(saved *state.Membership) {
		saved.Cluster.Generation, saved.Cluster.Keys.Serial = server.Generation, noSerial
		saved.Seeds = join.NewestFirst([]address.Endpoint{server.Endpoint}, saved.Seeds)
		if saved.Self.Role == roster.Server {
			saved.StaleData, saved.Joining, saved.Founder, saved.Restoration = true, true, nil, nil
		}
	})
}

// confront is what a server does about the generations that it does not follow.
func (g *generations) confront(ctx context.Context, own roster.Generation, rivals []join.Sighting) error {
	var standing *finding.Finding
	earlierIsAlive := false
	for _, server := range rivals {
		switch earlier := own.LaterThan(server.Generation); {
		case earlier && own.Supersedes:
			if signing := g.own.signing.Get(); signing != nil {
				_ = g.keeper.Supersede(ctx, server.Endpoint, signing.door.Certificates[0].Certificate, g.self.Endpoints())
			}
		case !earlier || server.Quorum || own.RollsBack(server.Generation):
			standing, earlierIsAlive = join.OtherGeneration(own, server).AsWarning(), earlierIsAlive || earlier
		}
	}
	if !earlierIsAlive || g.rivalSince.IsZero() {
		g.rivalSince = time.Now()
	}
	if !own.Contested && time.Since(g.rivalSince) > contestedAfter {
		_ = g.own.editGeneration(ctx, func(generation *roster.Generation) { generation.Contested = !generation.Supersedes })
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

func (s *server) editGeneration(ctx context.Context, change func(*roster.Generation)) error {
	if s.gated.Get() == nil {
		return errors.New("the roster is not open yet")
	}
	return s.update(ctx, func(members *roster.State) error {
		members.EditCluster(func(c *roster.Cluster) { change(&c.Generation) })
		return nil
	})
}

// clearStale sets aside the data, and ends the pods, that the last run found to be of another generation.
func (n *node) clearStale(membership *state.Membership) error {
	if membership.StaleData && state.Exists(n.paths.Etcd()) {
		aside, err := n.paths.SetAside(clock.Now(), n.paths.Etcd())
		if err != nil {
			return err
		}
		n.log.Info("the data of the earlier generation is set aside in " + aside)
	}
	if membership.StalePods {
		if err := endPods(n.paths); err != nil {
			return err
		}
	}
	// The caller stores this before etcd or a pod can start.
	membership.StaleData, membership.StalePods = false, false
	return nil
}
