package main

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"
	"strings"

	"golang.org/x/sync/errgroup"

	"muster/test/workload/image"
)

// counted is a kind of object that Muster has work to do for.
type counted struct {
	name, path string
	object     func(number int) string
	// inForce is a script that prints how many are.
	inForce string
}

const countedPods = 20

var countedKinds = []counted{
	{"services", "/api/v1/namespaces/default/services", func(int) string { return `"spec": {"selector": {"app": "one"}, "ports": [{"port": 8080}]}` },
		`nft list map ip kube-proxy service-ips | grep -c 'default/o[0-9]'`},
	{"policies", "/apis/networking.k8s.io/v1/namespaces/default/networkpolicies", func(number int) string {
		return fmt.Sprintf(`"spec": {"podSelector": {}, "ingress": [{"from": [{"podSelector": {}}], "ports": [{"port": %d}]}]}`, 1000+number)
	}, `nft list chains inet | grep -c 'chain ingress_policy_'`},
	{"claims", "/api/v1/namespaces/default/persistentvolumeclaims", func(int) string {
		return `"spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}}`
	}, `ls /var/lib/muster/storage | grep -c '^pvc-'`},
	{name: "manifests", inForce: `grep -c 'applied 1 of the objects in the manifest o[0-9]' /var/lib/muster/logs/muster.log`},
}

// counts times 100 and 1,000 of each kind, each on a new server, from the first request until all are in force.
func counts(ctx context.Context, b *run) error {
	const few, many = 100, 1000
	for _, count := range []int{few, many} {
		if err := b.play(ctx, func(ctx context.Context, r *round) error { return r.makeMany(ctx, count) }, 1, b.subjects[:1]); err != nil {
			return err
		}
	}
	for _, figure := range []string{"services", "policies", "claims", "manifests", "policy-rules"} {
		b.results.setLimit(fmt.Sprint(figure, "/", many), many/few*b.results.latest(fmt.Sprint(figure, "/", few), "muster"))
	}
	return nil
}

func (r *round) makeMany(ctx context.Context, count int) error {
	p, err := r.found(ctx)
	if err != nil {
		return err
	}
	defer p.api.Close()
	for i := range countedPods {
		pod := image.Pod{Name: fmt.Sprint("p", i), Node: p.server.Name()}.Manifest()
		if i == 0 {
			pod["metadata"].(image.Object)["labels"] = image.Object{"app": "one"}
		}
		if err := p.api.Call(ctx, http.MethodPost, podsPath, pod, nil); err != nil {
			return err
		}
	}
	tally := func(script string) int {
		printed, _ := p.server.Output(ctx, "sh", "-c", script+" || :")
		number, _ := strconv.Atoi(strings.TrimSpace(printed))
		return number
	}
	for _, kind := range countedKinds {
		tally(kind.inForce)
		if err := r.settle(ctx, p); err != nil {
			return err
		}
		if err := r.timed(ctx, fmt.Sprint(kind.name, "/", count), p.server, func() error { return kind.make(ctx, p, count) }, func() error {
			if there := tally(kind.inForce); there < count {
				return fmt.Errorf("%d are in force", there)
			}
			return nil
		}); err != nil {
			return err
		}
	}
	r.results.add(fmt.Sprint("policy-rules/", count), "lines", "muster", float64(tally("nft list table inet muster-policy | wc -l")))
	return nil
}

func (kind counted) make(ctx context.Context, p pair, count int) error {
	if kind.path == "" {
		_, err := p.server.Output(ctx, "sh", "-ec", `cd /var/lib/muster/manifests
			for i in $(seq "$1"); do echo "{apiVersion: v1, kind: ConfigMap, metadata: {name: o$i}}" >"o$i.yaml"; done`, "sh", strconv.Itoa(count))
		return err
	}
	var making errgroup.Group
	making.SetLimit(apiClients)
	for i := range count {
		// The annotation is the scheduler's word on where a claim's pod is to run.
		body := fmt.Sprintf(`{"metadata": {"name": "o%d", "annotations": {"volume.kubernetes.io/selected-node": %q}}, %s}`, i, p.server.Name(), kind.object(i))
		making.Go(func() error { return p.api.Call(ctx, http.MethodPost, kind.path, json.RawMessage(body), nil) })
	}
	return making.Wait()
}
