package registries

import (
	"context"
	"os"
	"path/filepath"
	"time"

	"muster/internal/dirwatch"
	"muster/internal/latest"
)

// settleTime is how long a changed file must stay as it is before it is read.
const settleTime = time.Second

// Run takes a Step whenever the settings or the files that they name may have changed, and reports what it
// returns, until ctx ends. It also looks every so often, since a network file system announces nothing.
func (f *Follower) Run(ctx context.Context, every time.Duration, report func(error)) {
	var changed <-chan struct{}
	// If the kernel has no watch to spare, the regular look is all there is.
	watcher, err := dirwatch.New()
	if err == nil {
		defer watcher.Close()
		changed = watcher.Changes()
	}
	for {
		if watcher != nil {
			// Each is added anew, as it may have been replaced.
			watcher.Only(foldersOf(f.files))
		}
		if stamp(f.files) == f.read && !latest.Sleep(ctx, every, changed) {
			return
		}
		if report(f.Step()); !latest.Sleep(ctx, settleTime) {
			return
		}
	}
}

// foldersOf lists where a change to the files would show: beside each, or in the
// nearest folder that exists, and beside the target of a link.
func foldersOf(files []string) (folders []string) {
	for _, file := range files {
		if file == os.DevNull || file == misnamed(os.DevNull) {
			continue
		}
		if target, err := filepath.EvalSymlinks(file); err == nil {
			folders = append(folders, filepath.Dir(target))
		}
		for below, folder := file, filepath.Dir(file); folder != below; below, folder = folder, filepath.Dir(folder) {
			if found, err := filepath.EvalSymlinks(folder); err == nil {
				folders = append(folders, found)
				break
			}
		}
	}
	return folders
}
