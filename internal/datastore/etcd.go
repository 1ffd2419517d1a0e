// Package datastore runs etcd, and keeps the roster in it.
package datastore

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"

	"muster/internal/dirwatch"
	"muster/internal/finding"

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
func (e Etcd) ClientURL() string { return "unix://" + e.ClientSocket() }

// ClientSocket is the path in ClientURL.
func (e Etcd) ClientSocket() string { return filepath.Join(e.socketDir(), "client.sock") }

// A peer URL names a socket in etcd's working directory. It holds no address, so
// renumbering a server never touches raft's membership.
const peerURLPrefix, peerURLSuffix = "unix://", ":0"

func peerURL(memberID string) string { return peerURLPrefix + memberID + peerURLSuffix }

// PeerSocket is where this etcd expects to find a member: itself, or the supervisor standing in for another.
func (e Etcd) PeerSocket(memberID string) string {
	return filepath.Join(e.socketDir(), memberID+peerURLSuffix)
}

// MakeSocketDir makes the folder of the sockets.
func (e Etcd) MakeSocketDir() error { return os.MkdirAll(e.socketDir(), 0o700) }

// InitialCluster returns the arguments for a start with no data. etcd ignores them once it has some.
func (e Etcd) InitialCluster(memberIDs []string) []string {
	if len(memberIDs) == 0 {
		return []string{"--initial-cluster=" + e.MemberID + "=" + peerURL(e.MemberID)}
	}
	members := make([]string, len(memberIDs))
	for i, id := range memberIDs {
		members[i] = id + "=" + peerURL(id)
	}
	return []string{"--initial-cluster-state=existing", "--initial-cluster=" + strings.Join(members, ",")}
}

// Check returns what is wrong with the data, if anything. etcd must not be running.
func (e Etcd) Check(ctx context.Context, program string) error {
	cmd := exec.CommandContext(ctx, program, e.Paths.Etcd())
	cmd.Args[0], cmd.Env = "etcd-check", []string{}
	output, err := cmd.CombinedOutput()
	if exit, ok := errors.AsType[*exec.ExitError](err); !ok || !exit.Exited() {
		// A check that could not run, or was killed, has shown nothing.
		return nil
	}
	firstLine, _, _ := strings.Cut(strings.TrimSpace(string(output)), "\n")
	return fmt.Errorf("%.300s", firstLine)
}

// CheckWritable reports a disk that has turned read-only, as one does after an error.
func (e Etcd) CheckWritable() error {
	if !errors.Is(unix.Access(e.Paths.Etcd(), unix.W_OK), unix.EROFS) {
		return nil
	}
	return finding.New(finding.HostUnsupported, "%s is on a read-only file system, so etcd cannot run", e.Paths.Etcd()).
		WithFix("look for the disk's errors in the kernel's log, repair it, and mount it read-write; etcd then starts by itself")
}

// HasData reports whether this member has ever run.
func (e Etcd) HasData() bool { return state.Exists(filepath.Join(e.Paths.Etcd(), "member", "wal")) }

// HasAppliedSnapshot reports whether a learner has received the leader's database and put it in place.
func (e Etcd) HasAppliedSnapshot() bool {
	matches := func(pattern string) bool {
		found, _ := filepath.Glob(filepath.Join(e.Paths.Etcd(), "member", "snap", pattern))
		return len(found) > 0
	}
	return matches("*.snap") && !matches("*.snap.db")
}

// AwaitSnapshot returns once HasAppliedSnapshot holds.
func (e Etcd) AwaitSnapshot(ctx context.Context) error {
	watcher, err := dirwatch.New()
	if err != nil {
		return err
	}
	defer watcher.Close()
	for {
		// etcd makes each of these in turn, and its parent tells when.
		for _, dir := range []string{e.Paths.Data, e.Paths.Etcd(), filepath.Join(e.Paths.Etcd(), "member"), filepath.Join(e.Paths.Etcd(), "member", "snap")} {
			_ = watcher.Add(dir)
		}
		if e.HasAppliedSnapshot() {
			return nil
		}
		select {
		case <-watcher.Changes():
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// Process describes the child, less its InitialCluster. It is ready once it serves clients, if only as a learner.
func (e Etcd) Process(program string, client *Client) supervise.Process {
	// This needs no quorum, and passes through the same locks as a read.
	answers := func(ctx context.Context) error {
		_, err := client.Status(ctx)
		return err
	}
	return supervise.Process{
		Name: "etcd", Path: program, Dir: e.socketDir(),
		Args: supervise.Flags(map[string]string{
			"name":                        e.MemberID,
			"data-dir":                    e.Paths.Etcd(),
			"listen-client-urls":          e.ClientURL(),
			"advertise-client-urls":       e.ClientURL(),
			"listen-peer-urls":            peerURL(e.MemberID),
			"initial-advertise-peer-urls": peerURL(e.MemberID),
			"initial-cluster-token":       e.Generation,
			// A leader is replaced in 1.5 to 3 s, and a stall of a second causes no election.
			"heartbeat-interval": "150",
			"election-timeout":   "1500",
			// Muster does the arithmetic. etcd's own would refuse even a learner while a member is down.
			"strict-reconfig-check": "false",
			// One roster transaction may sweep out many records.
			"max-txn-ops": "16384",
			// A write is safe once it is in the log, from which the database catches up after a crash. etcd would
			// rewrite several of the database's pages, and sync them twice, for each. Readers copy the waiting ones.
			"backend-batch-interval": "10s",
			"backend-batch-limit":    "200",
			"enable-grpc-gateway":    "false",
			"log-level":              "warn",
			// These keep the bookmarks of quiet watches, which go out once a minute, ahead of compaction.
			// A consistent read asks for its own. Each wakes the API server once for every kind of object.
			"watch-progress-notify-interval": "30s",
		}, e.ExtraArgs),
		Ready: answers, Works: answers,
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
	return &Client{client, e}, err
}
