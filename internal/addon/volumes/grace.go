package volumes

import (
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"muster/internal/clock"
)

const (
	// Grace is how long a deleted volume's directory waits before it is erased.
	Grace = 24 * time.Hour
	// bootGrace lets a machine that was off set its clock, and hear from a server which volumes are in use again.
	bootGrace = 10 * time.Minute

	// A disk is short at twice the level at which the kubelet evicts pods.
	shortBytes  = 1 << 30
	shortInodes = 20000
	// smallDiskShare keeps a small disk from being short all the time.
	smallDiskShare = 4
)

// moment is a time by two clocks. The uptime is the one that nobody sets.
type moment struct {
	Time   time.Time     `json:"time"`
	Boot   string        `json:"boot"`
	Uptime time.Duration `json:"uptime"`
}

func now() moment {
	boot, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	var uptime unix.Timespec
	// This clock stands still while the machine sleeps. If it cannot be read, nothing comes due.
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &uptime)
	return moment{clock.Now(), strings.TrimSpace(string(boot)), time.Duration(uptime.Nano())}
}

// graceLeft is how much longer a directory waits. A clock that is set forward erases nothing.
func graceLeft(deleted, now moment) time.Duration {
	if deleted.Boot != "" && deleted.Boot == now.Boot {
		return Grace - (now.Uptime - deleted.Uptime)
	}
	left := max(Grace-now.Time.Sub(deleted.Time), bootGrace-now.Uptime)
	if deleted.Boot != "" {
		// It was before this boot, whatever the clock said then.
		left = min(left, Grace-now.Uptime)
	}
	return left
}

// room is what a file system has of bytes or of inodes. A total of zero means that it keeps no such count.
type room struct{ free, total uint64 }

func isShort(bytes, inodes room) bool {
	return bytes.free < min(shortBytes, bytes.total/smallDiskShare) || inodes.free < min(shortInodes, inodes.total/smallDiskShare)
}

func diskIsShort(folder string) bool {
	short := func() bool {
		var stat unix.Statfs_t
		return unix.Statfs(folder, &stat) == nil &&
			isShort(room{stat.Bavail * uint64(stat.Frsize), stat.Blocks * uint64(stat.Frsize)}, room{stat.Ffree, stat.Files})
	}
	if !short() {
		return false
	}
	// Some file systems count what has been erased as free only once they have synced.
	if handle, err := os.Open(folder); err == nil {
		defer handle.Close()
		_ = unix.Syncfs(int(handle.Fd()))
	}
	return short()
}
