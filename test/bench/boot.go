package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"time"

	"muster/internal/lab"
	"muster/test/workload/image"
)

// oneCore times the first pod on a host that has no more.
func oneCore(ctx context.Context, r *round) error {
	r.hostOptions = []lab.HostOption{lab.OfSize(lab.Size{OneCore: true})}
	p, err := r.found(ctx)
	if err == nil {
		p.api.Close()
		r.results.add("first-pod-one-core", "s", r.subject.name(), p.firstPod.Seconds())
	}
	return err
}

const rebootedPods = 30

// powerOn cuts the power of a lone server, and times its boot until each of its pods has answered through their Service.
func powerOn(ctx context.Context, r *round) error {
	p, err := r.found(ctx)
	if err != nil {
		return err
	}
	defer p.api.Close()
	client, err := r.lab.AddHost("client")
	if err != nil {
		return err
	}
	deployment := fmt.Sprintf(`---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: web}, spec: {replicas: %d, selector: {matchLabels: {app: web}}, template: {metadata: {labels: {app: web}},
  spec: {containers: [{name: c, image: %q}]}}}}`, rebootedPods, image.Name)
	if _, err := r.elapsed(ctx, "the pods", p.server, func() error { return r.apply(ctx, p.server, deployment+webService) }, allAnswer(client, p.server)); err != nil {
		return err
	}
	if err := errors.Join(r.settle(ctx, p), p.server.PowerOff()); err != nil {
		return err
	}
	return r.timed(ctx, "power-on", p.server, func() error { return errors.Join(p.server.Boot(), r.subject.startAtBoot(p.server)) }, allAnswer(client, p.server))
}

// allAnswer returns a condition that calls the Service for as long as new pods may answer.
func allAnswer(client, node *lab.Host) func() error {
	seen := map[string]bool{}
	web := http.Client{Timeout: 200 * time.Millisecond, Transport: &http.Transport{DialContext: client.Dial, DisableKeepAlives: true}}
	return func() error {
		url, err := serviceAt(node)
		for calls := 0; err == nil && calls < rebootedPods && len(seen) < rebootedPods; calls++ {
			var response *http.Response
			if response, err = web.Get(url); err == nil {
				var answer struct{ Pod string }
				if err = errors.Join(json.NewDecoder(response.Body).Decode(&answer), response.Body.Close()); err == nil {
					seen[answer.Pod] = true
				}
			}
		}
		if len(seen) < rebootedPods {
			return errors.Join(fmt.Errorf("only %d pods have answered", len(seen)), err)
		}
		return nil
	}
}
