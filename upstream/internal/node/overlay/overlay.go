// Package overlay runs one of flannel's backends from a file, so that pods reach
// each other with no server in reach and with no credential.
package overlay

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"muster/contract"

	"github.com/fsnotify/fsnotify"
	"k8s.io/klog/v2"
)

// repairInterval bounds how long damage from outside, such as a flushed route, lasts.
const repairInterval = 5 * time.Second

// Start makes the kernel follow the plan in the file at path until ctx ends.
// Devices and routes stay when it does, so pods go on talking while it is down.
func Start(ctx context.Context, path string) error {
	watcher, err := fsnotify.NewWatcher()
	if err != nil {
		return fmt.Errorf("watching the overlay plan: %w", err)
	}
	// The file is replaced by rename, which a watch on the file would not survive.
	if err := watcher.Add(filepath.Dir(path)); err != nil {
		return errors.Join(fmt.Errorf("watching the overlay plan: %w", err), watcher.Close())
	}
	go func() {
		defer func() { _ = watcher.Close() }()
		tunnels := map[tunnelKey]*tunnel{}
		for ctx.Err() == nil {
			wasIdle := len(tunnels) == 0
			err := follow(ctx, path, tunnels)
			if err != nil {
				klog.ErrorS(err, "The overlay is not as planned")
			}
			// A backend that has just been stopped may still put something back.
			var repair <-chan time.Time
			if err != nil || !wasIdle || len(tunnels) > 0 {
				repair = time.After(repairInterval)
			}
			select {
			case <-ctx.Done():
			case <-watcher.Events:
			case err := <-watcher.Errors:
				klog.InfoS("Events were lost, which reading the plan again makes up for", "err", err)
			case <-repair:
			}
		}
	}()
	return nil
}

type tunnelKey struct {
	backend string
	family  int
}

func keyOf(d contract.Device) tunnelKey { return tunnelKey{d.Backend, familyOf(d)} }

func follow(ctx context.Context, path string, tunnels map[tunnelKey]*tunnel) error {
	p, err := readPlan(path)
	if err != nil {
		return err
	}
	var errs []error
	for _, retired := range p.Retired {
		if t := tunnels[keyOf(retired)]; t != nil && t.leases != nil {
			t.stop()
		}
		delete(tunnels, keyOf(retired))
		errs = append(errs, kindOf(retired).remove(retired))
	}
	for _, wanted := range p.Tunnels {
		key := keyOf(wanted.Device)
		if tunnels[key] == nil {
			tunnels[key] = &tunnel{}
		}
		if err := tunnels[key].follow(ctx, wanted); err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", wanted.Device.Name, err))
		}
	}
	return errors.Join(errs...)
}
