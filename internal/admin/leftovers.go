package admin

import (
	"io/fs"
	"os"
	"path/filepath"

	"al.essio.dev/pkg/shellescape"

	"muster/internal/api"
)

// listSetAside returns the folder's entries, which are named by their time, and so oldest first.
func listSetAside(folder string) (leftovers []api.Leftover) {
	entries, _ := os.ReadDir(folder)
	for _, entry := range entries {
		path := filepath.Join(folder, entry.Name())
		leftover := api.Leftover{Path: path, Bytes: sizeOf(path), Delete: "rm -r " + shellescape.Quote(path)}
		held, _ := os.ReadDir(path)
		for _, part := range held {
			leftover.Holds = append(leftover.Holds, part.Name())
		}
		leftovers = append(leftovers, leftover)
	}
	return leftovers
}

// listLogs returns those of the files that exist.
func listLogs(paths ...string) (leftovers []api.Leftover) {
	for _, path := range paths {
		if info, err := os.Stat(path); err == nil {
			// Deleting a log that is open would free nothing.
			leftovers = append(leftovers, api.Leftover{Path: path, Bytes: info.Size(), Delete: "truncate -s 0 " + shellescape.Quote(path)})
		}
	}
	return leftovers
}

// sizeOf follows no link, and leaves out what it cannot read.
func sizeOf(root string) (bytes int64) {
	_ = filepath.Walk(root, func(_ string, info fs.FileInfo, err error) error {
		if err == nil && info.Mode().IsRegular() {
			bytes += info.Size()
		}
		return nil
	})
	return bytes
}
