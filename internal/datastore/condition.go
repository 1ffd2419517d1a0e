package datastore

import (
	"context"
	"net"
	"net/http"
	"time"

	"muster/internal/latest"
)

// Condition is how one member of etcd is doing, by its own answers. Whether the supervisor beside it answers says nothing of that.
type Condition int

// The conditions, from worst to best.
const (
	// Down is a member that does not answer its peers.
	Down Condition = iota + 1
	// Up is one that does, but cannot serve a consistent read: it has no leader, or has fallen behind.
	Up
	// Serving is one that follows a leader, and has all that the leader has committed.
	Serving
)

// Conditions holds those of the members that have been examined, by member ID.
type Conditions map[string]Condition

// Works reports whether a member's vote can be counted on. While no member serves, there is
// no leader to follow, and one that is Up does all that it can. One that has not been examined yet is taken to work.
func (c Conditions) Works(id string) bool {
	if c[id] != Up {
		return c[id] != Down
	}
	for _, other := range c {
		if other == Serving {
			return false
		}
	}
	return true
}

// Dial connects to one of a member's sockets.
type Dial func(context.Context) (net.Conn, error)

// Examine asks a member on its peer socket and on its client socket. It gives one that is Up
// until ctx ends to serve, so that an election is not taken for a fault.
func Examine(ctx context.Context, peer, client Dial) Condition {
	if !answersOK(ctx, peer, "/version") {
		return Down
	}
	// Unlike /health, this passes on a full database, whose members still vote.
	for !answersOK(ctx, client, "/readyz") {
		const pause = 200 * time.Millisecond
		if !latest.Sleep(ctx, pause) {
			return Up
		}
	}
	return Serving
}

func answersOK(ctx context.Context, dial Dial, path string) bool {
	transport := &http.Transport{DisableKeepAlives: true, DisableCompression: true, DialContext: func(context.Context, string, string) (net.Conn, error) {
		// The transport's own context would outlast the request.
		return dial(ctx)
	}}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://etcd"+path, nil)
	if err != nil {
		return false
	}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return false
	}
	defer response.Body.Close()
	return response.StatusCode == http.StatusOK
}
