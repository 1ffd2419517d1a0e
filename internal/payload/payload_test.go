package payload

import (
	"bytes"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"muster/internal/finding"
	"muster/internal/version"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// build packs the programs onto code, as the Makefile does. A name such as "kubectl<node" has a base.
func build(t *testing.T, code string, programs ...[2]string) string {
	dir := t.TempDir()
	var parts []string
	for _, program := range programs {
		name, base, differs := strings.Cut(program[0], "<")
		path, how := filepath.Join(dir, name), Packing{Level: 19}
		if differs {
			how.Base = filepath.Join(dir, base)
		}
		must(t, os.WriteFile(path, []byte(program[1]), 0o755))
		must(t, Compress(path, path+".zip", how))
		parts = append(parts, path+".zip")
	}
	must(t, os.WriteFile(filepath.Join(dir, "code"), []byte(code), 0o755))
	must(t, Append(filepath.Join(dir, "muster"), filepath.Join(dir, "code"), parts, version.Own()))
	return filepath.Join(dir, "muster")
}

func unpackIn(boot, source, root string, names ...string) (Programs, error) {
	u := &unpacker{source: source, boot: []byte(boot)}
	defer u.syncing.Wait()
	return u.unpack(root, names)
}

func content(t *testing.T, path string) string {
	data, err := os.ReadFile(path)
	must(t, err)
	return string(data)
}

func TestVersionFollowsTheProgramsAlone(t *testing.T) {
	root := t.TempDir()
	dirOf := func(code, node string) string {
		programs, err := unpackIn("1", build(t, code, [2]string{"node", node}, [2]string{"kubectl", "k"}), root, "node")
		must(t, err)
		if got := content(t, programs.Path("node")); got != node {
			t.Errorf("node holds %q, want %q", got, node)
		}
		if _, err := os.Stat(programs.Path("kubectl")); err == nil {
			t.Error("a program was unpacked unasked")
		}
		return programs.Dir
	}
	if first := dirOf("code", "one"); first != dirOf("other code", "one") || first == dirOf("code", "two") {
		t.Error("the directory must change with a program, and only then")
	}
}

func TestWhatIsTrusted(t *testing.T) {
	source := build(t, "code", [2]string{"node", "whole"})
	for name, c := range map[string]struct {
		onDisk, boot, want string
		lostMarks          []string
	}{
		"synced, after a reboot":   {"MARK!", "2", "MARK!", nil},
		"unsynced, in this boot":   {"MARK!", "1", "MARK!", []string{"synced"}},
		"unsynced, after a reboot": {"\x00\x00\x00\x00\x00", "2", "whole", []string{"synced"}},
		"killed before any mark":   {"MARK!", "1", "whole", []string{"synced", "boot"}},
		"cut short":                {"who", "1", "whole", nil},
	} {
		t.Run(name, func(t *testing.T) {
			root := t.TempDir()
			programs, err := unpackIn("1", source, root, "node")
			must(t, err)
			s := slot{programs.Dir, "node"}
			must(t, os.WriteFile(s.program(), []byte(c.onDisk), 0o755))
			// It stands for what was unpacked, and not for a later write.
			must(t, os.Chtimes(s.program(), time.Time{}, time.Now().Add(-time.Hour)))
			must(t, os.Link(s.program(), filepath.Join(root, "running")))
			must(t, os.WriteFile(s.mark("partial"), []byte("left by a killed caller"), 0o755))
			for _, kind := range c.lostMarks {
				must(t, os.Remove(s.mark(kind)))
			}
			_, err = unpackIn(c.boot, source, root, "node")
			must(t, err)
			if got := content(t, s.program()); got != c.want {
				t.Errorf("got %q, want %q", got, c.want)
			}
			if content(t, filepath.Join(root, "running")) != c.onDisk {
				t.Error("the old file was written to")
			}
			_, err = os.Stat(s.mark("synced"))
			must(t, err)
		})
	}
}

func TestConcurrentCallersAllSeeWholePrograms(t *testing.T) {
	want := strings.Repeat("0123456789", 500_000)
	source, root := build(t, "code", [2]string{"node", want}), t.TempDir()
	var callers sync.WaitGroup
	for range 8 {
		callers.Go(func() {
			programs, err := unpackIn("1", source, root, "node")
			if got, _ := os.ReadFile(programs.Path("node")); err != nil || string(got) != want {
				t.Errorf("got %d bytes and error %v", len(got), err)
			}
		})
	}
	callers.Wait()
}

func TestSharedLibrariesAreStoredOnce(t *testing.T) {
	noise := make([]byte, 200_000)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	library := string(noise)
	want := map[string]string{"node": "n" + library, "shim": library + "s", "runc": "r" + library + "r"}
	source := build(t, "code", [2]string{"node", want["node"]}, [2]string{"shim<node", want["shim"]}, [2]string{"runc<shim", want["runc"]})
	if size := len(content(t, source)); size > len(library)*11/10 {
		t.Errorf("three programs with one library of %d bytes take %d", len(library), size)
	}
	for _, asked := range [][]string{{"runc"}, {"runc", "shim", "node"}} {
		programs, err := unpackIn("1", source, t.TempDir(), asked...)
		must(t, err)
		for name, program := range want {
			if content(t, programs.Path(name)) != program {
				t.Errorf("asking for %q gives a wrong %s", asked, name)
			}
		}
	}
}

func TestDifferenceNeedsItsOwnBase(t *testing.T) {
	dir := filepath.Dir(build(t, "code", [2]string{"node", "old"}, [2]string{"kubectl<node", "older"}))
	node, kubectl := filepath.Join(dir, "node"), filepath.Join(dir, "kubectl")
	pack := func(parts ...string) error {
		return Append(filepath.Join(dir, "muster"), filepath.Join(dir, "code"), parts, version.Own())
	}
	if pack(kubectl+".zip") == nil {
		t.Error("a difference was packed without its base")
	}
	must(t, os.WriteFile(node, []byte("new"), 0o755))
	must(t, Compress(node, node+".zip", Packing{Level: 1}))
	if pack(node+".zip", kubectl+".zip") == nil {
		t.Error("a difference was packed with another build of its base")
	}
	must(t, Compress(kubectl, kubectl+".zip", Packing{Level: 1, Base: node}))
	must(t, pack(node+".zip", kubectl+".zip"))
}

func TestBadPayloadIsAFinding(t *testing.T) {
	if _, err := Unpack(t.TempDir(), Node); !finding.Is(err, finding.HostUnsupported) {
		t.Errorf("a program with no payload gives %v", err)
	}
	whole := []byte(content(t, build(t, "code", [2]string{"node", "stored as it is"})))
	for name, data := range map[string][]byte{
		"cut short":       whole[:len(whole)-30],
		"a changed byte":  bytes.Replace(whole, []byte("stored"), []byte("Stored"), 1),
		"another program": []byte(content(t, build(t, "code", [2]string{"other", "x"}))),
	} {
		source, root := filepath.Join(t.TempDir(), "muster"), t.TempDir()
		must(t, os.WriteFile(source, data, 0o755))
		if _, err := unpackIn("1", source, root, "node"); !finding.Is(err, finding.HostUnsupported) {
			t.Errorf("%s gives %v", name, err)
		}
		if left, _ := filepath.Glob(filepath.Join(root, "*", "node")); len(left) > 0 {
			t.Errorf("%s leaves %q", name, left)
		}
	}
}

func TestPruneSparesVersionsInUse(t *testing.T) {
	cat, err := exec.LookPath("cat")
	must(t, err)
	root := t.TempDir()
	version := func(program string) (string, Programs) {
		source := build(t, "code", [2]string{"cat", program})
		programs, err := unpackIn("1", source, root, "cat")
		must(t, err)
		return source, programs
	}
	_, idle := version("idle")
	_, busy := version(content(t, cat))
	source, current := version("current")
	foreign := filepath.Join(root, "notes")
	must(t, os.Mkdir(foreign, 0o700))
	shim := exec.Command(busy.Path("cat"))
	input, err := shim.StdinPipe()
	must(t, err)
	must(t, shim.Start())

	wantLeft := func(want map[string]bool) {
		t.Helper()
		must(t, prune(source, root))
		for dir, kept := range want {
			if _, err := os.Stat(dir); (err == nil) != kept {
				t.Errorf("keeping %s should be %v", dir, kept)
			}
		}
	}
	wantLeft(map[string]bool{idle.Dir: false, busy.Dir: true, current.Dir: true, foreign: true})
	must(t, input.Close())
	must(t, shim.Wait())
	wantLeft(map[string]bool{busy.Dir: false, current.Dir: true})
}

func TestDamagedProgramIsUnpackedAgain(t *testing.T) {
	source := build(t, "code", [2]string{"node", "program"}, [2]string{"kubectl", "k"})
	const written = "prog\x00am"
	for damage, needsEveryByte := range map[string]bool{"": false, "pro": false, "\x00\x00\x00\x00\x00\x00\x00": false, "pro\x00ram": true, written: false} {
		root := t.TempDir()
		programs, err := unpackIn("1", source, root, "node")
		must(t, err)
		must(t, os.WriteFile(programs.Path("node"), []byte(damage), 0o755))
		// A disk that fails leaves the file's time as it was.
		changed := time.Now().Add(-time.Hour)
		if damage == written {
			changed = time.Now().Add(time.Hour)
		}
		must(t, os.Chtimes(programs.Path("node"), changed, changed))
		u := &unpacker{source: source, boot: []byte("1")}
		mended, err := u.mend(root, needsEveryByte)
		u.syncing.Wait()
		if must(t, err); len(mended) != 1 || content(t, programs.Path("node")) != "program" {
			t.Errorf("%q: mended %v, and it holds %q", damage, mended, content(t, programs.Path("node")))
		}
	}
}

func TestProgramThatAPowerCutHasTornBeforeItsSyncIsNoDamage(t *testing.T) {
	source := build(t, "code", [2]string{"kubectl", "program"})
	for wasSynced, want := range map[bool]int{true: 1, false: 0} {
		root := t.TempDir()
		programs, err := unpackIn("1", source, root, "kubectl")
		must(t, err)
		must(t, os.Truncate(programs.Path("kubectl"), 0))
		if !wasSynced {
			must(t, os.Remove(slot{programs.Dir, "kubectl"}.mark("synced")))
		}
		u := &unpacker{source: source, boot: []byte("2")}
		mended, err := u.mend(root, false)
		must(t, err)
		u.syncing.Wait()
		_, err = unpackIn("2", source, root, "kubectl")
		if must(t, err); len(mended) != want || content(t, programs.Path("kubectl")) != "program" {
			t.Errorf("synced %v: mended %v, and it holds %q", wasSynced, mended, content(t, programs.Path("kubectl")))
		}
	}
}
