package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"muster/internal/lab"
	"muster/internal/latest"
)

// wearSpell holds one of etcd's compactions, and one report of each Node's status.
const wearSpell = 5 * time.Minute

// wear counts what reaches the first server's drive, in idle clusters of one server and of three. They all idle at once.
func wear(ctx context.Context, b *run) (err error) {
	ctx, stop := context.WithCancel(ctx)
	var counting errgroup.Group
	var rounds []*round
	defer func() {
		stop()
		_ = counting.Wait()
		for _, r := range rounds {
			err = errors.Join(err, r.lab.Down())
		}
	}()
	for _, servers := range []int{3, 1} {
		for _, who := range b.subjects {
			r, err := b.newRound(0, who)
			if err != nil {
				return err
			}
			r.hostOptions, rounds = []lab.HostOption{lab.WithDrive()}, append(rounds, r)
			p, err := r.growServers(ctx, servers)
			if err != nil {
				return err
			}
			counting.Go(func() error { return r.countWear(ctx, fmt.Sprint("/", servers), p) })
		}
	}
	return counting.Wait()
}

func (r *round) growServers(ctx context.Context, count int) (pair, error) {
	p, err := r.found(ctx)
	for i := 2; i <= count && err == nil; i++ {
		var newcomer *lab.Host
		if newcomer, err = r.addHost(fmt.Sprint("s", i)); err == nil {
			_, err = r.joinServer(ctx, p.server, newcomer)
		}
	}
	if p.agent = p.server; err != nil {
		return p, err
	}
	return p, r.settle(ctx, p)
}

func (r *round) countWear(ctx context.Context, suffix string, p pair) error {
	flushed := func() (lab.Wear, error) {
		// What has yet to be written out belongs to the time before.
		_, err := p.server.Output(ctx, "sync", "--file-system", "/var/lib")
		seen, wearErr := p.server.Wear()
		return seen, errors.Join(err, wearErr)
	}
	latest.Sleep(ctx, time.Minute)
	before, beforeErr := flushed()
	latest.Sleep(ctx, wearSpell)
	after, afterErr := flushed()
	r.results.add("idle-writes"+suffix, "MB/day", r.subject.name(), float64(after.Bytes-before.Bytes)/1e6*float64(24*time.Hour/wearSpell))
	r.results.add("idle-syncs"+suffix, "1/min", r.subject.name(), float64(after.Syncs-before.Syncs)/wearSpell.Minutes())
	return errors.Join(beforeErr, afterErr, r.stillWell(ctx, p))
}
