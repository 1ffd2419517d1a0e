// Package dirwatch tells that something has changed in some folders.
package dirwatch

import (
	"slices"
	"sync"

	"github.com/fsnotify/fsnotify"
)

// Watcher reads fsnotify's channels by itself. A caller that did so between its calls of Add could wait for ever, since
// fsnotify holds its lock while it reports a folder that was moved and then deleted.
type Watcher struct {
	inner     *fsnotify.Watcher
	changes   chan struct{}
	listening sync.WaitGroup
}

// New fails if the kernel has no watch to spare.
func New() (*Watcher, error) {
	inner, err := fsnotify.NewWatcher()
	if err != nil {
		return nil, err
	}
	w := &Watcher{inner: inner, changes: make(chan struct{}, 1)}
	w.listening.Go(func() {
		for open := true; open; {
			select {
			case _, open = <-inner.Events:
			case _, open = <-inner.Errors: // events were lost, which is a change like any other
			}
			select {
			case w.changes <- struct{}{}:
			default:
			}
		}
	})
	return w, nil
}

// Changes has one value ready for all that has happened since it was last read.
func (w *Watcher) Changes() <-chan struct{} { return w.changes }

// Add may be repeated, and must be once the folder has been replaced.
func (w *Watcher) Add(folder string) error { return w.inner.Add(folder) }

// Only watches these folders and no others. It passes over one that cannot be watched.
func (w *Watcher) Only(folders []string) {
	for _, watched := range w.inner.WatchList() {
		if !slices.Contains(folders, watched) {
			_ = w.inner.Remove(watched)
		}
	}
	for _, folder := range folders {
		_ = w.Add(folder)
	}
}

// Close ends every watch.
func (w *Watcher) Close() {
	_ = w.inner.Close()
	w.listening.Wait()
}
