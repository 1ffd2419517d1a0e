package containers

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"sync"
	"time"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"muster/internal/host"
	"muster/internal/state"
)

const (
	// stopGrace is for pods that have lost their cluster, or that ask for none.
	stopGrace = 5 * time.Second
	// longestGrace is the most that an application can hold up a shutdown, and providersGrace that of each later wave.
	longestGrace   = 2 * time.Minute
	providersGrace = 30 * time.Second
	// LongestShutdown is that of all waves, and some time to take their pods down.
	LongestShutdown = longestGrace + 2*providersGrace + 30*time.Second
	// leastGrace is what the kubelet too leaves a container whose hook has used up its time.
	leastGrace = 2 * time.Second
	// podUIDLabel is on every pod that a kubelet has started.
	podUIDLabel = "io.kubernetes.pod.uid"
)

// wave is when a pod stops. It goes by what the runtime knows, since a machine also shuts down with no server in reach.
type wave int

const (
	applications wave = iota
	// providers give the others storage, names or a network, and hostProviders do so from the host's network.
	providers
	hostProviders
)

var (
	remoteVolume = regexp.MustCompile(`/kubernetes\.io~(csi|nfs|iscsi|fc)/`)
	hostWorkings = regexp.MustCompile(`^(/|/dev|/etc/cni(/.*)?|/opt/cni(/.*)?|` + state.KubeletDir + `(/pods|/plugins.*)?)$`)
)

// waveOf takes the folders of the pod's volumes, since a mount by subPath does not show what kind it is of.
func waveOf(namespace string, hostNetwork bool, volumes []string, mounts []*cri.Mount) wave {
	if slices.ContainsFunc(volumes, remoteVolume.MatchString) {
		return applications
	}
	provides := namespace == "kube-system"
	for _, mount := range mounts {
		provides = provides || hostWorkings.MatchString(filepath.Clean(mount.GetHostPath())) || mount.GetPropagation() == cri.MountPropagation_PROPAGATION_BIDIRECTIONAL
	}
	switch {
	case !provides:
		return applications
	case hostNetwork:
		return hostProviders
	}
	return providers
}

// runningPod is one that is about to be stopped.
type runningPod struct {
	client     cri.RuntimeServiceClient
	sandbox    *cri.PodSandbox
	containers []*cri.Container
	address    string
	wave       wave
}

// StopPods stops and removes the kubelet's pods, with their containers and their
// network. The built-in containerd has no others. Stop the kubelet first, or it starts them again.
func (r Runtime) StopPods(ctx context.Context) error {
	return r.withPods(ctx, func(pods []runningPod) error { return removeAll(ctx, pods, stopGrace) })
}

// ShutDownPods is StopPods in waves, with the grace period that each pod asks for, up to a limit. A wave's
// volumes are unmounted while the pods that serve them still run.
func (r Runtime) ShutDownPods(ctx context.Context) error {
	return r.withPods(ctx, func(pods []runningPod) (err error) {
		for current, grace := range []time.Duration{applications: longestGrace, providers: providersGrace, hostProviders: providersGrace} {
			due := slices.DeleteFunc(slices.Clone(pods), func(pod runningPod) bool { return pod.wave != wave(current) })
			err = errors.Join(err, removeAll(ctx, due, grace))
			for _, pod := range due {
				// A sandbox that has ended shares its folder with the one that took its place.
				if !slices.ContainsFunc(pods, func(other runningPod) bool { return other.wave > pod.wave && other.folder() == pod.folder() }) {
					err = errors.Join(err, host.Unmount(pod.folder()))
				}
			}
			// Volumes are staged here, and only the first wave has any.
			err = errors.Join(err, host.Unmount(filepath.Join(state.KubeletDir, "plugins", "kubernetes.io")))
		}
		return err
	})
}

func (r Runtime) withPods(ctx context.Context, act func([]runningPod) error) error {
	conn, err := r.dial()
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	client := cri.NewRuntimeServiceClient(conn)
	listed, err := client.ListPodSandbox(ctx, &cri.ListPodSandboxRequest{})
	if err != nil {
		return r.notRunning(err.Error())
	}
	var pods []runningPod
	for _, sandbox := range listed.GetItems() {
		if r.Outside == "" || sandbox.GetLabels()[podUIDLabel] != "" {
			pods = append(pods, describePod(ctx, client, sandbox))
		}
	}
	return act(pods)
}

// describePod does without what it cannot find out: the pod is removed all the same.
func describePod(ctx context.Context, client cri.RuntimeServiceClient, sandbox *cri.PodSandbox) runningPod {
	running := &cri.ContainerFilter{PodSandboxId: sandbox.GetId(), State: &cri.ContainerStateValue{State: cri.ContainerState_CONTAINER_RUNNING}}
	containers, _ := client.ListContainers(ctx, &cri.ListContainersRequest{Filter: running})
	var mounts []*cri.Mount
	for _, container := range containers.GetContainers() {
		reply, _ := client.ContainerStatus(ctx, &cri.ContainerStatusRequest{ContainerId: container.GetId()})
		mounts = append(mounts, reply.GetStatus().GetMounts()...)
	}
	reply, _ := client.PodSandboxStatus(ctx, &cri.PodSandboxStatusRequest{PodSandboxId: sandbox.GetId()})
	hostNetwork := reply.GetStatus().GetLinux().GetNamespaces().GetOptions().GetNetwork() == cri.NamespaceMode_NODE
	pod := runningPod{client: client, sandbox: sandbox, containers: containers.GetContainers(), address: reply.GetStatus().GetNetwork().GetIp()}
	volumes, _ := filepath.Glob(filepath.Join(pod.folder(), "volume*", "*", "*"))
	pod.wave = waveOf(sandbox.GetMetadata().GetNamespace(), hostNetwork, volumes, mounts)
	return pod
}

// folder is the kubelet's for the pod.
func (p runningPod) folder() string {
	return filepath.Join(state.KubeletDir, "pods", cmp.Or(p.sandbox.GetLabels()[podUIDLabel], "none"))
}

func removeAll(ctx context.Context, pods []runningPod, longest time.Duration) error {
	errs := make([]error, len(pods))
	var removing sync.WaitGroup
	for i, pod := range pods {
		removing.Go(func() {
			if err := pod.remove(ctx, longest); err != nil {
				errs[i] = fmt.Errorf("stopping pod %s/%s: %w", pod.sandbox.GetMetadata().GetNamespace(), pod.sandbox.GetMetadata().GetName(), err)
			}
		})
	}
	removing.Wait()
	return errors.Join(errs...)
}

// graceOf reads the period that the kubelet has noted on a container.
func graceOf(container *cri.Container, longest time.Duration) time.Duration {
	asked, err := strconv.ParseInt(container.GetAnnotations()["io.kubernetes.pod.terminationGracePeriod"], 10, 64)
	if err != nil {
		return stopGrace
	}
	return time.Duration(min(asked, int64(longest.Seconds()))) * time.Second
}

func (p runningPod) remove(ctx context.Context, longest time.Duration) error {
	// Stopping the sandbox kills its containers outright, so they are asked first.
	// Whatever fails in asking, the kill makes up for.
	var asking sync.WaitGroup
	for _, container := range p.containers {
		asking.Go(func() {
			deadline := time.Now().Add(graceOf(container, longest))
			p.preStop(ctx, container, deadline)
			left := max(time.Until(deadline).Round(time.Second), leastGrace)
			_, _ = p.client.StopContainer(ctx, &cri.StopContainerRequest{ContainerId: container.GetId(), Timeout: int64(left.Seconds())})
		})
	}
	asking.Wait()
	if _, err := p.client.StopPodSandbox(ctx, &cri.StopPodSandboxRequest{PodSandboxId: p.sandbox.GetId()}); err != nil {
		return err
	}
	_, err := p.client.RemovePodSandbox(ctx, &cri.RemovePodSandboxRequest{PodSandboxId: p.sandbox.GetId()})
	return err
}
