package kube_test

import (
	"net"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"muster/internal/kube"
	"muster/internal/testkit"
)

func TestOnlyAKubeletWithPodsFromBeforeIsWaitedFor(t *testing.T) {
	dir := t.TempDir()
	testkit.OK(t, os.Mkdir(filepath.Join(dir, "pods-api"), 0o700))
	var calls atomic.Int32
	kubelet := grpc.NewServer(grpc.UnknownServiceHandler(func(any, grpc.ServerStream) error {
		if calls.Add(1) < 3 {
			return status.Error(codes.FailedPrecondition, "Kubelet is initializing")
		}
		return status.Error(codes.NotFound, "no such pod")
	}))
	listener := testkit.Must(net.Listen("unix", filepath.Join(dir, "pods-api", "pods-api.sock")))
	go func() { _ = kubelet.Serve(listener) }()
	defer kubelet.Stop()

	testkit.OK(t, kube.AwaitPodsKnown(t.Context(), dir))
	testkit.Equal(t, calls.Load(), 0)
	testkit.OK(t, os.MkdirAll(filepath.Join(dir, "pods", "a-uid"), 0o700))
	testkit.OK(t, kube.AwaitPodsKnown(t.Context(), dir))
	testkit.Equal(t, calls.Load(), 3)
}
