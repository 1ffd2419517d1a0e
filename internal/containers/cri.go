package containers

import (
	"context"
	"fmt"
	"time"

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

func (r Runtime) notRunning(detail string) error {
	return finding.New(finding.NotRunning, "the container runtime does not answer at %s", r.Endpoint()).
		With("error", "%s", detail).
		WithFix("start Muster on this machine, and run the command as root")
}
