package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"muster/internal/lab"
	"muster/internal/lab/cluster"
	"muster/internal/latest"
	"muster/internal/payload"
	"muster/test/peer"
	"muster/test/workload/image"
)

const (
	servicePort = 30080
	askInterval = 20 * time.Millisecond
	// resend is when TCP repeats a first packet that was lost.
	resend = time.Second

	webService = `
---
{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {type: NodePort, selector: {app: web}, ports: [{port: 8080, nodePort: 30080}]}}`
	ledgerApp = `---
{apiVersion: v1, kind: PersistentVolume, metadata: {name: data, annotations: {pv.kubernetes.io/provisioned-by: rancher.io/local-path}},
  spec: {storageClassName: local-path, capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce], claimRef: {namespace: default, name: data}, hostPath: {path: /opt/data}}}
---
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}, spec: {storageClassName: local-path, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}
---
{apiVersion: apps/v1, kind: StatefulSet, metadata: {name: web}, spec: {selector: {matchLabels: {app: web}}, template: {metadata: {labels: {app: web}}, spec: {
  containers: [{name: c, image: "` + image.Name + `", args: [ledger, /data/ledger], volumeMounts: [{name: data, mountPath: /data}]}], volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]}}}}` + webService
	webOnEachNode = `---
{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: web}, spec: {selector: {matchLabels: {app: web}}, template: {metadata: {labels: {app: web}},
  spec: {containers: [{name: c, image: "` + image.Name + `"}]}}}}` + webService
)

func serviceAt(node *lab.Host) (url string, _ error) {
	address, err := peer.AddressOf(node)
	return "http://" + netip.AddrPortFrom(address, servicePort).String(), err
}

// asker calls the Service at a node's port, on a new connection each time.
func asker(client, node *lab.Host, patience time.Duration) func() error {
	url, err := serviceAt(node)
	web := http.Client{Timeout: patience, Transport: &http.Transport{DialContext: client.Dial, DisableKeepAlives: true}}
	return func() error {
		if err != nil {
			return err
		}
		response, err := web.Get(url)
		if err == nil {
			err = response.Body.Close()
		}
		return err
	}
}

func until(ctx context.Context, holds func() error) error {
	for began := time.Now(); ; {
		if err := holds(); err == nil || time.Since(began) > waitLimit || !latest.Sleep(ctx, pollInterval) {
			return err
		}
	}
}

// served is what a client saw.
type served struct {
	calls, delayed, failures int
	longestGap               time.Duration
}

// keepAsking takes the calls in turn, until stop is called.
func keepAsking(ctx context.Context, calls ...func() error) (stop func() served) {
	ctx, cancel := context.WithCancel(ctx)
	var seen served
	var asking sync.WaitGroup
	asking.Go(func() {
		for answered := time.Now(); latest.Sleep(ctx, askInterval); seen.calls++ {
			began := time.Now()
			err := calls[seen.calls%len(calls)]()
			if time.Since(began) >= resend {
				seen.delayed++
			}
			if seen.longestGap = max(seen.longestGap, time.Since(answered)); err == nil {
				answered = time.Now()
			} else {
				seen.failures++
			}
		}
	})
	return func() served {
		cancel()
		asking.Wait()
		return seen
	}
}

// fillWithObjects makes, of each hundred, 5 Services, 2 Deployments with their ReplicaSets, 30 Secrets and 61 ConfigMaps.
func fillWithObjects(ctx context.Context, api *cluster.API, count int) error {
	var making errgroup.Group
	making.SetLimit(16)
	for i := range count {
		name, text := fmt.Sprint("o", i), strings.Repeat("some setting ", 40)
		path, body := "/api/v1/namespaces/default/configmaps", image.Object{"data": image.Object{"text": text}}
		switch labels, place := (image.Object{"app": name}), i%100; {
		case place < 5:
			path, body = "/api/v1/namespaces/default/services", image.Object{"spec": image.Object{"selector": labels, "ports": []image.Object{{"port": 80}}}}
		case place < 7:
			path, body = "/apis/apps/v1/namespaces/default/deployments", image.Object{"spec": image.Object{"replicas": 0, "selector": image.Object{"matchLabels": labels},
				"template": image.Object{"metadata": image.Object{"labels": labels}, "spec": image.Object{"containers": []image.Object{{"name": "c", "image": image.Name}}}}}}
		case place < 9:
			continue
		case place < 39:
			path, body = "/api/v1/namespaces/default/secrets", image.Object{"stringData": image.Object{"text": text}}
		}
		body["metadata"] = image.Object{"name": name}
		making.Go(func() error { return api.Call(ctx, http.MethodPost, path, body, nil) })
	}
	return making.Wait()
}

// migration takes one machine of the peer's over in place, with 2,000 objects and then with ten times as many.
func migration(ctx context.Context, b *run) error {
	if len(b.subjects) < 2 {
		fmt.Println("migrate needs the peer, which make bench builds")
		return nil
	}
	const few, many = 2000, 20_000
	for _, count := range []int{few, many} {
		if err := b.play(ctx, func(ctx context.Context, r *round) error { return r.migrate(ctx, count) }, 1, b.subjects[1:]); err != nil {
			return err
		}
	}
	figure := func(name string, count int) string { return fmt.Sprintf("migrate-%s/%d", name, count) }
	b.results.setLimit(figure("downtime", few), 60)
	b.results.setLimit(figure("time", many), many/few*b.results.latest(figure("time", few), "muster"))
	return nil
}

func (r *round) migrate(ctx context.Context, count int) error {
	host, err := r.addHost("s1")
	client, clientErr := r.lab.AddHost("client")
	if err = errors.Join(err, clientErr); err != nil {
		return err
	}
	ask := asker(client, host, resend)
	run := func(input string, argv ...string) func() error {
		return func() error {
			cmd := host.Command(ctx, argv...)
			cmd.Stdin = strings.NewReader(input)
			if said, err := cmd.CombinedOutput(); err != nil {
				return fmt.Errorf("%w: %s", err, said)
			}
			return nil
		}
	}
	if _, err := r.elapsed(ctx, "the old cluster", host, func() error {
		return errors.Join(peer.AddService(host, "kubelet"), host.CopyIn("build/stock/containerd/usr/bin/ctr", "/usr/local/bin/ctr"),
			run("", "sh", "-ec", "mkdir /opt/data; cd /opt/data; "+oneGigabyte.fill())(), r.subject.startServer(host))
	}, run(ledgerApp, append(r.subject.kubectl(), "apply", "-f", "-")...), ask); err != nil {
		return err
	}
	api, err := r.subject.openAPI(host)
	if err != nil {
		return err
	}
	defer api.Close()
	if err := fillWithObjects(ctx, api, count); err != nil {
		return err
	}
	stop := keepAsking(ctx, ask)
	began := time.Now()
	err = run("", "muster", "migrate", "run", "--yes")()
	if err == nil {
		err = until(ctx, ask)
	}
	took, seen := time.Since(began), stop()
	r.results.add(fmt.Sprint("migrate-time/", count), "s", "muster", took.Seconds())
	r.results.add(fmt.Sprint("migrate-downtime/", count), "s", "muster", seen.longestGap.Seconds())
	return err
}

// upgrade gives three servers and two agents another binary, while a client calls a Service through each of them.
func upgrade(ctx context.Context, r *round) error {
	client, err := r.lab.AddHost("client")
	if err != nil {
		return err
	}
	var first *lab.Host
	var calls []func() error
	for _, name := range []string{"s1", "s2", "s3", "a1", "a2"} {
		host, err := r.lab.AddHost(name)
		if err == nil {
			err = cluster.AddImage(host, r.archive)
		}
		var token string
		if first != nil && err == nil {
			token, err = cluster.CreateToken(ctx, first, cluster.RoleOf(name))
		}
		if err != nil {
			return err
		}
		install := host.Command(ctx, "muster", "install", string(cluster.RoleOf(name)))
		if install.Env = append(install.Env, "MUSTER_TOKEN="+token); first == nil {
			first = host
		}
		if said, err := install.CombinedOutput(); err != nil {
			return fmt.Errorf("%w: %s", err, said)
		}
		calls = append(calls, asker(client, host, 3*resend))
	}
	other, err := r.otherBuild()
	if err = errors.Join(err, first.CopyIn(other, "/root/muster"), r.apply(ctx, first, webOnEachNode)); err != nil {
		return err
	}
	if _, err := first.Output(ctx, "muster", "kubectl", "rollout", "status", "daemonset/web"); err != nil {
		return err
	}
	for _, call := range calls {
		if err := until(ctx, call); err != nil {
			return err
		}
	}
	stop, began := keepAsking(ctx, calls...), time.Now()
	_, err = first.Output(ctx, "muster", "upgrade", "/root/muster")
	took, seen := time.Since(began), stop()
	r.results.add("upgrade-five-nodes", "s", "muster", took.Seconds())
	r.results.add("upgrade-requests", "requests", "muster", float64(seen.calls))
	r.results.add("upgrade-delayed-requests", "requests", "muster", float64(seen.delayed))
	r.results.add("upgrade-longest-gap", "s", "muster", seen.longestGap.Seconds())
	r.results.add("upgrade-failed-requests", "requests", "muster", float64(seen.failures))
	r.results.setLimit("upgrade-failed-requests", 1)
	return err
}

// otherBuild differs from the binary in a byte of each program, so that every node has to unpack and restart all of them.
func (r *round) otherBuild() (string, error) {
	built := filepath.Join("build", runtime.GOARCH)
	parts, err := filepath.Glob(filepath.Join(built, "*.zip"))
	for i, part := range append(parts, filepath.Join(built, "muster")) {
		name := strings.TrimSuffix(filepath.Base(part), ".zip")
		program, readErr := os.ReadFile(filepath.Join(built, name))
		if err = errors.Join(err, readErr, os.WriteFile(r.lab.InDir(name), append(program, 0), 0o755)); i < len(parts) {
			parts[i] = r.lab.InDir(name + ".zip")
			err = errors.Join(err, payload.Compress(r.lab.InDir(name), parts[i], payload.Packing{Level: 1}))
		}
	}
	return r.lab.InDir("other"), errors.Join(err, payload.Append(r.lab.InDir("other"), r.lab.InDir("muster"), parts, payload.StampOf(r.binary).Release))
}
