package controlplane

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"muster/internal/keys"
	"muster/internal/latest"
	"muster/internal/loop/looptest"
	"muster/internal/pki"
	"muster/internal/plan/plantest"
	"muster/internal/roster"
	"muster/internal/roster/rostertest"
	"muster/internal/supervise"
	"muster/internal/testkit"
)

// fakeAPI is the API server's process, and how it answers.
type fakeAPI struct {
	status latest.Value[supervise.Status]
	// delay is how long its health check takes to pass.
	delay latest.Value[time.Duration]
}

func startHealth(t *testing.T, m plantest.Member) (*Health, *fakeAPI) {
	env, _ := looptest.Env(t)
	apiServer, lead := &fakeAPI{}, &latest.Value[roster.Lead]{}
	apiServer.status.Set(supervise.Status{Ready: true})
	lead.Set(roster.Lead{Leader: "b"})
	health := &Health{Env: env, Node: m.Node, View: &m.Keeper.View, Lead: lead, Answers: func(ctx context.Context) error {
		latest.Sleep(ctx, apiServer.delay.Get())
		return ctx.Err()
	}}
	testkit.Go(t, func(ctx context.Context) { health.Run(ctx, &apiServer.status) })
	looptest.Pass(time.Second)
	testkit.Equal(t, health.Ready().Get(), true)
	return health, apiServer
}

func TestSickAPIIsAvoidedOnlyIfThereIsAnother(t *testing.T) {
	for servers, stillUsed := range map[string]bool{"a": true, "a b": false} {
		synctest.Test(t, func(t *testing.T) {
			health, apiServer := startHealth(t, plantest.First(t, servers))
			apiServer.delay.Set(time.Hour)
			looptest.Pass(3 * time.Second)
			testkit.Equal(t, health.Ready().Get(), true)
			looptest.Pass(10 * time.Second)
			testkit.Equal(t, health.Ready().Get(), stillUsed)
			testkit.Equal(t, looptest.Codes(health.Env) == nil, stillUsed)
		})
	}
}

func TestCheckThatWasUnderWayCannotOfferAWithdrawnAPI(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		health, apiServer := startHealth(t, plantest.First(t, "a b"))
		apiServer.delay.Set(time.Second)
		looptest.Pass(1500 * time.Millisecond)
		began := time.Now()
		testkit.OK(t, health.Withdraw(t.Context()))
		testkit.Equal(t, time.Since(began), 0)
		offered := health.Ready().Changed()
		select {
		case <-offered:
			t.Fatal("it was offered again")
		case <-time.After(time.Minute):
		}
		health.Offer()
		testkit.Receive(t, offered)
	})
}

type cycling func()

func (c cycling) Cycle(context.Context) error {
	c()
	return nil
}

func TestComponentsRestartInTurnAndOnlyForKeysOrGuardsThatTheyLack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := plantest.First(t, "a b")
		health, _ := startHealth(t, m)
		var steps []string
		note := func(step string) cycling {
			return func() { steps = append(steps, fmt.Sprint(step, ", offered ", health.Ready().Get())) }
		}
		layout := keys.Layout{Keyring: m.Keyring}
		var guards roster.Guards
		c := &Components{
			Guards: func() roster.Guards { return guards }, Overridden: func(roster.Guards) error { return nil },
			Env: health.Env, Health: health, running: layout, apiServer: note("API server"), controllers: note("controllers"),
			WriteKeys: func(pki.Keyring, roster.Keys) error { return nil },
			InTurn: func(_ context.Context, _ string, _ time.Duration, work func() error) error {
				note("turn")()
				return work()
			},
		}
		follow := func(keys roster.Keys, more pki.Keyring, want ...string) {
			t.Helper()
			steps, layout.Keys, layout.Keyring = nil, keys, layout.Keyring.With(more)
			testkit.OK(t, c.follow(t.Context(), layout))
			testkit.Equal(t, steps, want)
		}
		follow(roster.Keys{}, pki.Keyring{})
		encrypting := layout.Keys.WithEncryption(roster.Rotation{}.Begin("new", time.Now()))
		follow(encrypting, pki.Keyring{})
		testkit.Equal(t, c.Applied(), 0)
		follow(encrypting, pki.Keyring{Encryption: map[string][]byte{"new": pki.NewEncryptionKey()}}, "turn, offered true", "API server, offered false")
		testkit.Equal(t, c.Applied(), 1)
		signers := pki.Keyring{Signers: map[string]*pki.Signers{"new": pki.NewSigners(rostertest.ClusterID, time.Now())}}
		follow(encrypting.WithSigning(roster.Rotation{}.Begin("new", time.Now()), layout.Keyring.With(signers)), signers,
			"turn, offered true", "API server, offered false", "controllers, offered true")
		guards.PodSecurity = "baseline"
		follow(layout.Keys, pki.Keyring{}, "turn, offered true", "API server, offered false")
		follow(layout.Keys, pki.Keyring{})
	})
}
