package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	"muster/internal/lab"
	"muster/internal/lab/cluster"
	"muster/internal/latest"
)

const (
	backupPath = "/var/lib/cluster.backup"
	keyPath    = "/var/lib/recovery.key"
	// streamingAllowance is what a backup or a restore may add to Muster's memory, in MiB.
	streamingAllowance = 64
)

// backups grows a cluster, and at each size takes a backup and brings it up on an empty machine.
func backups(ctx context.Context, r *round) error {
	server, err := r.addHost("s1")
	if err != nil {
		return err
	}
	if err := cluster.Start(server, cluster.Server, "", "--disable-agent"); err != nil {
		return err
	}
	if _, err := r.elapsed(ctx, "the server's start", server, nothing, logged(server, "is ready")); err != nil {
		return err
	}
	stored := 0
	for _, megabytes := range []int{50, 500} {
		if err := storeNoise(ctx, server, megabytes-stored); err != nil {
			return err
		}
		stored = megabytes
		if err := r.backUpAndRestore(ctx, server, fmt.Sprint(megabytes, "mb")); err != nil {
			return err
		}
	}
	r.results.setLimit("restore-to-api-50mb", 20)
	return nil
}

// storeNoise writes random bytes, which no compression shrinks.
func storeNoise(ctx context.Context, server *lab.Host, megabytes int) error {
	api, err := cluster.OpenAPI(server)
	if err != nil {
		return err
	}
	defer api.Close()
	noise := make([]byte, 500_000)
	for range 2 * megabytes {
		_, _ = rand.Read(noise)
		object := map[string]any{"metadata": map[string]string{"generateName": "noise-"}, "binaryData": map[string][]byte{"noise": noise}}
		if err := api.Call(ctx, http.MethodPost, "/api/v1/namespaces/default/configmaps", object, nil); err != nil {
			return err
		}
	}
	return nil
}

func (r *round) backUpAndRestore(ctx context.Context, server *lab.Host, size string) error {
	if err := r.streamed(ctx, "backup-"+size, server, "muster", "backup", "create", "--file", backupPath); err != nil {
		return err
	}
	spare, err := r.addHost("spare-" + size)
	if err != nil {
		return err
	}
	key, keyErr := server.Output(ctx, "muster", "backup", "key")
	// Out of the original's sight, the restore need not supersede it.
	if err := errors.Join(keyErr, spare.Cut(), spare.WriteFile(keyPath, strings.NewReader(key), 0o600), carryBackup(server, spare)); err != nil {
		return err
	}
	if err := r.streamed(ctx, "restore-"+size, spare, "muster", "backup", "restore", backupPath, "--key-file", keyPath, "--yes"); err != nil {
		return err
	}
	start := func() error { return cluster.Start(spare, cluster.Server, "", "--disable-agent") }
	took, err := r.elapsed(ctx, "the restored server's start", spare, start, logged(spare, "the Kubernetes API is up"))
	r.results.add("restore-to-api-"+size, "s", r.subject.name(), r.results.latest("restore-"+size, r.subject.name())+took.Seconds())
	return errors.Join(err, spare.PowerOff())
}

func carryBackup(from, to *lab.Host) error {
	root, err := from.Files()
	if err != nil {
		return err
	}
	defer root.Close()
	file, err := root.Open(strings.TrimPrefix(backupPath, "/"))
	if err != nil {
		return err
	}
	defer file.Close()
	return to.WriteFile(backupPath, file, 0o600)
}

// streamed times a command, and records how far Muster's memory on the host rose meanwhile.
func (r *round) streamed(ctx context.Context, figure string, host *lab.Host, argv ...string) error {
	growth := watchMemory(ctx, host)
	err := r.timed(ctx, figure, host, func() error { _, err := host.Output(ctx, argv...); return err })
	r.results.add(figure+"-memory", "MiB", r.subject.name(), growth())
	r.results.setLimit(figure+"-memory", streamingAllowance)
	return err
}

// watchMemory samples until growth is called, which returns the most that ownMemory has risen on any of the hosts.
func watchMemory(ctx context.Context, hosts ...*lab.Host) (growth func() float64) {
	before := map[*lab.Host]float64{}
	for _, host := range hosts {
		before[host] = ownMemory(host)
	}
	sampling, stop := context.WithCancel(ctx)
	peak := make(chan float64)
	go func() {
		var highest float64
		for latest.Sleep(sampling, time.Duration(len(hosts))*pollInterval) {
			for _, host := range hosts {
				highest = max(highest, ownMemory(host)-before[host])
			}
		}
		peak <- highest
	}()
	return func() float64 { stop(); return <-peak }
}

// ownMemory is the anonymous memory, in MiB, of all but the cluster's components. Mapped files are left
// out, since the kernel can drop their pages.
func ownMemory(host *lab.Host) (total float64) {
	processes, _ := host.Processes()
	for _, process := range processes {
		if name := label(process.Args); strings.HasSuffix(name, " etcd") || strings.HasSuffix(name, "kube-apiserver") || strings.HasSuffix(name, "controllers") || filepath.Base(name) == "etcd" {
			continue
		}
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", process.PID))
		_, rest, _ := strings.Cut(string(status), "\nRssAnon:")
		var kibibytes float64
		_, _ = fmt.Sscan(rest, &kibibytes)
		total += kibibytes / 1024
	}
	return total
}
