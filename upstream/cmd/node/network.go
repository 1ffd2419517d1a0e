package main

import (
	"context"

	"github.com/spf13/cobra"
	"k8s.io/component-base/cli"
	proxy "k8s.io/kubernetes/cmd/kube-proxy/app"

	"muster/upstream/internal/node/overlay"
)

// runNetwork is kube-proxy with one more flag. The overlay starts first,
// because kube-proxy does nothing until an API server answers.
func runNetwork() error {
	command := proxy.NewProxyCommand()
	plan := command.Flags().String("overlay-plan", "", "File that describes the VXLAN overlay. Without it no overlay is set up.")
	command.PreRunE = func(*cobra.Command, []string) error {
		if *plan == "" {
			return nil
		}
		return overlay.Start(context.Background(), *plan)
	}
	return cli.RunNoErrOutput(command)
}
