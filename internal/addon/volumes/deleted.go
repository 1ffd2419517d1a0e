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
	"syscall"
	"time"

	"github.com/moby/sys/mountinfo"

	"muster/internal/finding"
	"muster/internal/host"
	"muster/internal/state"
)

// A deleted volume's directory goes through two renames within its folder, each of which a crash leaves done or undone:
//
//	NAME                    in use
//	.deleted/NAME           waiting, with its record in .deleted/VOLUME.json
//	.erasing-VOLUME         being erased, and so never given back in part
const (
	deletedName   = ".deleted"
	erasingPrefix = ".erasing-"
	recordFormat  = 1
	// deletedPage keeps a list within the limit of a reply.
	deletedPage = 16
)

// origin is what a volume was made for. An older server tells none of it.
type origin struct {
	// Claim is NAMESPACE/NAME.
	Claim string `json:"claim"`
	Class string `json:"class"`
	Size  string `json:"size"`
}

type deletionRecord struct {
	Format int `json:"format"`
	origin
	Deleted moment `json:"deleted"`
	// Kept is set on one that only a person erases.
	Kept bool `json:"kept,omitempty"`
}

// Deleted is a volume whose directory waits to be erased.
type Deleted struct {
	Volume string `json:"volume"`
	origin
	Node      string    `json:"node"`
	Directory Directory `json:"directory"`
	Deleted   time.Time `json:"deleted"`
	// Until is when it is erased, unless its disk runs short. It is zero if it is kept until a person erases it.
	Until time.Time `json:"until,omitzero"`
}

func (d Directory) waitingPath() string { return filepath.Join(d.Root, deletedName, d.Name) }
func (d Directory) recordPath() string {
	return filepath.Join(d.Root, deletedName, d.volume()+".json")
}
func (d Directory) erasingPath() string { return filepath.Join(d.Root, erasingPrefix+d.volume()) }

func exists(path string) bool {
	_, err := os.Lstat(path)
	return !errors.Is(err, fs.ErrNotExist)
}

func isGone(dir Directory) bool { return !exists(dir.Path()) }

// move renames for good.
func move(from, to string) error {
	if err := os.Rename(from, to); err != nil {
		return err
	}
	return errors.Join(state.SyncDir(filepath.Dir(to)), state.SyncDir(filepath.Dir(from)))
}

// retire sets a deleted volume's directory aside.
func (d *Disk) retire(request retireRequest) error {
	dir := request.Directory
	if err := checkName(dir.Name); err != nil {
		return err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if err := d.followMove(dir); err != nil {
		return err
	}
	dir = d.here(dir)
	// Without its disk the directory looks gone, and nobody would come back for it.
	if err := d.checkMounted(dir.Root); err != nil || isGone(dir) {
		return err
	}
	if err := cmp.Or(d.checkRoot(dir.Root), checkNoMounts(dir)); err != nil {
		return err
	}
	if exists(dir.waitingPath()) {
		return fmt.Errorf("%s is in the way: move or delete it", dir.waitingPath())
	}
	// If the server's last word on what is in use was lost, Sweep would bring the directory back.
	d.Expected.Update(func(dirs []Directory) []Directory {
		return slices.DeleteFunc(slices.Clone(dirs), func(other Directory) bool { return d.here(other) == dir })
	})
	request.Claim = cmp.Or(request.Claim, dir.claim())
	err := d.occupy(dir.Root)
	if err == nil {
		err = state.WriteJSON(dir.recordPath(), deletionRecord{Format: recordFormat, origin: request.origin, Deleted: d.now()})
	}
	if err == nil {
		err = state.ExplainWrite(dir.waitingPath(), move(dir.Path(), dir.waitingPath()))
	}
	if finding.Is(err, finding.DiskFull) && d.short(dir.Root) && len(volumesIn(filepath.Join(dir.Root, deletedName))) == 0 {
		// Deleting a volume must free a disk that has no room even for the record, and nothing older to give up.
		return d.condemn(dir, dir.Path(), request.Claim, "its disk is full")
	}
	if err == nil {
		d.Log.Info(fmt.Sprintf("the volume of the claim %s has been deleted; for a day, %s brings it back",
			request.Claim, finding.Command("muster", "volume", "undelete", dir.volume())))
	}
	return err
}

func checkNoMounts(dir Directory) error {
	mounts, err := mountinfo.GetMounts(mountinfo.PrefixFilter(filepath.Join(state.RealPath(dir.Root), dir.Name)))
	if len(mounts) > 0 {
		return stillMounted(mounts[0].Mountpoint)
	}
	return err
}

func stillMounted(path string) error {
	return fmt.Errorf("%.600q is a mount point, and is left alone: unmount it", path)
}

// waiting returns a folder's deleted volumes, the oldest first.
func (d *Disk) waiting(root string, now moment) (all []Deleted) {
	for _, name := range volumesIn(filepath.Join(root, deletedName)) {
		dir := Directory{root, name}
		var record deletionRecord
		data, _ := os.ReadFile(dir.recordPath())
		if err := json.Unmarshal(data, &record); record.Format <= recordFormat && (err != nil || record.Deleted.Time.IsZero()) {
			// The day starts again. If this cannot be written, it does so until it can.
			record = deletionRecord{Format: recordFormat, Deleted: now}
			_ = state.WriteJSON(dir.recordPath(), record)
		}
		record.Claim = cmp.Or(record.Claim, dir.claim())
		one := Deleted{Volume: dir.volume(), origin: record.origin, Directory: dir, Deleted: record.Deleted.Time}
		if record.Format <= recordFormat && !record.Kept {
			one.Until = now.Time.Add(graceLeft(record.Deleted, now))
		}
		all = append(all, one)
	}
	slices.SortStableFunc(all, func(a, b Deleted) int { return a.Until.Compare(b.Until) })
	return all
}

// listDeleted returns one page, by path.
func (d *Disk) listDeleted(request listRequest) (listReply, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	roots, err := d.roots()
	var all []Deleted
	for _, root := range roots {
		all = append(all, d.waiting(root, d.now())...)
	}
	all = slices.DeleteFunc(all, func(one Deleted) bool { return one.Directory.Path() <= request.After })
	slices.SortFunc(all, func(a, b Deleted) int { return strings.Compare(a.Directory.Path(), b.Directory.Path()) })
	return listReply{all[:min(len(all), deletedPage)], len(all) > deletedPage}, err
}

func (d *Disk) checkWaits(dir Directory) error {
	if err := cmp.Or(checkName(dir.Name), d.checkRoot(dir.Root), d.checkMounted(dir.Root)); err != nil || exists(dir.waitingPath()) {
		return err
	}
	return finding.New(finding.NotFound, "the directory of %s does not wait on this node any more", dir.volume()).WithFix("list the deleted volumes again")
}

// undelete puts a directory back. One that is in its place already is left as it is.
func (d *Disk) undelete(dir Directory) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if err := d.checkWaits(dir); finding.Is(err, finding.NotFound) && !isGone(dir) {
		return nil
	} else if err != nil {
		return err
	}
	return d.bringBack(dir)
}

func (d *Disk) bringBack(dir Directory) error {
	if !isGone(dir) {
		return fmt.Errorf("%s is in the way: move or delete it", dir.Path())
	}
	if err := move(dir.waitingPath(), dir.Path()); err != nil {
		return err
	}
	d.Log.Info("the directory " + dir.Path() + " is back in use")
	dropRecord(dir)
	return nil
}

// erase ends a directory's wait. Sweep does the slow part.
func (d *Disk) erase(dir Directory) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if err := d.checkWaits(dir); err != nil {
		return err
	}
	return d.condemn(dir, dir.waitingPath(), dir.claim(), "an administrator has asked for it")
}

func (d *Disk) condemn(dir Directory, from, claim, why string) error {
	if err := move(from, dir.erasingPath()); err != nil {
		return err
	}
	d.Log.Info(fmt.Sprintf("erasing the deleted volume %s of the claim %s, since %s", dir.volume(), claim, why))
	dropRecord(dir)
	d.Condemned.Set(struct{}{})
	return nil
}

// dropRecord also takes away the folder of deleted volumes, if that leaves it empty. A record that stays does no harm.
func dropRecord(dir Directory) {
	_ = os.Remove(dir.recordPath())
	_ = os.Remove(filepath.Dir(dir.recordPath()))
}

// Sweep erases the deleted volumes that have had their day, and as many more, the oldest first, as a short disk needs.
// It brings back those that are in use again, as after the restore of a backup.
func (d *Disk) Sweep() error {
	roots, err := d.roots()
	for _, root := range roots {
		if d.checkMounted(root) == nil {
			err = errors.Join(err, d.sweep(root))
		}
	}
	return err
}

func (d *Disk) sweep(root string) error {
	d.mu.Lock()
	now := d.now()
	adoptErr, all := d.adopt(root), d.waiting(root, now)
	d.mu.Unlock()
	if finding.Is(adoptErr, finding.DiskFull) {
		adoptErr = nil
	}
	// Room that is about to come free must not cost another volume its day.
	err := errors.Join(d.dropAbandoned(root), eraseCondemned(root))
	for _, one := range all {
		switch {
		case slices.ContainsFunc(d.Expected.Get(), func(dir Directory) bool { return d.here(dir) == one.Directory }):
			err = errors.Join(err, d.undelete(one.Directory))
		case one.Until.IsZero():
		case !one.Until.After(now.Time):
			err = errors.Join(err, d.expire(one, "it has waited a day"))
		case d.short(root):
			err = errors.Join(err, d.expire(one, "its disk is short of room"))
		}
	}
	if err = errors.Join(adoptErr, err); err != nil {
		return finding.New(finding.VolumeStuck, "a deleted volume in %s cannot be erased or brought back", root).With("cause", "%.600v", err)
	}
	return nil
}

func (d *Disk) expire(one Deleted, why string) (err error) {
	d.mu.Lock()
	if dir := one.Directory; exists(dir.waitingPath()) {
		err = d.condemn(dir, dir.waitingPath(), one.Claim, why)
	}
	d.mu.Unlock()
	return cmp.Or(err, eraseCondemned(one.Directory.Root))
}

func eraseCondemned(root string) (err error) {
	entries, _ := os.ReadDir(root)
	for _, entry := range entries {
		if volume, condemned := strings.CutPrefix(entry.Name(), erasingPrefix); condemned && volumePattern.MatchString(volume) {
			err = errors.Join(err, eraseTree(filepath.Join(root, entry.Name())))
		}
	}
	return err
}

func eraseTree(path string) error {
	// This takes a link and not its target, and fails on a mount point before anything in it is touched.
	err := os.Remove(path)
	if errors.Is(err, syscall.ENOTEMPTY) || errors.Is(err, syscall.EEXIST) {
		var mounts []string
		if mounts, err = host.RemoveTree(path); len(mounts) > 0 {
			return stillMounted(mounts[0])
		} else if err == nil {
			err = os.Remove(path)
		}
	}
	if errors.Is(err, syscall.EBUSY) {
		return stillMounted(path)
	}
	return err
}
