package main

import (
	"context"
	"flag"
	"os"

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
	}
	return cli.RunNoErrOutput(kubelet.NewKubeletCommand(context.Background()))
}
