//go:build chaos

package chaos

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"strconv"
	"strings"
	"sync"
	"time"

	"muster/internal/addon/volumes"
	"muster/internal/finding"
	"muster/internal/latest"
	"muster/internal/testkit"
	"muster/test/harness"
	"muster/test/workload/image"
)

// pooled is the last number of the ledger's address. No host gets it, however often they are renumbered.
const pooled = 254

// ledgerManifest is a pod that adds a numbered line to its volume for each caller, and then tells the number.
const ledgerManifest = `{"apiVersion": "v1", "kind": "List", "items": [
	{"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "ledger"}, "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}},
	{"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "ledger"}, "spec": {"selector": {"matchLabels": {"app": "ledger"}}, "template": {"metadata": {"labels": {"app": "ledger"}}, "spec": {
		"terminationGracePeriodSeconds": 1, "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "ledger"}}],
		"containers": [{"name": "c", "image": "` + image.Name + `", "args": ["ledger", "/data/lines"], "volumeMounts": [{"name": "data", "mountPath": "/data"}]}]}}}},
	{"apiVersion": "v1", "kind": "Service", "metadata": {"name": "ledger"}, "spec": {"type": "LoadBalancer", "selector": {"app": "ledger"}, "ports": [{"port": 8080}]}}]}`

// ledger is the outsider's account of an application that has a volume and an address of the pool.
type ledger struct {
	// mu is held for each call, and for all of a restore.
	mu sync.Mutex
	// last is the highest number that was told. One that is told again means a lost line, or two copies that were both written.
	last   int
	faults []error
	// jobs counts, for each kind, those that were started and those that ended well.
	jobs map[string][2]int
}

func (r *run) askLedger() error {
	r.ledger.mu.Lock()
	defer r.ledger.mu.Unlock()
	page, err := r.outsider.Get("http://" + netip.AddrPortFrom(r.c.OnLAN(pooled)[0], 8080).String())
	if err != nil {
		return err
	}
	number, _ := strconv.Atoi(strings.TrimSpace(page))
	if number <= r.ledger.last {
		r.ledger.faults = append(r.ledger.faults, fmt.Errorf("at %s the ledger said %q, after %d", time.Now().Format(time.TimeOnly), page, r.ledger.last))
	}
	r.ledger.last = number
	return nil
}

func (r *run) callLedger(ctx context.Context) {
	for latest.Sleep(ctx, 200*time.Millisecond) {
		_ = r.askLedger()
	}
}

func (r *run) awaitLedger() { r.c.Within(healing, "the ledger answers at its address", r.askLedger) }

// startJob has a backup or a move race with the episode's other faults. What it returns waits for the command, which may fail.
func (r *run) startJob(server *harness.Host, args ...string) (wait func()) {
	ended := make(chan []byte, 1)
	go func() {
		ctx, cancel := context.WithTimeout(r.t.Context(), healing)
		defer cancel()
		said, _ := server.Lab.Command(ctx, append([]string{"muster", "volume"}, append(args, "-o", "json")...)...).Output()
		ended <- said
	}()
	return func() {
		var outcome struct {
			volumes.Job
			Findings []*finding.Finding
		}
		_ = json.Unmarshal(<-ended, &outcome)
		testkit.Omits(r.t, harness.Texts(outcome.Findings), string(finding.Unknown))
		r.countJob(args[0], outcome.Done)
	}
}

func (r *run) countJob(kind string, succeeded bool) {
	count := r.ledger.jobs[kind]
	if count[0]++; succeeded {
		count[1]++
	}
	r.ledger.jobs[kind] = count
}

// restoreLedger backs the volume up while nobody calls, has lose do its harm, and restores it. So no line that was told may be missing.
func (r *run) restoreLedger(server *harness.Host, lose func()) {
	r.awaitLedger()
	r.ledger.mu.Lock()
	defer r.ledger.mu.Unlock()
	r.c.Within(healing, "no other job has the volume", func() error {
		if listing := r.listVolumes(server); len(listing.Jobs) > 0 {
			return fmt.Errorf("there are %+v", listing.Jobs)
		}
		return nil
	})
	server.Output("muster", "volume", "backup", "ledger")
	lose()
	server.Output("muster", "volume", "restore", "ledger", "--yes")
	r.countJob("restore", true)
}

func (r *run) listVolumes(server *harness.Host) (listing volumes.Listing) {
	r.c.Must(json.Unmarshal([]byte(server.Output("muster", "volume", "list", "-o", "json")), &listing))
	return listing
}

func (r *run) wantLedgerWhole() {
	r.awaitLedger()
	r.ledger.mu.Lock()
	defer r.ledger.mu.Unlock()
	r.c.Must(errors.Join(r.ledger.faults...))
	r.c.Eventually("one machine has the volume", func() error {
		var holders []string
		for _, h := range r.members() {
			if h.Run("sh", "-c", "test -d /var/lib/muster/storage/*_default_ledger").Code == 0 {
				holders = append(holders, h.Name)
			}
		}
		if len(holders) != 1 {
			return fmt.Errorf("%q have", holders)
		}
		return nil
	})
	server := r.servers[0]
	server.Output("muster", "volume", "backup", "ledger")
	server.Output("muster", "backup", "verify", "--volumes")
	if lines := server.Shell(`muster volume export ledger | tar -xO ./lines | awk '$1 != NR { exit 1 } END { print NR }'`); testkit.Must(strconv.Atoi(lines)) < r.ledger.last {
		r.t.Errorf("the ledger has told of %d lines, and its backup has %s", r.ledger.last, lines)
	}
}
