package roster_test

import (
	"testing"
	"time"

	"muster/internal/pki"
	"muster/internal/roster"
	"muster/internal/roster/rostertest"
	"muster/internal/testkit"
)

// key stands in for a public key, which the roster only ever hashes and compares.
func key(machine string) pki.PublicKey { return pki.PublicKey("key of " + machine) }

func id(machine string) string { return key(machine).MemberID() }

const (
	founder   = "founder"
	openToken = "open"
)

// world is a cluster of one server, with a token that admits any number of agents.
type world struct {
	*roster.State
	now    time.Time
	online rostertest.Presence
}

func newWorld(podRanges ...string) *world {
	if len(podRanges) == 0 {
		podRanges = []string{"10.42.0.0/16"}
	}
	state := rostertest.Founded(key(founder), rostertest.Settings(podRanges...))
	state.Edit(id(founder), func(m *roster.Member) { m.Addresses = rostertest.Addresses("192.0.2.10") })
	state.Tokens[openToken] = &roster.Token{ID: openToken, Role: roster.Agent}
	return &world{state, rostertest.Epoch, rostertest.Presence{id(founder): true}}
}

// try keeps a change only if it succeeds, as a Store does.
func (w *world) try(change func(*roster.State) error) error {
	draft := w.Clone()
	err := change(draft)
	if err == nil {
		w.State = draft
	}
	return err
}

func (w *world) reserve(machine, token string, application roster.Application) error {
	return w.try(func(s *roster.State) error {
		return testkit.Err(s.Reserve(key(machine), token, application, w.now, w.online))
	})
}

func (w *world) confirm(machine string) error {
	return w.try(func(s *roster.State) error { return testkit.Err(s.Confirm(key(machine), w.now, w.online)) })
}

func (w *world) attach(machine string) error {
	return w.try(func(s *roster.State) error {
		return testkit.Err(s.Attach(key(machine), rostertest.Agent("").Machine, w.now, w.online))
	})
}

func (w *world) remove(machine string) error {
	return w.try(func(s *roster.State) error { return s.Remove(id(machine), "it was retired", w.now, w.online) })
}

func (w *world) allowReplacement(machine string) error {
	return w.try(func(s *roster.State) error {
		return s.AllowReplacement(w.member(machine), w.online[id(machine)], w.online)
	})
}

func (w *world) join(t *testing.T, machine string, application roster.Application) {
	t.Helper()
	testkit.OK(t, w.reserve(machine, openToken, application))
	testkit.OK(t, w.confirm(machine))
}

func (w *world) member(machine string) *roster.Member { return w.Members[id(machine)] }

func (w *world) phase(machine string) roster.Phase {
	if member := w.member(machine); member != nil {
		return member.Phase
	}
	return ""
}

func onHardware(name, hardware string) roster.Application {
	application := rostertest.Agent(name)
	application.Hardware = hardware
	return application
}
