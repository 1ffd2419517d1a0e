package main

import (
	"context"
	"errors"
	"time"

	"muster/internal/lab"
	"muster/internal/lab/cluster"
)

// What all add-ons together may add to an idle node, in MiB.
const serverAllowance, agentAllowance = 50, 10

var noAddons = []string{"--disable", "servicelb,local-storage,metrics-server", "--disable-network-policy", "--disable-helm-controller"}

// addons weighs a cluster that has every add-on on beside one that has them off. Both idle at the same time.
func addons(ctx context.Context, r *round) error {
	with, err := r.startPair(ctx, "on")
	if err != nil {
		return err
	}
	without, err := r.startPair(ctx, "off", noAddons...)
	if err != nil {
		return err
	}
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(r.idle):
	}
	return errors.Join(
		r.weighDifference("server", with.server, without.server, serverAllowance),
		r.weighDifference("agent", with.agent, without.agent, agentAllowance))
}

func (r *round) startPair(ctx context.Context, name string, flags ...string) (p pair, err error) {
	if p.server, err = r.addHost("s-" + name); err != nil {
		return p, err
	}
	if p.agent, err = r.addHost("a-" + name); err != nil {
		return p, err
	}
	if err := cluster.Start(p.server, cluster.Server, "", flags...); err != nil {
		return p, err
	}
	if err := cluster.WaitReady(ctx, p.server, p.server); err != nil {
		return p, err
	}
	join, err := r.subject.prepareJoin(ctx, cluster.Agent, p.agent, p.server)
	if err == nil {
		err = join()
	}
	if err != nil {
		return p, err
	}
	return p, cluster.WaitReady(ctx, p.agent, p.server)
}

func (r *round) weighDifference(role string, with, without *lab.Host, allowance float64) error {
	var totals []float64
	for _, side := range []struct {
		figure string
		host   *lab.Host
	}{{role + "-with-addons", with}, {role + "-without-addons", without}} {
		// A node that has fallen over would weigh little.
		if err := errors.Join(r.subject.failure(side.host), r.weigh(side.figure, side.host)); err != nil {
			return err
		}
		totals = append(totals, r.results.latest(side.figure, r.subject.name()))
	}
	figure := role + "-addons"
	r.results.add(figure, "MiB", r.subject.name(), totals[0]-totals[1])
	r.results.setLimit(figure, allowance)
	return nil
}
