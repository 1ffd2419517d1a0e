package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"strconv"
	"strings"
	"time"

	"muster/internal/api"
	"muster/internal/lab"
	"muster/internal/lab/cluster"
	"muster/internal/latest"
	"muster/test/peer"
	"muster/test/workload/image"
)

const (
	// wireGuardGo is the stock program, built from the module that the mesh uses.
	wireGuardGo = "build/peer/wireguard-go"
	// meshAllowance is what the mesh may add to an idle node, in MiB, where the kernel has no WireGuard.
	meshAllowance = 12
)

// site is a node, and the pod on it.
type site struct {
	*lab.Host
	pod netip.Addr
}

// inPod is a command line that runs the host's program in the pod's network.
func inPod(script string) []string {
	return []string{"sh", "-ec", `exec nsenter --net --target "$(pgrep -f '^/bin/workload serve')" ` + script}
}

// addSite joins a node. Its pod runs when this returns.
func (r *round) addSite(ctx context.Context, server *lab.Host, name string, options ...lab.HostOption) (s site, err error) {
	if s.Host, err = r.lab.AddHost(name, options...); err != nil {
		return s, err
	}
	client, apiErr := cluster.OpenAPI(server)
	join, err := r.subject.prepareJoin(ctx, cluster.Agent, s.Host, server)
	if err = errors.Join(apiErr, err, cluster.AddImage(s.Host, r.archive)); err != nil {
		return s, err
	}
	defer client.Close()
	var pod struct{ Status struct{ PodIP netip.Addr } }
	_, err = r.elapsed(ctx, name, s.Host, join, logged(s.Host, "is ready"),
		func() error {
			return client.Call(ctx, http.MethodPost, podsPath, image.Pod{Name: name, Node: name}.Manifest(), nil)
		},
		func() error { return podRunning(ctx, client, name) },
		func() error { return client.Call(ctx, http.MethodGet, podsPath+"/"+name, nil, &pod) })
	s.pod = pod.Status.PodIP
	return s, err
}

// reaches gives a connection a short time, so that a lost packet does not add TCP's backoff to what is measured.
func (s site) reaches(ctx context.Context, other site) func() error {
	return func() error {
		ctx, cancel := context.WithTimeout(ctx, 200*time.Millisecond)
		defer cancel()
		conn, err := s.Dial(ctx, "tcp", netip.AddrPortFrom(other.pod, 8080).String())
		if err == nil {
			err = conn.Close()
		}
		return err
	}
}

func (s site) wayIs(ctx context.Context, other site, direct bool) func() error {
	return func() error {
		reached := s.reaches(ctx, other)()
		var list api.Members
		text, err := s.Output(ctx, "muster", "node", "list", "-o", "json")
		if err = errors.Join(reached, err, json.Unmarshal([]byte(text), &list)); err != nil {
			return err
		}
		for _, member := range list.Members {
			if member.Name == other.Name() && member.Way != nil && member.Way.Direct == direct {
				return nil
			}
		}
		return errors.New("the way is another")
	}
}

// meshSpeed measures the same two pods under each way of joining them.
func meshSpeed(ctx context.Context, r *round) error {
	server, err := r.startLoneServer(ctx)
	if err != nil {
		return err
	}
	a, errA := r.addSite(ctx, server, "a1")
	b, errB := r.addSite(ctx, server, "a2")
	if err := errors.Join(errA, errB, b.Service("iperf3").Start(inPod("iperf3 --server"))); err != nil {
		return err
	}
	move := func(backend string) func() error {
		return func() error {
			_, err := server.Output(ctx, "muster", "config", "set", "flannel-backend", backend)
			return err
		}
	}
	moved := func() error {
		status, err := statusOf(ctx, server)
		if err == nil && len(status.Cluster.Unmoved) > 0 {
			err = errors.New("a node has yet to follow")
		}
		return err
	}
	for _, step := range []struct {
		name   string
		begin  func() error
		holds  func() error
		weighs bool
	}{
		{"direct", nothing, a.wayIs(ctx, b, true), true},
		{"relayed", func() error { return r.lab.Drop(lab.Traffic{Protocol: "udp"}) }, a.wayIs(ctx, b, false), false},
		{"vxlan", func() error { return errors.Join(r.lab.ClearDrops(), move("vxlan")()) }, moved, true},
		{"", move("mesh"), moved, false},
		{"wireguard-go", func() error { return byHand(ctx, a, b) }, nothing, false},
	} {
		if _, err := r.elapsed(ctx, step.name, server, step.begin, step.holds, a.reaches(ctx, b)); err != nil {
			return err
		}
		if step.weighs {
			latest.Sleep(ctx, r.idle)
			if err := r.weigh("agent-on-"+step.name, a.Host); err != nil {
				return err
			}
		}
		for i := 0; i < 3 && step.name != ""; i++ {
			if err := r.iperf(ctx, "pods-"+step.name, a, b); err != nil {
				return err
			}
		}
	}
	who, medians := r.subject.name(), r.results.medians()
	of := func(figure string) float64 { return medians[figure][who] }
	r.results.add("direct-to-wireguard-go", "×", who, of("pods-direct")/of("pods-wireguard-go"))
	r.results.add("relayed-to-direct", "×", who, of("pods-relayed")/of("pods-direct"))
	r.results.add("mesh-memory", "MiB", who, of("agent-on-direct")-of("agent-on-vxlan"))
	r.results.setLimit("mesh-memory", meshAllowance)
	return nil
}

func (r *round) startLoneServer(ctx context.Context) (*lab.Host, error) {
	server, err := r.addHost("s1")
	if err == nil {
		_, err = r.elapsed(ctx, "s1", server, func() error { return cluster.Start(server, cluster.Server, "", "--disable-agent") }, logged(server, "is ready"))
	}
	return server, err
}

func (r *round) iperf(ctx context.Context, figure string, from, to site) error {
	var report struct {
		End struct {
			Received struct {
				Rate float64 `json:"bits_per_second"`
			} `json:"sum_received"`
		}
	}
	text, err := from.Output(ctx, inPod("iperf3 --json --time 4 --omit 1 --client "+to.pod.String())...)
	if err = errors.Join(err, json.Unmarshal([]byte(text), &report)); err == nil {
		r.results.add(figure, "Mbit/s", r.subject.name(), report.End.Received.Rate/1e6)
	}
	return err
}

// byHand stops Muster, and puts the stock program in the place of the mesh. The pods and the packet rules stay.
func byHand(ctx context.Context, sites ...site) error {
	const script = `pkill -f '^muster agent'; while pgrep -f '^muster agent' >/dev/null; do sleep 0.1; done
		pkill -f '^mesh '; own=$(ip -o -4 address show muster-mesh | awk '{ print $4 }'); ip link delete muster-mesh
		/root/wireguard-go muster-mesh >/dev/null 2>&1
		wg set muster-mesh listen-port 51820 private-key /var/lib/muster/certs/wireguard.key peer "$1" endpoint "$2:51820" allowed-ips 10.42.0.0/16
		ip address add "$own" dev muster-mesh; ip link set muster-mesh up; ip route add 10.42.0.0/16 dev muster-mesh`
	for i, s := range sites {
		other := sites[1-i]
		key, keyErr := other.Output(ctx, "sh", "-c", "wg pubkey </var/lib/muster/certs/wireguard.key")
		address, err := peer.AddressOf(other.Host)
		if err = errors.Join(keyErr, err, s.CopyIn(wireGuardGo, "/root/wireguard-go")); err != nil {
			return err
		}
		if _, err := s.Output(ctx, "sh", "-ec", script, "sh", strings.TrimSpace(key), address.String()); err != nil {
			return err
		}
	}
	return nil
}

// meshPaths times how soon packets pass between two homes: at first, and after each fault. It then adds a hundred members, and counts what an idle node sends.
func meshPaths(ctx context.Context, r *round) error {
	servers, err := r.startServers(ctx)
	if err != nil {
		return err
	}
	home, homeErr := r.lab.AddRouter("home", lab.PortsKept)
	office, err := r.lab.AddRouter("office", lab.PortsKept)
	if err = errors.Join(homeErr, err); err != nil {
		return err
	}
	old, oldErr := r.addSite(ctx, servers[0], "old", lab.Behind(home))
	var young site
	if young.Host, err = r.lab.AddHost("young", lab.Behind(office)); errors.Join(oldErr, err) != nil {
		return errors.Join(oldErr, err)
	}
	join, err := r.subject.prepareJoin(ctx, cluster.Agent, young.Host, servers[0])
	if err == nil {
		_, err = r.elapsed(ctx, "young", young.Host, join, logged(young.Host, "joined cluster"))
	}
	if err != nil {
		return err
	}
	filter := func(rule string) func() error {
		return func() error {
			return home.Nft("add table inet fault\nflush table inet fault\ntable inet fault { chain forward { type filter hook forward priority -10; " + rule + "\n}\n}\n")
		}
	}
	direct, passes := young.wayIs(ctx, old, true), young.fetchesFrom(ctx, old)
	for _, step := range []struct {
		figure       string
		limit        float64
		begin, holds func() error
	}{
		{"first-packet", 2, nothing, young.reaches(ctx, old)},
		{"then-direct", 8, nothing, direct},
		{"router-forgets", 10, home.Forget, passes}, {"", 0, nothing, direct},
		{"router-renumbered", 10, home.Renumber, passes}, {"", 0, nothing, direct},
		{"udp-blocked", 10, filter("meta l4proto udp drop"), passes},
		{"relay-dies", 10, func() error { return young.killRelay(ctx, old, servers) }, passes},
		{"", 0, filter(""), direct},
		{"large-packets-vanish", 10, filter("meta length > 1300 drop"), passes}, {"", 0, filter(""), nothing},
	} {
		took, err := r.elapsed(ctx, step.figure, young.Host, step.begin, step.holds)
		if err != nil {
			return err
		}
		if step.figure != "" {
			r.results.add("mesh/"+step.figure, "s", r.subject.name(), took.Seconds())
			r.results.setLimit("mesh/"+step.figure, step.limit)
		}
	}
	return r.idleAmongMany(ctx, servers, young, old)
}

// fetchesFrom needs large packets to pass.
func (s site) fetchesFrom(ctx context.Context, other site) func() error {
	client := http.Client{Timeout: 300 * time.Millisecond, Transport: &http.Transport{DialContext: s.Dial, DisableKeepAlives: true}}
	return func() error {
		request, _ := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+netip.AddrPortFrom(other.pod, 8080).String()+"/"+strings.Repeat("x", 8000), nil)
		response, err := client.Do(request)
		if err == nil {
			err = response.Body.Close()
		}
		return err
	}
}

func (s site) killRelay(ctx context.Context, to site, servers []*lab.Host) error {
	said, err := s.Output(ctx, "muster", "node", "list")
	for _, server := range servers {
		for line := range strings.Lines(said) {
			if strings.HasPrefix(line, to.Name()+" ") && strings.Contains(line, "relayed by "+server.Name()) {
				return server.PowerOff()
			}
		}
	}
	return errors.Join(err, errors.New("no server relays: "+said))
}

func (r *round) idleAmongMany(ctx context.Context, servers []*lab.Host, node, leaver site) error {
	for _, server := range servers {
		if _, err := r.elapsed(ctx, "the server", server, server.Boot, func() error { _, err := statusOf(ctx, server); return err }); err != nil {
			return err
		}
	}
	if _, err := r.elapsed(ctx, "the path", node.Host, nothing, node.reaches(ctx, leaver)); err != nil {
		return err
	}
	if err := r.timed(ctx, "mesh/removed-is-cut-off", node.Host, func() error {
		_, err := servers[0].Output(ctx, "muster", "node", "remove", leaver.Name(), "--yes")
		return err
	}, func() error {
		_, err := node.Output(ctx, "sh", "-c", `! grep -F "\"$1\"" /run/muster/mesh/plan.json`, "sh", leaver.Name())
		return err
	}); err != nil {
		return err
	}
	r.results.setLimit("mesh/removed-is-cut-off", 5)
	s, err := r.newSwarm(ctx, servers)
	if err != nil {
		return err
	}
	const members, span = 100, 30 * time.Second
	defer s.Start(ctx, members-1)()
	if _, err := r.elapsed(ctx, "the swarm", node.Host, nothing, func() error {
		if ready := s.Ready.Load(); ready < members-1 {
			return fmt.Errorf("%d are ready", ready)
		}
		return nil
	}); err != nil {
		return err
	}
	latest.Sleep(ctx, quietSpell)
	before, beforeErr := node.traffic(ctx)
	latest.Sleep(ctx, span)
	after, err := node.traffic(ctx)
	for i, figure := range []string{"mesh/idle-traffic", "mesh/idle-traffic-of-all-parts"} {
		r.results.add(figure, "kB/s", r.subject.name(), (after[i]-before[i])/1000/span.Seconds())
	}
	r.results.setLimit("mesh/idle-traffic", 2)
	return errors.Join(beforeErr, err)
}

// traffic counts the bytes that the node has sent and received so far: those of the mesh, and all. The relays' are among the first,
// as what passes between the mesh's process and the supervisor, and for each write the headers of TLS, TCP and an acknowledgement.
func (s site) traffic(ctx context.Context) (bytes [2]float64, err error) {
	const script = `nft list table inet count >/dev/null 2>&1 || nft 'add table inet count
			add chain inet count in { type filter hook input priority 0; }; add rule inet count in udp dport 8473 counter
			add chain inet count out { type filter hook output priority 0; }; add rule inet count out udp sport 8473 counter'
		udp=$(nft list table inet count | awk '/bytes/ { sum += $NF } END { print sum }')
		awk -v udp="$udp" '/^wchar/ { bytes = $2 } /^syscw/ { writes = $2 } END { print udp + 2 * (bytes + 160 * writes) }' "/proc/$(pgrep -f '^mesh ')/io"
		echo $(($(cat /sys/class/net/eth0/statistics/rx_bytes) + $(cat /sys/class/net/eth0/statistics/tx_bytes)))`
	text, err := s.Output(ctx, "sh", "-ec", script)
	for i, field := range strings.Fields(text) {
		bytes[i%2], _ = strconv.ParseFloat(field, 64)
	}
	return bytes, err
}
