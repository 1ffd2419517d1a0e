package containers

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"muster/internal/finding"
)

const maxArchives = 1000

// stamp changes whenever a file's content may have. The change time is part of
// it because cp -p and rsync -t carry the modification time over.
type stamp string

func stampOf(info fs.FileInfo) stamp {
	stat := info.Sys().(*syscall.Stat_t)
	return stamp(fmt.Sprint(info.Size(), stat.Mtim.Nano(), stat.Ctim.Nano()))
}

// isScratch knows the names that copying and downloading tools use until they are done.
func isScratch(name string) bool {
	return strings.HasPrefix(name, ".") || strings.HasSuffix(name, "~") ||
		slices.Contains([]string{".tmp", ".temp", ".part", ".partial", ".filepart", ".crdownload", ".download"}, filepath.Ext(name))
}

// listArchives returns the regular files in dir, following links. When there are
// too many, it returns the first ones and a finding.
func listArchives(dir string) (map[string]stamp, error) {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		err = os.MkdirAll(dir, 0o700)
	}
	if err != nil {
		return nil, finding.New(finding.ImageUnreadable, "the images folder cannot be read").
			With("error", "%v", err).WithFix("make %s a directory", dir)
	}
	archives := map[string]stamp{}
	for _, entry := range entries {
		info, err := os.Stat(filepath.Join(dir, entry.Name()))
		if err != nil || !info.Mode().IsRegular() || isScratch(entry.Name()) {
			continue
		}
		if len(archives) == maxArchives {
			return archives, finding.New(finding.ImageUnreadable, "%s holds more than %d files; those from %s on are left out", dir, maxArchives, entry.Name()).
				WithFix("remove archives, whose images stay, or put many images in one archive")
		}
		archives[entry.Name()] = stampOf(info)
	}
	return archives, nil
}
