package offline

import (
	"context"
	"log/slog"
	"time"

	"muster/internal/api"
	"muster/internal/config"
	"muster/internal/containers"
	"muster/internal/finding"
	"muster/internal/host"
	"muster/internal/latest"
	"muster/internal/loop"
	"muster/internal/payload"
	"muster/internal/state"
	"muster/internal/supervise"
	"muster/internal/wire"
)

// stopTimeout covers every child using up its grace.
const stopTimeout = 90 * time.Second

// Stop ends the node that runs on this machine, if one does. With pods, it also ends
// those, each with its hooks and within its grace period, and unmounts their volumes.
func Stop(ctx context.Context, cfg *config.Config, pods bool) error {
	if err := host.RequireRoot("stop a node"); err != nil {
		return err
	}
	paths := state.NewPaths(cfg.DataDir)
	if status, err := api.GetStatus.Call(ctx, paths, wire.None{}); err == nil {
		paths = state.NewPaths(status.DataDir)
	}
	if pods {
		awaitShutDown(ctx, paths)
	}
	lock, err := stopAndLock(ctx, paths)
	if err != nil {
		return err
	}
	defer lock.Release()
	// The kubelet's folder is Muster's only if Muster has run pods since the boot.
	if !pods || !state.Exists(paths.InRun("kubelet.json")) {
		return nil
	}
	if err := shutDownPods(ctx, paths); err != nil {
		return err
	}
	return host.Unmount(state.KubeletDir)
}

// awaitShutDown has a running node stop its own pods, which then keep their network to the end. What it leaves is for shutDownPods.
func awaitShutDown(ctx context.Context, paths state.Paths) {
	ctx, cancel := context.WithTimeout(ctx, containers.LongestShutdown)
	defer cancel()
	for {
		// Asking again covers a node that has begun another run meanwhile.
		if begun, _ := api.ShutDown.Call(ctx, paths, wire.None{}); !begun || !latest.Sleep(ctx, loop.PollInterval) {
			return
		}
	}
}

func stopAndLock(ctx context.Context, paths state.Paths) (state.Lock, error) {
	ctx, cancel := context.WithTimeout(ctx, stopTimeout)
	defer cancel()
	for {
		lock, err := paths.Lock()
		if !finding.Is(err, finding.AlreadyRunning) {
			return lock, err
		}
		_, _ = api.Stop.Call(ctx, paths, wire.None{})
		if !latest.Sleep(ctx, loop.PollInterval) {
			return nil, err
		}
	}
}

// ownInstance is that of the node that runs here, or empty if none does. One that is stopping has closed its socket and still holds
// its links, so a command that spoke for it then would be taken for a copy of it.
func ownInstance(ctx context.Context, paths state.Paths) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, stopTimeout)
	defer cancel()
	for {
		status, err := api.GetStatus.Call(ctx, paths, wire.None{})
		if !finding.Is(err, finding.NotRunning) {
			return status.Instance, err
		}
		lock, err := paths.Lock()
		if !finding.Is(err, finding.AlreadyRunning) {
			lock.Release()
			return "", err
		}
		if !latest.Sleep(ctx, loop.PollInterval) {
			return "", err
		}
	}
}

// shutDownPods runs containerd for the purpose: with the kubelet there, the pods would only start again.
func shutDownPods(ctx context.Context, paths state.Paths) (err error) {
	runtime := containers.Runtime{Paths: paths, Outside: containers.Outside(paths)}
	if runtime.Outside == "" {
		if runtime.Programs, err = payload.Unpack(paths.Programs(), payload.NodeSet...); err != nil {
			return err
		}
		group := &supervise.Group{Log: slog.New(slog.DiscardHandler), Board: &finding.Board{}, LogDir: paths.Logs()}
		defer group.Stop()
		process := runtime.Process()
		// The configuration that the pods were started under is still there.
		process.Prepare = nil
		starting, cancel := context.WithTimeout(ctx, stopTimeout)
		defer cancel()
		if group.Start(process).Ready(starting) != nil {
			return finding.New(finding.ComponentFailing, "containerd does not start, so the pods cannot be stopped").WithFix("%s", finding.ReadLog("containerd"))
		}
	}
	return runtime.ShutDownPods(ctx)
}
