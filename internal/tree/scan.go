package tree

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

// coarsestClock is the most by which a file system rounds its times.
const coarsestClock = 2 * time.Second

// LargestTree bounds the list of a folder's files, which is held in memory. It has room for some five million.
const LargestTree = 512 << 20

// Keeper stores pieces.
type Keeper interface {
	// Name returns the ID of a content.
	Name(content []byte) ID
	// Keep returns the content's ID, and where it is kept.
	Keep(content []byte) (Piece, error)
	// Holds reports whether a piece of an earlier Tree can be used again.
	Holds(Piece) bool
}

// Scanned is a folder as one pass has found it.
type Scanned struct {
	Tree Tree
	// Files counts all entries, Bytes the content, and Changes the entries that the earlier pass had otherwise, or not at all.
	Files, Bytes, Changes int64
}

// Pass is one reading of a folder. It reads only the files that have changed since Former was made.
type Pass struct {
	Folder string
	Former Tree
	Keeper Keeper
	// Receiver, if set, is given what a copy of Former needs to become a copy of this.
	Receiver Receiver
	// Spool, if set, takes what has changed in the Keeper's place, while it has room. That is for a folder whose pods are frozen.
	Spool *Spool
}

type scanner struct {
	Pass
	Scanned
	splitter
	ctx    context.Context
	former cursor
	trail  Trail
	mounts map[string]bool
	// firstNames has the path of each file that has several.
	firstNames map[[2]uint64]string
	// horizon is when a file must last have changed, for its times to show the next change.
	horizon int64
}

// Run gives one moment's state only if nothing writes meanwhile. Otherwise it gives a good Former for a pass that does.
func (p Pass) Run(ctx context.Context) (Scanned, error) {
	root, err := unix.Open(p.Folder, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return Scanned{}, &fs.PathError{Op: "open", Path: p.Folder, Err: err}
	}
	defer closeFD(root)
	s := &scanner{Pass: p, ctx: ctx, former: cursor{decoder: decoder{rest: p.Former}}, firstNames: map[[2]uint64]string{}}
	s.Tree = make(Tree, 0, len(p.Former)+len(p.Former)/16)
	if s.mounts, err = mountsIn(root); err != nil {
		return Scanned{}, err
	}
	// A write through a mapping changes a file's times only if the page was clean. The sync makes all of them so, except in memory.
	var system unix.Statfs_t
	if began := time.Now(); p.Spool == nil && unix.Fstatfs(root, &system) == nil && system.Type != unix.TMPFS_MAGIC && unix.Syncfs(root) == nil {
		s.horizon = began.Add(-coarsestClock).UnixNano()
	}
	if err := s.visit(root, "", true); err != nil {
		return Scanned{}, fmt.Errorf("at %.300q: %w", "/"+s.trail.path(), err)
	}
	return s.Scanned, nil
}

func closeFD(fd int) { _ = unix.Close(fd) }

// procPath reaches an open file for the calls that take no descriptor.
func procPath(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }

func mountsIn(folder int) (map[string]bool, error) {
	path, err := os.Readlink(procPath(folder))
	if err != nil {
		return nil, err
	}
	mounts, err := mountinfo.GetMounts(mountinfo.PrefixFilter(path))
	paths := map[string]bool{}
	for _, mount := range mounts {
		if within, below := strings.CutPrefix(mount.Mountpoint, path+"/"); below {
			paths[within] = true
		}
	}
	return paths, err
}

func changedAt(stat *unix.Stat_t) int64 { return stat.Ctim.Nano() }

func (e *Entry) isStill(stat *unix.Stat_t) bool {
	return e != nil && e.Changed != 0 && e.Changed == changedAt(stat) && e.Inode == stat.Ino && e.Mode == stat.Mode &&
		e.Seconds == int64(stat.Mtim.Sec) && e.Nanos == int64(stat.Mtim.Nsec) && (!e.isFile() || e.Size == stat.Size) //nolint:unconvert // These have 32 bits on ARMv7.
}

// visit adds one name of the open folder, or with no name the folder itself. known says that the former tree has that folder.
func (s *scanner) visit(folder int, name string, known bool) error {
	depth := len(s.trail)
	s.trail = append(s.trail, name)
	var former *Entry
	if known {
		former = s.former.find(depth, name)
	}
	err := s.take(folder, Entry{Depth: depth, Name: name}, former)
	if err != nil && !errors.Is(err, errVanished) {
		return err
	}
	s.trail = s.trail[:depth]
	return s.ctx.Err()
}

var errVanished = errors.New("it has just been deleted")

func unlessVanished(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return errVanished
	}
	return err
}

func (s *scanner) take(folder int, e Entry, former *Entry) error {
	if len(s.mounts) > 0 && s.mounts[s.trail.path()] {
		return nil
	}
	var stat unix.Stat_t
	if err := unix.Fstatat(folder, e.Name, &stat, unix.AT_SYMLINK_NOFOLLOW|unix.AT_EMPTY_PATH); err != nil {
		return unlessVanished(err)
	}
	if former.isStill(&stat) && !former.isDir() && s.firstName(&stat) == "" && !slices.ContainsFunc(former.Pieces, func(p Piece) bool { return !s.Keeper.Holds(p) }) {
		s.noteName(&stat)
		return s.emit(*former, Same)
	}
	// This opens no device and follows no link, whatever has the name by now.
	handle, err := unix.Openat(folder, pathOrSelf(e.Name), unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return unlessVanished(err)
	}
	defer closeFD(handle)
	if err := unix.Fstat(handle, &stat); err != nil || stat.Mode&unix.S_IFMT == unix.S_IFSOCK {
		return err
	}
	if e.Target = s.firstName(&stat); e.Target != "" {
		return s.emit(e, New)
	}
	if err := s.describe(&e, handle, &stat); err != nil {
		return err
	}
	if !former.isStill(&stat) {
		s.Changes++
	}
	s.noteName(&stat)
	switch e.kind() {
	case unix.S_IFREG:
		return s.takeFile(e, handle, former)
	case unix.S_IFDIR:
		return s.takeFolder(e, handle, former != nil && former.isDir())
	}
	return s.emit(e, New)
}

func pathOrSelf(name string) string {
	if name == "" {
		return "."
	}
	return name
}

func (s *scanner) firstName(stat *unix.Stat_t) string {
	return s.firstNames[[2]uint64{stat.Dev, stat.Ino}]
}

func (s *scanner) noteName(stat *unix.Stat_t) {
	if stat.Nlink > 1 && stat.Mode&unix.S_IFMT != unix.S_IFDIR {
		s.firstNames[[2]uint64{stat.Dev, stat.Ino}] = s.trail.path()
	}
}

func (s *scanner) describe(e *Entry, handle int, stat *unix.Stat_t) (err error) {
	e.Mode, e.UID, e.GID, e.Device, e.Inode = stat.Mode, stat.Uid, stat.Gid, stat.Rdev, stat.Ino
	e.Seconds, e.Nanos = stat.Mtim.Unix()
	if changedAt(stat) < s.horizon {
		e.Changed = changedAt(stat)
	}
	switch e.kind() {
	case unix.S_IFREG:
		e.Size = stat.Size
	case unix.S_IFLNK:
		target := make([]byte, unix.PathMax)
		n, err := unix.Readlinkat(handle, "", target)
		if err != nil {
			return err
		}
		e.Target = string(target[:n])
	}
	e.Attributes, err = attributesOf(procPath(handle))
	return err
}

func (s *scanner) emit(e Entry, change Change) error {
	if s.Receiver != nil {
		if err := s.Receiver.Enter(e, change); err != nil {
			return err
		}
	}
	return s.record(e)
}

func (s *scanner) record(e Entry) error {
	s.Files++
	for _, p := range e.Pieces {
		s.Bytes += p.Size
	}
	if s.Tree = s.Tree.add(e); len(s.Tree) > LargestTree {
		return fmt.Errorf("the list of its files is over %d MiB", LargestTree>>20)
	}
	return nil
}

// reopen leaves the time of the last reading as it is.
func reopen(handle, flags int) (*os.File, error) {
	fd, err := unix.Open(procPath(handle), flags|unix.O_RDONLY|unix.O_NOATIME|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), "the file"), nil
}

func (s *scanner) takeFolder(e Entry, handle int, known bool) error {
	if e.Depth == Deepest {
		return fmt.Errorf("folders lie more than %d deep", Deepest)
	}
	folder, err := reopen(handle, unix.O_DIRECTORY)
	if err != nil {
		return unlessVanished(err)
	}
	names, err := folder.Readdirnames(0)
	if err = errors.Join(err, folder.Close()); err != nil {
		return unlessVanished(err)
	}
	slices.Sort(names)
	err = s.emit(e, New)
	for i := 0; err == nil && i < len(names); i++ {
		err = s.visit(handle, names[i], known)
	}
	return err
}
