package main

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"net/http"
	"os"
	"path/filepath"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/spf13/cobra"
	"k8s.io/component-base/cli"
	"k8s.io/component-base/metrics/legacyregistry"
	"k8s.io/klog/v2"
	proxy "k8s.io/kubernetes/cmd/kube-proxy/app"

	"muster/contract"
	"muster/upstream/internal/node/alias"
	"muster/upstream/internal/node/overlay"
	"muster/upstream/internal/node/policy"
	"muster/upstream/internal/node/servicelb"
	"muster/upstream/internal/pulse"
)

// runNetwork is kube-proxy with two more flags. Muster's own parts start first,
// because kube-proxy does nothing until an API server answers.
func runNetwork() error {
	command := proxy.NewProxyCommand()
	plan := command.Flags().String("overlay-plan", "", "File that describes flannel's overlay. Without it no overlay is set up.")
	partsFile := command.Flags().String("parts", "", "File that says which of kube-proxy, NetworkPolicy and the load balancer run.")
	command.PreRunE = func(*cobra.Command, []string) error {
		if err := pulse.Serve(func(*http.Request) error { return nil }, map[string]prometheus.Gatherer{contract.MetricsPath: legacyregistry.DefaultGatherer}); err != nil {
			return err
		}
		if *plan != "" {
			if err := overlay.Start(context.Background(), *plan); err != nil {
				return err
			}
		}
		return startParts(*partsFile, command.Flags().Lookup("kubeconfig").Value)
	}
	return cli.RunNoErrOutput(command)
}

// startParts returns nil only if kube-proxy is to run.
func startParts(path string, proxyKubeconfig flag.Value) error {
	var wanted contract.NetworkParts
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(data, &wanted); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	aliases := alias.Follow(wanted.MeshPlan)
	go func() {
		klog.Exitf("starting afresh, to reach the host-network pods of %s by the mesh", aliases.AwaitStale())
	}()
	rewriting := filepath.Join(filepath.Dir(path), "kube-proxy-with-aliases.kubeconfig")
	if err := aliases.Rewrite(proxyKubeconfig.String(), rewriting); err != nil {
		return err
	}
	if wanted.Policy != nil {
		if err := policy.Start(*wanted.Policy, aliases.Nodes); err != nil {
			return fmt.Errorf("NetworkPolicy: %w", err)
		}
	}
	if wanted.ServiceLB != nil {
		wanted.ServiceLB.Kubeconfig = rewriting
		guarded, err := servicelb.Start(*wanted.ServiceLB)
		if err != nil {
			return fmt.Errorf("load balancer: %w", err)
		}
		// After a boot, kube-proxy would otherwise open node ports before their source ranges apply.
		<-guarded
	}
	if !wanted.KubeProxy {
		select {} // until a signal ends the process
	}
	return proxyKubeconfig.Set(rewriting)
}
