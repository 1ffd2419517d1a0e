// Package quorum is a server's part in etcd: getting a seat and a vote, knowing who leads
// and whose vote counts, keeping the members in step with the roster, and upkeep.
package quorum

import (
	"context"
	"time"

	"muster/internal/datastore"
)

const (
	// etcdTimeout is longer than an election.
	etcdTimeout = 4 * time.Second
	// SickAfter is longer than an election too, during which every API server fails its check.
	SickAfter = 5 * time.Second
	// peeringGrace is how long a server may take to reach the others before that is a finding.
	peeringGrace = 5 * time.Second
)

// Client is a datastore.Client.
type Client interface {
	Status(context.Context) (datastore.Status, error)
	Seats(context.Context) (datastore.Seats, error)
	AddLearner(ctx context.Context, memberID string) (datastore.Seats, error)
	Promote(context.Context, datastore.Seat) error
	Remove(context.Context, datastore.Seat) error
	HandOver(context.Context, datastore.Seat) error
	Syncs(context.Context) (datastore.Syncs, error)
	MakeRoom(context.Context, datastore.Status) error
	Defragment(ctx context.Context, before func(context.Context) error) error
}
