package identity

import (
	"io/fs"
	"testing"

	"muster/internal/token"

	"muster/internal/address"
	"muster/internal/config"
	"muster/internal/join/jointest"
	"muster/internal/loop/looptest"
	"muster/internal/plan"
	"muster/internal/roster"
	"muster/internal/roster/rostertest"
	"muster/internal/state"
	"muster/internal/testkit"
)

func TestCorrectedTokenMakesANewPlanAndLeavesTheOldAlone(t *testing.T) {
	cluster, root := jointest.Start(t), t.TempDir()
	settings := func(with token.Token) *config.Config {
		with.Generated.Servers = []address.Endpoint{cluster.Endpoint}
		cfg := testkit.Must(config.Parse("token", with.Generated.Reveal()))
		cfg.DataDir, cfg.NodeName, cfg.DisableDiscovery = root, "a1", true
		return cfg
	}
	env, ctx := looptest.Env(t)
	expired, fresh := settings(cluster.Token(t, roster.Token{Expires: rostertest.Epoch})), settings(cluster.Token(t, roster.Token{}))
	first := testkit.Must(plan.New(ctx, expired, roster.Agent, state.Identity{}))
	before := *first

	second := (&Enrolment{Env: env, Reload: func() (*config.Config, error) { return fresh, nil }}).reread(ctx, first)
	unreadable := (&Enrolment{Env: env, Reload: func() (*config.Config, error) { return nil, fs.ErrPermission }}).reread(ctx, first)
	// The caller goes on to change what it gets, while others still read the first.
	second.Hints, unreadable.Hints = second.Endpoints(), second.Endpoints()
	testkit.Equal(t, *first, before)
	testkit.Equal(t, second.Config == fresh && unreadable.Config == expired && second.Identity.Key == first.Identity.Key, true)
}
