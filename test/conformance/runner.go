package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"muster/internal/lab"
)

// runner runs tests in batches, each in an e2e.test of its own. Ginkgo's
// parallel mode would report only at the very end, and so could not be resumed.
type runner struct {
	binary, inputs string
	family         lab.Family
	router         lab.RouterKind
	images         []image
	procs          int
	results        *results
	progress       io.Writer
}

// run gives the serial tests a cluster of their own, so that they need not wait for the others.
func (r runner) run(ctx context.Context, tests []test) error {
	if len(tests) == 0 {
		return nil
	}
	if err := lab.Sweep(""); err != nil {
		return err
	}
	registry, err := newRegistry(r.inputs, r.images)
	if err != nil {
		return err
	}
	serial := slices.DeleteFunc(slices.Clone(tests), func(t test) bool { return !t.serial() })
	parallel := slices.DeleteFunc(slices.Clone(tests), test.serial)
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return r.runOnCluster(ctx, "parallel", registry, parallel, r.procs) })
	group.Go(func() error { return r.runOnCluster(ctx, "serial", registry, serial, 1) })
	return group.Wait()
}

func (r runner) runOnCluster(ctx context.Context, name string, registry http.Handler, tests []test, procs int) (err error) {
	if len(tests) == 0 {
		return nil
	}
	logs := filepath.Join(r.results.dir, "logs", time.Now().Format("20060102-150405-")+name)
	if err := os.MkdirAll(logs, 0o755); err != nil {
		return err
	}
	program, err := os.ReadFile(r.binary)
	if err != nil {
		return err
	}
	binary := digest(program)
	l, err := lab.Create(lab.Options{Name: fmt.Sprintf("conformance-%d-%s", os.Getpid(), name), Family: r.family, Binary: r.binary, Transient: true})
	if err != nil {
		return err
	}
	c := &testbed{lab: l, router: r.router}
	defer func() { err = errors.Join(err, c.keepLogs(logs), c.close()) }()
	if err := c.start(ctx, r.inputs, registry, r.images); err != nil {
		return fmt.Errorf("start the cluster, whose logs are in %s: %w", logs, err)
	}
	_, _ = fmt.Fprintf(r.progress, "the lab %s is up, for %d tests\n", l.Name(), len(tests))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(procs)
	for i, batch := range batches(tests, procs) {
		group.Go(func() error { return r.runBatch(ctx, c, batch, binary, filepath.Join(logs, fmt.Sprint(i+1, ".log"))) })
	}
	return group.Wait()
}

func (r runner) runBatch(ctx context.Context, c *testbed, batch []test, binary, log string) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	nodes, err := c.test(ctx, batch, log)
	if err != nil {
		// An interrupt kills e2e.test, and is the better explanation.
		return cmp.Or(context.Cause(ctx), err)
	}
	for _, judged := range judge(batch, nodes) {
		judged.Binary, judged.Log = binary, log
		if err := r.results.record(judged); err != nil {
			return err
		}
		_, _ = fmt.Fprintf(r.progress, "%-7s %4.0f s  %s\n", judged.State, judged.Seconds, judged.Test)
	}
	return nil
}
