package quorum

import (
	"context"
	"errors"
	"fmt"
	"time"

	"muster/internal/datastore"
	"muster/internal/finding"
	"muster/internal/loop"
	"muster/internal/plan"
	"muster/internal/roster"
	"muster/internal/state"
)

const (
	upkeepInterval = 30 * time.Second
	longestPause   = 5 * time.Minute
)

var errNotWhole = errors.New("a voter's etcd does not work")

// Upkeep watches this server's own etcd: its disk, and the size of its database.
type Upkeep struct {
	Env    *loop.Env
	Node   *plan.Node
	Record *state.Record
	Client Client
	Votes  *Votes
	// StepDown passes the lead on, if this server has it.
	StepDown func(context.Context) error

	syncs    datastore.Syncs
	madeRoom time.Time
	// wasFragmented is the verdict of the last step.
	wasFragmented bool
}

// Run returns when ctx ends, and at once on a server without etcd.
func (u *Upkeep) Run(ctx context.Context) {
	if !u.Node.Self.NoEtcd {
		u.Env.Keep(ctx, loop.New("etcd's upkeep", upkeepInterval, u.step), loop.New("etcd's size", loop.HealthInterval, u.checkSize))
	}
}

// checkSize reports a full database for as long as the alarm stands, and makes room.
func (u *Upkeep) checkSize(ctx context.Context) error {
	const slot = "etcd's alarm"
	quick, cancel := context.WithTimeout(ctx, etcdTimeout)
	defer cancel()
	status, err := u.Client.Status(quick)
	if err != nil {
		return nil
	}
	if !status.Full {
		u.Env.Board.Set(slot, nil)
		return u.noteStorage(status.Storage)
	}
	u.Env.Board.Set(slot, finding.New(finding.DatastoreFull, "etcd's database is full, and takes no writes").
		With("size", "%d MiB, of which %d in use", status.Size>>20, status.InUse>>20))
	// If live data fills it the alarm is soon back, and each try pauses etcd.
	if time.Since(u.madeRoom) < upkeepInterval {
		return nil
	}
	ctx, cancel = context.WithTimeout(ctx, longestPause)
	defer cancel()
	err, u.madeRoom = u.Client.MakeRoom(ctx, status), time.Now()
	return loop.SymptomOf(err, roster.Unavailable)
}

func (u *Upkeep) step(ctx context.Context) error {
	quick, cancel := context.WithTimeout(ctx, etcdTimeout)
	defer cancel()
	if syncs, err := u.Client.Syncs(quick); err == nil {
		u.Env.Board.Set("etcd's disk", syncs.Slow(u.syncs, u.Node.Paths.Data))
		u.syncs = syncs
	}
	status, err := u.Client.Status(quick)
	if err != nil || status.Full {
		return nil
	}
	ctx, cancel = context.WithTimeout(ctx, longestPause)
	defer cancel()
	// At first sight a compaction may still be freeing space, which the pause would then not win back.
	settled := u.wasFragmented && status.Fragmented()
	u.wasFragmented = status.Fragmented()
	// A pause of this member is as good as its failure, which only a whole cluster can afford.
	if !settled || len(u.Votes.Count().Missing) > 0 {
		return nil
	}
	err = u.Client.Defragment(ctx, func(ctx context.Context) error {
		// The wait for this server's turn may have been long.
		if u.Votes.Recount(ctx); len(u.Votes.Count().Missing) > 0 {
			return errNotWhole
		}
		u.Env.Log.Info(fmt.Sprintf("defragmenting etcd: %d of %d MiB are in use", status.InUse>>20, status.Size>>20))
		return u.StepDown(ctx)
	})
	if errors.Is(err, errNotWhole) {
		return nil
	}
	return loop.SymptomOf(err, roster.Unavailable)
}

// noteStorage lets an older binary tell, before it starts etcd, that the data has moved beyond it.
func (u *Upkeep) noteStorage(version string) error {
	// etcd says this for new data, until its members have agreed on their version.
	const unsettled = "3.5.0"
	if version == "" || version == unsettled || version == u.Record.Get().EtcdStorage {
		return nil
	}
	return u.Record.Change(func(saved *state.Membership) { saved.EtcdStorage = version })
}
