package manifests

import (
	"context"
	"time"

	"muster/internal/dirwatch"
)

// Watch calls changed soon after anything in the folder changes, until ctx ends.
// It misses a change to the target of a link.
func (f Folder) Watch(ctx context.Context, changed func()) error {
	watcher, err := dirwatch.New()
	if err != nil {
		return err
	}
	defer watcher.Close()
	// The first call covers what changed before the watch began.
	for due := time.After(0); ; {
		select {
		case <-ctx.Done():
			return nil
		case <-due:
			due = nil
			// A folder that cannot be watched is in the list as one that cannot be read.
			_ = f.walk(func(name string, directory bool, _ error) {
				if directory {
					_ = watcher.Add(f.path(name))
				}
			})
			changed()
			continue
		case <-watcher.Changes():
		}
		if due == nil {
			due = time.After(settleTime + settleTime/5)
		}
	}
}
