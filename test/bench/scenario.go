package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"syscall"
	"time"

	"muster/internal/lab"
	"muster/internal/lab/cluster"
	"muster/test/workload/image"
)

const (
	// pollInterval bounds both the error of a timing and the cost of observing it.
	pollInterval = 50 * time.Millisecond
	waitLimit    = 3 * time.Minute
	podsPath     = "/api/v1/namespaces/default/pods"
)

// round is one run of one scenario.
type round struct {
	settings
	number  int
	lab     *lab.Lab
	subject subject
	results *results
}

// elapsed returns how long it takes from start until each condition has held in turn.
func (r *round) elapsed(ctx context.Context, what string, host *lab.Host, start func() error, conditions ...func() error) (time.Duration, error) {
	// Writing out the benchmark's own files is not the subject's work.
	syscall.Sync()
	began := time.Now()
	if err := start(); err != nil {
		return 0, err
	}
	limit := time.After(waitLimit)
	for _, condition := range conditions {
		for err := condition(); err != nil; err = condition() {
			// A node that exits on purpose may have met the condition just before.
			if failure := r.subject.failure(host); failure != nil && condition() != nil {
				return 0, failure
			}
			select {
			case <-ctx.Done():
				return 0, ctx.Err()
			case <-limit:
				return 0, fmt.Errorf("%s took more than %v: %w", what, waitLimit, err)
			case <-time.After(pollInterval):
			}
		}
	}
	return time.Since(began), nil
}

// timed records elapsed as a sample of the figure.
func (r *round) timed(ctx context.Context, figure string, host *lab.Host, start func() error, conditions ...func() error) error {
	took, err := r.elapsed(ctx, figure, host, start, conditions...)
	if err == nil {
		r.results.add(figure, "s", r.subject.name(), took.Seconds())
	}
	return err
}

// smallCluster times a server's first pod and an agent's join, and then weighs both.
func smallCluster(ctx context.Context, r *round) error {
	server, serverErr := r.subject.addHost(r.lab, "s1", r.archive)
	agent, agentErr := r.subject.addHost(r.lab, "a1", r.archive)
	if err := errors.Join(serverErr, agentErr); err != nil {
		return err
	}
	var api *cluster.API
	pod := image.Pod{Name: "first"}
	err := r.timed(ctx, "first-pod", server,
		func() error { return r.subject.startServer(server) },
		func() (err error) { api, err = r.subject.openAPI(server); return err },
		func() error { return api.Call(ctx, http.MethodPost, podsPath, pod.Manifest(), nil) },
		func() error { return podRunning(ctx, api, pod.Name) },
	)
	if err != nil {
		return err
	}
	defer api.Close()
	join, err := r.subject.prepareAgent(ctx, agent, server)
	if err != nil {
		return err
	}
	if err := r.timed(ctx, "agent-join", agent, join, func() error { return api.NodeReady(ctx, agent.Name()) }); err != nil {
		return err
	}
	if r.number >= r.memoryRounds {
		return nil
	}
	if err := api.Call(ctx, http.MethodDelete, podsPath+"/"+pod.Name, nil, nil); err != nil {
		return err
	}
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(r.idle):
	}
	// A node that has fallen over would weigh little.
	for _, host := range []*lab.Host{server, agent} {
		if err := errors.Join(r.subject.failure(host), api.NodeReady(ctx, host.Name())); err != nil {
			return err
		}
	}
	return errors.Join(r.weigh("server-memory", server), r.weigh("agent-memory", agent))
}

func podRunning(ctx context.Context, api *cluster.API, name string) error {
	var pod struct{ Status struct{ Phase string } }
	if err := api.Call(ctx, http.MethodGet, podsPath+"/"+name, nil, &pod); err != nil {
		return err
	}
	if pod.Status.Phase != "Running" {
		return fmt.Errorf("the pod is %s", pod.Status.Phase)
	}
	return nil
}
