package tree

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"

	"golang.org/x/sys/unix"
)

// Unpack makes the folder, which nobody else may be writing to, hold what tell gives its Receiver. It returns once that is on the disk.
func Unpack(folder string, tell func(Receiver) error) error {
	root, err := os.OpenRoot(folder)
	if err != nil {
		return err
	}
	defer root.Close()
	u := &unpacker{root: root}
	defer u.release()
	err = tell(u)
	if err == nil && len(u.folders) == 0 {
		err = ErrMalformed
	}
	if err == nil {
		err = u.leave(1)
	}
	if err == nil {
		err = errors.Join(u.folders[0].finish(), unix.Syncfs(int(u.folders[0].handle.Fd())))
	}
	return err
}

type unpacker struct {
	root    *os.Root
	trail   Trail
	folders []openFolder
	// file is being written, and entry describes it.
	file  *os.File
	entry Entry
}

type openFolder struct {
	handle *os.File
	entry  Entry
	// unmentioned are the names that it had, and that have not come yet.
	unmentioned map[string]bool
}

func (f openFolder) fd() int { return int(f.handle.Fd()) }

func (f openFolder) remove(name string) error { return os.RemoveAll(procPath(f.fd()) + "/" + name) }

func (f openFolder) finish() error {
	for name := range f.unmentioned {
		if err := f.remove(name); err != nil {
			return err
		}
	}
	return dress(f.fd(), f.entry)
}

func (u *unpacker) release() {
	_ = u.file.Close()
	for _, folder := range u.folders {
		_ = folder.handle.Close()
	}
}

// leave finishes the last file, and the folders beyond the depth.
func (u *unpacker) leave(depth int) (err error) {
	if u.file != nil {
		err = errors.Join(dress(int(u.file.Fd()), u.entry), u.file.Close())
		u.file = nil
	}
	for err == nil && len(u.folders) > depth {
		last := u.folders[len(u.folders)-1]
		u.folders, err = u.folders[:len(u.folders)-1], errors.Join(last.finish(), last.handle.Close())
	}
	return u.explain(err)
}

func (u *unpacker) explain(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("at %.300q: %w", "/"+u.trail.path(), err)
}

// dress sets the owner first, since that takes away setuid bits and capabilities.
func dress(handle int, e Entry) error {
	self := procPath(handle)
	if err := unix.Fchownat(handle, "", int(e.UID), int(e.GID), unix.AT_EMPTY_PATH); err != nil {
		return err
	}
	err := setAttributes(self, e.Attributes)
	if err == nil && e.kind() != unix.S_IFLNK {
		err = unix.Chmod(self, e.Mode&^unix.S_IFMT)
	}
	if err != nil {
		return err
	}
	changed := timespec(e.Seconds, e.Nanos)
	return unix.UtimesNanoAt(unix.AT_FDCWD, self, []unix.Timespec{changed, changed}, 0)
}

func timespec(seconds, nanos int64) (t unix.Timespec) {
	set(&t.Sec, seconds)
	set(&t.Nsec, nanos)
	return t
}

// set is for the fields whose width depends on the processor.
func set[T int32 | int64](field *T, value int64) { *field = T(value) }

func (u *unpacker) Enter(e Entry, change Change) error {
	if e.Depth > len(u.folders) || e.Depth == 0 && len(u.folders) > 0 {
		return ErrMalformed
	}
	if err := u.leave(e.Depth); err != nil {
		return err
	}
	u.trail = append(u.trail[:e.Depth], e.Name)
	if e.Depth == 0 {
		handle, err := u.root.Open(".")
		return u.descend(handle, e, err)
	}
	return u.explain(u.make(u.folders[e.Depth-1], e, change))
}

func (u *unpacker) descend(handle *os.File, e Entry, err error) error {
	if err != nil {
		return err
	}
	folder := openFolder{handle, e, map[string]bool{}}
	u.folders = append(u.folders, folder)
	names, err := handle.Readdirnames(0)
	for _, name := range names {
		folder.unmentioned[name] = true
	}
	return err
}

func openAt(folder int, name string, flags int) (*os.File, error) {
	fd, err := unix.Openat(folder, name, flags|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), "the file"), nil
}

func (u *unpacker) make(in openFolder, e Entry, change Change) (err error) {
	var had unix.Stat_t
	if in.unmentioned[e.Name] {
		delete(in.unmentioned, e.Name)
		err = unix.Fstatat(in.fd(), e.Name, &had, unix.AT_SYMLINK_NOFOLLOW)
	}
	stays := had.Mode != 0 && had.Mode&unix.S_IFMT == e.kind() && (e.isDir() || change == Same || change == Patched && e.isFile())
	switch {
	case err != nil || stays && change == Same && !e.isDir():
		return err
	case !stays && change != New:
		return fs.ErrNotExist
	case !stays && had.Mode != 0:
		if err := in.remove(e.Name); err != nil {
			return err
		}
	}
	switch {
	case e.isSecond():
		return u.link(in, e)
	case e.isFile():
		flags := unix.O_WRONLY
		if !stays {
			flags |= unix.O_CREAT | unix.O_EXCL
		}
		if u.file, err = openAt(in.fd(), e.Name, flags); err == nil {
			u.entry, err = e, u.file.Truncate(e.Size)
		}
		return err
	case e.isDir():
		if !stays {
			if err := unix.Mkdirat(in.fd(), e.Name, 0o700); err != nil {
				return err
			}
		}
		handle, err := openAt(in.fd(), e.Name, unix.O_RDONLY|unix.O_DIRECTORY)
		return u.descend(handle, e, err)
	case e.kind() == unix.S_IFLNK:
		err = unix.Symlinkat(e.Target, in.fd(), e.Name)
	default:
		err = unix.Mknodat(in.fd(), e.Name, e.kind(), int(e.Device))
	}
	if err != nil {
		return err
	}
	made, err := openAt(in.fd(), e.Name, unix.O_PATH)
	if err != nil {
		return err
	}
	return errors.Join(dress(int(made.Fd()), e), made.Close())
}

func (u *unpacker) link(in openFolder, e Entry) error {
	// A Root follows no link out of its folder.
	first, err := u.root.OpenFile(path.Dir(e.Target), os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	defer first.Close()
	return unix.Linkat(int(first.Fd()), path.Base(e.Target), in.fd(), e.Name, 0)
}

func (u *unpacker) checkRange(at, size int64) error {
	if u.file == nil || at < 0 || size < 0 || size > u.entry.Size-at {
		return ErrMalformed
	}
	return nil
}

func (u *unpacker) Write(at int64, data []byte) error {
	err := u.checkRange(at, int64(len(data)))
	if err == nil {
		_, err = u.file.WriteAt(data, at)
	}
	return u.explain(err)
}

func (u *unpacker) Clear(at, size int64) error {
	err := u.checkRange(at, size)
	if err == nil {
		err = unix.Fallocate(int(u.file.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, at, size)
	}
	if errors.Is(err, unix.ENOTSUP) {
		_, err = u.file.Seek(at, 0)
		if err == nil {
			err = writeZeros(u.file, size)
		}
	}
	return u.explain(err)
}
