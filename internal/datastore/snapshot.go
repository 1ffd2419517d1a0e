package datastore

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"

	"muster/contract"
	"muster/internal/finding"
	"muster/internal/state"
)

// ReadSnapshot opens a snapshot, and checks its hash and every page of it. Its records are the roster's, keyed as Client.Load keys them.
func ReadSnapshot(ctx context.Context, program, snapshotPath string) (snapshot contract.Snapshot, err error) {
	output, err := runTool(ctx, program, "etcd-inspect", snapshotPath, recordPrefix)
	if complaint, ok := errors.AsType[toolError](err); ok {
		return snapshot, finding.New(finding.BackupDamaged, "etcd's snapshot does not open").With("error", "%v", complaint).WithFix("use another backup")
	}
	if err != nil {
		return snapshot, err
	}
	return snapshot, json.Unmarshal(output, &snapshot)
}

// Restore makes this member's data directory, which must not exist, from a
// snapshot. The member is alone in it, and the revision is bump higher and compacted.
func (e Etcd) Restore(ctx context.Context, program, snapshotPath string, bump uint64) error {
	dir := e.Paths.Etcd()
	if state.Exists(dir) {
		return fmt.Errorf("%s exists already", dir)
	}
	unfinished := dir + ".restoring"
	if err := os.RemoveAll(unfinished); err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(unfinished) }()
	_, err := runTool(ctx, program, "etcd-restore", snapshotPath, unfinished, e.MemberID, peerURL(e.MemberID), e.Generation, strconv.FormatUint(bump, 10))
	for _, made := range []string{"member/snap", "member", "."} {
		if err == nil {
			err = state.SyncDir(filepath.Join(unfinished, made))
		}
	}
	if err == nil {
		err = os.Rename(unfinished, dir)
	}
	if err == nil {
		err = state.SyncDir(filepath.Dir(dir))
	}
	return state.ExplainWrite(dir, err)
}

// Salvage makes a snapshot of all that this member has, with no quorum. It works
// on a copy beside snapshotPath, so the member may be running, though not writing.
func (e Etcd) Salvage(ctx context.Context, program, snapshotPath string) error {
	scratch := snapshotPath + ".salvage"
	if err := os.RemoveAll(scratch); err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(scratch) }()
	_, err := runTool(ctx, program, "etcd-salvage", e.Paths.Etcd(), scratch, snapshotPath)
	if complaint, ok := errors.AsType[toolError](err); ok {
		return state.Damaged(e.Paths.Etcd(), complaint).WithFix("recover on another server, or restore a backup")
	}
	return state.ExplainWrite(snapshotPath, err)
}

// toolError is a tool's own verdict, as opposed to its failure to run.
type toolError string

func (e toolError) Error() string { return string(e) }

func runTool(ctx context.Context, program, name string, args ...string) ([]byte, error) {
	// The tool must not go on writing after a kill -9. The kernel ties that to the thread that started it.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var complaints bytes.Buffer
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Args[0], cmd.Env, cmd.Stderr, cmd.SysProcAttr = name, []string{}, &complaints, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	output, err := cmd.Output()
	if err == nil {
		return output, nil
	}
	if exit, ok := errors.AsType[*exec.ExitError](err); !ok || !exit.Exited() {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	// etcd meets most failed writes with a panic, so its words are all there is to go by.
	for _, errno := range []syscall.Errno{syscall.ENOSPC, syscall.EDQUOT} {
		if strings.Contains(complaints.String(), errno.Error()) {
			return nil, errno
		}
	}
	firstLine, _, _ := strings.Cut(strings.TrimSpace(complaints.String()), "\n")
	return nil, toolError(fmt.Sprintf("%.300s", firstLine))
}

// Snapshot streams this member's database as it is now, followed by its hash, for as long as ctx lasts.
func (c *Client) Snapshot(ctx context.Context) (snapshot io.Reader, size int64, err error) {
	// A linearizable read brings this member up to date, and fails on one that is cut off.
	current, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	if _, err := c.Revision(current); err != nil {
		return nil, 0, finding.New(finding.QuorumLost, "this server's etcd cannot tell that it is up to date").With("error", "%v", err)
	}
	stream, err := etcdserverpb.NewMaintenanceClient(c.etcd.ActiveConnection()).Snapshot(ctx, &etcdserverpb.SnapshotRequest{})
	if err != nil {
		return nil, 0, err
	}
	first, err := stream.Recv()
	if err != nil {
		return nil, 0, err
	}
	return &snapshotReader{stream, first.Blob}, int64(first.RemainingBytes) + int64(len(first.Blob)) + sha256.Size, nil
}

type snapshotReader struct {
	stream etcdserverpb.Maintenance_SnapshotClient
	unread []byte
}

func (r *snapshotReader) Read(buffer []byte) (int, error) {
	for len(r.unread) == 0 {
		next, err := r.stream.Recv()
		if err != nil {
			return 0, err
		}
		r.unread = next.Blob
	}
	n := copy(buffer, r.unread)
	r.unread = r.unread[n:]
	return n, nil
}
