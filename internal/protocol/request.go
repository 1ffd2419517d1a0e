// Package protocol is what nodes ask of one another once they have a session: each request, with the
// types of its body and its reply. Package join opens the sessions, and docs/protocol.md specifies both.
package protocol

import (
	"context"
	"sync"
	"time"

	"muster/internal/finding"
	"muster/internal/loop"
	"muster/internal/wire"
)

const (
	// CallTimeout bounds one request.
	CallTimeout = 10 * time.Second
	// PeerTimeout bounds one that is put to every server, and leaves each the time to ping a member.
	PeerTimeout = 1800 * time.Millisecond
	// ParallelRequests is how many members a server asks at a time.
	ParallelRequests = 32
)

// ErrNoLink is the outcome of a request with nobody to put it to.
var ErrNoLink = loop.Symptom(finding.New(finding.ConnectionLost, "no server is in reach").
	WithFix("try again in a moment; if it lasts, this node's status says why"))

// Unanswered is the diagnosis of a request that got no reply.
var Unanswered = finding.New(finding.ConnectionLost, "another node has not answered a request")

// Request is one thing that a node can ask of another.
type Request[Body, Reply any] string

// Handle has the router answer the request.
func (r Request[Body, Reply]) Handle(router wire.Router, serve func(context.Context, Body) (Reply, error)) {
	router[string(r)] = wire.Unary(serve)
}

// Offer is Handle for a request that has no body, and cannot fail.
func (r Request[Body, Reply]) Offer(router wire.Router, reply func() Reply) {
	r.Handle(router, func(context.Context, Body) (Reply, error) { return reply(), nil })
}

// Ask puts the request to one node.
func (r Request[Body, Reply]) Ask(ctx context.Context, to wire.Caller, body Body) (reply Reply, err error) {
	ctx, cancel := context.WithTimeout(ctx, CallTimeout)
	defer cancel()
	if err = to.Call(ctx, string(r), body, &reply); err != nil && finding.From(err).Code == finding.Unknown {
		err = loop.SymptomOf(err, Unanswered)
	}
	return reply, err
}

// AskFirst asks only the preferred one of the servers.
func (r Request[Body, Reply]) AskFirst(ctx context.Context, servers []wire.Caller, body Body) (Reply, error) {
	return r.AskAny(ctx, servers[:min(len(servers), 1)], body)
}

// AskAny asks the servers in turn, until one gives an answer that is not about its own trouble.
func (r Request[Body, Reply]) AskAny(ctx context.Context, servers []wire.Caller, body Body) (reply Reply, err error) {
	err = ErrNoLink
	for _, server := range servers {
		if reply, err = r.Ask(ctx, server, body); err == nil || finding.Is(err, finding.PeerUnreachable) {
			break
		}
	}
	return reply, err
}

// AskAll asks the servers at once, and returns the replies that came in time.
func (r Request[Body, Reply]) AskAll(ctx context.Context, servers []wire.Caller, body Body) (replies []Reply) {
	ctx, cancel := context.WithTimeout(ctx, PeerTimeout)
	defer cancel()
	var mu sync.Mutex
	var asking sync.WaitGroup
	for _, server := range servers {
		asking.Go(func() {
			if reply, err := r.Ask(ctx, server, body); err == nil {
				mu.Lock()
				defer mu.Unlock()
				replies = append(replies, reply)
			}
		})
	}
	asking.Wait()
	return replies
}
