package kube

import (
	"context"
	"path/filepath"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"

	"muster/internal/latest"
)

const (
	// getPod is refused with FailedPrecondition until the kubelet has heard from every source of pods.
	getPod = "/v1alpha1.Pods/GetPod"
	// podsAPIWait is what a start loses to a kubelet that does not serve that call.
	podsAPIWait = 2 * time.Second
	podsAPIPoll = 50 * time.Millisecond
)

// AwaitPodsKnown returns once a kubelet that has pods in its folder from before has heard of them again. Its Node has been
// Ready all along, but until then `exec` and `logs` are told that those pods do not exist. It fails only if ctx ends first.
func AwaitPodsKnown(ctx context.Context, kubeletDir string) error {
	if pods, _ := filepath.Glob(filepath.Join(kubeletDir, "pods", "*")); len(pods) == 0 {
		return nil
	}
	conn, err := grpc.NewClient("unix://"+filepath.Join(kubeletDir, "pods-api", "pods-api.sock"),
		grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy(),
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: backoff.Config{BaseDelay: podsAPIPoll, MaxDelay: podsAPIPoll}, MinConnectTimeout: podsAPIWait}))
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	initializing := func() bool {
		ctx, cancel := context.WithTimeout(ctx, podsAPIWait)
		defer cancel()
		return status.Code(conn.Invoke(ctx, getPod, &emptypb.Empty{}, &emptypb.Empty{}, grpc.WaitForReady(true))) == codes.FailedPrecondition
	}
	for initializing() {
		latest.Sleep(ctx, podsAPIPoll)
	}
	return ctx.Err()
}
