package worker

import (
	"context"

	"muster/internal/containers"
	"muster/internal/latest"
	"muster/internal/loop"
	"muster/internal/podnet"
	"muster/internal/roster"
)

// ShutDown has the pods stopped, and then the node. It returns at once, and reports whether the runtime is there to do it.
func (w *Worker) ShutDown() bool {
	w.shutDown.Set(true)
	return w.credentialed.Get() != nil
}

// awaitShutDown stops only the kubelet before the pods, so that their hooks still have DNS, Services and the API.
func (w *Worker) awaitShutDown(ctx context.Context, runtime containers.Runtime) {
	if _, err := w.shutDown.Await(ctx, latest.True); err != nil {
		return
	}
	w.Env.Log.Info("stopping this node's pods")
	if kubelet := w.Children.Named("kubelet"); kubelet != nil {
		kubelet.Stop()
	}
	ctx, cancel := context.WithTimeout(ctx, containers.LongestShutdown)
	defer cancel()
	if err := runtime.ShutDownPods(ctx); err != nil {
		w.Env.Log.Warn("not every pod has stopped: " + err.Error())
	}
	if mesh := w.Children.Named(podnet.MeshComponent); mesh != nil {
		mesh.Stop()
		podnet.EndMesh(w.Node.Paths)
	}
	if dns := w.Children.Named(roster.CoreDNS); dns != nil {
		dns.Stop()
	}
	podnet.EndDNS(w.Node.Paths)
	w.Env.End(loop.ErrShutDown)
}
