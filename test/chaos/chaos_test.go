//go:build chaos

package chaos

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"muster/internal/lab"
	"muster/internal/lab/cluster"
	"muster/internal/latest"
	"muster/internal/testkit"
	"muster/test/harness"
	"muster/test/slowdisk"
	"muster/test/workload/image"
)

const service = `{"apiVersion": "v1", "kind": "List", "items": [
	{"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"name": "web"}, "spec": {"selector": {"matchLabels": {"app": "web"}},
		"template": {"metadata": {"labels": {"app": "web"}}, "spec": {"containers": [{"name": "c", "image": "` + image.Name + `"}]}}}},
	{"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web"}, "spec": {"type": "NodePort", "selector": {"app": "web"}, "ports": [{"port": 8080, "nodePort": 30080}]}}]}`

// healing allows for a rotation that has all of its steps still to go.
const healing = 4 * harness.Patience

type run struct {
	t               *testing.T
	c               *harness.Cluster
	servers, agents []*harness.Host
	outsider        *harness.Host
	// entrances are the nodes through which the outsider calls the Service.
	entrances []*harness.Host
	disks     map[string]*slowdisk.Disk
	clients   *clients
	// visitor is an agent that comes and goes.
	visitor  *harness.Host
	visitors int
	schedule []string

	calls, answers atomic.Int64
	ledger         ledger
	upgrades       upgrades
}

func start(t *testing.T) *run {
	disks := map[string]*slowdisk.Disk{}
	for _, name := range slices.Concat(Servers, Agents) {
		disks[name] = slowdisk.New(t)
	}
	c := harness.Start(t, lab.IPv4)
	r := &run{t: t, c: c, outsider: c.Host("outsider"), disks: disks}
	r.upgrades.builds = [2]string{harness.Binary(t), r.otherBuild()}
	var hosts []*lab.Host
	for i, name := range slices.Concat(Servers, Agents) {
		options, token := []lab.HostOption{disks[name].Drive}, ""
		if name == Hidden {
			options = append(options, lab.BehindNAT())
		}
		if i > 0 {
			token = r.token(name)
		}
		h := c.Host(name, options...)
		if r.install(h, token); i < len(Servers) {
			r.servers, hosts = append(r.servers, h), append(hosts, h.Lab)
		} else {
			r.agents = append(r.agents, h)
		}
	}
	r.entrances = []*harness.Host{r.servers[0], r.agents[0]}
	r.servers[0].Output("muster", "backup", "key")
	address := c.OnLAN(pooled)[0]
	r.servers[0].Output("muster", "config", "set", "load-balancer-pool", netip.PrefixFrom(address, address.BitLen()).String())
	c.Apply(service)
	c.Apply(ledgerManifest)
	for number := range registers {
		c.Must(c.Call(http.MethodPost, configMaps, newConfigMap(registerName(number), ""), nil))
	}
	r.awaitService()
	r.awaitLedger()
	r.clients, r.ledger.jobs = startClients(hosts), map[string][2]int{}
	stopTraffic, stopLedger := testkit.Go(t, r.callService), testkit.Go(t, r.callLedger)
	t.Cleanup(func() {
		stopTraffic()
		stopLedger()
		if r.clients.end(); t.Failed() {
			r.save()
		}
	})
	return r
}

func (r *run) askService(node *harness.Host) (harness.Answer, error) {
	status, err := node.Lab.Status()
	if err != nil {
		return harness.Answer{}, err
	}
	return harness.Ask(r.outsider, "http://"+netip.AddrPortFrom(status.Addresses[0], 30080).String())
}

func (r *run) callService(ctx context.Context) {
	for latest.Sleep(ctx, 200*time.Millisecond) {
		if _, err := r.askService(r.entrances[r.calls.Add(1)%2]); err == nil {
			r.answers.Add(1)
		}
	}
}

// awaitService wants every pod to answer through each entrance, which takes the overlay.
func (r *run) awaitService() {
	for _, node := range r.entrances {
		seen := map[string]bool{}
		r.c.Eventually("every pod answers through "+node.Name, func() error {
			answer, err := r.askService(node)
			if err != nil {
				clear(seen)
				return err
			}
			if seen[answer.Pod] = true; len(seen) < len(r.members())-1 {
				return fmt.Errorf("only %v have", seen)
			}
			return nil
		})
	}
}

func (r *run) members() []*harness.Host {
	return slices.DeleteFunc(slices.Concat(r.servers, r.agents, []*harness.Host{r.visitor}), func(h *harness.Host) bool { return h == nil })
}

// awaitWhole waits until no upgrade or rotation is under way, and no node has anything to report.
func (r *run) awaitWhole() {
	r.awaitUpgrade()
	r.c.Within(healing, "the cluster is whole", func() error {
		for _, h := range r.members() {
			if status, err := h.TryStatus(); err != nil || !status.Ready || len(status.Findings) > 0 {
				return fmt.Errorf("%s is not ready, or reports:\n%s", h.Name, harness.Texts(status.Findings))
			}
			if membership, _ := h.Lab.ReadFile("/var/lib/muster/membership.json"); strings.Contains(string(membership), `"step"`) {
				return errors.New("a rotation is under way on " + h.Name)
			}
		}
		return nil
	})
	r.c.WantVoters(r.servers...)
}

func (r *run) play(episode Episode) {
	r.schedule = append(r.schedule, time.Now().Format("15:04:05 ")+episode.String())
	r.t.Log(r.schedule[len(r.schedule)-1])
	if episode.NeedsWhole {
		r.awaitWhole()
	}
	var undo []func()
	for _, fault := range episode.Faults {
		undo = append(undo, r.strike(fault))
	}
	// The length of a fault is an input, and nothing is being waited for.
	time.Sleep(episode.Hold)
	// A job comes first, and is waited for last.
	for _, step := range slices.Backward(undo) {
		step()
	}
	r.wantTruth()
}

// wantAgreement compares the roster, Kubernetes and what each machine says that it is.
func (r *run) wantAgreement() {
	var machines, workers, roster []string
	for _, h := range r.members() {
		self := h.Status().Node
		if machines = append(machines, self.Name+" "+self.ID); self.Name != Bare {
			workers = append(workers, self.Name+" "+self.ID)
		}
	}
	for _, member := range r.c.Members() {
		roster = append(roster, member.Name+" "+member.ID)
	}
	nodes := strings.Split(r.c.Kubectl("get", "nodes", "-o", `jsonpath={range .items[*]}{.metadata.name} {.metadata.annotations.muster/member-id}{"\n"}{end}`), "\n")
	slices.Sort(machines)
	testkit.Equal(r.t, roster, machines)
	slices.Sort(workers)
	testkit.Equal(r.t, nodes, workers)
}

// save puts the schedule and the history beside the hosts' logs.
func (r *run) save() {
	dir := filepath.Join("../../build/test-logs", r.t.Name()+"-schedule")
	if err := errors.Join(os.MkdirAll(dir, 0o755),
		os.WriteFile(filepath.Join(dir, "schedule.txt"), []byte(strings.Join(r.schedule, "\n")+"\n"), 0o644),
		os.WriteFile(filepath.Join(dir, "history.json"), []byte(testkit.JSON(r.clients.history.Operations)), 0o644)); err != nil {
		r.t.Error(err)
	}
}

func TestChaos(t *testing.T) {
	seed, seedErr := strconv.ParseUint(cmp.Or(os.Getenv("SEED"), "1"), 10, 64)
	duration, durationErr := time.ParseDuration(cmp.Or(os.Getenv("DURATION"), "5m"))
	if seedErr != nil || durationErr != nil {
		t.Fatal("SEED is a whole number, and DURATION a time such as 10m")
	}
	t.Run(fmt.Sprint("seed-", seed), func(t *testing.T) {
		r, next, faults := start(t), Schedule(seed), 0
		for end := time.Now().Add(duration); time.Now().Before(end); {
			episode := next()
			r.play(episode)
			faults += len(episode.Faults)
		}
		r.awaitWhole()
		r.awaitService()
		r.wantAgreement()
		r.wantLedgerWhole()
		r.clients.end()
		r.c.Must(r.clients.verdict(r.c.Call))
		t.Logf("%d faults on %s; %d operations and %d created objects check out; the Service answered %d of %d calls",
			faults, r.c.Family, len(r.clients.history.Operations), len(r.clients.created), r.answers.Load(), r.calls.Load())
		t.Logf("%d upgrades have ended, of which %d had to be begun again", r.upgrades.done, r.upgrades.repeated)
		t.Logf("the ledger has all of its %d lines; of its jobs, so many were started and ended well: %v", r.ledger.last, r.ledger.jobs)
	})
}

// The planted fault is a real loss of writes: the cluster goes back to a backup, and its clients are not told.
func TestTheCheckerCatchesAPlantedFault(t *testing.T) {
	r := start(t)
	s1 := r.servers[0]
	s1.Output("muster", "backup", "create", "--file", "/var/lib/earlier.backup")
	api, err := cluster.OpenAPI(s1.Lab)
	r.c.Must(err)
	defer api.Close()
	r.clients.end()
	const create, write = 1_000_000, 1_000_001
	r.c.Must(errors.Join(r.clients.call(api, 0, create), r.clients.call(api, 0, write)))
	s1.Output("muster", "backup", "restore", "/var/lib/earlier.backup", "--supersede", "--yes")
	r.awaitWhole()
	testkit.Contains(t, fmt.Sprint(r.clients.verdict(r.c.Call)), "acknowledged objects are gone", "Illegal")
}
