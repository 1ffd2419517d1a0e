package host

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"muster/internal/finding"
)

// resolveForRemoval returns the path by which the kernel knows dir. It refuses
// the two values that an unset variable turns into.
func resolveForRemoval(dir string) (string, error) {
	resolved, err := filepath.Abs(dir)
	if err != nil {
		return "", err
	}
	if target, err := filepath.EvalSymlinks(resolved); err == nil {
		resolved = target
	} else if !errors.Is(err, fs.ErrNotExist) {
		return "", err
	}
	if dir == "" || resolved == "/" {
		return "", finding.New(finding.ConfigInvalid, "%q is not a directory of Muster's own, so it is not cleared", dir).
			WithFix("correct --data-dir")
	}
	return resolved, nil
}

// Unmount unmounts everything strictly below the dirs, deepest first. A mount
// that is still in use is detached.
func Unmount(dirs ...string) error {
	var errs []error
	for _, dir := range dirs {
		errs = append(errs, unmountBelow(dir))
	}
	return errors.Join(errs...)
}

func unmountBelow(dir string) error {
	dir, err := resolveForRemoval(dir)
	if err != nil {
		return err
	}
	// A mount that another hides can only be reached on a later pass.
	for {
		points, err := mountsBelow(dir)
		if err != nil || len(points) == 0 {
			return err
		}
		// A volume that is a shared bind of a host directory would pass the
		// unmounting of its submounts on to the host's own.
		for _, point := range points {
			_ = unix.Mount("", point, "", unix.MS_SLAVE|unix.MS_REC, "")
		}
		var failures []error
		for _, point := range points {
			err := unix.Unmount(point, unix.UMOUNT_NOFOLLOW)
			if errors.Is(err, unix.EBUSY) {
				err = unix.Unmount(point, unix.UMOUNT_NOFOLLOW|unix.MNT_DETACH)
			}
			if err != nil {
				failures = append(failures, &fs.PathError{Op: "unmount", Path: point, Err: err})
			}
		}
		if len(failures) == len(points) {
			return errors.Join(failures...)
		}
	}
}

// mountsBelow lists the mount points strictly below dir, deepest first.
func mountsBelow(dir string) ([]string, error) {
	mounts, err := mountinfo.GetMounts(nil)
	if err != nil {
		return nil, fmt.Errorf("list mounts: %w", err)
	}
	var points []string
	for _, m := range mounts {
		if isBelow(m.Mountpoint, dir) {
			points = append(points, m.Mountpoint)
		}
	}
	slices.SortFunc(points, func(a, b string) int { return cmp.Compare(len(b), len(a)) })
	return points, nil
}

// RemoveTree deletes what is in dir, but not dir itself. It follows no link,
// never enters a mount point, and spares the children named in keep. It
// returns the full paths of the mount points and kept children that it left,
// sorted. A dir that does not exist is already clear.
func RemoveTree(dir string, keep ...string) (left []string, err error) {
	if dir, err = resolveForRemoval(dir); err != nil {
		return nil, err
	}
	r := remover{}
	if r.spared, err = mountsBelow(dir); err != nil {
		return nil, err
	}
	for _, name := range keep {
		if !filepath.IsLocal(name) {
			return nil, fmt.Errorf("cannot keep %q, which is not a name inside %s", name, dir)
		}
		r.spared = append(r.spared, filepath.Join(dir, name))
	}
	root, err := os.OpenRoot(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	err = r.empty(root, dir)
	slices.Sort(r.left)
	return r.left, err
}

type remover struct {
	spared, left []string
}

// empty clears and closes dir. It works by descriptor, since a container can
// make paths longer than the kernel accepts.
func (r *remover) empty(dir *os.Root, path string) error {
	defer func() { _ = dir.Close() }()
	listing, err := dir.Open(".")
	if err != nil {
		return fmt.Errorf("in %s: %w", path, err)
	}
	names, err := listing.Readdirnames(0)
	errs := []error{err, listing.Close()}
	for _, name := range names {
		errs = append(errs, r.remove(dir, name, filepath.Join(path, name)))
	}
	return errors.Join(errs...)
}

func (r *remover) remove(parent *os.Root, name, path string) error {
	if slices.Contains(r.spared, path) {
		r.left = append(r.left, path)
		return nil
	}
	// Trying first also catches a mount made since the table was read: the
	// kernel answers EBUSY for it before it looks at the contents.
	err := parent.Remove(name)
	if errors.Is(err, unix.ENOTEMPTY) || errors.Is(err, unix.EEXIST) {
		leftBefore := len(r.left)
		var child *os.Root
		if child, err = parent.OpenRoot(name); err == nil {
			if err := r.empty(child, path); err != nil || len(r.left) > leftBefore {
				return err
			}
			err = parent.Remove(name)
		}
	}
	switch {
	case errors.Is(err, unix.EBUSY):
		r.left = append(r.left, path)
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("in %s: %w", filepath.Dir(path), err)
	}
	return nil
}
