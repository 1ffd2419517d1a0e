package worker

import (
	"cmp"
	"context"
	"net"
	"net/netip"
	"os"

	"muster/internal/containers"
	"muster/internal/host"
	"muster/internal/latest"
	"muster/internal/link"
	"muster/internal/loop"
	"muster/internal/payload"
	"muster/internal/registries"
	"muster/internal/roster"
	"muster/internal/state"
	"muster/internal/supervise"
)

func (w *Worker) runtime(programs payload.Programs) containers.Runtime {
	var sharesAs *roster.Peer
	if sharesImages(w.Node) {
		sharesAs = &w.Node.Self
	}
	return containers.Runtime{
		SharesAs: sharesAs, Paths: w.Node.Paths, Programs: programs, Outside: w.Node.Local.RuntimeEndpoint, Snapshotter: w.Node.Local.Snapshotter, PauseImage: w.Node.Config.PauseImage,
		ProxyEnv: containers.ProxyVariables(os.Environ()), NonRootDevices: w.Node.Config.NonRootDevices, DisableSELinux: w.Node.Config.DisableSELinux,
		DefaultHandler: w.Node.Config.DefaultRuntime, Report: func(problems error) { w.Env.Board.SetAll("containerd's configuration", problems) },
		SystemdCgroups: host.SystemdCgroups(), RestrictOOMScore: !host.CanLowerOOMScore(), OtherCNI: w.Node.Settings.Backend() == roster.NoBackend,
	}
}

// startRuntime returns once pods can be started, and fails only if the run ends first.
func (w *Worker) startRuntime(ctx context.Context, runtime containers.Runtime) (err error) {
	if err := w.releaseFormerRuntime(ctx, runtime); err != nil {
		return err
	}
	if runtime.Outside != "" {
		return w.awaitOutsideRuntime(ctx, runtime)
	}
	if runtime.Forwarder, err = w.followRegistries(ctx); err != nil {
		w.Env.End(err)
		return err
	}
	var imported latest.Value[bool]
	w.inputs.Set(containers.Inputs())
	containerd := w.Children.Start(w.checkedAtRestarts(runtime))
	w.keep(ctx, "containerd's settings", loop.CheckInterval, func(context.Context) error {
		if now := containers.Inputs(); now != w.inputs.Get() {
			w.Env.Log.Info("this machine's runtimes, SELinux or containerd's drop-ins have changed; restarting containerd")
			w.inputs.Set(now)
			containerd.Restart()
		}
		return nil
	})
	// Until containerd has ended, nobody else may take the port to which it sends its pulls.
	w.tasks.Go(func() {
		<-ctx.Done()
		_, _ = containerd.State.Await(context.WithoutCancel(ctx), func(status supervise.Status) bool { return status.PID == 0 })
		_ = runtime.Forwarder.Close()
	})
	w.tasks.Go(func() { w.Env.Fail(runtime.ServeImages(ctx, w.Env.Board, w.Env.Log, func() { imported.Set(true) })) })
	if _, err := imported.Await(ctx, latest.True); err != nil || containerd.Ready(ctx) != nil {
		return ctx.Err()
	}
	w.Env.Progress("containerd and the images are in place")
	return nil
}

// releaseFormerRuntime stops the pods that this node has on another runtime than
// the one it is to use now. The kubelet would start each of them a second time.
func (w *Worker) releaseFormerRuntime(ctx context.Context, runtime containers.Runtime) error {
	if former := containers.Outside(w.Node.Paths); former != "" && former != runtime.Outside {
		if err := w.Env.Until(ctx, "former runtime", func(ctx context.Context) error { return containers.Release(ctx, w.Node.Paths) }); err != nil {
			return err
		}
	}
	if runtime.Outside == "" || !state.Exists(w.Node.Paths.InRun("containerd.toml")) {
		return nil
	}
	runtime.Outside = ""
	containerd := w.Children.Start(runtime.Process())
	defer containerd.Stop()
	if err := containerd.Ready(ctx); err != nil {
		return err
	}
	return w.Env.Until(ctx, "former runtime", func(ctx context.Context) error {
		if err := runtime.StopPods(ctx); err != nil {
			return err
		}
		return os.Remove(w.Node.Paths.InRun("containerd.toml"))
	})
}

// awaitOutsideRuntime returns once the runtime answers and has the pod network, and keeps watch until ctx ends.
func (w *Worker) awaitOutsideRuntime(ctx context.Context, runtime containers.Runtime) error {
	var usable latest.Value[bool]
	w.keep(ctx, "runtime", loop.CheckInterval, func(ctx context.Context) error {
		w.Env.Board.Set("images-folder", runtime.CheckFolderUnused())
		w.Env.Board.Set("registries", checkRegistriesUnused(w.Node.Config.PrivateRegistry, runtime))
		w.Env.Board.Set("other network", runtime.CheckNetworkFirst())
		if _, err := payload.Unpack(w.Node.Paths.Programs(), containers.Loopback); err != nil {
			return err
		}
		if err := runtime.Adopt(); err != nil {
			return err
		}
		if err := cmp.Or(runtime.PublishNetwork(), runtime.Check(ctx)); err != nil {
			return err
		}
		usable.Set(true)
		return nil
	})
	if _, err := usable.Await(ctx, latest.True); err != nil {
		return err
	}
	w.Env.Progress("the container runtime answers")
	return nil
}

func checkRegistriesUnused(path string, runtime containers.Runtime) error {
	settings, err := registries.Load(path)
	if err != nil || len(settings.Mirrors)+len(settings.Hosts) == 0 {
		return err
	}
	return runtime.NotMusters(path + " counts for charts only").AsWarning()
}

// followRegistries applies registries.yaml, and its changes until ctx ends. It returns the forwarder's socket.
func (w *Worker) followRegistries(ctx context.Context) (*os.File, error) {
	listener, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(netip.AddrPortFrom(link.Localhost, 0)))
	if err != nil {
		return nil, err
	}
	defer func() { _ = listener.Close() }()
	follower := registries.NewFollower(w.Node.Config.PrivateRegistry, w.Node.Paths, listener.Addr().(*net.TCPAddr).AddrPort())
	report := func(problem error) { w.Env.Board.Set("registries", problem) }
	report(follower.Step())
	w.tasks.Go(func() { follower.Run(ctx, loop.CheckInterval, report) })
	return listener.File()
}
