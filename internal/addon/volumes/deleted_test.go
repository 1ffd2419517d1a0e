package volumes

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"muster/internal/finding"
	"muster/internal/roster"
	"muster/internal/state"
	"muster/internal/testkit"
	"muster/internal/wire"
)

func nthName(n int) string {
	return fmt.Sprintf("pvc-%08d-0000-4000-8000-123456789abc_shop_data-%d", n, n)
}

// deletedVolume makes a volume that holds a note, and deletes it.
func deletedVolume(t *testing.T, disk *Disk, name string) Directory {
	t.Helper()
	dir := testkit.Must(disk.make(name))
	fill(t, dir.Path())
	must(t, disk.retire(retireRequest{dir, origin{"shop/data", className, "10Gi"}}))
	return dir
}

func waits(dir Directory) bool { return exists(filepath.Join(dir.waitingPath(), "note")) }

func namesIn(folder string) (names []string) {
	for _, entry := range testkit.Must(os.ReadDir(folder)) {
		names = append(names, entry.Name())
	}
	return names
}

func TestADeletedVolumeWaitsADay(t *testing.T) {
	disk := newDisk(t, new(""))
	dir := deletedVolume(t, disk, someName)
	testkit.Equal(t, string(testkit.Must(os.ReadFile(dir.recordPath()))), string(testkit.Must(os.ReadFile("testdata/deleted-1.json"))))
	wantMode(t, filepath.Dir(dir.waitingPath()), 0o700)
	deleted := disk.now().Time

	disk = restarted(disk)
	disk.pass(t, Grace-time.Second)
	must(t, disk.delete(dir))
	testkit.Equal(t, []bool{isGone(dir), waits(dir)}, []bool{true, true})
	testkit.Equal(t, testkit.Must(disk.listDeleted(listRequest{})).Volumes, []Deleted{
		{Volume: someVolume, origin: origin{"shop/data", className, "10Gi"}, Directory: dir, Deleted: deleted, Until: deleted.Add(Grace)},
	})

	disk.pass(t, time.Second)
	testkit.Equal(t, namesIn(dir.Root), []string{state.FolderStamp})
	testkit.Code(t, disk.undelete(dir), finding.NotFound)
}

func TestADeletedVolumeComesBack(t *testing.T) {
	for how, bringBack := range map[string]func(*Disk, Directory) error{
		"when asked for": (*Disk).undelete,
		"when a restored cluster uses it": func(disk *Disk, dir Directory) error {
			disk.Expected.Set([]Directory{dir})
			return disk.Check()
		},
		"when a restored cluster makes it": func(disk *Disk, dir Directory) error { return testkit.Err(disk.make(dir.Name)) },
	} {
		t.Run(how, func(t *testing.T) {
			disk := newDisk(t, new(""))
			dir := deletedVolume(t, disk, someName)
			must(t, bringBack(disk, dir))
			disk.pass(t, 2*Grace)
			must(t, disk.undelete(dir))
			testkit.Equal(t, namesIn(dir.Path()), []string{"note"})
			testkit.Equal(t, namesIn(dir.Root), []string{state.FolderStamp, someName})
		})
	}
}

func TestAStaleListDoesNotUndelete(t *testing.T) {
	disk := newDisk(t, new(""))
	disk.Expected.Set([]Directory{{disk.home(), someName}})
	dir := deletedVolume(t, disk, someName)
	must(t, disk.Sweep())
	testkit.Equal(t, waits(dir), true)
}

func TestNothingIsOverwrittenByAVolumeOfTheSameName(t *testing.T) {
	disk := newDisk(t, new(""))
	dir := deletedVolume(t, disk, someName)
	must(t, os.Mkdir(dir.Path(), 0o700))
	testkit.Contains(t, disk.delete(dir).Error(), "in the way")
	disk.Expected.Set([]Directory{dir})
	disk.short = func(string) bool { return true }
	testkit.Code(t, disk.Sweep(), finding.VolumeStuck)
	testkit.Equal(t, waits(dir), true)
}

func TestAShortDiskGivesUpTheOldestAndNoMore(t *testing.T) {
	disk := newDisk(t, new(""))
	var dirs []Directory
	for _, n := range []int{2, 3, 1} {
		dirs = append(dirs, deletedVolume(t, disk, nthName(n)))
		disk.pass(t, time.Minute)
	}
	live := fill(t, testkit.Must(disk.make(someName)).Path())
	disk.short = func(string) bool { return waits(dirs[0]) || exists(dirs[0].erasingPath()) }
	must(t, disk.Sweep())
	testkit.Equal(t, []bool{waits(dirs[0]), waits(dirs[1]), waits(dirs[2]), exists(live)}, []bool{false, true, true, true})
}

func TestErasingOutlastsARestartAndCannotBeUndone(t *testing.T) {
	disk := newDisk(t, new(""))
	dir := deletedVolume(t, disk, someName)
	foreign := fill(t, filepath.Join(dir.Root, erasingPrefix+"notes"))
	must(t, disk.erase(dir))
	testkit.Code(t, disk.undelete(dir), finding.NotFound)
	must(t, restarted(disk).Sweep())
	testkit.Equal(t, []bool{exists(dir.erasingPath()), exists(foreign)}, []bool{false, true})

	fill(t, testkit.Must(disk.make(someName)).Path())
	testkit.Code(t, disk.erase(dir), finding.NotFound)
}

func TestADoubtfulRecordErasesNothingEarly(t *testing.T) {
	for record, erasedNextDay := range map[string]bool{"": true, "{": true, "{}": true, `{"format":2,"deleted":"soon"}`: false} {
		disk := newDisk(t, new(""))
		dir := deletedVolume(t, disk, someName)
		must(t, os.WriteFile(dir.recordPath(), []byte(record), 0o600))
		disk.pass(t, Grace)
		testkit.Equal(t, waits(dir), true)
		disk.pass(t, Grace)
		testkit.Equal(t, waits(dir), !erasedNextDay)
	}
}

func TestGraceLeft(t *testing.T) {
	const year = 365 * Grace
	at := func(clock time.Duration, boot string, uptime time.Duration) moment {
		return moment{time.Unix(0, 0).Add(clock), boot, uptime}
	}
	for name, test := range map[string]struct {
		now  moment
		want time.Duration
	}{
		"an hour later":               {at(time.Hour, "a", 2*time.Hour), 23 * time.Hour},
		"the clock was set forward":   {at(year, "a", 2*time.Hour), 23 * time.Hour},
		"the clock was set back":      {at(-year, "a", 25*time.Hour), 0},
		"after a reboot":              {at(4*time.Hour, "b", time.Hour), 20 * time.Hour},
		"just booted, a year later":   {at(year, "b", time.Minute), 9 * time.Minute},
		"rebooted, with a slow clock": {at(-year, "b", Grace), 0},
	} {
		if got := graceLeft(at(0, "a", time.Hour), test.now); got != test.want {
			t.Errorf("%s: got %v, want %v", name, got, test.want)
		}
	}
}

func TestIsShort(t *testing.T) {
	const gib = 1 << 30
	for test, want := range map[[2]room]bool{
		{{2 * gib, 500 * gib}, {}}: false, {{gib - 1, 500 * gib}, {}}: true,
		{{gib / 2, gib}, {}}: false, {{gib / 5, gib}, {}}: true,
		{{gib, gib}, {15000, 1 << 20}}: true, {{gib, gib}, {15000, 16000}}: false, {}: false,
	} {
		if isShort(test[0], test[1]) != want {
			t.Errorf("%v is short: want %v", test, want)
		}
	}
}

func TestDeletedVolumesAreListedInPages(t *testing.T) {
	disk := newDisk(t, new(""))
	const count = 2*deletedPage + 1
	for n := range count {
		deletedVolume(t, disk, nthName(n))
	}
	p := &Provisioner{Ask: func(_ context.Context, _, _ string, request, reply any) error {
		return json.Unmarshal([]byte(testkit.JSON(testkit.Must(disk.listDeleted(request.(listRequest))))), reply)
	}}
	all := testkit.Must(p.deletedOn(t.Context(), &roster.Member{Peer: roster.Peer{Name: "a1"}}))
	testkit.Equal(t, []any{len(all), all[count-1].Directory.Name, all[0].Node, all[0].Size}, []any{count, nthName(count - 1), "a1", "10Gi"})

	long := strings.Repeat("x", longestName)
	largest := Deleted{Volume: someVolume, origin: origin{long + long, long, long}, Directory: Directory{strings.Repeat("r", longestRoot), long}}
	if size := deletedPage * len(testkit.JSON(largest)); size > wire.RequestLimit-1000 {
		t.Errorf("a page may have %d bytes", size)
	}
}

func TestAnOlderNodeIsNotToldToDelete(t *testing.T) {
	members := &roster.State{Members: map[string]*roster.Member{"id": {Peer: roster.Peer{ID: "id", Name: "a1"}, Phase: roster.Active}}}
	p := &Provisioner{Members: func() *roster.State { return members }, Ask: func(_ context.Context, _, messageType string, _, _ any) error {
		if messageType == "volume-delete" {
			return nil
		}
		return finding.New(finding.VersionSkew, "this Muster does not know the request")
	}}
	testkit.Contains(t, fmt.Sprint(p.retire(t.Context(), madeVolume(t, "Delete", "Released"))), "until a1 is upgraded")
	testkit.Equal(t, p.ListDeleted(t.Context()).Unlisted, []string{})
}

func TestPick(t *testing.T) {
	of := func(volume, claim string) Deleted { return Deleted{Volume: volume, origin: origin{Claim: claim}} }
	all := DeletedList{Volumes: []Deleted{of("pvc-1", "shop/data"), of("pvc-2", "blog/data"), of("pvc-3", "blog/db"), of("pvc-4", "blog/db")}, Unlisted: []string{"a9"}}
	for which, want := range map[string]string{"shop/data": "pvc-1", " Blog/Data\r\n": "pvc-2", "pvc-4": "pvc-4"} {
		testkit.Equal(t, testkit.Must(all.pick(which)).Volume, want)
	}
	for which, mention := range map[string]string{"data": "pvc-2", "blog/db": "pvc-3", "shop": "a9", "": "no deleted volume"} {
		testkit.Contains(t, finding.From(testkit.Err(all.pick(which))).Text(), mention)
	}
	for _, text := range []string{"data", "/data", "shop/", "shop/a/b", "shop/a b"} {
		testkit.Code(t, testkit.Err(claimNamed(text)), finding.ConfigInvalid)
	}
}
