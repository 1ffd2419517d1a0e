package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"syscall"
	"time"

	"muster/internal/lab"
	"muster/internal/lab/cluster"
	"muster/internal/latest"
	"muster/test/traffic"
	"muster/test/workload/image"
)

const (
	// stall is how long etcd is frozen, once in every stallPeriod of a loaded run.
	stall       = 500 * time.Millisecond
	stallPeriod = 2 * time.Second
	loadedRun   = time.Minute
	writers     = 8
	busyLoops   = 2
)

// serverStatus is what the scenario reads of `muster status`.
type serverStatus struct {
	Ready bool
	Node  struct {
		Leader     bool
		Kubernetes string
	}
	Cluster struct {
		Term, ServersInReach int
		Unmoved              []string
	}
	Components []struct {
		Name string
		PID  int
	}
}

func statusOf(ctx context.Context, host *lab.Host) (status serverStatus, err error) {
	output, err := host.Output(ctx, "muster", "status", "-o", "json")
	return status, errors.Join(err, json.Unmarshal([]byte(output), &status))
}

// threeServers times the joins of two more servers, and the loss of etcd's
// leader. The first round also counts the elections of a loaded run.
func threeServers(ctx context.Context, r *round) error {
	var hosts []*lab.Host
	for _, name := range []string{"s1", "s2", "s3", "a1"} {
		host, err := r.addHost(name)
		if err != nil {
			return err
		}
		hosts = append(hosts, host)
	}
	servers, agent := hosts[:3], hosts[3]
	if _, err := r.elapsed(ctx, "the first server", servers[0], func() error { return r.subject.startServer(servers[0]) }, func() error { return r.subject.serves(ctx, servers[0]) }); err != nil {
		return err
	}
	for i, figure := range []string{"second-server-join", "third-server-join"} {
		if err := r.timeServerJoin(ctx, figure, servers[0], servers[i+1]); err != nil {
			return err
		}
		r.results.setLimit(figure, 7)
	}
	join, err := r.subject.prepareJoin(ctx, cluster.Agent, agent, servers[0])
	if err != nil {
		return err
	}
	if _, err := r.elapsed(ctx, "the agent", agent, join, allReady(ctx, hosts)); err != nil {
		return err
	}
	if r.number == 0 {
		if err := r.countElections(ctx, servers, agent); err != nil {
			return err
		}
	}
	return r.cutLeader(ctx, servers, agent)
}

func allReady(ctx context.Context, hosts []*lab.Host) func() error {
	return func() error {
		for _, host := range hosts {
			if status, err := statusOf(ctx, host); err != nil || !status.Ready || status.Cluster.ServersInReach < 3 {
				return errors.Join(errors.New(host.Name()+" is not ready"), err)
			}
		}
		return nil
	}
}

func leaderOf(ctx context.Context, servers []*lab.Host) (*lab.Host, serverStatus, error) {
	for _, server := range servers {
		if status, err := statusOf(ctx, server); err == nil && status.Node.Leader {
			return server, status, nil
		}
	}
	return nil, serverStatus{}, errors.New("no server leads etcd")
}

// countElections keeps both cores and the API busy, and freezes etcd again and again, the leader's every other time.
func (r *round) countElections(ctx context.Context, servers []*lab.Host, agent *lab.Host) error {
	leader, before, err := leaderOf(ctx, servers)
	if err != nil {
		return err
	}
	loaded, stop := context.WithTimeout(ctx, loadedRun)
	defer stop()
	for range writers {
		writer, err := traffic.Write(leader, agent)
		if err != nil {
			return err
		}
		defer writer.Stop()
	}
	for range busyLoops {
		go func() { _ = agent.Command(loaded, "sh", "-c", "while :; do :; done").Run() }()
	}
	for turn := 0; latest.Sleep(loaded, stallPeriod-stall); turn++ {
		if err := stallEtcd(ctx, []*lab.Host{leader, servers[turn/2%len(servers)]}[turn%2]); err != nil {
			return err
		}
	}
	_, after, err := leaderOf(ctx, servers)
	r.results.add("elections-under-load", "elections", r.subject.name(), float64(after.Cluster.Term-before.Cluster.Term))
	r.results.setLimit("elections-under-load", 1)
	return err
}

func stallEtcd(ctx context.Context, server *lab.Host) error {
	status, err := statusOf(ctx, server)
	if err != nil {
		return err
	}
	for _, component := range status.Components {
		if component.Name != "etcd" {
			continue
		}
		etcd, err := server.Process(component.PID)
		if err != nil {
			return err
		}
		err = etcd.Signal(syscall.SIGSTOP)
		time.Sleep(stall)
		return errors.Join(err, etcd.Signal(syscall.SIGCONT))
	}
	return errors.New(server.Name() + " runs no etcd")
}

// cutLeader times the first write and the first scheduled pod after a silent cut.
// As a rule the leader is the first server, which also runs the controllers.
func (r *round) cutLeader(ctx context.Context, servers []*lab.Host, agent *lab.Host) error {
	leader, _, err := leaderOf(ctx, servers)
	if err != nil {
		return err
	}
	direct, err := r.subject.openAPI(leader)
	if err != nil {
		return err
	}
	writer, err := traffic.Write(leader, agent)
	if err != nil {
		return err
	}
	defer writer.Stop()
	var cut time.Time
	if _, err := r.elapsed(ctx, "the first write", agent, nothing, func() error { return writer.WroteSince(cut) }); err != nil {
		return err
	}
	err = r.timed(ctx, "failover-write", agent, func() error { err := leader.Cut(); cut = time.Now(); return err }, func() error { return writer.WroteSince(cut) })
	if err != nil {
		return err
	}
	api := direct.Via(agent, traffic.Balancer)
	defer api.Close()
	// The scheduler would not know yet that the leader's own Node is gone.
	survivor := servers[slices.IndexFunc(servers, func(server *lab.Host) bool { return server != leader })]
	pod := image.Pod{Name: "after", ScheduledOn: survivor.Name()}
	if _, err := r.elapsed(ctx, "a pod after the cut", agent, nothing,
		func() error { return api.Call(ctx, http.MethodPost, podsPath, pod.Manifest(), nil) },
		func() error { return podRunning(ctx, api, pod.Name) },
	); err != nil {
		return err
	}
	r.results.add("failover-pod", "s", r.subject.name(), time.Since(cut).Seconds())
	r.results.setLimit("failover-write", 5)
	r.results.setLimit("failover-pod", 20)
	if lost, acknowledged, err := writer.Lost(ctx); err != nil || len(lost) > 0 {
		return errors.Join(fmt.Errorf("%d of %d acknowledged writes are gone", len(lost), acknowledged), err)
	}
	return nil
}
