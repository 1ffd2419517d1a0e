package main

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"muster/internal/lab"
	"muster/internal/lab/cluster"
)

// subject is a distribution under measurement. Only the start methods are timed.
type subject interface {
	name() string
	// addHost makes a host that has the programs and the archive, and has run nothing.
	addHost(l *lab.Lab, name, archive string) (*lab.Host, error)
	startServer(host *lab.Host) error
	// prepareAgent gets whatever joining needs, and returns the step that joins.
	prepareAgent(ctx context.Context, host, server *lab.Host) (start func() error, err error)
	// openAPI fails until the server has written its credentials.
	openAPI(server *lab.Host) (*cluster.API, error)
	// failure is non-nil once waiting for the host is hopeless.
	failure(host *lab.Host) error
}

type muster struct{ binary string }

func (muster) name() string { return "muster" }

func (m muster) addHost(l *lab.Lab, name, archive string) (*lab.Host, error) {
	// Hosts that shared one file would each be charged for a part of its pages.
	program, err := os.ReadFile(m.binary)
	if err != nil {
		return nil, err
	}
	own := l.InDir(name + "-" + filepath.Base(m.binary))
	if err := os.WriteFile(own, program, 0o755); err != nil {
		return nil, err
	}
	host, err := l.AddHost(name, lab.WithBinary(own))
	if err != nil {
		return nil, err
	}
	return host, cluster.AddImage(host, archive)
}

func (muster) startServer(host *lab.Host) error {
	return cluster.Supervisor(host).Start([]string{"muster", "server"})
}

func (muster) prepareAgent(ctx context.Context, host, server *lab.Host) (func() error, error) {
	token, err := cluster.CreateToken(ctx, server, cluster.Agent)
	return func() error {
		return cluster.Supervisor(host).Start([]string{"muster", "agent"}, "MUSTER_TOKEN="+token)
	}, err
}

func (muster) openAPI(server *lab.Host) (*cluster.API, error) { return cluster.OpenAPI(server) }

func (muster) failure(host *lab.Host) error {
	if cluster.Supervisor(host).Running() {
		return nil
	}
	log, err := cluster.Supervisor(host).Log()
	return errors.Join(errors.New("Muster on "+host.Name()+" has exited: "+log), err)
}
