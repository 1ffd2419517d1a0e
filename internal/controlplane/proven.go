package controlplane

import (
	"context"
	"time"

	"muster/internal/finding"
	"muster/internal/latest"
	"muster/internal/loop"
	"muster/internal/state"
	"muster/internal/version"
)

// Proven records this build once the server has worked on it. Until then, the last one may be put back.
type Proven struct {
	Env    *loop.Env
	Record *state.Record
	Ready  latest.View[bool]
}

// Run returns when ctx ends.
func (p *Proven) Run(ctx context.Context) {
	p.Env.Keep(ctx, loop.New("proven build", time.Hour, p.note, p.Ready, p.Env.Board))
}

func (p *Proven) note(context.Context) error {
	build := state.Build{Muster: version.Muster, Kubernetes: version.Kubernetes}
	if p.Record.Get().Proven == build || !p.Ready.Get() || len(finding.Errors(p.Env.Board.Current())) > 0 {
		return nil
	}
	return p.Record.Change(func(saved *state.Membership) { saved.Proven, saved.BackedUpFor = build, "" })
}
