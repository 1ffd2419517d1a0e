package payload

import (
	"encoding/hex"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
)

// Prune removes the other versions under root, except those that a process still
// runs from: a pod's shim outlives an upgrade, and starts the runc that lies
// beside it. Call it once containerd is ready, since containerd runs a dead
// shim's program once more to clean up after it.
func Prune(root string) error { return prune(ownFile, root) }

func prune(source, root string) error {
	packed, err := openArchive(source)
	if err != nil {
		return err
	}
	defer packed.close()
	unlock, err := lock(filepath.Join(root, rootLock), syscall.LOCK_EX)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	defer unlock()
	entries, err := os.ReadDir(root)
	if err != nil {
		return err
	}
	var errs []error
	for _, entry := range entries {
		id, err := hex.DecodeString(entry.Name())
		isOther := err == nil && len(id) == versionBytes && entry.IsDir() && entry.Name() != packed.version()
		if isOther && !isRunning(entry.Name()) {
			errs = append(errs, os.RemoveAll(filepath.Join(root, entry.Name())))
		}
	}
	return errors.Join(errs...)
}

// isRunning goes by the directory's name alone, because the rest of the path
// depends on symbolic links and on the process's mount namespace.
func isRunning(version string) bool {
	processes, err := os.ReadDir("/proc")
	if err != nil {
		return true
	}
	for _, process := range processes {
		program, err := os.Readlink(filepath.Join("/proc", process.Name(), "exe"))
		if err == nil && filepath.Base(filepath.Dir(program)) == version {
			return true
		}
	}
	return false
}
