package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/google/cadvisor/lib/container/containerd"
	"k8s.io/component-base/cli"
	_ "k8s.io/component-base/logs/json/register"          // --logging-format=json
	_ "k8s.io/component-base/metrics/prometheus/clientgo" // the metrics that dashboards expect of a stock build
	_ "k8s.io/component-base/metrics/prometheus/version"
	kubelet "k8s.io/kubernetes/cmd/kubelet/app"

	"muster/contract"
)

func runKubelet() error {
	// cAdvisor would dial the stock socket, and so know no container's pod.
	if socket := os.Getenv(contract.RuntimeSocketVariable); socket != "" {
		if err := flag.Set("containerd", socket); err != nil {
			return err
		}
		if err := connectCAdvisor(socket); err != nil {
			return err
		}
	}
	return cli.RunNoErrOutput(kubelet.NewKubeletCommand(context.Background()))
}

// connectCAdvisor opens the one connection that cAdvisor will have. Left to itself it gives a handshake 100 ms, and on a busy machine
// may close the connection just as it uses it. It never asks again, so no container would have figures until the kubelet's next start.
func connectCAdvisor(socket string) error {
	const tries, pause, patience = 3, 100 * time.Millisecond, 5 * time.Second
	if slices.ContainsFunc(os.Args, func(arg string) bool { return strings.HasPrefix(arg, "--containerd") }) {
		return nil
	}
	client, err := containerd.Client(socket, *containerd.ArgContainerdNamespace)
	if errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("connect to %s: %w", socket, err)
	}
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	// Another runtime than containerd fails each time, and cAdvisor has other ways to that.
	for try := 0; err == nil && try < tries; try++ {
		if _, failure := client.Version(ctx); failure == nil {
			break
		}
		time.Sleep(pause)
	}
	return nil
}
