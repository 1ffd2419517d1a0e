package join

import (
	"cmp"
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"muster/internal/address"
	"muster/internal/finding"
	"muster/internal/latest"
)

const (
	firstRetry = 50 * time.Millisecond
	// longestRetry is short because a node is expected back within seconds of its server.
	longestRetry = time.Second
	// roomPerMember lengthens that in a large cluster, after a try that has timed out. Otherwise a server that is behind with its
	// handshakes is sent them anew faster than it can finish any. A node that has yet to hear of its cluster allows for presumedMembers.
	roomPerMember, presumedMembers = 20 * time.Millisecond, 1000
	// slowRetry paces an endpoint that has nothing to offer for now.
	slowRetry = 5 * time.Second
	// headStart lets a server's own address win over a load balancer or an old hint.
	headStart = 300 * time.Millisecond
)

// RetryPause is how long a node waits after so many tries in a row have failed, the last of which took so long. members is 0 if it does not know.
func RetryPause(failures int, took time.Duration, members int) time.Duration {
	pause := min(firstRetry<<min(failures-1, 8), longestRetry)
	if room := time.Duration(min(cmp.Or(members, presumedMembers), 2*presumedMembers)) * roomPerMember; took > longestRetry && room > longestRetry {
		// Nodes that have failed together must not return together.
		return pause + rand.N(room)
	}
	return pause
}

// roamer holds one connection to each server, by whichever endpoint leads to it.
// An endpoint is only ever a guess: the server that answers is known by its key.
type roamer struct {
	// endpoints returns all that are worth trying, and those among them that are servers' own.
	endpoints func() (all, direct []address.Endpoint)
	// changes wake the roamer to look at endpoints and satisfied again.
	changes   func() []<-chan struct{}
	satisfied func() bool
	greet     func(context.Context, address.Endpoint) (*conversation, error)
	wanted    func(*conversation) bool
	// use returns nil when a session has run its course.
	use func(context.Context, *conversation) error
	// report hears why an endpoint fails, and nil when it no longer does.
	report func(address.Endpoint, error)
	// members is for RetryPause.
	members func() int

	mu      sync.Mutex
	claimed map[string]chan struct{} // by server ID; closed when the claim ends
}

func (r *roamer) run(ctx context.Context) {
	r.claimed = map[string]chan struct{}{}
	var workers sync.WaitGroup
	defer workers.Wait()
	var running sync.Map
	var retired latest.Value[struct{}]
	for {
		changes := append(r.changes(), retired.Changed())
		all, _ := r.endpoints()
		for _, endpoint := range all {
			if _, busy := running.LoadOrStore(endpoint, true); !busy {
				workers.Go(func() {
					r.keep(ctx, endpoint)
					running.Delete(endpoint)
					retired.Set(struct{}{})
				})
			}
		}
		if !latest.Sleep(ctx, time.Hour, changes...) {
			return
		}
	}
}

// keep tries one endpoint for as long as it is on the list.
func (r *roamer) keep(ctx context.Context, endpoint address.Endpoint) {
	defer r.report(endpoint, nil)
	for failures := 0; ctx.Err() == nil; {
		changes := r.changes()
		all, direct := r.endpoints()
		if !slices.Contains(all, endpoint) {
			return
		}
		if r.satisfied() {
			r.report(endpoint, nil)
			failures = 0
			latest.Sleep(ctx, time.Hour, changes...)
			continue
		}
		if len(direct) > 0 && !slices.Contains(direct, endpoint) && (!latest.Sleep(ctx, headStart) || r.satisfied()) {
			continue
		}
		began := time.Now()
		err := r.try(ctx, endpoint)
		// One failure to reach a server is not yet news; a server's own word is.
		if ctx.Err() == nil && (err == nil || failures > 0 || fromServer(err)) {
			r.report(endpoint, err)
		}
		failures++
		pause := RetryPause(failures, time.Since(began), r.members())
		switch {
		case err == nil:
			pause, failures = firstRetry, 0
		case finding.Is(err, finding.NodeRemoved):
			pause = slowRetry
		case fromServer(err):
			pause = RetryPause(failures, 0, 1)
		}
		latest.Sleep(ctx, pause)
	}
}

func (r *roamer) try(ctx context.Context, endpoint address.Endpoint) error {
	talk, err := r.greet(ctx, endpoint)
	if err != nil {
		return err
	}
	// Closing TCP spares a TLS goodbye to a server that may be dead.
	hangUp := func() { _ = talk.server.NetConn().Close() }
	defer hangUp()
	if !r.wanted(talk) {
		hangUp()
		latest.Sleep(ctx, slowRetry, r.changes()...)
		return nil
	}
	release, other := r.claim(talk.server.ServerID)
	if other != nil {
		hangUp()
		latest.Sleep(ctx, slowRetry, other)
		return nil
	}
	defer release()
	return r.use(ctx, talk)
}

func (r *roamer) claim(serverID string) (release func(), other <-chan struct{}) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if other := r.claimed[serverID]; other != nil {
		return nil, other
	}
	ended := make(chan struct{})
	r.claimed[serverID] = ended
	return func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.claimed, serverID)
		close(ended)
	}, nil
}
