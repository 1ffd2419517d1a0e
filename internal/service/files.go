package service

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"

	"muster/internal/host"
	"muster/internal/latest"
	"muster/internal/state"
)

// The places of the binary: a package's, the usual one, and that for a read-only /usr.
const (
	packagedBinary = "/usr/bin/muster"
	usualBinary    = "/usr/local/bin/muster"
	spareBinary    = "/opt/bin/muster"
	ownExecutable  = "/proc/self/exe"
)

// Binaries are where an installed Muster may be, the one that counts first.
var Binaries = []string{spareBinary, usualBinary, packagedBinary}

// previousSuffix marks what a file was before an installation that has not ended well yet. If it is empty, there was none.
const previousSuffix = ".previous"

// Binary is where the running program is to be installed.
func Binary() string {
	if own, _ := os.Executable(); own == packagedBinary {
		return own
	}
	return unpackagedBinary()
}

// installedBinary is the one that counts, or empty if there is none.
func installedBinary() string {
	if i := slices.IndexFunc(Binaries, state.Exists); i >= 0 {
		return Binaries[i]
	}
	return ""
}

func unpackagedBinary() string {
	if state.Exists(spareBinary) || unix.Access(filepath.Dir(usualBinary), unix.W_OK) != nil {
		return spareBinary
	}
	return usualBinary
}

func managedPaths() []string {
	return []string{usualBinary, spareBinary, InstallDropIn, ApplyDropIn, joinDropIn, proxyFile, unitFolder + nodeUnit, unitFolder + podsUnit, unitFolder + scopesDropIn}
}

// Digest is the SHA-256 of a file, or empty if it cannot be read.
func Digest(path string) string {
	digest, _ := state.Digest(path)
	return digest
}

// replaceAll returns the paths that it has changed.
func replaceAll(binary string, files map[string]string) (changed []string, err error) {
	changed = []string{}
	if own, _ := os.Executable(); own != binary && Digest(binary) != Digest(ownExecutable) {
		program, err := os.Open(ownExecutable)
		if err != nil {
			return changed, err
		}
		defer program.Close()
		if err := replace(binary, program, 0o755); err != nil {
			return changed, err
		}
		changed = append(changed, binary)
	}
	for _, path := range slices.Sorted(maps.Keys(files)) {
		if now, _ := os.ReadFile(path); string(now) == files[path] {
			continue
		}
		mode := fs.FileMode(0o600)
		if strings.HasPrefix(path, unitFolder) {
			mode = 0o644
		}
		if err := replace(path, strings.NewReader(files[path]), mode); err != nil {
			return changed, err
		}
		changed = append(changed, path)
	}
	return changed, nil
}

// replace first keeps the file as it is, unless an interrupted run has kept an earlier one.
func replace(path string, content io.Reader, mode fs.FileMode) error {
	err := os.MkdirAll(filepath.Dir(path), 0o755)
	if previous := path + previousSuffix; err == nil && !state.Exists(previous) {
		// A token that has been replaced is never wanted back.
		if path == joinDropIn || !state.Exists(path) {
			err = state.WriteFile(previous, nil)
		} else {
			err = os.Link(path, previous)
		}
	}
	if err != nil {
		return state.ExplainWrite(path, err)
	}
	return write(path, content, mode)
}

func write(path string, content io.Reader, mode fs.FileMode) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return state.ExplainWrite(path, err)
	}
	pending, err := renameio.NewPendingFile(path, renameio.WithTempDir(filepath.Dir(path)), renameio.WithStaticPermissions(mode))
	if err != nil {
		return state.ExplainWrite(path, err)
	}
	defer func() { _ = pending.Cleanup() }()
	if _, err = io.Copy(pending, content); err == nil {
		err = pending.CloseAtomicallyReplace()
	}
	if err != nil {
		return state.ExplainWrite(path, err)
	}
	return state.SyncDir(filepath.Dir(path))
}

// Unfinished reports whether files have been replaced, and the node has not been seen healthy on them.
func Unfinished() bool {
	return slices.ContainsFunc(managedPaths(), func(path string) bool { return state.Exists(path + previousSuffix) })
}

func commit() (err error) {
	for _, path := range managedPaths() {
		err = errors.Join(err, removeAll(path+previousSuffix))
	}
	return err
}

func revert() (err error) {
	for _, path := range managedPaths() {
		switch info, absent := os.Stat(path + previousSuffix); {
		case absent != nil:
		case info.Size() == 0:
			err = errors.Join(err, removeAll(path, path+previousSuffix))
		default:
			// Renaming one link of a file over another leaves both.
			err = errors.Join(err, cmp.Or(os.Rename(path+previousSuffix, path), removeAll(path+previousSuffix)))
		}
	}
	return err
}

func removeAll(paths ...string) error {
	for _, path := range paths {
		// On a read-only mount, removing what is not there fails too.
		if state.Exists(path) {
			if err := os.Remove(path); err != nil {
				return err
			}
		}
	}
	return nil
}

// lock waits for another installation, such as one whose SSH connection was cut, to end.
func lock(ctx context.Context) (unlock func(), err error) {
	if err := host.RequireRoot("install Muster"); err != nil {
		return nil, err
	}
	return lockFile(ctx, "/run/muster-install.lock")
}

// lockFile tries once, even if ctx has ended.
func lockFile(ctx context.Context, path string) (unlock func(), err error) {
	file, err := os.OpenFile(path, os.O_RDONLY|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	for unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB) != nil {
		if !latest.Sleep(ctx, 100*time.Millisecond) {
			return nil, errors.Join(ctx.Err(), file.Close())
		}
	}
	return func() { _ = file.Close() }, nil
}
