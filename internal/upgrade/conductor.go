package upgrade

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"reflect"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"muster/internal/api"
	"muster/internal/finding"
	"muster/internal/latest"
	"muster/internal/loop"
	"muster/internal/protocol"
	"muster/internal/roster"
)

const (
	pollInterval = 500 * time.Millisecond
	// absence is how long a member that is fetching may be silent before it loses its turn.
	absence = 30 * time.Second
	// wayBack is what a member is given, beyond the timeout, to return on its old binary.
	wayBack = 2 * time.Minute
)

// Conductor gives members their turns. All that it knows is in the roster, so whichever server leads can carry on.
type Conductor struct {
	Log    *slog.Logger
	Self   string
	Roster *roster.Store
	// Ask makes a request of the member with the ID, and Online returns the IDs of those in reach.
	Ask    func(ctx context.Context, id, messageType string, request, reply any) error
	Online func(context.Context) []string
	// Works reports whether a server's etcd did at the last Recount.
	Works   func(id string) bool
	Recount func(context.Context)
	Kubectl Kubectl
}

func (c *Conductor) ask(ctx context.Context, member *roster.Member, order protocol.UpgradeOrder) answer {
	ctx, cancel := context.WithTimeout(ctx, protocol.CallTimeout)
	defer cancel()
	var standing protocol.UpgradeStanding
	switch err := c.Ask(ctx, member.ID, string(protocol.Upgrade), order, &standing); {
	case finding.Is(err, finding.VersionSkew):
		return predates(member)
	case err != nil:
		return nil
	}
	return &standing
}

// Weigh asks every member, and changes nothing.
func (c *Conductor) Weigh(ctx context.Context, id string, request api.UpgradeRequest) api.Upgrade {
	members, online := c.Roster.Latest.Get(), c.Online(ctx)
	var mu sync.Mutex
	answers := map[string]answer{}
	var asking errgroup.Group
	asking.SetLimit(protocol.ParallelRequests)
	for _, member := range members.In(roster.Active) {
		if slices.Contains(online, member.ID) {
			asking.Go(func() error {
				standing := c.ask(ctx, member, protocol.UpgradeOrder{Upgrade: id, Files: request.Files})
				mu.Lock()
				defer mu.Unlock()
				answers[member.ID] = standing
				return nil
			})
		}
	}
	_ = asking.Wait()
	c.Recount(ctx)
	return weigh(members, request, answers, c.Works)
}

// Step takes one round, and returns when the next is due. What holds it up goes into the roster, and never
// on the board: an error there would make the leader fail its own trial.
func (c *Conductor) Step(ctx context.Context) (time.Time, error) {
	if up := c.Roster.Latest.Get().Cluster.Upgrade; !up.IsOpen() && len(c.Roster.Latest.Get().UnderWay()) == 0 {
		return time.Time{}, nil
	}
	pause, err := c.step(ctx)
	if err != nil && ctx.Err() == nil {
		c.Log.Debug("upgrade: " + err.Error())
		pause = loop.LongestRetry
	}
	return time.Now().Add(pause), nil
}

func (c *Conductor) step(ctx context.Context) (pause time.Duration, _ error) {
	members, err := c.Roster.Current(ctx)
	if err != nil {
		return 0, err
	}
	up := members.Cluster.Upgrade
	if busy := members.UnderWay(); len(busy) > 0 {
		var turns errgroup.Group
		for _, member := range busy {
			turns.Go(func() error { return c.conduct(ctx, up, member) })
		}
		return loop.FirstRetry, turns.Wait()
	}
	if up == nil || up.Phase != roster.UpgradeRunning {
		return time.Hour, nil
	}
	online := c.Online(ctx)
	c.Recount(ctx)
	next := nextRound(members, c.Self, func(member *roster.Member) answer {
		if !slices.Contains(online, member.ID) {
			return nil
		}
		return c.ask(ctx, member, protocol.UpgradeOrder{Upgrade: up.ID, Files: up.Files})
	}, c.Works)
	if pause = pollInterval; next.waiting != nil && next.waiting.Severity == finding.Warning {
		pause = loop.CheckInterval
	}
	if len(next.turns) == 0 && !next.done && reflect.DeepEqual(next.waiting, up.Waiting) {
		return pause, nil
	}
	return pause, c.Roster.Change(ctx, func(members *roster.State) error {
		// A former leader may have been quicker.
		if now := members.Cluster.Upgrade; ctx.Err() != nil || now == nil || now.Phase != roster.UpgradeRunning || len(members.UnderWay()) > 0 {
			return nil
		}
		for id, turn := range next.turns {
			members.Advance(id, turn)
		}
		members.EditUpgrade(up.ID, func(u *roster.Upgrade) {
			if u.Waiting = next.waiting; next.done {
				u.Phase = roster.UpgradeDone
			}
		})
		return nil
	})
}

// conduct takes a member's turn one stage further.
func (c *Conductor) conduct(ctx context.Context, up *roster.Upgrade, member *roster.Member) error {
	// Only an installation goes on to its end when the upgrade is stopped, or the member removed.
	running, cancel := latest.Until(ctx, &c.Roster.Latest, func(members *roster.State) bool {
		now := members.Cluster.Upgrade
		return now == nil || now.Phase != roster.UpgradeRunning && member.Turn.Stage != roster.Installing || members.Members[member.ID] == nil || members.Members[member.ID].Phase != roster.Active
	})
	defer cancel()
	c.Log.Info(fmt.Sprintf("upgrade: %s is %s", member.Name, member.Turn.Stage))
	drains := up.Drain && !member.NoPods
	var failure error
	next := roster.Installing
	switch member.Turn.Stage {
	case roster.Fetching:
		if next, failure = c.awaitFile(running, up, member); next == roster.Installing && drains {
			next = roster.Draining
		}
	case roster.Draining:
		if failure = c.Kubectl.Drain(running, member.Name, up.Timeout); failure != nil {
			next = roster.Failed
		}
	default:
		next, failure = c.awaitTrial(running, up, member)
	}
	if next == roster.Installing && member.Voter {
		// Another server may have failed since the turn began.
		if c.Recount(ctx); roster.CheckRestart(member.Peer, c.Roster.Latest.Get().Peers(), c.Works) != nil {
			next = roster.Due
		}
	}
	if running.Err() != nil {
		next, failure = roster.Due, nil
	}
	turn := roster.Turn{Upgrade: up.ID, Stage: next}
	if failure != nil {
		turn.Reason = stopped(member, failure)
	}
	if drains && member.Turn.Stage != roster.Fetching && !next.IsUnderWay() {
		if err := c.Kubectl.Undrain(ctx, member.Name); err != nil {
			return err
		}
	}
	return c.advance(ctx, member, turn, drains)
}

var errStopped = errors.New("the upgrade has been stopped")

func (c *Conductor) advance(ctx context.Context, member *roster.Member, turn roster.Turn, drains bool) error {
	err := c.Roster.Change(ctx, func(members *roster.State) error {
		if now := members.Members[member.ID]; ctx.Err() != nil || now == nil || now.Turn.Stage != member.Turn.Stage {
			return ctx.Err()
		}
		if members.Advance(member.ID, turn) != turn.Stage && drains && member.Turn.Stage == roster.Draining {
			// The next step finds that too, and uncordons the node first.
			return errStopped
		}
		return nil
	})
	if err == nil && !turn.Stage.IsUnderWay() {
		c.Log.Info(fmt.Sprintf("upgrade: %s is %s", member.Name, turn.Stage))
	}
	return err
}

func stopped(member *roster.Member, cause error) *finding.Finding {
	f := finding.From(cause)
	if f.Code != finding.UpgradeFailed {
		inner := f
		f = finding.New(finding.UpgradeFailed, "%s could not be upgraded", member.Name).With("cause", "%s", inner.Error())
		f.Evidence, f.Fix = append(f.Evidence, inner.Evidence...), cmp.Or(inner.Fix, f.Fix)
	}
	named := *f
	named.ObservedBy = member.Name
	return named.AsError()
}

// awaitFile returns Installing once the member has its file. A slow link is no failure, while bytes arrive.
func (c *Conductor) awaitFile(ctx context.Context, up *roster.Upgrade, member *roster.Member) (roster.Stage, error) {
	heard, moved, fetched := time.Now(), time.Now(), int64(0)
	for {
		standing := c.ask(ctx, member, protocol.UpgradeOrder{Upgrade: up.ID, Files: up.Files, Begin: roster.Fetching})
		if standing != nil {
			if heard = time.Now(); standing.Fetched > fetched {
				moved, fetched = heard, standing.Fetched
			}
			switch stage, _ := verdict(member, standing); {
			case stage != roster.Due:
				return roster.Due, nil
			case standing.Holds && standing.Unfit == nil:
				return roster.Installing, nil
			case time.Since(moved) > max(up.Timeout, absence):
				return roster.Failed, cmp.Or(standing.Stalled, standing.Unfit, protocol.Unanswered)
			}
		}
		if time.Since(heard) > absence || !latest.Sleep(ctx, pollInterval) {
			return roster.Due, nil
		}
	}
}

// awaitTrial leaves the verdict to the member's guard, which has limits of its own.
func (c *Conductor) awaitTrial(ctx context.Context, up *roster.Upgrade, member *roster.Member) (roster.Stage, error) {
	for heard := time.Now(); ; {
		switch standing := c.ask(ctx, member, protocol.UpgradeOrder{Upgrade: up.ID, Files: up.Files, Begin: roster.Installing}); {
		case standing == nil:
		case standing.Trial == roster.Installing:
			heard = time.Now()
		case standing.Trial == roster.Upgraded:
			return roster.Upgraded, nil
		case standing.Trial == roster.Failed:
			return roster.Failed, cmp.Or(standing.Failure, finding.New(finding.UpgradeFailed, "%s has not said why", member.Name))
		default:
			return roster.Due, nil
		}
		if time.Since(heard) > up.Timeout+wayBack {
			return roster.Failed, finding.New(finding.UpgradeFailed, "%s has not been heard since it was given the new binary", member.Name).
				With("meanwhile", "it goes back to the old one by itself, if it runs").WithFix("see to that machine, and begin the upgrade again")
		}
		if !latest.Sleep(ctx, pollInterval) {
			return roster.Due, nil
		}
	}
}
