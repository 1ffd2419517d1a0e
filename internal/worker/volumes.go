package worker

import (
	"context"
	"time"

	"muster/internal/addon/volumes"
	"muster/internal/loop"
	"muster/internal/plan"
)

// Volumes looks after those on this node's disk.
type Volumes struct {
	Env    *loop.Env
	Node   *plan.Node
	Disk   *volumes.Disk
	Copier *volumes.Copier
}

// Run returns when ctx ends.
func (v *Volumes) Run(ctx context.Context) {
	// A node that runs no pods now may have volumes from when it did.
	loops := []loop.Loop{loop.New("deleted volumes", loop.CheckInterval, func(context.Context) error { return v.Disk.Sweep() }, &v.Disk.Expected, &v.Disk.Condemned)}
	if !v.Node.Self.NoPods {
		loops = append(loops,
			loop.New("interrupted backup", time.Hour, func(ctx context.Context) error { return loop.Symptom(v.Copier.Resume(ctx)) }),
			loop.New("volumes", loop.CheckInterval, func(context.Context) error { return v.Disk.Check() }, &v.Disk.Expected),
			loop.New("folders of volumes", loop.CheckInterval, func(context.Context) error { return v.Disk.CheckFolders() }, &v.Disk.Expected),
		)
	}
	v.Env.Keep(ctx, loops...)
}
