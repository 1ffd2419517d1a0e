package volumes

import (
	"context"
	"encoding/json"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"muster/internal/finding"
	"muster/internal/state"
	"muster/internal/wire"
)

const (
	someVolume = "pvc-0a1b2c3d-0000-4000-8000-123456789abc"
	someName   = someVolume + "_shop_data-db-0"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// newDisk has a clock that stands still, and room to spare.
func newDisk(t *testing.T, chosen *string) *Disk {
	machine := t.TempDir()
	disk := NewDisk(state.Paths{Data: filepath.Join(machine, "data"), Homes: filepath.Join(machine, "homes.json")}, func() string { return *chosen }, slog.New(slog.DiscardHandler))
	start := moment{time.Unix(1_800_000_000, 0).UTC(), "boot", time.Hour}
	disk.fstab, disk.now, disk.short = filepath.Join(machine, "fstab"), func() moment { return start }, func(string) bool { return false }
	return disk
}

func restarted(old *Disk) *Disk {
	return &Disk{Paths: old.Paths, Chosen: old.Chosen, Log: old.Log, fstab: old.fstab, now: old.now, short: old.short}
}

func (d *Disk) delete(dir Directory) error { return d.retire(retireRequest{Directory: dir}) }

// pass lets time go by, and sweeps.
func (d *Disk) pass(t *testing.T, span time.Duration) {
	t.Helper()
	then := d.now()
	d.now = func() moment { return moment{then.Time.Add(span), then.Boot, then.Uptime + span} }
	must(t, d.Sweep())
}

// fill makes a folder with a file in it, and returns the file.
func fill(t *testing.T, dir string) string {
	t.Helper()
	file := filepath.Join(dir, "note")
	must(t, os.MkdirAll(dir, 0o700))
	must(t, os.WriteFile(file, []byte("data"), 0o600))
	return file
}

func wantMode(t *testing.T, path string, want fs.FileMode) {
	t.Helper()
	info, err := os.Stat(path)
	must(t, err)
	if got := info.Mode().Perm(); got != want {
		t.Errorf("%s has the mode %o, want %o", path, got, want)
	}
}

func TestMakeIsOpenToPodsAndSafeToRepeat(t *testing.T) {
	disk := newDisk(t, new(""))
	dir, err := disk.make(someName)
	must(t, err)
	wantMode(t, disk.home(), 0o700)
	wantMode(t, dir.Path(), 0o777)

	file := fill(t, dir.Path())
	must(t, os.Chmod(dir.Path(), 0o750))
	_, err = disk.make(someName)
	must(t, err)
	wantMode(t, file, 0o600)
	wantMode(t, dir.Path(), 0o750)
}

func TestOnlyNamesOfVolumesAreTaken(t *testing.T) {
	disk := newDisk(t, new(""))
	file := fill(t, filepath.Join(disk.home(), "other"))
	for _, name := range []string{"", ".", "..", "other", someVolume, someName + "/..", "../" + someName, someName + "/../other", someName + "\n", someName + strings.Repeat("x", longestName)} {
		if _, err := disk.make(name); !finding.Is(err, finding.NotAllowed) {
			t.Errorf("make %q: %v", name, err)
		}
		if err := disk.delete(Directory{disk.home(), name}); !finding.Is(err, finding.NotAllowed) {
			t.Errorf("delete %q: %v", name, err)
		}
	}
	wantMode(t, file, 0o600)
}

func TestLinksAreNotFollowed(t *testing.T) {
	disk, outside := newDisk(t, new("")), filepath.Join(t.TempDir(), "outside")
	file := fill(t, outside)
	dir, err := disk.make(someName)
	must(t, err)
	fill(t, filepath.Join(dir.Path(), "deep", "deeper"))
	must(t, os.Symlink(outside, filepath.Join(dir.Path(), "deep", "link")))
	must(t, disk.delete(dir))
	disk.pass(t, Grace)

	must(t, os.Symlink(outside, dir.Path()))
	if _, err := disk.make(someName); err == nil {
		t.Error("a link passed for a new volume")
	}
	must(t, disk.delete(dir))
	disk.pass(t, Grace)
	if !isGone(dir) || exists(dir.waitingPath()) {
		t.Error("the link is still there")
	}
	wantMode(t, file, 0o600)
	must(t, disk.delete(dir))
}

func TestDeleteKeepsToFoldersThatTheNodeHasUsed(t *testing.T) {
	chosen := t.TempDir()
	disk := newDisk(t, &chosen)
	old, err := disk.make(someName)
	must(t, err)
	if old.Root != chosen {
		t.Fatalf("the volume is in %s, want %s", old.Root, chosen)
	}
	fill(t, old.Path())

	chosen = t.TempDir()
	must(t, disk.Paths.ForgetHomes())
	disk = restarted(disk)
	must(t, disk.delete(old))
	if !isGone(old) {
		t.Error("a volume in the earlier folder was not deleted")
	}
	foreign := Directory{t.TempDir(), someName}
	file := fill(t, foreign.Path())
	if err := disk.delete(foreign); !finding.Is(err, finding.NotAllowed) {
		t.Errorf("in a folder that it never used: %v", err)
	}
	wantMode(t, file, 0o600)
}

func TestANodeLearnsItsVolumesInPages(t *testing.T) {
	disk := newDisk(t, new(""))
	p := &Provisioner{Ask: func(_ context.Context, _, _ string, request, _ any) error {
		if body, _ := json.Marshal(request); len(body) > wire.RequestLimit-100 {
			t.Errorf("a page has %d bytes", len(body))
		}
		return disk.expect(request.(expectRequest))
	}}
	for _, count := range []int{3*pageSize + 1, pageSize, 1, 0} {
		var dirs []Directory
		for i := range count {
			dirs = append(dirs, Directory{strings.Repeat("/r", longestRoot/2), NameFor(someVolume, fmt.Sprint(i), strings.Repeat("c", 253))})
		}
		must(t, p.tell(t.Context(), "id", dirs))
		if got := disk.Expected.Get(); !slices.Equal(got, dirs) {
			t.Errorf("told of %d volumes, the node expects %d", count, len(got))
		}
	}
}

func TestCheckNamesWhatIsMissingAndMakesNothing(t *testing.T) {
	disk := newDisk(t, new(""))
	dir := Directory{disk.home(), someName}
	disk.Expected.Set([]Directory{dir})
	if err := disk.Check(); !finding.Is(err, finding.VolumeMissing) || !strings.Contains(finding.From(err).Text(), "shop/data-db-0") || !isGone(dir) {
		t.Errorf("got %v", err)
	}
	fill(t, dir.Path())
	must(t, disk.Check())
}

func FuzzDirectoryOf(f *testing.F) {
	for _, path := range []string{"/srv/" + someName, "/" + someName, someName, "/srv/../" + someName, "/srv/" + someName + "/", "/etc"} {
		f.Add(someVolume, path)
	}
	f.Fuzz(func(t *testing.T, volume, path string) {
		dir, err := directoryOf(volume, path)
		if err == nil && (dir.Path() != path || !filepath.IsAbs(dir.Root) || strings.Contains(dir.Name, "/") || !strings.HasPrefix(dir.Name, volume+"_")) {
			t.Errorf("%q of %q was read as %+v", path, volume, dir)
		}
	})
}

func TestVolumeFollowsAMovedDataDirectory(t *testing.T) {
	disk := newDisk(t, new(""))
	dir, err := disk.make(someName)
	must(t, err)
	note := fill(t, dir.Path())
	moved := restarted(disk)
	moved.Paths.Data += "-moved"
	must(t, os.Rename(disk.Paths.Data, moved.Paths.Data))
	moved.Expected.Set([]Directory{dir})
	must(t, moved.Check())
	if !exists(note) {
		t.Error("the volume's own path does not lead to its data")
	}
	must(t, moved.delete(dir))
	moved.pass(t, time.Minute)
	if listed, err := moved.listDeleted(listRequest{}); err != nil || len(listed.Volumes) != 1 {
		t.Errorf("the deleted volumes are %+v, %v", listed, err)
	}
}
