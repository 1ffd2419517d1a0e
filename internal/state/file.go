package state

import (
	"bytes"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/google/renameio/v2"

	"muster/internal/finding"
)

// WriteFile makes path hold data, readable by its owner alone. After a crash
// the file has its old content or its new, whole. Unchanged content is left alone.
func WriteFile(path string, data []byte) error { return WriteFileMode(path, data, 0o600) }

// WriteFileMode is WriteFile with other permissions.
func WriteFileMode(path string, data []byte, mode fs.FileMode) error {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return finding.New(finding.ConfigInvalid, "%s exists, and is not a regular file", path).WithFix("name a regular file, or move that away")
	}
	if old, err := os.ReadFile(path); err == nil && bytes.Equal(old, data) {
		return setMode(path, mode)
	}
	dir := filepath.Dir(path)
	err := os.MkdirAll(dir, 0o700)
	if err == nil {
		err = replace(path, data, mode)
	}
	if err == nil {
		err = SyncDir(dir)
	}
	return ExplainWrite(path, err)
}

// setMode writes nothing if the mode is right, so that a read-only disk does not stand in the way.
func setMode(path string, mode fs.FileMode) error {
	if info, err := os.Stat(path); err == nil && info.Mode().Perm() == mode {
		return nil
	}
	return ExplainWrite(path, os.Chmod(path, mode))
}

// replace is not renameio.WriteFile, which would keep the old file's permissions.
func replace(path string, data []byte, mode fs.FileMode) error {
	pending, err := renameio.NewPendingFile(path, renameio.WithTempDir(filepath.Dir(path)), renameio.WithStaticPermissions(mode))
	if err != nil {
		return err
	}
	defer func() { _ = pending.Cleanup() }()
	if _, err := pending.Write(data); err != nil {
		return err
	}
	return pending.CloseAtomicallyReplace()
}

// WriteJSON is WriteFile for a value. JSON is also YAML, so this writes the
// components' configuration too.
func WriteJSON(path string, value any) error {
	data, err := json.MarshalIndent(value, "", "  ")
	if err != nil {
		return err
	}
	return WriteFile(path, append(data, '\n'))
}

// SyncDir makes renames and deletions in dir survive a power cut.
func SyncDir(dir string) error {
	handle, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(handle.Sync(), handle.Close())
}

// ExplainWrite turns the failure to write path into a finding, if its cause is known.
func ExplainWrite(path string, err error) error {
	switch {
	case errors.Is(err, syscall.ENOSPC), errors.Is(err, syscall.EDQUOT):
		return finding.New(finding.DiskFull, "there is no room to write %s", path)
	case errors.Is(err, syscall.EROFS):
		return finding.New(finding.HostUnsupported, "%s is on a read-only file system", path).
			WithFix("mount it read-write, or choose another --data-dir")
	}
	return err
}
