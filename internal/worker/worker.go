// Package worker runs what pods need: the network, the runtime, the kubelet and DNS.
package worker

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"muster/internal/host"
	"muster/internal/join"
	"muster/internal/kube"
	"muster/internal/latest"
	"muster/internal/link"
	"muster/internal/loop"
	"muster/internal/payload"
	"muster/internal/plan"
	"muster/internal/podnet"
	"muster/internal/roster"
	"muster/internal/state"
	"muster/internal/supervise"
	"muster/internal/wire"
)

// Worker starts those in order, and keeps them running.
type Worker struct {
	Env      *loop.Env
	Node     *plan.Node
	View     latest.View[join.View]
	Cache    kube.Cache
	Children *supervise.Group
	// Programs waits until they are unpacked.
	Programs func() (payload.Programs, error)
	// Certified is set once the components' credentials are on disk, and Excluded while the node must not run pods.
	Certified, Excluded latest.View[bool]
	// Roster is nil on an agent.
	Roster latest.View[*roster.State]
	// Servers returns those in reach, and Relays holds a connection to each one's relay until its context ends.
	Servers func() []wire.Caller
	Relays  func(context.Context)
	// Routes lead to the servers whose API is ready.
	Routes latest.View[[]link.Route]

	tasks sync.WaitGroup
	// overlay is nil until the network has been set up.
	overlay     latest.Value[*podnet.Applied]
	meshRuns    latest.Value[bool]
	meshDamaged latest.Value[struct{}]
	// inputs are those of containerd's configuration.
	inputs   latest.Value[string]
	shutDown latest.Value[bool]
	// credentialed are the children that hold credentials. They are the last that pods need.
	credentialed latest.Value[[]*supervise.Child]
}

// Run returns when ctx has ended and the children have stopped. Pods do not.
func (w *Worker) Run(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer w.tasks.Wait()
	defer cancel()
	return w.runPods(ctx)
}

// keep starts a loop that lasts for as long as Run.
func (w *Worker) keep(ctx context.Context, name string, every time.Duration, step loop.Step, on ...latest.Signal) {
	w.tasks.Go(func() { w.Env.Keep(ctx, loop.New(name, every, step, on...)) })
}

// runPods runs the components that pods need, until ctx ends. While the node is
// excluded it runs only containerd, and no pods.
func (w *Worker) runPods(ctx context.Context) error {
	programs, err := w.Programs()
	if err != nil {
		return err
	}
	host.Prepare()
	defer w.Children.Stop()
	network, runtime := w.network(programs), w.runtime(programs)
	if w.clearRuntime(ctx, runtime) != nil {
		return nil
	}
	if network.NoDNS || w.Excluded.Get() {
		podnet.EndDNS(w.Node.Paths)
	}
	famine := host.NewFamine()
	w.keep(ctx, "memory", loop.HealthInterval, func(context.Context) error {
		if done := famine.Relieve(); done != "" {
			w.Env.Log.Warn(done)
		}
		return nil
	})
	w.keepMesh(ctx, network)
	resolvConf, err := w.startNetwork(ctx, machineNetwork{network}, w.keepTables(ctx, network))
	if err != nil || w.startRuntime(ctx, runtime) != nil {
		return nil
	}
	w.tasks.Go(func() { w.awaitShutDown(ctx, runtime) })
	w.Env.Board.Set("old programs", payload.Prune(w.Node.Paths.Programs()))
	kubelet := kube.Kubelet{
		Program: cmp.Or(w.Node.Local.KubeletPath, programs.Path(payload.Node)), Cache: w.Cache, Self: w.Node.Self, Settings: w.Node.Settings,
		RuntimeEndpoint: cmp.Or(w.Node.Local.RuntimeEndpoint, "unix://"+w.Node.Paths.ContainerdSocket()),
		ImageEndpoint:   runtime.ImageEndpoint(), ResolvConf: resolvConf, SystemdCgroups: runtime.SystemdCgroups, ExtraArgs: w.Node.Config.KubeletArgs,
	}
	if err := w.Cache.WriteKubeconfigs(kube.ProxyClient, kube.DNSClient); err != nil {
		return err
	}
	for w.runUntilExcluded(ctx, append([]supervise.Process{kubelet.Process()}, w.networkProcesses(network)...)...) {
		podnet.EndDNS(w.Node.Paths)
		for runtime.StopPods(ctx) != nil && latest.Sleep(ctx, time.Second) {
			w.Env.Log.Warn("cannot stop the pods yet; trying again")
		}
		w.Env.Log.Info("this node's pods have been stopped")
		_, _ = w.Excluded.Await(ctx, func(excluded bool) bool { return !excluded })
	}
	w.detourAPI(network)
	return nil
}

// runUntilExcluded reports whether it was exclusion, and not the end of ctx, that ended it.
func (w *Worker) runUntilExcluded(ctx context.Context, processes ...supervise.Process) bool {
	var running []*supervise.Child
	for {
		certified, excluded := w.Certified.Changed(), w.Excluded.Changed()
		if ctx.Err() != nil {
			return false
		}
		if w.Excluded.Get() {
			for _, child := range slices.Backward(running) {
				child.Stop()
			}
			return true
		}
		if running == nil && w.Certified.Get() {
			for _, process := range processes {
				running = append(running, w.Children.Start(process))
			}
			w.credentialed.Set(running)
		}
		latest.Sleep(ctx, time.Hour, certified, excluded)
	}
}

// RestartHolders restarts the children that hold credentials, one at a time.
func (w *Worker) RestartHolders(ctx context.Context) error {
	for _, child := range w.credentialed.Get() {
		if err := child.Cycle(ctx); err != nil {
			return err
		}
	}
	return nil
}

// AwaitReady returns once all of the children are up, Kubernetes has the Node as Ready, and the kubelet knows its pods.
func (w *Worker) AwaitReady(ctx context.Context) error {
	if _, err := w.credentialed.Await(ctx, func(children []*supervise.Child) bool { return children != nil }); err != nil {
		return err
	}
	client, err := w.Cache.NodeClient()
	if err != nil {
		return err
	}
	defer client.Close()
	if err := w.Children.Ready(ctx); err != nil {
		return err
	}
	// Another CNI can be installed only once the cluster is up.
	if err := client.AwaitNode(ctx, w.Node.Self.Name, w.Node.Backend() == podnet.OtherCNI); err != nil {
		return err
	}
	if err := kube.AwaitPodsKnown(ctx, state.KubeletDir); err != nil {
		return err
	}
	return w.Children.Ready(ctx)
}
