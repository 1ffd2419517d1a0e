package host

import (
	"maps"
	"slices"

	"github.com/dustin/go-humanize"
	"golang.org/x/sys/unix"

	"muster/internal/finding"
	"muster/internal/state"
)

// CheckRoom returns disk-full unless each folder, which need not exist, can take that many more bytes. Those on one disk add up.
func CheckRoom(purpose string, needs map[string]int64) *finding.Finding {
	byMount := map[string]int64{}
	for dir, bytes := range needs {
		byMount[state.MountOf(nearestExisting(dir))] += bytes
	}
	for _, mount := range slices.Sorted(maps.Keys(byMount)) {
		var stat unix.Statfs_t
		if unix.Statfs(mount, &stat) != nil || stat.Blocks == 0 {
			continue
		}
		if short := Shortage(purpose, mount, byMount[mount], int64(stat.Bavail*uint64(stat.Frsize))); short != nil {
			return short
		}
	}
	return nil
}

// Shortage is CheckRoom's verdict on one disk. It keeps back what a node needs in order to run.
func Shortage(purpose, mount string, needed, free int64) *finding.Finding {
	if needed == 0 || needed+minFreeBytes <= free {
		return nil
	}
	return finding.New(finding.DiskFull, "%s has too little room for %s", mount, purpose).
		With("needed", "%s", humanize.Bytes(uint64(needed+minFreeBytes))).With("free", "%s", humanize.Bytes(uint64(free))).WithFix("free some space there, and run the command again")
}
