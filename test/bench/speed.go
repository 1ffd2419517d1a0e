package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"muster/internal/lab"
	"muster/internal/lab/cluster"
	"muster/internal/latest"
	"muster/test/workload/image"
)

const (
	apiClients = 8
	apiSpell   = 8 * time.Second
	copiedMB   = 150
	// settling lets a node finish its own start before the next thing is timed.
	settling = 3 * time.Second
)

// pair is a server and an agent, each with one pod that has the host's name.
type pair struct {
	server, agent *lab.Host
	api           *cluster.API

	firstPod, agentJoin time.Duration
}

// speed times a cluster's growth, and what passes through it.
func speed(ctx context.Context, r *round) error {
	p, err := r.growPair(ctx)
	if err != nil {
		return err
	}
	defer p.api.Close()
	r.results.add("first-pod", "s", r.subject.name(), p.firstPod.Seconds())
	r.results.add("agent-join", "s", r.subject.name(), p.agentJoin.Seconds())
	second, err := r.addHost("s2")
	if err != nil {
		return err
	}
	if err := errors.Join(r.loadAPI(ctx, p), r.copyToPod(ctx, p)); err != nil {
		return err
	}
	return r.timeServerJoin(ctx, serverJoin, p.server, second)
}

func (p *pair) createPod(ctx context.Context, on *lab.Host) error {
	return p.api.Call(ctx, http.MethodPost, podsPath, image.Pod{Name: on.Name(), ScheduledOn: on.Name()}.Manifest(), nil)
}

// found returns a pair that has only its server yet.
func (r *round) found(ctx context.Context) (p pair, err error) {
	if p.server, err = r.addHost("s1"); err != nil {
		return p, err
	}
	p.firstPod, err = r.elapsed(ctx, "the first pod", p.server,
		func() error { return r.subject.startServer(p.server) },
		func() (err error) { p.api, err = r.subject.openAPI(p.server); return err },
		func() error { return p.createPod(ctx, p.server) },
		func() error { return podRunning(ctx, p.api, p.server.Name()) })
	return p, err
}

func (r *round) growPair(ctx context.Context) (pair, error) {
	p, err := r.found(ctx)
	if err != nil {
		return p, err
	}
	if p.agent, err = r.addHost("a1"); err != nil {
		return p, err
	}
	if err := r.settle(ctx, p); err != nil {
		return p, err
	}
	join, err := r.subject.prepareJoin(ctx, cluster.Agent, p.agent, p.server)
	if err != nil {
		return p, err
	}
	// A pod that waited for its node would be in the scheduler's backoff, which is no part of the join.
	if p.agentJoin, err = r.elapsed(ctx, "the agent's first pod", p.agent, join,
		func() error { return p.api.NodeReady(ctx, p.agent.Name()) },
		func() error { return p.createPod(ctx, p.agent) },
		func() error { return podRunning(ctx, p.api, p.agent.Name()) },
	); err != nil {
		return p, err
	}
	return p, r.settle(ctx, p)
}

// settle waits until every pod is ready, the subject's own too.
func (r *round) settle(ctx context.Context, p pair) error {
	_, err := r.elapsed(ctx, "the subject's own pods", p.server, nothing, func() error { return podsReady(ctx, p.api) })
	latest.Sleep(ctx, settling)
	return err
}

func podsReady(ctx context.Context, api *cluster.API) error {
	type condition struct{ Type, Status string }
	var pods struct {
		Items []struct {
			Metadata struct{ Name string }
			Status   struct{ Conditions []condition }
		}
	}
	err := api.Call(ctx, http.MethodGet, "/api/v1/pods", nil, &pods)
	for _, pod := range pods.Items {
		if !slices.Contains(pod.Status.Conditions, condition{"Ready", "True"}) {
			return fmt.Errorf("the pod %s is not ready", pod.Metadata.Name)
		}
	}
	return err
}

func (r *round) joinServer(ctx context.Context, first, newcomer *lab.Host) (time.Duration, error) {
	join, err := r.subject.prepareJoin(ctx, cluster.Server, newcomer, first)
	if err != nil {
		return 0, err
	}
	latest.Sleep(ctx, settling)
	return r.elapsed(ctx, "the join of "+newcomer.Name(), newcomer, join, func() error { return r.subject.serves(ctx, newcomer) })
}

func (r *round) timeServerJoin(ctx context.Context, figure string, first, newcomer *lab.Host) error {
	took, err := r.joinServer(ctx, first, newcomer)
	if err == nil {
		r.results.add(figure, "s", r.subject.name(), took.Seconds())
	}
	return err
}

// loadAPI has clients on the agent read and write as fast as they are answered.
func (r *round) loadAPI(ctx context.Context, p pair) error {
	base, err := r.subject.apiOfAgents(p.server)
	if err != nil {
		return err
	}
	const configMaps, readsPerWrite = "/api/v1/namespaces/default/configmaps", 3
	waits := make([][]time.Duration, apiClients)
	var clients errgroup.Group
	began := time.Now()
	for client := range apiClients {
		clients.Go(func() error {
			api, name := p.api.Via(p.agent, base), fmt.Sprint("load-", client)
			defer api.Close()
			object := func(turn int) image.Object {
				return image.Object{"metadata": image.Object{"name": name}, "data": image.Object{"turn": fmt.Sprintf("%01000d", turn)}}
			}
			err := api.Call(ctx, http.MethodPost, configMaps, object(-1), nil)
			for turn := 0; err == nil && time.Since(began) < apiSpell; turn++ {
				sent := time.Now()
				if turn%(readsPerWrite+1) == 0 {
					err = api.Call(ctx, http.MethodPut, configMaps+"/"+name, object(turn), nil)
				} else {
					err = api.Call(ctx, http.MethodGet, configMaps+"/"+name, nil, nil)
				}
				waits[client] = append(waits[client], time.Since(sent))
			}
			return err
		})
	}
	if err := clients.Wait(); err != nil {
		return err
	}
	all := slices.Sorted(slices.Values(slices.Concat(waits...)))
	r.results.add("api-throughput", "1/s", r.subject.name(), float64(len(all))/time.Since(began).Seconds())
	r.results.add("api-p99", "ms", r.subject.name(), all[len(all)*99/100].Seconds()*1000)
	return nil
}

// copyToPod times kubectl cp from the server into the agent's pod.
func (r *round) copyToPod(ctx context.Context, p pair) error {
	kubectl := func(args ...string) (string, error) {
		return p.server.Output(ctx, append(r.subject.kubectl(), args...)...)
	}
	if _, err := p.server.Output(ctx, "sh", "-c", fmt.Sprintf("head -c %dMB /dev/urandom >/tmp/noise", copiedMB)); err != nil {
		return err
	}
	// The first call unpacks kubectl, and fills its cache.
	if _, err := kubectl("exec", p.agent.Name(), "--", "true"); err != nil {
		return err
	}
	took, err := r.elapsed(ctx, "kubectl cp", p.server, func() error { _, err := kubectl("cp", "/tmp/noise", p.agent.Name()+":/tmp/noise"); return err })
	if err != nil {
		return err
	}
	if size, err := kubectl("exec", p.agent.Name(), "--", "stat", "-c", "%s", "/tmp/noise"); err != nil || size != fmt.Sprintln(copiedMB*1000*1000) {
		return errors.Join(fmt.Errorf("the copy has %q bytes", size), err)
	}
	r.results.add("cp-speed", "MB/s", r.subject.name(), copiedMB/took.Seconds())
	return nil
}
