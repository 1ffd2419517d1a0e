package registries

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/fsnotify/fsnotify"

	"muster/internal/latest"
)

// settleTime is how long a changed file must stay as it is before it is read.
const settleTime = time.Second

// Run takes a Step whenever the settings or the files that they name may have changed, and reports what it
// returns, until ctx ends. It also looks every so often, since a network file system announces nothing.
func (f *Follower) Run(ctx context.Context, every time.Duration, report func(error)) {
	var stirred latest.Value[struct{}]
	// If the kernel has no watch to spare, the regular look is all there is.
	watcher, err := fsnotify.NewWatcher()
	if err == nil {
		var listening sync.WaitGroup
		defer listening.Wait()
		defer watcher.Close()
		listening.Go(func() {
			for open := true; open; stirred.Set(struct{}{}) {
				select {
				case _, open = <-watcher.Events:
				case _, open = <-watcher.Errors: // events were lost, which is a change like any other
				}
			}
		})
	}
	for {
		changed := stirred.Changed()
		if watcher != nil {
			watchOnly(watcher, foldersOf(f.files))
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

// watchOnly adds each folder anew, as it may have been replaced. One that cannot be watched is left to the regular look.
func watchOnly(watcher *fsnotify.Watcher, folders []string) {
	for _, watched := range watcher.WatchList() {
		if !slices.Contains(folders, watched) {
			_ = watcher.Remove(watched)
		}
	}
	for _, folder := range folders {
		_ = watcher.Add(folder)
	}
}
