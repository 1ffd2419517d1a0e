package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"

	"muster/internal/lab"
	"muster/internal/lab/cluster"
	"muster/test/traffic"
)

// subject is a distribution under measurement. Only the start methods are timed.
type subject interface {
	name() string
	// addHost makes a host that has the programs and the archive, and has run nothing.
	addHost(l *lab.Lab, name, archive string, options ...lab.HostOption) (*lab.Host, error)
	startServer(host *lab.Host) error
	// startAtBoot does what a server's init would.
	startAtBoot(host *lab.Host) error
	// prepareJoin gets whatever joining needs, and returns the step that joins.
	prepareJoin(ctx context.Context, role cluster.Role, host, server *lab.Host) (start func() error, err error)
	// openAPI fails until the server has written its credentials.
	openAPI(server *lab.Host) (*cluster.API, error)
	// serves returns nil once the server has a vote in etcd, and its own API is ready.
	serves(ctx context.Context, server *lab.Host) error
	// apiOfAgents is the URL at which an agent's components find the API.
	apiOfAgents(server *lab.Host) (string, error)
	// kubectl is the command line that runs it on a server, as the administrator.
	kubectl() []string
	// failure is non-nil once waiting for the host is hopeless.
	failure(host *lab.Host) error
}

type muster struct{ binary string }

func (muster) name() string { return "muster" }

func (m muster) addHost(l *lab.Lab, name, archive string, options ...lab.HostOption) (*lab.Host, error) {
	// Hosts that shared one file would each be charged for a part of its pages.
	own := l.InDir(name + "-" + filepath.Base(m.binary))
	// The writes are as small as those that install the peer.
	if output, err := exec.Command("dd", "bs=32K", "if="+m.binary, "of="+own).CombinedOutput(); err != nil {
		return nil, fmt.Errorf("%w: %s", err, output)
	}
	if err := os.Chmod(own, 0o755); err != nil {
		return nil, err
	}
	host, err := l.AddHost(name, append(options, lab.WithBinary(own))...)
	if err != nil {
		return nil, err
	}
	return host, cluster.AddImage(host, archive)
}

func (muster) startServer(host *lab.Host) error {
	return cluster.Supervisor(host).Start([]string{"muster", "server"})
}

func (m muster) startAtBoot(host *lab.Host) error { return m.startServer(host) }

func (muster) prepareJoin(ctx context.Context, role cluster.Role, host, server *lab.Host) (func() error, error) {
	token, err := cluster.CreateToken(ctx, server, role)
	return func() error {
		return cluster.Supervisor(host).Start([]string{"muster", string(role)}, "MUSTER_TOKEN="+token)
	}, err
}

func (muster) openAPI(server *lab.Host) (*cluster.API, error) { return cluster.OpenAPI(server) }

// The kubeconfig appears only once the server votes and its own API server is up.
func (m muster) serves(ctx context.Context, server *lab.Host) error {
	api, err := m.openAPI(server)
	if err != nil {
		return err
	}
	defer api.Close()
	return api.Call(ctx, http.MethodGet, "/readyz", nil, nil)
}

func (muster) apiOfAgents(*lab.Host) (string, error) { return traffic.Balancer, nil }

func (muster) kubectl() []string { return []string{"muster", "kubectl"} }

func (muster) failure(host *lab.Host) error {
	if cluster.Supervisor(host).Running() {
		return nil
	}
	log, err := cluster.Supervisor(host).Log()
	return errors.Join(errors.New("Muster on "+host.Name()+" has exited: "+log), err)
}
