package upgrade

import (
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"muster/internal/finding"
	"muster/internal/latest"
	"muster/internal/protocol"
	"muster/internal/roster"
	"muster/internal/roster/rostertest"
	"muster/internal/testkit"
)

const (
	trialTime = 20 * time.Second
	batch     = 2
)

// fleet plays all members, and watches over the order in which they restart.
type fleet struct {
	t     *testing.T
	store *roster.Store

	mu                     sync.Mutex
	away, crashes, drained map[string]bool
	began                  map[string]time.Time
}

func newFleet(t *testing.T, description string, drain bool) *fleet {
	members, _ := describedCluster(description)
	options := roster.UpgradeOptions{Batch: batch, Drain: drain, Timeout: time.Minute}
	testkit.OK(t, members.BeginUpgrade(roster.Upgrade{ID: "u1", Release: newRelease, Files: files, UpgradeOptions: options}))
	store, _ := rostertest.Stored(members)
	return &fleet{t: t, store: store, away: map[string]bool{}, crashes: map[string]bool{}, drained: map[string]bool{}, began: map[string]time.Time{}}
}

func (f *fleet) isRestarting(id string) bool {
	began, has := f.began[id]
	return has && time.Since(began) < trialTime
}

func (f *fleet) works(id string) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return !f.away[id] && !f.isRestarting(id)
}

func (f *fleet) begin(id string) {
	members, restarting := f.store.Latest.Get(), 0
	for other := range members.Members {
		_, tried := f.began[other]
		if f.isRestarting(other) {
			restarting++
		}
		if other[0] == 's' && (f.isRestarting(other) || id[0] == 'a' && !tried && !f.away[other]) {
			f.t.Errorf("%s restarts before %s is through", id, other)
		}
	}
	if restarting >= batch || members.Cluster.Upgrade.Drain != f.drained[id] {
		f.t.Errorf("%s restarts beside %d others; drained: %v", id, restarting, f.drained[id])
	}
	f.began[id] = time.Now()
}

func (f *fleet) ask(_ context.Context, id, _ string, request, reply any) error {
	if !f.works(id) {
		return protocol.Unanswered
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	standing := reply.(*protocol.UpgradeStanding)
	standing.Holds = true
	switch _, tried := f.began[id]; {
	case tried && f.crashes[id]:
		standing.Trial, standing.Failure = roster.Failed, finding.New(finding.UpgradeFailed, "it crashed")
	case tried:
		standing.Trial, standing.Current = roster.Upgraded, true
	case request.(protocol.UpgradeOrder).Begin == roster.Installing:
		f.begin(id)
		standing.Trial = roster.Installing
	}
	return nil
}

func (f *fleet) kubectl(ctx context.Context, args ...string) (string, error) {
	if args[0] == "drain" && !latest.Sleep(ctx, 5*time.Second) {
		return "", ctx.Err()
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	switch name, selects := strings.CutPrefix(args[len(args)-1], "metadata.name="); {
	case selects && f.drained[name]:
		return "node/" + name, nil
	case args[0] == "patch" && args[1] == "node":
		f.drained[args[2]] = true
	case args[0] == "patch":
		delete(f.drained, strings.TrimPrefix(args[1], "node/"))
	}
	return "", nil
}

// lead runs a conductor that knows nothing but the roster, and ends it abruptly.
func (f *fleet) lead(self string, span time.Duration) {
	ctx, cancel := context.WithTimeout(f.t.Context(), span)
	defer cancel()
	c := &Conductor{
		Log: slog.New(slog.DiscardHandler), Self: self, Roster: f.store, Ask: f.ask, Works: f.works, Recount: func(context.Context) {}, Kubectl: f.kubectl,
		Online: func(context.Context) (ids []string) {
			for id := range f.store.Latest.Get().Members {
				if f.works(id) {
					ids = append(ids, id)
				}
			}
			return ids
		},
	}
	for {
		due, err := c.Step(ctx)
		if testkit.OK(f.t, err); due.IsZero() || !latest.Sleep(ctx, time.Until(due)) {
			return
		}
	}
}

func (f *fleet) want(want string) {
	f.t.Helper()
	described := Describe(f.store.Latest.Get(), nil)
	got := string(described.State)
	for _, node := range described.Nodes {
		got += " " + node.Name + ":" + string(node.Stage)
	}
	testkit.Equal(f.t, got, want)
	testkit.Equal(f.t, len(f.drained), 0)
}

func (f *fleet) steer(to roster.UpgradePhase) {
	testkit.OK(f.t, f.store.Change(f.t.Context(), func(members *roster.State) error { return members.SteerUpgrade(to) }))
}

func TestUpgradeEndsWellHoweverOftenItsLeaderDies(t *testing.T) {
	for seed := range uint64(50) {
		synctest.Test(t, func(t *testing.T) {
			random, f := rand.New(rand.NewPCG(seed, 0)), newFleet(t, "s1 s2 s3 a1 a2 a3", seed%2 == 0)
			for leaders := 0; f.store.Latest.Get().Cluster.Upgrade.IsOpen() && leaders < 200; leaders++ {
				if random.IntN(5) == 0 {
					f.steer(roster.UpgradePaused)
				}
				f.lead(fmt.Sprint("s", 1+random.IntN(3)), time.Duration(1+random.IntN(12_000))*time.Millisecond)
				if f.store.Latest.Get().Cluster.Upgrade.IsOpen() {
					f.steer(roster.UpgradeRunning)
				}
			}
			f.want("done s1:upgraded s2:upgraded s3:upgraded a1:upgraded a2:upgraded a3:upgraded")
		})
	}
}

func TestFailureStopsTheRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFleet(t, "s1 a1 a2 a3", true)
		f.crashes["a1"] = true
		f.lead("s1", time.Hour)
		f.want("failed s1:upgraded a1:failed a2:upgraded a3:due")
	})
}

func TestMemberThatIsNeverHeardAgainStopsTheRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFleet(t, "s1 s2 s3", false)
		f.lead("s1", trialTime/2)
		f.away["s2"] = true
		f.lead("s1", time.Hour)
		f.want("failed s1:due s2:failed s3:due")
	})
}

func TestMemberThatWasOffIsUpgradedWhenItReturns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFleet(t, "s1 a1 a2", false)
		f.away["a1"] = true
		f.lead("s1", 24*time.Hour)
		f.want("running s1:upgraded a1:due a2:upgraded")
		f.away["a1"] = false
		f.lead("s1", time.Hour)
		f.want("done s1:upgraded a1:upgraded a2:upgraded")
	})
}

func TestAbortLetsAnInstallationEndAndNothingElse(t *testing.T) {
	for after, want := range map[time.Duration]string{3 * time.Second: "aborted s1:due a1:due", 15 * time.Second: "aborted s1:upgraded a1:due"} {
		synctest.Test(t, func(t *testing.T) {
			f := newFleet(t, "s1 a1", true)
			f.lead("s1", after)
			testkit.Code(t, f.store.Latest.Get().Clone().BeginUpgrade(roster.Upgrade{ID: "u2"}), finding.ServerBusy)
			f.steer(roster.UpgradeAborted)
			f.lead("s1", time.Hour)
			f.want(want)
			testkit.Code(t, f.store.Latest.Get().Clone().SteerUpgrade(roster.UpgradeRunning), finding.NotFound)
		})
	}
}
