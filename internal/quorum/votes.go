package quorum

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"muster/internal/datastore"
	"muster/internal/finding"
	"muster/internal/join"
	"muster/internal/latest"
	"muster/internal/loop"
	"muster/internal/plan"
	"muster/internal/roster"
	"muster/internal/state"
	"muster/internal/supervise"
)

// Votes counts the voters whose etcd works. It needs no quorum itself.
type Votes struct {
	Env    *loop.Env
	Node   *plan.Node
	Record *state.Record
	View   latest.View[join.View]
	Lead   latest.View[roster.Lead]
	// Reaches reports whether this server has a session with another, or is it, and Sessions signals when that changes.
	Reaches  func(id string) bool
	Sessions latest.Signal
	// Probe examines one server's etcd.
	Probe func(ctx context.Context, id string) datastore.Condition

	conditions  latest.Value[datastore.Conditions]
	examining   sync.Mutex
	etcdStarted atomic.Bool
	// wasSick is the verdict of the last round on this server's own etcd.
	wasSick bool
}

// Conditions holds how the etcd of each voter in reach is doing.
func (v *Votes) Conditions() latest.View[datastore.Conditions] { return &v.conditions }

// Run keeps the conditions fresh until ctx ends. own is this server's etcd, or nil if it has none.
func (v *Votes) Run(ctx context.Context, own latest.View[supervise.Status]) {
	changes := []latest.Signal{v.Sessions, v.View, v.Lead}
	verdict := loop.New("quorum", loop.HealthInterval, v.check, append(slices.Clip(changes), &v.conditions)...)
	if own != nil {
		changes = append(changes, own)
	}
	v.Env.Keep(ctx, verdict, loop.New("etcd's health", loop.HealthInterval, func(ctx context.Context) error {
		if v.Recount(ctx); own != nil {
			// If it hangs, the supervisor says so.
			v.Env.Board.SetSymptom("etcd", v.judgeOwn(own.Get()))
		}
		return nil
	}, changes...))
}

func (v *Votes) judgeOwn(process supervise.Status) error {
	if process.Ready || process.Restarts > 0 || v.conditions.Get()[v.Node.Self.ID] > datastore.Down {
		v.etcdStarted.Store(true)
	}
	// An etcd that has exited has a finding of its own. One round may have straddled a restart.
	sick := process.Ready && !v.Works(v.Node.Self.ID) && !v.isDemoted()
	lasts := sick && v.wasSick
	if v.wasSick = sick; !lasts {
		return nil
	}
	return finding.New(finding.ComponentFailing, "etcd runs, but does not answer or does not keep up with the other servers").
		WithFix("%s, and check this server's disk and its paths to the others", finding.ReadLog("etcd"))
}

// isDemoted reports whether the cluster has made this server an agent. What its etcd says then tells nothing of the cluster's.
func (v *Votes) isDemoted() bool {
	self, _ := v.View.Get().Peer(v.Node.Self.ID)
	return self.Role == roster.Agent
}

// Count goes by the last examination.
func (v *Votes) Count() roster.Quorum { return roster.Count(v.View.Get().Peers, v.Works) }

// Works reports whether this server reaches another, or is it, and that one's etcd works.
func (v *Votes) Works(id string) bool {
	conditions := maps.Clone(v.conditions.Get())
	// A lost session is known at once, and what was last heard over it no longer holds.
	maps.DeleteFunc(conditions, func(examined string, _ datastore.Condition) bool { return !v.Reaches(examined) })
	return v.Reaches(id) && conditions.Works(id)
}

// Recount examines every voter now. Whatever takes a vote away, or pauses one, calls it first.
func (v *Votes) Recount(ctx context.Context) {
	var voters []string
	for _, server := range v.View.Get().Servers("") {
		if server.Voter {
			voters = append(voters, server.ID)
		}
	}
	v.Examine(ctx, voters)
}

// Examine notes the condition of each voter as soon as it is known, and forgets all other members.
func (v *Votes) Examine(ctx context.Context, voters []string) {
	voters = slices.DeleteFunc(voters, func(id string) bool { return !v.Reaches(id) })
	v.editConditions(func(conditions datastore.Conditions) {
		maps.DeleteFunc(conditions, func(id string, _ datastore.Condition) bool { return !slices.Contains(voters, id) })
	})
	asking, cancel := context.WithTimeout(ctx, etcdTimeout)
	defer cancel()
	var examining sync.WaitGroup
	for _, id := range voters {
		examining.Go(func() {
			condition := v.Probe(asking, id)
			// A caller that has given up has cut the member's time short.
			if ctx.Err() == nil {
				v.editConditions(func(conditions datastore.Conditions) { conditions[id] = condition })
			}
		})
	}
	examining.Wait()
}

// editConditions wakes the loops only if something has changed.
func (v *Votes) editConditions(change func(datastore.Conditions)) {
	v.examining.Lock()
	defer v.examining.Unlock()
	conditions := datastore.Conditions{}
	maps.Copy(conditions, v.conditions.Get())
	if change(conditions); !maps.Equal(conditions, v.conditions.Get()) {
		v.conditions.Set(conditions)
	}
}

// ownIsStarting holds until this server's etcd has answered or exited for the first time.
func (v *Votes) ownIsStarting() bool { return !v.Node.Self.NoEtcd && !v.etcdStarted.Load() }

// OwnIsDown reports whether this server has an etcd that has had its chance to start, and does not work.
func (v *Votes) OwnIsDown() bool { return v.etcdStarted.Load() && !v.Works(v.Node.Self.ID) }

// HasQuorum needs no etcd on a lone server, which is its own majority.
func (v *Votes) HasQuorum() bool {
	self, _ := v.View.Get().Peer(v.Node.Self.ID)
	return v.Lead.Get().Leader != "" || (self.Voter && v.Count().Voters == 1 && !v.Record.Get().Joining)
}

// Standing is what this server tells every caller about itself.
func (v *Votes) Standing() join.Standing {
	down := v.OwnIsDown()
	return join.Standing{Generation: v.View.Get().Cluster.Generation, Quorum: v.HasQuorum() && !down, EtcdDown: down}
}

// CheckQuorum returns quorum-lost if that is the verdict on the last examination.
func (v *Votes) CheckQuorum(ctx context.Context) error {
	if verdict := v.check(ctx); finding.Is(verdict, finding.QuorumLost) {
		return verdict
	}
	return nil
}

// check says how the cluster stands. Servers that start together get a moment to find one another.
func (v *Votes) check(context.Context) error {
	votes := v.Count()
	if v.Record.Get().Joining || v.isDemoted() || (len(votes.Missing) > 0 && (time.Since(v.Node.Started) < peeringGrace || v.ownIsStarting())) {
		return nil
	}
	if votes.Lost() && votes.Voters == 1 && !v.Node.Self.NoEtcd {
		return votes.Explain(finding.New(finding.QuorumLost, "etcd does not work on the cluster's only voter, so the API is down")).
			WithFix("%s, and check this server's disk", finding.ReadLog("etcd"))
	}
	// With a path cut, a server can lack a majority of its own and still follow a leader that has one.
	if votes.Lost() && v.Lead.Get().Leader == "" {
		return votes.Explain(finding.New(finding.QuorumLost, "this server cannot reach a majority of the servers with a working etcd, so the API is down here")).
			WithFix("start the missing servers, or restore the network between them, and the cluster resumes by itself; if they are gone for good, run %s on one that is left",
				finding.Command("muster", "recover"))
	}
	return votes.Warning().OrNil()
}
