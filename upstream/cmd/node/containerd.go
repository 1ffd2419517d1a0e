package main

import (
	"context"
	"os"

	"github.com/containerd/containerd/v2/cmd/containerd/command"

	"muster/contract"
	"muster/upstream/internal/node/forwarder"
	_ "muster/upstream/internal/node/runtimeplugins"
	"muster/upstream/internal/node/sharing"
)

func runContainerd() error {
	if routes := os.Getenv("MUSTER_REGISTRY_ROUTES"); routes != "" {
		if err := forwarder.Start(os.NewFile(3, "the forwarder's socket"), routes); err != nil {
			return err
		}
	}
	if config := os.Getenv(contract.SharingVariable); config != "" {
		if err := sharing.Start(config); err != nil {
			return err
		}
	}
	return command.App().Run(context.Background(), os.Args)
}
