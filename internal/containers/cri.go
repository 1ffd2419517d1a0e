package containers

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"muster/internal/finding"
)

const (
	// containerd announces neither its start nor that the CRI has noticed an
	// image, so both are polled. A refused connection costs microseconds.
	pollInterval = 5 * time.Millisecond
	maxCRIReply  = 16 << 20
	// stopGrace is in seconds. Pods that are stopped here have lost their cluster.
	stopGrace     = 5
	parallelStops = 16
	// podUIDLabel is on every pod that a kubelet has started.
	podUIDLabel = "io.kubernetes.pod.uid"
)

func (r Runtime) dial() (*grpc.ClientConn, error) {
	return grpc.NewClient(r.Endpoint(),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithNoProxy(),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxCRIReply)),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: pollInterval, Multiplier: 1.01, MaxDelay: time.Second},
			MinConnectTimeout: 10 * time.Second,
		}))
}

// poll calls try until it succeeds. If ctx ends first, it returns try's last error.
func poll(ctx context.Context, try func() error) error {
	for {
		err := try()
		if err == nil {
			return nil
		}
		select {
		case <-ctx.Done():
			return err
		case <-time.After(pollInterval):
		}
	}
}

// awaitCRI returns when the CRI has recovered its pods, before which it refuses every call.
func (r Runtime) awaitCRI(ctx context.Context) error {
	conn, err := r.dial()
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	return poll(ctx, func() error {
		_, err := cri.NewRuntimeServiceClient(conn).Version(ctx, &cri.VersionRequest{}, grpc.WaitForReady(true))
		return err
	})
}

// listsPods asks what the kubelet asks every second, and for no pod.
func (r Runtime) listsPods(ctx context.Context) error {
	conn, err := r.dial()
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	_, err = cri.NewRuntimeServiceClient(conn).ListPodSandbox(ctx, &cri.ListPodSandboxRequest{Filter: &cri.PodSandboxFilter{Id: "none"}})
	return err
}

// checkPinned succeeds if the kubelet would find every one of the images, pinned.
func checkPinned(ctx context.Context, conn *grpc.ClientConn, names []string) error {
	for _, name := range names {
		reply, err := cri.NewImageServiceClient(conn).ImageStatus(ctx, &cri.ImageStatusRequest{Image: &cri.ImageSpec{Image: name}})
		if err != nil {
			return err
		}
		if !reply.GetImage().GetPinned() {
			return fmt.Errorf("containerd does not offer %s as a pinned image", name)
		}
	}
	return nil
}

// StopPods stops and removes the kubelet's pods, with their containers and their
// network. The built-in containerd has no others. Stop the kubelet first, or it starts them again.
func (r Runtime) StopPods(ctx context.Context) error { return r.stopPods(ctx, stopGrace) }

// ShutDownPods is StopPods with the grace period that each pod asks for, up to a limit.
func (r Runtime) ShutDownPods(ctx context.Context) error {
	return r.stopPods(ctx, int64(LongestGrace.Seconds()))
}

// LongestGrace is the most that a pod can hold up a machine's shutdown.
const LongestGrace = 2 * time.Minute

// graceOf reads the period, in seconds, that the kubelet has noted on a container.
func graceOf(container *cri.Container, longest int64) int64 {
	asked, err := strconv.ParseInt(container.GetAnnotations()["io.kubernetes.pod.terminationGracePeriod"], 10, 64)
	if err != nil {
		return stopGrace
	}
	return min(asked, longest)
}

func (r Runtime) stopPods(ctx context.Context, longestGrace int64) error {
	conn, err := r.dial()
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	client := cri.NewRuntimeServiceClient(conn)
	pods, err := client.ListPodSandbox(ctx, &cri.ListPodSandboxRequest{})
	if err != nil {
		return r.notRunning(err.Error())
	}
	own := slices.DeleteFunc(pods.GetItems(), func(pod *cri.PodSandbox) bool { return r.Outside != "" && pod.GetLabels()[podUIDLabel] == "" })
	errs := make([]error, len(own))
	var group errgroup.Group
	group.SetLimit(parallelStops)
	for i, pod := range own {
		group.Go(func() error {
			if err := removePod(ctx, client, pod.GetId(), longestGrace); err != nil {
				errs[i] = fmt.Errorf("stopping pod %s/%s: %w", pod.GetMetadata().GetNamespace(), pod.GetMetadata().GetName(), err)
			}
			return nil
		})
	}
	return errors.Join(append(errs, group.Wait())...)
}

func removePod(ctx context.Context, client cri.RuntimeServiceClient, id string, longestGrace int64) error {
	// Stopping the sandbox kills its containers outright, so they are asked first.
	// Whatever fails in asking, the kill makes up for.
	containers, _ := client.ListContainers(ctx, &cri.ListContainersRequest{Filter: &cri.ContainerFilter{PodSandboxId: id}})
	var asking sync.WaitGroup
	for _, container := range containers.GetContainers() {
		asking.Go(func() {
			_, _ = client.StopContainer(ctx, &cri.StopContainerRequest{ContainerId: container.GetId(), Timeout: graceOf(container, longestGrace)})
		})
	}
	asking.Wait()
	if _, err := client.StopPodSandbox(ctx, &cri.StopPodSandboxRequest{PodSandboxId: id}); err != nil {
		return err
	}
	_, err := client.RemovePodSandbox(ctx, &cri.RemovePodSandboxRequest{PodSandboxId: id})
	return err
}

func (r Runtime) notRunning(detail string) error {
	return finding.New(finding.NotRunning, "the container runtime does not answer at %s", r.Endpoint()).
		With("error", "%s", detail).
		WithFix("start Muster on this machine, and run the command as root")
}
