package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"os/exec"
	"runtime/debug"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"muster/internal/lab"
	"muster/internal/lab/cluster"
	"muster/internal/latest"
	"muster/internal/token"
	"muster/test/peer"
	"muster/test/swarm"
)

const (
	// memberAllowance is what one member may cost a server's supervisor, in KiB.
	memberAllowance = 150
	// quietSpell lets metrics-server open a tunnel to every node, and the supervisor hand back what the joins took.
	quietSpell = 45 * time.Second
)

// scale joins a swarm to three servers, and then takes a server away and brings it back.
func scale(ctx context.Context, b *run) error {
	// The swarm shares its cores with the servers, and its garbage is no work of theirs.
	defer debug.SetGCPercent(debug.SetGCPercent(400))
	for _, count := range b.agents {
		if err := once(func(ctx context.Context, r *round) error { return r.swarmOf(ctx, count) })(ctx, b); err != nil {
			return err
		}
	}
	return nil
}

func (r *round) startServers(ctx context.Context) (servers []*lab.Host, err error) {
	for _, name := range []string{"s1", "s2", "s3"} {
		host, err := r.addHost(name)
		if err != nil {
			return nil, err
		}
		secret := ""
		if len(servers) > 0 {
			if secret, err = cluster.CreateToken(ctx, servers[0], cluster.Server); err != nil {
				return nil, err
			}
		}
		start := func() error {
			return cluster.Start(host, cluster.Server, secret, "--disable-agent", "--cluster-cidr", "10.16.0.0/12")
		}
		if _, err := r.elapsed(ctx, name, host, start, logged(host, "is ready")); err != nil {
			return nil, err
		}
		servers = append(servers, host)
	}
	return servers, nil
}

func (r *round) newSwarm(ctx context.Context, servers []*lab.Host) (s *swarm.Swarm, err error) {
	s = &swarm.Swarm{}
	if s.Host, err = r.lab.AddHost("swarm"); err != nil {
		return nil, err
	}
	_, err = s.Host.Output(ctx, "ip", "route", "add", "local", swarm.Sources.String(), "dev", "lo")
	for _, server := range servers {
		address, addressErr := peer.AddressOf(server)
		s.Servers = append(s.Servers, netip.AddrPortFrom(address, 6443).String())
		err = errors.Join(err, addressErr, routeToSwarm(ctx, server, s))
	}
	text, tokenErr := cluster.CreateToken(ctx, servers[0], cluster.Agent)
	parsed, parseErr := token.Parse(text)
	status, statusErr := statusOf(ctx, servers[0])
	authority, authorityErr := servers[0].ReadFile("/var/lib/muster/certs/server-ca.crt")
	s.Token, s.Kubernetes, s.Authority = parsed.Generated, status.Node.Kubernetes, authority
	return s, errors.Join(err, tokenErr, parseErr, statusErr, authorityErr)
}

func routeToSwarm(ctx context.Context, server *lab.Host, s *swarm.Swarm) error {
	via, err := peer.AddressOf(s.Host)
	if err == nil {
		_, err = server.Output(ctx, "ip", "route", "add", swarm.Sources.String(), "via", via.String())
	}
	return err
}

func (r *round) swarmOf(ctx context.Context, count int) error {
	servers, err := r.startServers(ctx)
	if err != nil {
		return err
	}
	s, err := r.newSwarm(ctx, servers)
	if err != nil {
		return err
	}
	figure := func(name string) string { return fmt.Sprint("scale-", count, "/", name) }
	survivor := servers[1]
	latest.Sleep(ctx, settling)
	empty, err := supervisorSize(survivor)
	if err != nil {
		return err
	}

	joining, joined := context.WithCancel(ctx)
	defer joined()
	if r.busy {
		// Linux shares the processor among sessions first. In this one's, the loop would take its core from the swarm alone.
		busy := exec.CommandContext(joining, "nice", "-n", "-20", "sh", "-c", "echo -20 >/proc/self/autogroup; while :; do :; done")
		busy.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Pdeathsig: syscall.SIGKILL}
		go func() { _ = busy.Run() }()
	}
	began := time.Now()
	stopSwarm := s.Start(ctx, count)
	defer stopSwarm()
	await := func(name string, condition func() error) error {
		_, err := r.elapsed(ctx, name, survivor, nothing, condition)
		r.results.add(figure(name), "s", r.subject.name(), time.Since(began).Seconds())
		return err
	}
	if err := errors.Join(await("enrolled", reaches(&s.Enrolled, count)), await("ready", reaches(&s.Ready, count))); err != nil {
		return err
	}
	joined()
	latest.Sleep(ctx, quietSpell)
	full, err := supervisorSize(survivor)
	r.results.add(figure("member-memory"), "KiB", r.subject.name(), (full-empty)*1024/float64(count))
	r.results.setLimit(figure("member-memory"), memberAllowance)
	timeDashboard, browserErr := r.openDashboard(ctx, survivor)
	if err := errors.Join(err, browserErr); err != nil {
		return err
	}
	if err := errors.Join(s.Attached(3), timeDashboard(figure("paint-online")), servers[0].PowerOff()); err != nil {
		return err
	}

	began = time.Now()
	if err := await("failover", func() error { return s.RenewedSince(began) }); err != nil {
		return err
	}
	began = time.Now()
	if err := errors.Join(servers[0].Boot(), routeToSwarm(ctx, servers[0], s), await("return", func() error { return s.Attached(3) })); err != nil {
		return err
	}
	refusals := s.Refusals()
	r.results.add(figure("refusals"), "", r.subject.name(), float64(len(refusals)))
	r.results.setLimit(figure("refusals"), 1)
	if len(refusals) > 0 {
		fmt.Print("The first refusal:\n", refusals[0].Text())
	}
	if err := wantAllThere(ctx, survivor, count); err != nil {
		return err
	}
	// The page has more to show now, and the browser no longer shares its cores with all the agents.
	stopSwarm()
	latest.Sleep(ctx, settling)
	return timeDashboard(figure("paint-offline"))
}

func reaches(counter *atomic.Int32, count int) func() error {
	return func() error {
		if got := int(counter.Load()); got < count {
			return fmt.Errorf("%d of %d have", got, count)
		}
		return nil
	}
}

// wantAllThere finds each agent once on the roster, with a Ready Node, and at the end of its tunnel.
func wantAllThere(ctx context.Context, server *lab.Host, count int) error {
	var roster struct{ Members []struct{ Online bool } }
	output, err := server.Output(ctx, "muster", "node", "list", "-o", "json")
	if err := errors.Join(err, json.Unmarshal([]byte(output), &roster)); err != nil || len(roster.Members) != count+3 {
		return errors.Join(fmt.Errorf("the roster has %d members", len(roster.Members)), err)
	}
	api, err := cluster.OpenAPI(server)
	if err != nil {
		return err
	}
	defer api.Close()
	var checks errgroup.Group
	checks.SetLimit(2)
	for number := range count {
		checks.Go(func() error {
			name := swarm.Name(number)
			return errors.Join(api.NodeReady(ctx, name), api.Call(ctx, http.MethodGet, "/api/v1/nodes/"+name+"/proxy/healthz", nil, nil))
		})
	}
	return checks.Wait()
}
