package lab

import (
	"errors"
	"io/fs"
	"os"
	"strings"

	"muster/internal/finding"
)

// Down removes the lab: processes, namespaces and their mounts, cgroups, the
// uplink and all files. If it is interrupted, it can be run again.
func (l *Lab) Down() error {
	unlock, err := l.lock()
	if finding.Is(err, finding.NotFound) {
		return nil
	} else if err != nil {
		return err
	}
	defer unlock()
	r, err := l.load()
	if finding.Is(err, finding.NotFound) {
		return l.removeUnrecorded()
	} else if err != nil {
		return err
	}
	if r.Uplink != nil {
		if err := removeUplink(r); err != nil {
			return err
		}
	}
	if err := r.Cgroups.destroy(); err != nil {
		return err
	}
	entries, err := os.ReadDir(l.dir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if entry.Name() != recordFile {
			if err := os.RemoveAll(l.InDir(entry.Name())); err != nil {
				return err
			}
		}
	}
	return os.RemoveAll(l.dir)
}

// removeUnrecorded removes a directory in which the state file never got its
// name. Anything else in it means that the directory is not a lab's.
func (l *Lab) removeUnrecorded() error {
	entries, err := os.ReadDir(l.dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), "."+recordFile) {
			return finding.New(finding.NotFound, "%s is not a lab, and was left alone", l.dir).WithFix("check --name and --dir")
		}
	}
	return os.RemoveAll(l.dir)
}

// Adopt makes the lab transient, as if the calling process had created it so.
func (l *Lab) Adopt() error {
	return l.update(func(r *record) (err error) {
		r.Owner, err = identify(os.Getpid())
		return err
	})
}

// Sweep takes down the transient labs under root whose creators are gone.
func Sweep(root string) error {
	labs, err := List(root)
	for _, l := range labs {
		if r, unreadable := l.load(); unreadable == nil && r.Owner != (Process{}) && !r.Owner.Alive() {
			err = errors.Join(err, l.Down())
		}
	}
	return err
}
