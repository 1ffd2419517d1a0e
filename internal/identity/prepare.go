package identity

import (
	"cmp"
	"context"

	"muster/internal/config"
	"muster/internal/host"
	"muster/internal/plan"
	"muster/internal/roster"
	"muster/internal/state"
)

// Prepare checks all that can be checked before the first side effect, and then takes the lock.
// A new identity that a command has staged takes effect here, and with it its role.
func Prepare(ctx context.Context, load func() (*config.Config, error), role roster.Role) (*plan.Plan, state.Lock, error) {
	cfg, err := load()
	if err != nil {
		return nil, nil, err
	}
	paths := state.NewPaths(cfg.DataDir)
	if err := host.RequireRoot("run a node"); err != nil {
		// A mistake in the command itself is worth more than being told to repeat it under sudo.
		_, tokenErr := plan.ParseToken(cfg)
		return nil, nil, cmp.Or(tokenErr, err)
	}
	lock, err := paths.Lock()
	if err != nil {
		return nil, nil, err
	}
	adopted := paths.Staged()
	if err = cmp.Or(paths.CheckState(), paths.CheckOwnership()); err == nil && adopted {
		err = Adopt(paths)
	}
	lock.Release()
	if err == nil && adopted {
		// The new identity has a memory of its own.
		cfg, err = load()
	}
	if err != nil {
		return nil, nil, err
	}

	identity, err := paths.LoadIdentity()
	if err != nil {
		return nil, nil, err
	}
	if adopted && identity.Membership != nil {
		role = identity.Membership.Self.Role
	}
	p, err := plan.New(ctx, cfg, role, identity)
	if err != nil {
		return nil, nil, err
	}
	if err := p.Check(); err != nil {
		return nil, nil, err
	}
	if err := p.AwaitHost(ctx); err != nil {
		return nil, nil, err
	}
	lock, err = paths.Create()
	return p, lock, err
}
