package worker

import (
	"cmp"
	"context"
	"fmt"
	"os"

	"muster/internal/clock"
	"muster/internal/containers"
	"muster/internal/host"
	"muster/internal/loop"
	"muster/internal/podnet"
	"muster/internal/state"
	"muster/internal/supervise"
)

// clearRuntime deals with state that containerd cannot go on from. It comes before the pod network is set up, and fails only if ctx ends first.
func (w *Worker) clearRuntime(ctx context.Context, runtime containers.Runtime) error {
	if runtime.Outside != "" {
		return nil
	}
	return w.Env.Until(ctx, "containerd's state", func(ctx context.Context) error {
		if former, moved := runtime.FormerDataDir(); moved {
			w.Env.Log.Info("the data directory has moved from " + former + ", where the running pods have their files; they start afresh")
			if err := cmp.Or(host.KillPods(state.Paths{Data: former}.Programs()), w.endPods()); err != nil {
				return err
			}
		}
		damage := runtime.Damage(ctx)
		if damage == nil {
			return nil
		}
		if err := w.endPods(); err != nil {
			return err
		}
		aside, err := runtime.SetAside(clock.Now())
		if err == nil {
			w.Env.Log.Warn(fmt.Sprintf("%v; containerd's state is set aside in %s, and pods start afresh; an image that was imported by hand must be imported again", damage, aside))
		}
		return err
	})
}

// endPods leaves the pods as a reboot would.
func (w *Worker) endPods() error {
	paths := w.Node.Paths
	if err := host.KillPods(paths.Programs()); err != nil {
		return err
	}
	if err := cmp.Or(host.Unmount(paths.InRun("containerd"), paths.PodRoots(), state.KubeletDir), podnet.Remove(), podnet.ForgetLeases(paths)); err != nil {
		return err
	}
	for _, dir := range []string{paths.InRun("containerd"), paths.PodRoots()} {
		if _, err := host.RemoveTree(dir); err != nil {
			return err
		}
	}
	return os.RemoveAll(paths.InRun("containerd.toml"))
}

// checkedAtRestarts has damage that comes while the node runs dealt with by another run, since the pod network must go too.
func (w *Worker) checkedAtRestarts(runtime containers.Runtime) supervise.Process {
	process, started := runtime.Process(), false
	prepare := process.Prepare
	process.Prepare = func(ctx context.Context) error {
		if started {
			if damage := runtime.Damage(ctx); damage != nil {
				w.Env.End(loop.ErrRestart)
				return damage
			}
		}
		started = true
		return prepare(ctx)
	}
	return process
}
