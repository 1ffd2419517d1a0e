package worker

import (
	"context"
	"slices"

	"muster/internal/latest"
	"muster/internal/podnet"
)

// hostPorts is podnet.HostPorts.
type hostPorts interface {
	Missing() bool
	Restore(ctx context.Context, again bool) error
	Sweep(context.Context) error
}

// tableKeeper brings back the packet rules that another program has deleted, as a firewall's reload does.
type tableKeeper struct {
	// list is podnet.LastingTables.
	list      func() ([]string, error)
	hostPorts hostPorts
	// restartNetwork has that child write its tables anew. kube-proxy would take up to an hour by itself, and cannot be asked.
	restartNetwork func()
	// lost is set for the loop that writes Muster's own table.
	lost latest.Value[struct{}]

	seen                         []string
	begun, portsDue, portsFailed bool
}

func (k *tableKeeper) step(ctx context.Context) error {
	present, err := k.list()
	if err != nil {
		return err
	}
	if slices.ContainsFunc(k.seen, func(table string) bool { return !slices.Contains(present, table) }) {
		k.lost.Set(struct{}{})
		k.restartNetwork()
		k.portsDue, k.portsFailed = true, false
	}
	k.portsDue = k.portsDue || !k.begun && k.hostPorts.Missing()
	k.seen, k.begun = present, true
	if err := k.hostPorts.Sweep(ctx); err != nil || !k.portsDue {
		return err
	}
	err = k.hostPorts.Restore(ctx, k.portsFailed)
	k.portsDue, k.portsFailed = err != nil, err != nil
	return err
}

// keepTables does so until ctx ends. The signal changes when Muster's own table is to be written again.
func (w *Worker) keepTables(ctx context.Context, network podnet.Network) latest.Signal {
	keeper := &tableKeeper{list: podnet.LastingTables, hostPorts: &podnet.HostPorts{Network: network}, restartNetwork: func() {
		w.Env.Log.Info("another program has deleted the pod network's rules; writing them again")
		if child := w.Children.Named("network"); child != nil {
			child.Restart()
		}
	}}
	var changed latest.Value[struct{}]
	podnet.WatchTables(ctx, func() { changed.Set(struct{}{}) })
	w.keep(ctx, "packet rules", networkInterval, keeper.step, &changed)
	return &keeper.lost
}
