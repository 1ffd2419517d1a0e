package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"time"

	"muster/internal/config"
	"muster/internal/lab"
	"muster/internal/lab/cluster"
	"muster/internal/state"
)

// The places of the suite's files on the server, where it runs.
const (
	suitePath   = "/opt/conformance/e2e.test"
	kubectlPath = "/opt/conformance/kubectl"
)

const (
	registryPort = 5000
	pullLimit    = 5 * time.Minute
)

// testbed is a lab with a server, an agent, and a registry that stands in for upstream's.
type testbed struct {
	lab *lab.Lab
	// router, if set, is the kind that the agent is behind.
	router   lab.RouterKind
	nodes    []*lab.Host
	registry *http.Server
}

func (c *testbed) server() *lab.Host { return c.nodes[0] }

func (c *testbed) start(ctx context.Context, inputs string, registry http.Handler, images []image) error {
	mirror, err := c.serveRegistry(registry)
	if err != nil {
		return err
	}
	if err := c.addNode(ctx, "s1", "", mirror); err != nil {
		return err
	}
	token, err := cluster.CreateToken(ctx, c.server(), cluster.Agent)
	if err != nil {
		return err
	}
	if err := c.addNode(ctx, "a1", token, mirror); err != nil {
		return err
	}
	// Otherwise the first tests would spend their time limits on unpacking.
	for _, node := range c.nodes {
		for _, image := range images {
			if _, err := node.Output(ctx, "muster", "crictl", "--timeout", pullLimit.String(), "pull", image.reference()); err != nil {
				return err
			}
		}
	}
	return errors.Join(
		c.server().CopyIn(filepath.Join(inputs, "e2e.test"), suitePath),
		c.server().WriteFile(kubectlPath, strings.NewReader("#!/bin/sh\nexec muster kubectl \"$@\"\n"), 0o755))
}

func (c *testbed) serveRegistry(registry http.Handler) (url string, err error) {
	host, err := c.lab.AddHost("registry")
	if err != nil {
		return "", err
	}
	status, err := host.Status()
	if err != nil {
		return "", err
	}
	address := netip.AddrPortFrom(status.Addresses[0], registryPort).String()
	listener, err := host.Listen("tcp", address)
	if err != nil {
		return "", err
	}
	c.registry = &http.Server{Handler: registry, ReadHeaderTimeout: time.Minute}
	go func() { _ = c.registry.Serve(listener) }()
	return "http://" + address, nil
}

func (c *testbed) addNode(ctx context.Context, name, token, mirror string) error {
	var options []lab.HostOption
	if c.router != "" && cluster.RoleOf(name) == cluster.Agent {
		router, err := c.lab.AddRouter(name, c.router)
		if err != nil {
			return err
		}
		options = append(options, lab.Behind(router))
	}
	host, err := c.lab.AddHost(name, options...)
	if err != nil {
		return err
	}
	c.nodes = append(c.nodes, host)
	mirrors := fmt.Sprintf("mirrors:\n  %s:\n    endpoint: [%q]\n", upstreamRegistry, mirror)
	if err := host.WriteFile(config.DefaultRegistries, strings.NewReader(mirrors), 0o600); err != nil {
		return err
	}
	if err := cluster.Start(host, cluster.RoleOf(name), token); err != nil {
		return err
	}
	return cluster.WaitReady(ctx, host, c.server())
}

// test runs a batch, with its output in the file log, and returns Ginkgo's report.
func (c *testbed) test(ctx context.Context, batch []test, log string) ([]node, error) {
	report := "/tmp/" + filepath.Base(log) + ".json"
	argv := []string{
		suitePath, "--kubeconfig", state.AdminKubeconfig, "--kubectl-path", kubectlPath, "--provider", "skeleton",
		"--ginkgo.v", "--ginkgo.no-color", "--ginkgo.silence-skips", "--ginkgo.json-report", report,
	}
	for _, t := range batch {
		argv = append(argv, "--ginkgo.focus", t.pattern())
	}
	output, err := os.Create(log)
	if err != nil {
		return nil, err
	}
	defer func() { _ = output.Close() }()
	cmd := c.server().Command(ctx, argv...)
	cmd.Stdout, cmd.Stderr = output, output
	// A failed test fails the command too, so its error matters only if there is no report.
	runErr := cmd.Run()
	text, err := c.server().ReadFile(report)
	if err != nil {
		return nil, fmt.Errorf("e2e.test left no report; see %s: %w", log, errors.Join(runErr, err))
	}
	return parseReport(text)
}

func (c *testbed) keepLogs(dir string) error {
	var problems []error
	for _, node := range c.nodes {
		problems = append(problems, keepLogsOf(node, filepath.Join(dir, node.Name())))
	}
	return errors.Join(problems...)
}

func keepLogsOf(node *lab.Host, dir string) error {
	root, err := node.Files()
	if err != nil {
		return err
	}
	defer func() { _ = root.Close() }()
	for _, folder := range []string{lab.LogDir, state.NewPaths(state.DefaultDataDir).InData("logs")} {
		logs, err := fs.Sub(root.FS(), strings.TrimPrefix(folder, "/"))
		if err == nil {
			err = os.CopyFS(filepath.Join(dir, filepath.Base(folder)), logs)
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

func (c *testbed) close() error {
	if c.registry != nil {
		_ = c.registry.Close()
	}
	return c.lab.Down()
}
