package backup

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"

	"golang.org/x/sys/unix"

	"muster/internal/finding"
	"muster/internal/pki"
	"muster/internal/state"
)

// Dir is a Store on this machine.
type Dir string

// Path is where the backup of that name lies.
func (d Dir) Path(name string) string { return filepath.Join(string(d), name) }

// List implements Store.
func (d Dir) List(context.Context) (entries []Entry, _ error) {
	files, err := os.ReadDir(string(d))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, unreadable(string(d), err)
	}
	for _, file := range files {
		entry, named := ParseName(file.Name())
		if info, err := file.Info(); named && err == nil && info.Mode().IsRegular() {
			entry.Size, entry.Location = info.Size(), d.Path(entry.Name)
			entries = append(entries, entry)
		}
	}
	return entries, nil
}

// Open implements Store.
func (d Dir) Open(_ context.Context, name string) (io.ReadCloser, error) {
	return OpenFile(d.Path(name))
}

// Remove implements Store.
func (d Dir) Remove(_ context.Context, name string) error { return os.Remove(d.Path(name)) }

// Accept stores size bytes from another server under name, unless the folder has that backup already.
func (d Dir) Accept(name string, size int64, content func() (io.Reader, error)) error {
	if _, named := ParseName(name); !named || size <= 0 || size > largestSnapshot+largestRest {
		return finding.New(finding.ProtocolError, "%.200q, of %d bytes, is not a backup", name, size)
	}
	if info, err := os.Lstat(d.Path(name)); err == nil && info.Size() == size {
		return nil
	} else if err == nil {
		return finding.New(finding.BackupFailed, "%s exists already, and is another file", d.Path(name)).WithFix("move one of the two away")
	}
	source, err := content()
	if err != nil {
		return err
	}
	_, err = WriteFile(d.Path(name), func(out io.Writer) error {
		_, err := io.CopyN(out, source, size)
		return err
	})
	return err
}

// OpenFile opens a backup by its path.
func OpenFile(path string) (io.ReadCloser, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, unreadable(path, err)
	}
	return file, nil
}

func unreadable(path string, err error) error {
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return finding.New(finding.NotFound, "there is no file %s", path).WithFix("check the spelling against `muster backup list`")
	case errors.Is(err, fs.ErrPermission):
		return finding.MayNotRead(path)
	}
	return finding.New(finding.ConfigInvalid, "%s cannot be read", path).With("error", "%v", err).WithFix("check the path")
}

const partialPrefix = ".muster-partial-"

var partialName = regexp.MustCompile(`^` + regexp.QuoteMeta(partialPrefix) + `[0-9a-f]{16,}$`)

// Sweep deletes what a writer that was killed has left. A live one holds a lock.
func (d Dir) Sweep() {
	files, _ := os.ReadDir(string(d))
	for _, entry := range files {
		if !partialName.MatchString(entry.Name()) || !entry.Type().IsRegular() {
			continue
		}
		if file, err := os.OpenFile(d.Path(entry.Name()), os.O_RDWR|unix.O_NOFOLLOW, 0); err == nil {
			if unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB) == nil {
				_ = os.Remove(file.Name())
			}
			_ = file.Close()
		}
	}
}

// WriteFile makes path hold all that write writes, or leaves it as it was. It
// replaces an earlier backup, and nothing else.
func WriteFile(path string, write func(io.Writer) error) (size int64, err error) {
	if err := checkReplaceable(path); err != nil {
		return 0, err
	}
	dir := Dir(filepath.Dir(path))
	dir.Sweep()
	file, err := os.OpenFile(dir.Path(partialPrefix+pki.NewID()), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return 0, unwritable(path, err)
	}
	defer file.Close()
	defer func() { _ = os.Remove(file.Name()) }()
	// Where there are no locks, Sweep gets none either.
	_ = unix.Flock(int(file.Fd()), unix.LOCK_EX)
	out := &watchedWriter{Writer: file}
	if err := write(out); err != nil && out.err == nil {
		return 0, err
	}
	if err = out.err; err == nil {
		size, err = file.Seek(0, io.SeekCurrent)
	}
	if err == nil {
		err = file.Sync()
	}
	if err == nil {
		err = os.Rename(file.Name(), path)
	}
	if err == nil {
		err = state.SyncDir(string(dir))
	}
	return size, unwritable(path, err)
}

func checkReplaceable(path string) error {
	info, err := os.Lstat(path)
	if err != nil {
		return nil
	}
	if info.Mode().IsRegular() {
		// An empty file is what mktemp leaves.
		if found, _ := labelOf(context.Background(), Dir(filepath.Dir(path)), filepath.Base(path)); found.format > 0 || info.Size() == 0 {
			return nil
		}
	}
	return finding.New(finding.ConfigInvalid, "%s exists, and is not a backup", path).WithFix("name a new file, or move that one away")
}

func unwritable(path string, err error) error {
	if err == nil {
		return nil
	}
	if full := state.ExplainWrite(path, err); finding.Is(full, finding.DiskFull) {
		return full
	}
	if errno, ok := errors.AsType[unix.Errno](err); ok {
		// The rest names the temporary file, which means nothing to the reader.
		err = errno
	}
	return finding.New(finding.BackupFailed, "%s cannot be written: %v", path, err).WithFix("see that %s is a directory that root can write to", filepath.Dir(path))
}
