// Package rostertest supplies rosters for tests: in memory, with no etcd.
package rostertest

import (
	"context"
	"maps"
	"net/netip"
	"sync"
	"time"

	"muster/internal/latest"
	"muster/internal/pki"
	"muster/internal/roster"
	"muster/internal/testkit"
)

// The cluster that Founded returns.
const (
	ClusterID  = "c1c1c1c1c1c1c1c1"
	ServerName = "first-server"
	Kubernetes = "v1.37.2"
)

// Epoch is when that cluster was founded.
var Epoch = time.Date(2026, 3, 2, 12, 0, 0, 0, time.UTC)

// Backend is a roster.Backend in memory. The zero value is empty.
type Backend struct {
	// Hearers are told of each commit.
	Hearers []func(roster.Commit)

	mu       sync.Mutex
	records  map[string][]byte
	revision int64
	outage   error
}

// SetOutage makes every call fail with err, until it is set to nil.
func (b *Backend) SetOutage(err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.outage = err
}

// Revision implements roster.Backend.
func (b *Backend) Revision(context.Context) (int64, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.revision, b.outage
}

// Load implements roster.Backend.
func (b *Backend) Load(context.Context) (roster.Snapshot, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	records := map[string][]byte{}
	maps.Copy(records, b.records)
	return roster.Snapshot{Records: records, Revision: b.revision}, b.outage
}

// Commit implements roster.Backend.
func (b *Backend) Commit(_ context.Context, revision int64, changes map[string][]byte) (int64, bool, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.outage != nil || revision != b.revision {
		return b.revision, false, b.outage
	}
	if b.records == nil {
		b.records = map[string][]byte{}
	}
	maps.Copy(b.records, changes)
	maps.DeleteFunc(b.records, func(_ string, record []byte) bool { return record == nil })
	b.revision++
	for _, hear := range b.Hearers {
		hear(roster.Commit{Before: revision, Revision: b.revision, Changes: changes})
	}
	return b.revision, true, nil
}

// Slow is a Backend whose loads and commits each take a while. With Losing, another server then wins every commit.
type Slow struct {
	*Backend
	Loads, Commits time.Duration
	Losing         bool
}

// Load implements roster.Backend.
func (s *Slow) Load(ctx context.Context) (roster.Snapshot, error) {
	if !latest.Sleep(ctx, s.Loads) {
		return roster.Snapshot{}, ctx.Err()
	}
	return s.Backend.Load(ctx)
}

// Commit implements roster.Backend.
func (s *Slow) Commit(ctx context.Context, revision int64, changes map[string][]byte) (int64, bool, error) {
	if !latest.Sleep(ctx, s.Commits) {
		return 0, false, ctx.Err()
	}
	if s.Losing {
		revision = -1
	}
	return s.Backend.Commit(ctx, revision, changes)
}

// Addresses parses IP addresses.
func Addresses(texts ...string) (addresses []netip.Addr) {
	for _, text := range texts {
		addresses = append(addresses, netip.MustParseAddr(text))
	}
	return addresses
}

// Prefixes parses ranges.
func Prefixes(texts ...string) (prefixes []netip.Prefix) {
	for _, text := range texts {
		prefixes = append(prefixes, netip.MustParsePrefix(text))
	}
	return prefixes
}

// Settings returns the completed settings of a cluster with these pod ranges.
func Settings(podRanges ...string) roster.Settings {
	given := roster.Settings{ClusterCIDRs: Prefixes(podRanges...), ClusterDomain: "cluster.local", NameReuse: roster.ReuseSameHardware}
	return testkit.Must(given.Complete(nil))
}

// Agent returns an application that fits a cluster of either family, or of both.
func Agent(name string) roster.Application {
	return roster.Application{Name: name, Role: roster.Agent, Machine: roster.Machine{
		Addresses: Addresses("192.0.2.14", "2001:db8::14"), Arch: "arm64", Muster: "v1.0.0", Kubernetes: Kubernetes,
	}}
}

// Founded returns a roster that holds one server. That server has no address, so
// that a node that learns of it dials nothing beyond loopback.
func Founded(server pki.PublicKey, settings roster.Settings) *roster.State {
	application := Agent(ServerName)
	application.Role, application.Port, application.Addresses = roster.Server, 6443, nil
	founder := roster.NewMember(server, application, Epoch)
	founder.PodCIDRs = settings.Block(0)
	state := roster.NewState()
	state.Found(roster.Cluster{
		Format: roster.Format, ID: ClusterID, Generation: roster.Generation{ID: "9e9e9e9e9e9e9e9e"}, Founded: Epoch, Settings: settings,
	}, *founder)
	return state
}

// Stored returns a Store on a new Backend that holds the state.
func Stored(state *roster.State) (*roster.Store, *Backend) {
	backend := &Backend{}
	store := roster.NewStore(backend)
	if err := store.Update(context.Background(), func(empty *roster.State) error {
		*empty = *state.Clone()
		return nil
	}); err != nil {
		panic(err)
	}
	return store, backend
}

// Presence is a roster.Presence that a test sets by hand: the IDs that are online.
type Presence map[string]bool

// Online implements roster.Presence.
func (p Presence) Online(id string) bool { return p[id] }

// Connected implements roster.Presence.
func (p Presence) Connected(id string) bool { return p[id] }

// Works implements roster.Presence.
func (p Presence) Works(id string) bool { return p[id] && !p[deadEtcd(id)] }

func deadEtcd(id string) string { return "the dead etcd of " + id }

// LastSeen implements roster.Presence.
func (Presence) LastSeen(string) string { return "a while ago" }

// Rivals implements roster.Presence.
func (Presence) Rivals(string, string) bool { return false }
