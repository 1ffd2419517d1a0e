package node

import (
	"context"
	"errors"
	"fmt"
	"time"

	"muster/internal/datastore"
	"muster/internal/finding"
)

const upkeepInterval = 30 * time.Second

var errNotWhole = errors.New("a voter's etcd does not work")

// upkeep watches this server's own etcd: its disk, and the size of its database.
type upkeep struct {
	*server
	syncs datastore.Syncs
	// wasFragmented is the verdict of the last step.
	wasFragmented bool
}

func (u *upkeep) step(ctx context.Context) error {
	quick, cancel := context.WithTimeout(ctx, etcdTimeout)
	defer cancel()
	if syncs, err := u.etcdClient.Syncs(quick); err == nil {
		u.board.Set("etcd's disk", syncs.Slow(u.syncs, u.paths.Data))
		u.syncs = syncs
	}
	status, err := u.etcdClient.Status(quick)
	if err != nil {
		return nil
	}
	const longestPause = 5 * time.Minute
	ctx, cancel = context.WithTimeout(ctx, longestPause)
	defer cancel()
	if status.Full {
		u.board.Set("etcd's size", finding.New(finding.DatastoreFull, "etcd's database is full, and takes no writes").
			With("size", "%d MiB, of which %d in use", status.Size>>20, status.InUse>>20))
		return u.etcdClient.MakeRoom(ctx, status)
	}
	u.board.Set("etcd's size", nil)
	// At first sight a compaction may still be freeing space, which the pause would then not win back.
	settled := u.wasFragmented && status.Fragmented()
	u.wasFragmented = status.Fragmented()
	// A pause of this member is as good as its failure, which only a whole cluster can afford.
	if !settled || len(u.quorum().Missing) > 0 {
		return nil
	}
	err = u.etcdClient.Defragment(ctx, func(ctx context.Context) error {
		// The wait for this server's turn may have been long.
		if u.recount(ctx); len(u.quorum().Missing) > 0 {
			return errNotWhole
		}
		u.log.Info(fmt.Sprintf("defragmenting etcd: %d of %d MiB are in use", status.InUse>>20, status.Size>>20))
		return u.stepDown(ctx)
	})
	if errors.Is(err, errNotWhole) {
		return nil
	}
	return err
}
