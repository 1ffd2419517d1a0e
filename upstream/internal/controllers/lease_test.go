package controllers

import (
	"context"
	"encoding/json"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
)

type storedLease struct {
	sync.Mutex
	record          resourcelock.LeaderElectionRecord
	version, writes int
}

// candidate is one server's hold on the stored lease.
type candidate struct {
	resourcelock.Interface
	lease              *storedLease
	name               string
	read               int
	sole, cut, leading atomic.Bool
}

var errRefused = errors.New("refused")

func (c *candidate) Identity() string   { return c.name }
func (c *candidate) Describe() string   { return c.name }
func (c *candidate) RecordEvent(string) {}

func (c *candidate) Get(context.Context) (*resourcelock.LeaderElectionRecord, []byte, error) {
	c.lease.Lock()
	defer c.lease.Unlock()
	if c.cut.Load() {
		return nil, nil, errRefused
	}
	c.read = c.lease.version
	raw, err := json.Marshal(c.lease.record)
	return new(c.lease.record), raw, err
}

func (c *candidate) Update(_ context.Context, record resourcelock.LeaderElectionRecord) error {
	c.lease.Lock()
	defer c.lease.Unlock()
	if c.cut.Load() || c.read != c.lease.version {
		return errRefused
	}
	c.lease.record, c.lease.version, c.lease.writes, c.read = record, c.read+1, c.lease.writes+1, c.read+1
	return nil
}

func stand(t *testing.T, lease *storedLease, name string, sole bool) *candidate {
	c := &candidate{lease: lease, name: name}
	c.sole.Store(sole)
	go leaderelection.RunOrDie(t.Context(), leaderelection.LeaderElectionConfig{
		Lock: &sparingLock{Interface: c, isSole: c.sole.Load}, LeaseDuration: leaseDuration, RenewDeadline: renewDeadline, RetryPeriod: retryPeriod,
		Callbacks: leaderelection.LeaderCallbacks{OnStartedLeading: func(context.Context) { c.leading.Store(true) }, OnStoppedLeading: func() { c.leading.Store(false) }},
	})
	return c
}

func pass(span time.Duration) {
	time.Sleep(span)
	synctest.Wait()
}

func TestSoleServerLeadsAtOnceAndSeldomWrites(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lease := &storedLease{record: resourcelock.LeaderElectionRecord{HolderIdentity: "restored", LeaseDurationSeconds: 60}}
		sole := stand(t, lease, "sole", true)
		if pass(time.Second); !sole.leading.Load() {
			t.Error("it waits for a server that is no member")
		}
		if pass(time.Hour); !sole.leading.Load() || lease.writes > int(time.Hour/soleRenewal)+1 {
			t.Errorf("it has written %d times in an hour; leading: %v", lease.writes, sole.leading.Load())
		}
	})
}

func TestRivalTakesOverOnlyOnceTheFirstHasStopped(t *testing.T) {
	for heardOfIt, longest := range map[bool]time.Duration{true: 2 * leaseDuration, false: soleLease + leaseDuration} {
		for cutAfter := 2 * time.Second; cutAfter < soleLease; cutAfter += 3 * time.Second {
			synctest.Test(t, func(t *testing.T) {
				lease := &storedLease{}
				first := stand(t, lease, "first", true)
				pass(time.Second)
				second := stand(t, lease, "second", false)
				first.sole.Store(!heardOfIt)
				pass(cutAfter)
				first.cut.Store(true)
				for cut := time.Now(); !second.leading.Load() && time.Since(cut) < longest; {
					pass(100 * time.Millisecond)
				}
				if first.leading.Load() || !second.leading.Load() {
					t.Errorf("cut after %v, having heard of it: %v; the first leads: %v, the second: %v", cutAfter, heardOfIt, first.leading.Load(), second.leading.Load())
				}
			})
		}
	}
}
