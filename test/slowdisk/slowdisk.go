// Package slowdisk serves the file of a lab host's drive, and can make each of its syncs take as long as an SD card's.
package slowdisk

import (
	"context"
	"os"
	"path/filepath"
	"strconv"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"

	"muster/internal/lab"
	"muster/internal/testkit"
)

// ext4 flushes the disk before it commits its journal, and after.
const flushesPerSync = 2

// Disk is quick until it is told otherwise.
type Disk struct {
	// Drive is for AddHost.
	Drive lab.HostOption

	usual, stall atomic.Int64
}

// Slow has every sync take that long.
func (d *Disk) Slow(each time.Duration) { d.usual.Store(int64(each / flushesPerSync)) }

// Stall has the next sync take that long.
func (d *Disk) Stall(once time.Duration) { d.stall.Store(int64(once)) }

// New must come before the lab is made, so that it ends after that.
func New(t *testing.T) *Disk {
	t.Helper()
	d, mountPoint := &Disk{}, t.TempDir()
	folder := &fs.LoopbackRoot{Path: t.TempDir()}
	server, err := fs.Mount(mountPoint, &node{&fs.LoopbackNode{RootData: folder}, d}, &fs.Options{MountOptions: fuse.MountOptions{DirectMountStrict: true, MaxWrite: 1 << 20}})
	testkit.OK(t, err)
	keepFromChildren(t)
	t.Cleanup(func() {
		// Hosts of other labs have copies of the mount, so the server's end is not awaited.
		_ = syscall.Unmount(mountPoint, syscall.MNT_DETACH)
		_ = os.Truncate(filepath.Join(folder.Path, "drive"), 0)
	})
	go server.Wait()
	d.Drive = lab.WithDriveIn(filepath.Join(mountPoint, "drive"))
	return d
}

// keepFromChildren mends go-fuse, which opens its device without close-on-exec. If a host held a copy, the disk would
// outlive a test that is killed, with nobody to answer for it, and whatever waited for a sync could never be ended.
func keepFromChildren(t *testing.T) {
	t.Helper()
	open, err := os.ReadDir("/proc/self/fd")
	testkit.OK(t, err)
	for _, entry := range open {
		if target, _ := os.Readlink("/proc/self/fd/" + entry.Name()); target == "/dev/fuse" {
			syscall.CloseOnExec(testkit.Must(strconv.Atoi(entry.Name())))
		}
	}
}

type node struct {
	*fs.LoopbackNode
	disk *Disk
}

func (n *node) WrapChild(_ context.Context, child fs.InodeEmbedder) fs.InodeEmbedder {
	return &node{child.(*fs.LoopbackNode), n.disk}
}

// Fsync need not reach the real disk, whose power is never cut.
func (n *node) Fsync(context.Context, fs.FileHandle, uint32) syscall.Errno {
	time.Sleep(time.Duration(max(n.disk.usual.Load(), n.disk.stall.Swap(0))))
	return 0
}
