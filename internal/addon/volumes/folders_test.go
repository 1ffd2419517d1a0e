package volumes

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"muster/internal/finding"
	"muster/internal/state"
	"muster/internal/testkit"
)

// unmount leaves an empty folder in the place of one, and returns what undoes that.
func unmount(t *testing.T, folder string) (mount func()) {
	must(t, os.Rename(folder, folder+".away"))
	must(t, os.Mkdir(folder, 0o755))
	return func() {
		// This fails if anything was written there.
		must(t, os.Remove(folder))
		must(t, os.Rename(folder+".away", folder))
	}
}

func TestAFolderWithoutItsDiskIsLeftAlone(t *testing.T) {
	chosen := filepath.Join(t.TempDir(), "volumes")
	disk := newDisk(t, &chosen)
	deleted, used := deletedVolume(t, disk, nthName(1)), testkit.Must(disk.make(nthName(2)))
	mount := unmount(t, chosen)
	disk = restarted(disk)
	disk.Expected.Set([]Directory{used})

	for _, err := range []error{disk.CheckFolders(), testkit.Err(disk.make(someName)), disk.delete(used), disk.undelete(deleted), disk.erase(deleted)} {
		testkit.Code(t, err, finding.DataMissing)
	}
	// Its fix would be to delete the claim.
	must(t, disk.Check())
	must(t, disk.Sweep())

	mount()
	must(t, disk.CheckFolders())
	must(t, disk.undelete(deleted))
	must(t, disk.delete(used))
	must(t, testkit.Err(disk.make(someName)))
}

func TestWhatAMountHidDoesNotPassForItsDisk(t *testing.T) {
	disk := newDisk(t, new(""))
	must(t, testkit.Err(disk.make(someName)))
	// The volumes have since moved to a disk, which is mounted over their old folder.
	home := state.Home{Path: disk.home(), Holds: state.HoldsVolumes, Mount: disk.home()}
	must(t, state.WriteJSON(disk.Paths.Homes, object{"format": 1, "homes": []state.Home{home}}))
	must(t, disk.Sweep())
	testkit.Code(t, disk.CheckFolders(), finding.DataMissing)

	// The disk's own files may be copied back.
	must(t, os.WriteFile(filepath.Join(home.Path, state.FolderStamp), []byte("1\n"+home.Mount+"\n"), 0o600))
	must(t, disk.Sweep())
	must(t, disk.CheckFolders())
}

func TestAFormerFolderIsMissedOnlyForItsVolumes(t *testing.T) {
	chosen := filepath.Join(t.TempDir(), "volumes")
	disk := newDisk(t, &chosen)
	old := testkit.Must(disk.make(someName))
	unmount(t, chosen)
	chosen = ""
	must(t, disk.CheckFolders())
	disk.Expected.Set([]Directory{old})
	testkit.Code(t, disk.CheckFolders(), finding.DataMissing)
}

func TestAFolderOfAnEarlierReleaseIsAdopted(t *testing.T) {
	chosen := filepath.Join(t.TempDir(), "volumes")
	disk := newDisk(t, &chosen)
	must(t, disk.Sweep())
	testkit.Equal(t, []bool{exists(chosen), exists(disk.home())}, []bool{false, false})

	fill(t, filepath.Join(chosen, someName))
	must(t, os.Chmod(chosen, 0o755))
	must(t, disk.Sweep())
	wantMode(t, chosen, 0o750)
	unmount(t, chosen)
	testkit.Code(t, disk.CheckFolders(), finding.DataMissing)
}

func TestTheFirstVolumeWaitsForAMountOfFstab(t *testing.T) {
	point := filepath.Join(t.TempDir(), "my disk")
	disk := newDisk(t, new(filepath.Join(point, "volumes")))
	must(t, os.WriteFile(disk.fstab, []byte("/dev/a / ext4 defaults\nLABEL=b "+strings.ReplaceAll(point, " ", `\040`)+" ext4 nofail\n"), 0o600))
	err := testkit.Err(disk.make(someName))
	testkit.Code(t, err, finding.DataMissing)
	testkit.Contains(t, finding.From(err).Fix, "mount "+point)
	testkit.Equal(t, exists(point), false)

	must(t, os.WriteFile(disk.fstab, []byte("/dev/a / ext4 defaults\nLABEL=b "+filepath.Dir(point)+"/my ext4 nofail\n"), 0o600))
	must(t, testkit.Err(disk.make(someName)))
}

func TestTheMachinesUsersAreKeptOutOfNewVolumes(t *testing.T) {
	chosen := t.TempDir()
	disk := newDisk(t, &chosen)
	must(t, os.Chmod(chosen, 0o755))
	fill(t, filepath.Join(chosen, "lost+found"))
	testkit.Equal(t, testkit.Must(disk.make(someName)).Root, chosen)
	wantMode(t, chosen, 0o750)

	chosen = t.TempDir()
	must(t, os.Chmod(chosen, 0o755))
	fill(t, filepath.Join(chosen, "photos"))
	dir := testkit.Must(disk.make(someName))
	testkit.Equal(t, dir.Root, filepath.Join(chosen, privateName))
	wantMode(t, chosen, 0o755)
	wantMode(t, dir.Root, 0o700)
	must(t, os.RemoveAll(filepath.Join(chosen, "photos")))
	testkit.Equal(t, testkit.Must(disk.make(someName)), dir)
	must(t, disk.delete(dir))
	disk.pass(t, Grace)
	testkit.Equal(t, namesIn(dir.Root), []string{state.FolderStamp})
}

func TestMountPoints(t *testing.T) {
	const table = "\ufeff# /a /b c\r\n\r\n  UUID=1\t/mnt/a\\040b/  ext4 nofail 0 2\r\n/swap none swap\n/dev/b /old swap\nbroken /line\nhost:/x /srv nfs"
	testkit.Equal(t, mountPoints(table), []string{"/mnt/a b", "/srv"})
}

func FuzzMountPoints(f *testing.F) {
	f.Add("/dev/a /mnt/a\\040b/.. ext4 defaults\n# none\n")
	f.Fuzz(func(t *testing.T, table string) {
		for _, point := range mountPoints(table) {
			if !filepath.IsAbs(point) || filepath.Clean(point) != point {
				t.Errorf("%q gives %q", table, point)
			}
		}
	})
}
