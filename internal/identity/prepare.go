package identity

import (
	"cmp"
	"context"

	"muster/internal/config"
	"muster/internal/containers"
	"muster/internal/finding"
	"muster/internal/host"
	"muster/internal/kube"
	"muster/internal/latest"
	"muster/internal/loop"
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
	if err = paths.CheckUsable(); err == nil && adopted {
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

	if membership, _ := paths.LoadMembership(); adopted && membership != nil {
		role = membership.Self.Role
	}
	p, err := plan.Checked(ctx, cfg, role)
	if err != nil {
		return nil, nil, err
	}
	if err := p.AwaitHost(ctx); err != nil {
		return nil, nil, err
	}
	lock, err = paths.Create()
	return p, lock, err
}

// CheckStart returns what in the settings would end a run that began now.
func CheckStart(ctx context.Context, load func() (*config.Config, error), role roster.Role) error {
	cfg, err := load()
	if err != nil {
		return err
	}
	paths := state.NewPaths(cfg.DataDir)
	_, err = plan.Checked(ctx, cfg, role)
	return cmp.Or(paths.CheckUsable(), err, kube.CheckArgumentFilesNow(cfg), containers.CheckDefaultHandler(cfg.DefaultRuntime))
}

// DiskSlot is the board's, for what AwaitDisk waits for.
const DiskSlot = "disk"

// AwaitDisk returns once the data directory is there and has room, or when ctx ends.
func AwaitDisk(ctx context.Context, env *loop.Env, cfg *config.Config, load func() (*config.Config, error)) {
	check := func(context.Context) error {
		// The fix may be to correct data-dir.
		if fresh, err := load(); err == nil {
			cfg = fresh
		}
		return cmp.Or(state.NewPaths(cfg.DataDir).CheckState(), host.DiskFull(cfg.DataDir))
	}
	// A start can need more room than the check asks for, and would then fail again at once.
	if check(ctx) == nil && finding.Is(finding.Join(env.Board.Current()), finding.DiskFull) {
		latest.Sleep(ctx, loop.CheckInterval)
	}
	_ = env.Until(ctx, DiskSlot, check)
}
