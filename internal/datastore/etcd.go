// Package datastore runs etcd, and keeps the roster in it.
package datastore

import (
	"context"
	"os"
	"path/filepath"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"

	"muster/internal/state"
	"muster/internal/supervise"
)

// Etcd is this server's member. It has no network port and no TLS: its sockets
// are in a folder that only root can enter.
type Etcd struct {
	Paths    state.Paths
	MemberID string
	// Generation makes the etcd cluster's ID differ from that of every other history.
	Generation string
	ExtraArgs  []string
}

func (e Etcd) socketDir() string { return e.Paths.InRun("etcd") }

// ClientURL is where the API server and the supervisor reach etcd.
func (e Etcd) ClientURL() string { return "unix://" + filepath.Join(e.socketDir(), "client.sock") }

// peerURL names a socket in etcd's working directory. It holds no address, so
// renumbering a server never touches raft's membership.
func peerURL(memberID string) string { return "unix://" + memberID + ":0" }

// HasData reports whether this member has ever run.
func (e Etcd) HasData() bool { return state.Exists(filepath.Join(e.Paths.Etcd(), "member", "wal")) }

// Process describes the child. It is ready once it serves a linearizable read.
func (e Etcd) Process(program string, client *Client) supervise.Process {
	return supervise.Process{
		Name: "etcd", Path: program, Dir: e.socketDir(),
		Args: supervise.Flags(map[string]string{
			"name":                        e.MemberID,
			"data-dir":                    e.Paths.Etcd(),
			"listen-client-urls":          e.ClientURL(),
			"advertise-client-urls":       e.ClientURL(),
			"listen-peer-urls":            peerURL(e.MemberID),
			"initial-advertise-peer-urls": peerURL(e.MemberID),
			"initial-cluster":             e.MemberID + "=" + peerURL(e.MemberID),
			"initial-cluster-token":       e.Generation,
			// One roster transaction may sweep out many records.
			"max-txn-ops":         "16384",
			"enable-grpc-gateway": "false",
			"log-level":           "warn",
			// The API server's watch cache relies on these to serve consistent reads.
			"watch-progress-notify-interval": "5s",
		}, e.ExtraArgs),
		Prepare: func(context.Context) error { return os.MkdirAll(e.socketDir(), 0o700) },
		Ready: func(ctx context.Context) error {
			_, err := client.Revision(ctx)
			return err
		},
	}
}

// Connect returns a client at once. It connects when etcd is there.
func (e Etcd) Connect() (*Client, error) {
	// gRPC's own backoff starts at a second, which would be added to every start.
	quick := backoff.Config{BaseDelay: 10 * time.Millisecond, Multiplier: 1.1, MaxDelay: 500 * time.Millisecond}
	client, err := clientv3.New(clientv3.Config{
		Endpoints:   []string{e.ClientURL()},
		Logger:      zap.NewNop(),
		DialOptions: []grpc.DialOption{grpc.WithNoProxy(), grpc.WithConnectParams(grpc.ConnectParams{Backoff: quick, MinConnectTimeout: 5 * time.Second})},
	})
	return &Client{client}, err
}
