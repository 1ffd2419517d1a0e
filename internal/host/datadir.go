package host

import (
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"muster/internal/finding"
	"muster/internal/state"
)

const (
	// Below minFreeBytes, etcd cannot allocate its next two log files.
	minFreeBytes = 128 << 20
	// Below lowFreeBytes, the unpacked programs leave little room for images.
	lowFreeBytes  = 1 << 30
	minFreeInodes = 1000
)

// disk describes the file system that holds a directory.
type disk struct {
	mount            string
	readOnly, noExec bool
	// A total of zero means that the file system does not keep that count.
	totalBytes, freeBytes   uint64
	totalInodes, freeInodes uint64
}

func checkDataDir(dir string) []*finding.Finding {
	existing := nearestExisting(dir)
	var info unix.Stat_t
	if unix.Stat(existing, &info) == nil && info.Mode&unix.S_IFMT != unix.S_IFDIR {
		return []*finding.Finding{finding.New(finding.HostUnsupported, "%s cannot be the data directory, because %s is not a directory", dir, existing).
			WithFix("move that file away, or choose another --data-dir")}
	}
	var stat unix.Statfs_t
	if err := unix.Statfs(existing, &stat); err != nil {
		return []*finding.Finding{finding.New(finding.HostUnsupported, "the file system under %s cannot be examined: %v", dir, err).
			WithFix("repair that file system, or choose another --data-dir")}
	}
	return judgeDisk(dir, disk{
		mount:       state.MountOf(existing),
		readOnly:    stat.Flags&unix.ST_RDONLY != 0,
		noExec:      stat.Flags&unix.ST_NOEXEC != 0,
		totalBytes:  stat.Blocks * uint64(stat.Frsize),
		freeBytes:   stat.Bavail * uint64(stat.Frsize),
		totalInodes: stat.Files,
		freeInodes:  stat.Ffree,
	})
}

func judgeDisk(dir string, d disk) []*finding.Finding {
	if d.readOnly {
		return []*finding.Finding{finding.New(finding.HostUnsupported, "the data directory %s is on the read-only mount %s", dir, d.mount).
			WithFix("choose a --data-dir on a writable mount, or make %s writable", d.mount)}
	}
	var found []*finding.Finding
	if d.noExec {
		found = append(found, finding.New(finding.HostUnsupported, "the data directory %s is on the noexec mount %s, and Muster runs programs from it", dir, d.mount).
			WithFix("choose a --data-dir on another mount, or mount %s without noexec", d.mount))
	}
	full := finding.New(finding.DiskFull, "%s, which holds the data directory %s, is nearly full", d.mount, dir).
		WithFix("free some space on %s, or choose another --data-dir", d.mount)
	switch {
	case d.totalBytes > 0 && d.freeBytes < minFreeBytes:
		found = append(found, full.With("free", "%d MiB; a node needs at least %d", d.freeBytes>>20, minFreeBytes>>20))
	case d.totalInodes > 0 && d.freeInodes < minFreeInodes:
		found = append(found, full.With("free", "%d inodes; a node needs at least %d", d.freeInodes, minFreeInodes))
	case d.totalBytes > 0 && d.freeBytes < lowFreeBytes:
		found = append(found, full.With("free", "%d MiB", d.freeBytes>>20).AsWarning())
	}
	return found
}

// nearestExisting returns the real path of dir, or of its closest ancestor
// that exists.
func nearestExisting(dir string) string {
	if absolute, err := filepath.Abs(dir); err == nil {
		dir = absolute
	}
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if resolved, err := filepath.EvalSymlinks(dir); err == nil {
			return resolved
		}
	}
	return dir
}

// isBelow reports whether path is strictly inside dir. Both must be clean.
func isBelow(path, dir string) bool {
	return path != dir && strings.HasPrefix(path, strings.TrimSuffix(dir, "/")+"/")
}

// DiskFull returns that finding if the data directory has no room left.
func DiskFull(dataDir string) error {
	for _, f := range finding.Errors(Check(Needs{DataDir: dataDir})) {
		if f.Code == finding.DiskFull {
			return f
		}
	}
	return nil
}
