package volumes

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/google/renameio/v2"

	"muster/internal/finding"
	"muster/internal/state"
)

const (
	rootsFormat = 1
	rootsName   = ".roots.json"
	// privateName is the subfolder for volumes in a folder that has other uses too.
	privateName = "muster-volumes"
	// forOthers are the permissions of those who are neither a folder's owner nor in its group.
	forOthers = 0o007
)

// rootsRecord lists the folders, besides its home, in which a Disk has made volumes.
type rootsRecord struct {
	Format int      `json:"format"`
	Roots  []string `json:"roots"`
}

// home is the default folder of volumes.
func (d *Disk) home() string { return d.Paths.Volumes() }

// current is the folder for new volumes.
func (d *Disk) current() string { return cmp.Or(d.Chosen(), d.home()) }

// rootsFile is among the volumes, so that it survives a reset with them.
func (d *Disk) rootsFile() string { return filepath.Join(d.home(), rootsName) }

func (d *Disk) recordedRoots() ([]string, error) {
	data, err := os.ReadFile(d.rootsFile())
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	var record rootsRecord
	if err == nil && json.Unmarshal(data, &record) != nil {
		// The machine's list of homes has the folders too, and the next volume in each records it again.
		return nil, nil
	}
	if err == nil && record.Format != rootsFormat {
		err = fmt.Errorf("its format is %d, not %d", record.Format, rootsFormat)
	}
	if err != nil {
		return nil, state.Damaged(d.rootsFile(), err).WithFix("mend or delete it")
	}
	return record.Roots, nil
}

// roots returns the folders in which this node may have volumes. With an error, some may be left out.
func (d *Disk) roots() ([]string, error) {
	roots, err := d.recordedRoots()
	roots = append(roots, d.home(), d.current())
	for _, home := range d.Paths.LoadHomes() {
		if home.Holds == state.HoldsVolumes {
			roots = append(roots, home.Path)
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(roots))), err
}

func (d *Disk) checkRoot(root string) error {
	roots, err := d.roots()
	if slices.Contains(roots, root) {
		return nil
	}
	return cmp.Or(err, error(finding.New(finding.NotAllowed, "this node has never kept volumes in %.300q, and deletes nothing there", root)))
}

// checkMounted returns data-missing if what is at root is not the folder that belongs there.
func (d *Disk) checkMounted(root string) error {
	if err := d.Paths.CheckFolder(root); err != nil {
		return err
	}
	// Before the folder's first use, only the machine's own list of mounts can tell.
	table, _ := os.ReadFile(d.fstab)
	path := state.RealPath(root)
	for _, point := range mountPoints(string(table)) {
		if point = state.RealPath(point); strings.HasPrefix(path+"/", point+"/") && state.MountOf(point) != point && len(volumesIn(root)) == 0 {
			return finding.New(finding.DataMissing, "the disk for this machine's volumes in %s is not there", root).With("mount", "%s, which is not mounted", point).
				WithFix("mount %s, and Muster goes on by itself; if it is gone for good, take it out of %s", point, d.fstab)
		}
	}
	return nil
}

var fstabEscapes = strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`)

// mountPoints reads an fstab.
func mountPoints(table string) (points []string) {
	for line := range strings.Lines(strings.TrimPrefix(table, "\ufeff")) {
		fields := strings.Fields(line)
		if len(fields) >= 3 && !strings.HasPrefix(fields[0], "#") && filepath.IsAbs(fields[1]) && fields[2] != "swap" {
			points = append(points, filepath.Clean(fstabEscapes.Replace(fields[1])))
		}
	}
	return points
}

func stamped(root string) bool { return state.Exists(filepath.Join(root, state.FolderStamp)) }

// volumesIn returns the names of the volumes' directories in a folder.
func volumesIn(folder string) (names []string) {
	entries, _ := os.ReadDir(folder)
	for _, entry := range entries {
		if checkName(entry.Name()) == nil {
			names = append(names, entry.Name())
		}
	}
	return names
}

// occupy makes sure of the folder's disk, and notes that this machine has volumes there.
func (d *Disk) occupy(root string) error {
	if err := d.checkMounted(root); err != nil {
		return err
	}
	return d.Paths.Occupy(root, state.HoldsVolumes)
}

// adopt occupies a folder that is in use. One from before a reset, or from a release that kept no record, thus gets one.
func (d *Disk) adopt(root string) error {
	switch {
	case stamped(root):
		// This follows a folder that has moved to another disk.
		return d.Paths.Occupy(root, state.HoldsVolumes)
	case len(volumesIn(root)) == 0:
		return nil
	}
	closeToOthers(root)
	return d.occupy(root)
}

// placeFor returns where a new volume goes, and readies the folder.
func (d *Disk) placeFor(name string) (Directory, error) {
	dir := Directory{d.current(), name}
	private := Directory{filepath.Join(dir.Root, privateName), name}
	if len(private.Root) > longestRoot {
		return Directory{}, fmt.Errorf("the path of the folder of volumes is over %d bytes", longestRoot-len("/"+privateName))
	}
	if err := d.occupy(dir.Root); err != nil {
		return Directory{}, err
	}
	// Any user of a pod may write to its volume, so the machine's own users must not get as far.
	if closed := closeToOthers(dir.Root); !isGone(private) || isGone(dir) && !closed {
		dir = private
		if err := d.occupy(dir.Root); err != nil {
			return Directory{}, err
		}
	}
	return dir, d.recordRoot(dir.Root)
}

// Folder readies the one for new volumes, and returns it.
func (d *Disk) Folder() (string, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	dir, err := d.placeFor(newVolumeName())
	return dir.Root, err
}

// closeToOthers reports whether the folder keeps the machine's users out. It makes it so, unless that would lock them out of their own files.
func closeToOthers(root string) bool {
	info, err := os.Stat(root)
	if err != nil || info.Mode()&forOthers == 0 {
		return err == nil
	}
	entries, err := os.ReadDir(root)
	foreign := func(entry fs.DirEntry) bool {
		own := []string{state.FolderStamp, rootsName, deletedName, privateName, "lost+found"}
		return checkName(entry.Name()) != nil && !slices.Contains(own, entry.Name()) && !strings.HasPrefix(entry.Name(), erasingPrefix) && !strings.HasPrefix(entry.Name(), incomingPrefix)
	}
	return err == nil && !slices.ContainsFunc(entries, foreign) && os.Chmod(root, info.Mode()&^forOthers) == nil
}

func (d *Disk) recordRoot(root string) error {
	if root == d.home() || d.checkMounted(d.home()) != nil {
		// The record cannot be written while its disk is away. The machine's list of homes has the folder meanwhile.
		return nil
	}
	roots, err := d.recordedRoots()
	if err != nil || slices.Contains(roots, root) {
		return err
	}
	return state.WriteJSON(d.rootsFile(), rootsRecord{rootsFormat, append(roots, root)})
}

// CheckFolders returns data-missing if the folder for new volumes, or one that an expected volume is in, lacks its disk.
func (d *Disk) CheckFolders() error {
	roots, _ := d.roots()
	expected := d.Expected.Get()
	for _, root := range roots {
		if root == d.current() || slices.ContainsFunc(expected, func(dir Directory) bool { return dir.Root == root }) {
			if err := d.checkMounted(root); err != nil {
				return err
			}
		}
	}
	return nil
}

// followMove links the folder of volumes of a data directory that has moved to its new place, since the path of a volume cannot change.
func (d *Disk) followMove(dir Directory) error {
	_, err := os.Stat(dir.Root)
	if !errors.Is(err, fs.ErrNotExist) || filepath.Base(dir.Root) != filepath.Base(d.home()) || isGone(Directory{d.home(), dir.Name}) || d.checkMounted(dir.Root) != nil {
		return nil
	}
	if err = os.MkdirAll(filepath.Dir(dir.Root), 0o700); err == nil {
		err = renameio.Symlink(d.home(), dir.Root)
	}
	if err == nil {
		d.Log.Info(fmt.Sprintf("volumes have moved with the data directory; %s is now a link to them, which must stay", dir.Root))
	}
	return err
}

// here returns a directory that is reached through such a link as it is known on this node.
func (d *Disk) here(dir Directory) Directory {
	if target, _ := os.Readlink(dir.Root); target == d.home() {
		dir.Root = target
	}
	return dir
}
