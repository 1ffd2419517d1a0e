package swarm

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"muster/internal/finding"
	"muster/internal/lab"
	"muster/internal/pki"
	"muster/internal/token"
)

// Sources holds the agents' addresses. It is the range that is reserved for benchmarks.
var Sources = netip.MustParsePrefix("198.18.0.0/15")

// Swarm is the agents of one lab host.
type Swarm struct {
	Host *lab.Host
	// Servers are the front doors, as ADDRESS:PORT.
	Servers    []string
	Token      *token.Generated
	Kubernetes string
	// Authority verifies the API, in PEM.
	Authority []byte

	// Enrolled and Ready count the agents that have got that far.
	Enrolled, Ready atomic.Int32

	agents   []*agent
	mu       sync.Mutex
	refusals []*finding.Finding
}

// Name is that of an agent's Node.
func Name(number int) string { return fmt.Sprintf("sim-%04d", number) }

// Start has that many agents join at once. They run until stop is called.
func (s *Swarm) Start(ctx context.Context, count int) (stop func()) {
	source := Sources.Addr()
	for number := range count {
		source = source.Next()
		s.agents = append(s.agents, &agent{swarm: s, number: number, name: Name(number), source: source, key: pki.NewKey()})
	}
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	for _, a := range s.agents {
		running.Go(func() { a.run(ctx) })
	}
	return func() {
		cancel()
		running.Wait()
	}
}

func (s *Swarm) noteRefusal(err error) {
	if refusal, refused := errors.AsType[*finding.Finding](err); refused {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.refusals = append(s.refusals, refusal)
	}
}

// Refusals returns each that a server has sent.
func (s *Swarm) Refusals() []*finding.Finding {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.refusals
}

// Attached returns nil if every agent has that many sessions.
func (s *Swarm) Attached(sessions int) error {
	return s.all(fmt.Sprint("have ", sessions, " sessions"), func(a *agent) bool { return len(a.sessions.Get()) == sessions })
}

// RenewedSince returns nil if every agent has renewed its lease since the moment.
func (s *Swarm) RenewedSince(moment time.Time) error {
	return s.all("have renewed their leases", func(a *agent) bool { return a.renewedSince(moment) })
}

func (s *Swarm) all(what string, holds func(*agent) bool) error {
	count := 0
	for _, a := range s.agents {
		if holds(a) {
			count++
		}
	}
	if count < len(s.agents) {
		return fmt.Errorf("%d of %d agents %s", count, len(s.agents), what)
	}
	return nil
}
