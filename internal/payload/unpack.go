package payload

import (
	"archive/zip"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"syscall"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"muster/internal/finding"
	"muster/internal/state"
)

// rootLock is shared by those who unpack, and held alone by Prune.
const rootLock = ".lock"

// Unpack makes sure that the named programs are whole in root/VERSION. It may run
// in many processes at once, and never writes to a program that is in place.
func Unpack(root string, names ...string) (Programs, error) {
	u, err := ownUnpacker()
	if err != nil {
		return Programs{}, err
	}
	return u.unpack(root, names)
}

func ownUnpacker() (*unpacker, error) {
	boot, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return nil, finding.New(finding.HostUnsupported, "cannot read /proc: %v", err).WithFix("mount /proc")
	}
	return &unpacker{source: ownFile, boot: boot}, nil
}

type unpacker struct {
	source string
	boot   []byte
	// thorough has every byte of a program compared, and not only its size and its start.
	thorough bool
	syncing  sync.WaitGroup
}

func (u *unpacker) unpack(root string, names []string) (Programs, error) {
	packed, err := openArchive(u.source)
	if err != nil {
		return Programs{}, err
	}
	defer packed.close()
	// containerd finds its helpers through PATH, where a relative entry is refused.
	if root, err = filepath.Abs(root); err != nil {
		return Programs{}, err
	}
	programs := Programs{Dir: filepath.Join(root, packed.version())}
	if err := u.fill(programs, packed, names); err != nil {
		return Programs{}, explain(programs.Dir, err)
	}
	return programs, nil
}

func (u *unpacker) fill(programs Programs, packed archive, names []string) error {
	root := filepath.Dir(programs.Dir)
	if err := os.MkdirAll(root, 0o700); err != nil {
		return err
	}
	var mount unix.Statfs_t
	if unix.Statfs(root, &mount) == nil && mount.Flags&unix.ST_NOEXEC != 0 {
		return finding.New(finding.HostUnsupported, "programs cannot run from %s, which is mounted noexec", root).
			WithFix("mount it without noexec, or choose another --data-dir")
	}
	unlock, err := lock(filepath.Join(root, rootLock), syscall.LOCK_SH)
	if err != nil {
		return err
	}
	defer unlock()
	if err := os.MkdirAll(programs.Dir, 0o700); err != nil {
		return err
	}
	var group errgroup.Group
	for _, name := range names {
		group.Go(func() error { return u.place(slot{programs.Dir, name}, packed) })
	}
	return group.Wait()
}

// slot is the place of one program and of the marks that vouch for it. A program
// that was written during this boot is whole even if it is only in the page
// cache; after a reboot it counts only if it was synced. So no caller waits for
// the disk, and none runs what a power cut has torn.
type slot struct{ dir, name string }

func (s slot) program() string         { return filepath.Join(s.dir, s.name) }
func (s slot) mark(kind string) string { return filepath.Join(s.dir, "."+s.name+"."+kind) }

func (u *unpacker) place(s slot, packed archive) error {
	file, err := packed.program(s.name)
	if err != nil {
		return err
	}
	unlock, err := lock(s.mark("lock"), syscall.LOCK_EX)
	if err != nil {
		return err
	}
	defer unlock()
	present := s.holds(file, u.thorough)
	if _, err := os.Stat(s.mark("synced")); present && err == nil {
		return nil
	}
	if !present || !u.vouchesFor(s) {
		var base string
		if other := (slot{s.dir, labelOf(file).base}); other.name != "" {
			if err := u.place(other, packed); err != nil {
				return err
			}
			base = other.program()
		}
		if err := s.extract(file, base); err != nil {
			return err
		}
		if err := os.WriteFile(s.mark("boot"), u.boot, 0o600); err != nil {
			return err
		}
	}
	// If this fails or the process ends first, the next caller tries again.
	u.syncing.Go(func() { _ = s.sync() })
	return nil
}

func (s slot) extract(file *zip.File, base string) error {
	if os.Remove(s.mark("synced")) == nil {
		if err := state.SyncDir(s.dir); err != nil {
			return err
		}
	}
	partial := s.mark("partial")
	out, err := os.OpenFile(partial, os.O_CREATE|os.O_WRONLY|os.O_TRUNC, 0o755)
	if err != nil {
		return err
	}
	err = decompress(out, file, base)
	if closeErr := out.Close(); err == nil {
		err = closeErr
	}
	if err != nil {
		_ = os.Remove(partial) // gives a full disk its room back
		return err
	}
	awaitForks()
	return os.Rename(partial, s.program())
}

// awaitForks lets children that are being started drop their copies of a
// descriptor that was just closed. While one holds it, the program is "busy".
func awaitForks() {
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
}

func (s slot) sync() error {
	program, err := os.Open(s.program())
	if err != nil {
		return err
	}
	if err := errors.Join(program.Sync(), program.Close(), state.SyncDir(s.dir)); err != nil {
		return err
	}
	return os.WriteFile(s.mark("synced"), nil, 0o600)
}

func explain(dir string, err error) error {
	if errors.Is(err, fs.ErrPermission) {
		return finding.New(finding.HostUnsupported, "this user may not unpack programs into %s", dir).
			WithFix("run the command as root")
	}
	return state.ExplainWrite(dir, err)
}
