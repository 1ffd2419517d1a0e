package join_test

import (
	"sync"
	"testing"

	"muster/internal/join"
	"muster/internal/join/jointest"
	"muster/internal/roster"
	"muster/internal/roster/rostertest"
	"muster/internal/testkit"
)

func TestAServerWhoseEtcdIsDownIsAskedLast(t *testing.T) {
	broken, well := jointest.New(), jointest.New()
	well.TLS, well.Stamp, well.Authorities = broken.TLS, broken.Stamp, broken.Authorities
	// The broken one is the quicker: the other answers only once the client has heard from it and called again.
	var calls sync.Mutex
	heard, greetings := make(chan struct{}), 0
	broken.Standing = func() join.Standing {
		calls.Lock()
		defer calls.Unlock()
		if greetings++; greetings == 2 {
			close(heard)
		}
		return join.Standing{EtcdDown: true}
	}
	well.Standing = func() join.Standing {
		select {
		case <-heard:
		case <-t.Context().Done():
		}
		return join.Standing{Quorum: true}
	}
	broken.Listen(t)
	well.Listen(t)

	enrolment := broken.Enrolment(well.Token(t, roster.Token{}), rostertest.Agent("pi-4"))
	enrolment.Endpoints = append(enrolment.Endpoints, well.Endpoint)
	hello, err := jointest.Client("pi-4").Enrol(t.Context(), enrolment)
	testkit.OK(t, err)
	testkit.Equal(t, hello.EtcdDown, false)
}
