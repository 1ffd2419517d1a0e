package tree

import (
	"archive/tar"
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/cespare/xxhash/v2"
	"golang.org/x/sys/unix"

	"muster/internal/testkit"
)

// describe tells all that a copy must have of a folder. It shares no code with the scan.
func describe(t *testing.T, folder string) string {
	var text strings.Builder
	firstNames := map[uint64]string{}
	testkit.OK(t, filepath.Walk(folder, func(path string, info fs.FileInfo, err error) error {
		stat, name := info.Sys().(*syscall.Stat_t), strings.TrimPrefix(path, folder)
		if firstNames[stat.Ino] == "" {
			firstNames[stat.Ino] = name
		}
		target, _ := os.Readlink(path)
		attribute := make([]byte, 64)
		n, _ := unix.Lgetxattr(path, "user.note", attribute)
		var content []byte
		if info.Mode().IsRegular() {
			content = testkit.Must(os.ReadFile(path))
		}
		fmt.Fprintln(&text, name, firstNames[stat.Ino], info.Mode(), stat.Uid, stat.Gid, info.ModTime().UnixNano(), target, string(attribute[:max(n, 0)]), len(content), xxhash.Sum64(content))
		return err
	}))
	return text.String()
}

// meddle makes a few changes of every kind. Many fail, which does not matter.
func meddle(random *rand.Rand, folder string) {
	path := func() string {
		return filepath.Join(folder, []string{"a", "b", "c"}[random.IntN(3)], []string{"", "a", "b", "a/a", "b/c"}[random.IntN(5)])
	}
	for range 12 {
		at := path()
		if resolved, _ := filepath.EvalSymlinks(filepath.Dir(at)); resolved != filepath.Dir(at) {
			continue
		}
		switch info, _ := os.Lstat(at); random.IntN(12) {
		case 0, 1:
			_ = os.MkdirAll(at, 0o755)
		case 2:
			_ = os.RemoveAll(at)
		case 3:
			_ = os.Symlink("nowhere", at)
		case 4:
			_ = os.Link(path(), at)
		case 5:
			_ = os.Rename(path(), at)
		case 6:
			_ = unix.Lsetxattr(at, "user.note", fmt.Append(nil, random.Int()), 0)
		case 7:
			_, _ = unix.Lremovexattr(at, "user.note"), unix.Mkfifo(at+"-fifo", 0o640)
		default:
			if info == nil || info.Mode().IsRegular() {
				scribble(random, at)
			}
		}
	}
}

func scribble(random *rand.Rand, path string) {
	file, err := os.OpenFile(path, os.O_CREATE|os.O_WRONLY, 0o644)
	if err != nil {
		return
	}
	defer file.Close()
	data := make([]byte, random.IntN(600_000))
	_, _ = rand.NewChaCha8([32]byte{byte(random.Int())}).Read(data)
	switch at := random.Int64N(1 << 20); random.IntN(5) {
	case 0:
		_ = file.Truncate(at)
	case 1:
		_ = unix.Fallocate(int(file.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, at/2, at)
	case 2:
		_ = file.Chmod(fs.FileMode(0o600+random.IntN(0o100)) | fs.ModeSetuid)
	default:
		_, _ = file.WriteAt(data, at)
	}
}

// carry takes one pass from one folder to another, through a feed.
func carry(t *testing.T, from, to string, former Tree) (scanned Scanned, sent int) {
	t.Helper()
	var feed bytes.Buffer
	testkit.OK(t, Feed(&feed, func(r Receiver) (err error) {
		scanned, err = Pass{Folder: from, Former: former, Keeper: Unkept{}, Receiver: r}.Run(t.Context())
		return err
	}))
	sent = feed.Len()
	testkit.OK(t, Unpack(to, func(r Receiver) error { return ReadFeed(&feed, r) }))
	return scanned, sent
}

// settled is the tree as a pass would make it long after the last change.
func settled(t *testing.T, folder string, made Tree) (aged Tree) {
	var trail Trail
	for e, err := range made.Entries() {
		testkit.OK(t, err)
		var stat unix.Stat_t
		testkit.OK(t, unix.Lstat(filepath.Join(folder, testkit.Must(trail.Follow(e))), &stat))
		e.Changed = changedAt(&stat)
		aged = aged.add(e)
	}
	// The next change must get a later time, on a clock that moves in ticks.
	for before, probe := time.Now(), filepath.Join(t.TempDir(), "probe"); ; {
		testkit.OK(t, os.WriteFile(probe, []byte("x"), 0o600))
		if testkit.Must(os.Stat(probe)).ModTime().After(before) {
			return aged
		}
	}
}

func TestACopyFollowsAnyChanges(t *testing.T) {
	for seed := range uint64(8) {
		random, from, to := rand.New(rand.NewPCG(seed, 0)), t.TempDir(), t.TempDir()
		var former Tree
		for round := range 8 {
			meddle(random, from)
			scanned, _ := carry(t, from, to, former)
			if got, want := describe(t, to), describe(t, from); got != want {
				t.Fatalf("seed %d, round %d: the copy is\n%s\nand not\n%s", seed, round, got, want)
			}
			if former = scanned.Tree; round%2 == 0 {
				former = settled(t, from, former)
			}
		}
	}
}

func noise(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
}

func TestOnlyWhatHasChangedIsSentAndHolesStayHoles(t *testing.T) {
	from, to := t.TempDir(), t.TempDir()
	file := testkit.Must(os.Create(filepath.Join(from, "large")))
	defer file.Close()
	testkit.Must(file.WriteAt(noise(16<<20), 1<<30))
	first, _ := carry(t, from, to, nil)
	testkit.Equal(t, first.Bytes, 16<<20)
	testkit.Must(file.WriteAt([]byte("changed"), 1<<30+5<<20))
	if _, sent := carry(t, from, to, first.Tree); sent > LargestPiece+1000 {
		t.Errorf("%d bytes were sent", sent)
	}
	if blocks := testkit.Must(os.Stat(filepath.Join(to, "large"))).Sys().(*syscall.Stat_t).Blocks; blocks*512 > 17<<20 {
		t.Errorf("the copy takes %d blocks", blocks)
	}
}

func TestAFileThatHasJustChangedIsReadAgain(t *testing.T) {
	from := t.TempDir()
	testkit.OK(t, os.WriteFile(filepath.Join(from, "mapped"), make([]byte, 4096), 0o600))
	file := testkit.Must(os.OpenFile(filepath.Join(from, "mapped"), os.O_RDWR, 0))
	defer file.Close()
	mapped := testkit.Must(unix.Mmap(int(file.Fd()), 0, 4096, unix.PROT_WRITE, unix.MAP_SHARED))
	defer func() { _ = unix.Munmap(mapped) }()
	to, scanned := t.TempDir(), Scanned{}
	for i := range byte(3) {
		mapped[0] = i + 1
		scanned, _ = carry(t, from, to, scanned.Tree)
		testkit.Equal(t, testkit.Must(os.ReadFile(filepath.Join(to, "mapped")))[0], i+1)
	}
}

// shelf is a Keeper in memory.
type shelf map[ID][]byte

func (shelf) Name(content []byte) ID { return Unkept{}.Name(content) }
func (shelf) Holds(Piece) bool       { return true }

func (s shelf) Keep(content []byte) (Piece, error) {
	s[s.Name(content)] = bytes.Clone(content)
	return Unkept{}.Keep(content)
}

func (s shelf) tell(made Tree) func(Receiver) error {
	return func(r Receiver) error {
		for e, err := range made.Entries() {
			err = errors.Join(err, r.Enter(e, New))
			for _, piece := range e.Pieces {
				err = errors.Join(err, r.Write(piece.At, s[piece.ID]))
			}
			if err != nil {
				return err
			}
		}
		return nil
	}
}

func TestASpoolKeepsTheMomentWhateverRoomItHas(t *testing.T) {
	for _, room := range []int64{0, 700_000, 1 << 30} {
		random, from, to, kept := rand.New(rand.NewPCG(7, 0)), t.TempDir(), t.TempDir(), shelf{}
		meddle(random, from)
		live := testkit.Must(Pass{Folder: from, Keeper: kept}.Run(t.Context()))
		meddle(random, from)
		testkit.OK(t, os.WriteFile(filepath.Join(from, "new"), noise(3<<20), 0o600))
		spool, moment := NewSpool(t.TempDir(), room), describe(t, from)
		defer spool.Close()
		frozen := testkit.Must(Pass{Folder: from, Former: live.Tree, Keeper: kept, Spool: spool}.Run(t.Context()))
		testkit.OK(t, os.WriteFile(filepath.Join(from, "new"), []byte("later"), 0o600))
		testkit.OK(t, Unpack(to, kept.tell(testkit.Must(spool.Drain(t.Context(), frozen.Tree, kept)))))
		testkit.Equal(t, describe(t, to), moment)
	}
}

func TestALinkLeadsNoScanOutside(t *testing.T) {
	from, outside, kept := t.TempDir(), t.TempDir(), shelf{}
	testkit.OK(t, errors.Join(os.WriteFile(outside+"/secret", []byte("secret"), 0o600), os.Symlink(outside, from+"/folder"), os.Symlink(outside+"/secret", from+"/file")))
	testkit.Equal(t, testkit.Must(Pass{Folder: from, Keeper: kept}.Run(t.Context())).Files, 3)
	testkit.Equal(t, len(kept), 0)
}

func entry(depth int, name string, mode uint32, target string) Entry {
	return Entry{Depth: depth, Name: name, Mode: mode, Target: target, UID: uint32(os.Getuid()), GID: uint32(os.Getgid())}
}

func TestNoFeedLeadsOutside(t *testing.T) {
	outside := t.TempDir()
	testkit.OK(t, os.WriteFile(outside+"/file", []byte("untouched"), 0o600))
	before := describe(t, outside)
	toFolder, toFile := entry(1, "x", unix.S_IFLNK|0o777, outside), entry(1, "x", unix.S_IFLNK|0o777, outside+"/file")
	for name, entries := range map[string][]Entry{
		"a name that leads up":      {entry(1, "..", unix.S_IFDIR|0o777, "")},
		"a name that is a path":     {entry(1, outside+"/file", unix.S_IFREG, "")},
		"a file below a link":       {toFolder, entry(2, "file", unix.S_IFREG, "")},
		"a folder in a link's name": {toFolder, entry(1, "x", unix.S_IFDIR|0o777, "")},
		"a file in a link's name":   {toFile, entry(1, "x", unix.S_IFREG|0o777, "")},
		"a hard link by a path":     {entry(1, "y", 0, "../../../../../../"+outside+"/file")},
		"a hard link by a link":     {toFolder, entry(1, "y", 0, "x/file")},
		"a second root":             {entry(0, "", unix.S_IFDIR|0o777, "")},
	} {
		for _, change := range []Change{New, Patched} {
			var feed bytes.Buffer
			testkit.OK(t, Feed(&feed, func(r Receiver) (err error) {
				for _, e := range append([]Entry{entry(0, "", unix.S_IFDIR|0o700, "")}, entries[:len(entries)-1]...) {
					err = errors.Join(err, r.Enter(e, New))
				}
				return errors.Join(err, r.Enter(entries[len(entries)-1], change))
			}))
			if err := Unpack(t.TempDir(), func(r Receiver) error { return ReadFeed(&feed, r) }); err == nil || describe(t, outside) != before {
				t.Errorf("%s: %v, and outside there is\n%s", name, err, describe(t, outside))
			}
		}
	}
}

func TestAFeedThatIsCutShortIsRefused(t *testing.T) {
	var feed bytes.Buffer
	from := t.TempDir()
	testkit.OK(t, os.WriteFile(from+"/file", noise(1<<20), 0o600))
	testkit.OK(t, Feed(&feed, func(r Receiver) error {
		return testkit.Err(Pass{Folder: from, Keeper: Unkept{}, Receiver: r}.Run(t.Context()))
	}))
	for _, size := range []int{0, 10, feed.Len() / 2, feed.Len() - 1} {
		if Unpack(t.TempDir(), func(r Receiver) error { return ReadFeed(bytes.NewReader(feed.Bytes()[:size]), r) }) == nil {
			t.Errorf("%d of %d bytes pass for all", size, feed.Len())
		}
	}
}

func TestTarHasAllOfIt(t *testing.T) {
	from, kept := t.TempDir(), shelf{}
	testkit.OK(t, errors.Join(os.Mkdir(from+"/d", 0o700), os.WriteFile(from+"/d/f", []byte("text"), 0o600), os.Truncate(from+"/d/f", 1<<20), os.Link(from+"/d/f", from+"/h"), os.Symlink("d", from+"/s")))
	var archive bytes.Buffer
	testkit.OK(t, Tar(&archive, kept.tell(testkit.Must(Pass{Folder: from, Keeper: kept}.Run(t.Context())).Tree)))
	var got []string
	for in := tar.NewReader(&archive); ; {
		header, err := in.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		content := testkit.Must(io.ReadAll(in))
		got = append(got, fmt.Sprintf("%c %s %s %d %s", header.Typeflag, header.Name, header.Linkname, len(content), bytes.Trim(content, "\x00")))
	}
	testkit.Equal(t, got, []string{"5 ./  0 ", "5 ./d/  0 ", "0 ./d/f  1048576 text", "1 ./h ./d/f 0 ", "2 ./s d 0 "})
}

func TestTarTakesAnyNameOfAnAttribute(t *testing.T) {
	root := entry(0, "", unix.S_IFDIR, "")
	root.Attributes = []Attribute{{"user.a=b%", "\x00x"}}
	var archive bytes.Buffer
	testkit.OK(t, Tar(&archive, func(to Receiver) error { return to.Enter(root, New) }))
	testkit.Equal(t, testkit.Must(tar.NewReader(&archive).Next()).PAXRecords["SCHILY.xattr.user.a%3Db%25"], "\x00x")
}

type ignoring struct{ Receiver }

func (ignoring) Write(int64, []byte) error { return nil }
func (ignoring) Clear(int64, int64) error  { return nil }

func (ignoring) Enter(e Entry, _ Change) error {
	if e.Depth > 0 && (filepath.Base(e.Name) != e.Name || !filepath.IsLocal(e.Name)) {
		panic(e.Name)
	}
	return nil
}

func FuzzTreesAndFeeds(f *testing.F) {
	file := entry(1, "file", unix.S_IFREG, "")
	file.Size, file.Pieces, file.Attributes = 9, []Piece{{At: 2, Size: 3}}, []Attribute{{"user.a", "b"}}
	encoded := Tree(nil).add(file)
	f.Add([]byte(encoded))
	f.Add(append([]byte{byte(New), 0, byte(len(encoded))}, encoded...))
	f.Fuzz(func(t *testing.T, data []byte) {
		_ = readRecords(bufio.NewReader(bytes.NewReader(data)), ignoring{})
		for e, err := range Tree(data).Entries() {
			if err == nil {
				testkit.Equal(t, (&decoder{rest: Tree(nil).add(e)}).entry(), e)
			}
		}
	})
}
