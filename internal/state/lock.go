package state

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"muster/internal/finding"
	"muster/internal/latest"
)

// Lock is the sole right to a node's files. It ends with the process, however that ends.
type Lock []*os.File

// Release gives the right up.
func (l Lock) Release() {
	for _, dir := range l {
		_ = dir.Close()
	}
}

// Lock locks those of the node's two directories that exist, and writes nothing.
// The run directory is locked too because one machine has room for one node.
func (p Paths) Lock() (Lock, error) { return lockAll(p.Data, p.Run) }

func lockAll(dirs ...string) (Lock, error) {
	var lock Lock
	for _, path := range dirs {
		dir, err := os.Open(path)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err == nil {
			lock = append(lock, dir)
			err = syscall.Flock(int(dir.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
		}
		if errors.Is(err, syscall.EWOULDBLOCK) {
			err = finding.New(finding.AlreadyRunning, "another Muster is running on this machine").With("it holds", "%s", path)
		}
		if err != nil {
			lock.Release()
			return nil, err
		}
	}
	return lock, nil
}

// LockDraft is the sole right to prepare a new identity, which a command may do while the node runs.
func (p Paths) LockDraft() (Lock, error) {
	dir := p.InRun("draft.lock")
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	return lockAll(dir)
}

// LockRun makes and locks the run directory alone, for a node that must not touch its data directory yet.
func (p Paths) LockRun() (Lock, error) {
	if err := os.MkdirAll(p.Run, 0o700); err != nil {
		return nil, ExplainWrite(p.Run, err)
	}
	if err := os.Chmod(p.Run, 0o700); err != nil {
		return nil, err
	}
	return lockAll(p.Run)
}

const presenceLock = "presence.lock"

// ShowPresence is for a supervisor to hold until it exits. Its socket and its Lock both lapse between two of its runs.
func (p Paths) ShowPresence() (Lock, error) {
	path := p.InRun(presenceLock)
	file, err := os.OpenFile(path, os.O_RDONLY|os.O_CREATE, 0o600)
	if err != nil {
		return nil, ExplainWrite(path, err)
	}
	// Unlike flock's, this kind of lock can be looked for without taking it, so one command never takes another for the supervisor.
	if err := unix.FcntlFlock(file.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_RDLCK}); err != nil {
		_ = file.Close()
		return nil, err
	}
	return Lock{file}, nil
}

// SupervisorPresent reports whether a process holds what ShowPresence gave it.
func (p Paths) SupervisorPresent() bool {
	file, err := os.Open(p.InRun(presenceLock))
	if err != nil {
		return false
	}
	defer file.Close()
	held := unix.Flock_t{Type: unix.F_WRLCK}
	return unix.FcntlFlock(file.Fd(), unix.F_OFD_GETLK, &held) == nil && held.Type != unix.F_UNLCK
}

// LockScratch waits for the sole use of Scratch, and returns it empty. release deletes it.
func (p Paths) LockScratch(ctx context.Context) (dir string, release func(), err error) {
	guard := p.InRun("scratch.lock")
	if err := os.MkdirAll(guard, 0o700); err != nil {
		return "", nil, err
	}
	lock, err := lockAll(guard)
	for finding.Is(err, finding.AlreadyRunning) && latest.Sleep(ctx, 100*time.Millisecond) {
		lock, err = lockAll(guard)
	}
	if err != nil {
		return "", nil, err
	}
	release = func() {
		_ = os.RemoveAll(p.Scratch())
		lock.Release()
	}
	if err := cmp.Or(os.RemoveAll(p.Scratch()), os.Mkdir(p.Scratch(), 0o700)); err != nil {
		release()
		return "", nil, ExplainWrite(p.Scratch(), err)
	}
	return p.Scratch(), release, nil
}

// Create makes the node's directories, locks them and stamps the format.
func (p Paths) Create() (Lock, error) {
	if err := p.CheckOwnership(); err != nil {
		return nil, err
	}
	for _, dir := range []string{p.Data, p.Run} {
		if err := os.MkdirAll(dir, 0o700); err != nil {
			return nil, ExplainWrite(dir, err)
		}
	}
	lock, err := p.Lock()
	if err != nil {
		return nil, err
	}
	// The sockets in the run directory have no other protection than its mode.
	if err := errors.Join(os.Chmod(p.Run, 0o700), p.stamp()); err != nil {
		lock.Release()
		return nil, err
	}
	return lock, nil
}
