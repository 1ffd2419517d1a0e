package main

import (
	"context"
	"net/http"
	"net/netip"
	"path/filepath"
	"runtime"
	"time"

	"muster/internal/lab"
	"muster/internal/lab/cluster"
	"muster/test/peer"
)

// kubeadm is the peer, as a subject.
type kubeadm struct{ peer.Kubeadm }

func newKubeadm(programs string) *kubeadm {
	return &kubeadm{peer.Kubeadm{Programs: programs, Scratch: programs, Packed: filepath.Join("build", runtime.GOARCH)}}
}

func (*kubeadm) name() string { return "kubeadm" }

func (k *kubeadm) addHost(l *lab.Lab, name, archive string, options ...lab.HostOption) (*lab.Host, error) {
	host, err := l.AddHost(name, options...)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(context.Background(), waitLimit)
	defer cancel()
	return host, k.Furnish(ctx, host, cluster.RoleOf(name), archive)
}

func (k *kubeadm) startServer(host *lab.Host) error { return k.StartServer(host) }

func (k *kubeadm) startAtBoot(host *lab.Host) error { return k.StartAtBoot(host) }

func (k *kubeadm) prepareJoin(ctx context.Context, role cluster.Role, host, server *lab.Host) (func() error, error) {
	return k.PrepareJoin(ctx, role, host, server)
}

func (k *kubeadm) failure(host *lab.Host) error { return k.Failure(host) }

func (*kubeadm) openAPI(server *lab.Host) (*cluster.API, error) {
	return cluster.OpenKubeconfig(server, peer.AdminConf)
}

// The kubeconfig names the first server. A server's own API uses its own etcd, which takes no reads until it has a vote.
func (k *kubeadm) serves(ctx context.Context, server *lab.Host) error {
	first, err := k.openAPI(server)
	if err != nil {
		return err
	}
	base, err := k.apiOfAgents(server)
	if err != nil {
		return err
	}
	own := first.Via(server, base)
	defer own.Close()
	// An API server that waits for etcd listens, and does not answer.
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	return own.Call(ctx, http.MethodGet, "/readyz", nil, nil)
}

func (*kubeadm) apiOfAgents(server *lab.Host) (string, error) {
	address, err := peer.AddressOf(server)
	return "https://" + netip.AddrPortFrom(address, 6443).String(), err
}

func (*kubeadm) kubectl() []string { return []string{"kubectl", "--kubeconfig", peer.AdminConf} }
