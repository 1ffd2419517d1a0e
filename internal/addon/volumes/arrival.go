package volumes

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/dustin/go-humanize"
	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/util/uuid"

	"muster/internal/finding"
	"muster/internal/state"
)

// incomingPrefix marks a directory that a move or a restore is filling. One that none is filling is of no use, and is erased.
const incomingPrefix = ".incoming-"

// arrival is a copy on its way to a place.
type arrival struct {
	path  string
	place Directory
}

func newVolumeName() string { return "pvc-" + string(uuid.NewUUID()) }

// twin is a directory of the same claim under the name of a new volume, so that any number of a volume's copies can wait side by side.
func (d Directory) twin() Directory {
	return Directory{d.Root, newVolumeName() + strings.TrimPrefix(d.Name, d.volume())}
}

func (d *Disk) expectArrival(place Directory, bytes int64) (a arrival, err error) {
	if err := checkName(place.Name); err != nil {
		return a, err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if a.place = d.here(place); place.Root == "" || d.checkRoot(a.place.Root) != nil {
		a.place, err = d.placeFor(place.Name)
	} else {
		err = d.occupy(a.place.Root)
	}
	if err != nil {
		return a, err
	}
	var disk unix.Statfs_t
	if unix.Statfs(a.place.Root, &disk) == nil && int64(disk.Bavail)*int64(disk.Frsize) < bytes { //nolint:unconvert // This has 32 bits on ARMv7.
		return a, finding.New(finding.DiskFull, "%s has no room for the %s of %s", a.place.Root, humanize.Bytes(uint64(bytes)), a.place.claim()).WithFix("free some room there, or choose another node")
	}
	a.path = filepath.Join(a.place.Root, incomingPrefix+newVolumeName())
	if err := os.Mkdir(a.path, 0o700); err != nil {
		return a, state.ExplainWrite(a.path, err)
	}
	d.arriving.Store(a.path, true)
	return a, nil
}

func (d *Disk) endArrival(a arrival) {
	d.arriving.Delete(a.path)
	d.Condemned.Set(struct{}{})
}

// commit puts the copy in its place. A directory that is there changes places with it in one step, and waits as a deleted one does.
func (d *Disk) commit(a arrival, was origin) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if isGone(a.place) {
		return move(a.path, a.place.Path())
	}
	if err := checkNoMounts(a.place); err != nil {
		return err
	}
	aside := a.place.twin()
	err := d.shelve(a.path, aside, deletionRecord{Format: recordFormat, origin: was, Deleted: d.now()})
	if err == nil {
		err = unix.Renameat2(unix.AT_FDCWD, aside.waitingPath(), unix.AT_FDCWD, a.place.Path(), unix.RENAME_EXCHANGE)
	}
	// Some file systems, such as NFS, cannot exchange.
	if second := a.place.twin(); errors.Is(err, unix.EINVAL) {
		if err = d.shelve(a.place.Path(), second, deletionRecord{Format: recordFormat, origin: was, Deleted: d.now()}); err == nil {
			err, aside = move(aside.waitingPath(), a.place.Path()), second
		}
	}
	if err != nil {
		return err
	}
	d.logAside(aside)
	return errors.Join(state.SyncDir(a.place.Root), state.SyncDir(filepath.Dir(aside.waitingPath())))
}

func (d *Disk) shelve(from string, as Directory, record deletionRecord) error {
	if err := state.WriteJSON(as.recordPath(), record); err != nil {
		return err
	}
	return state.ExplainWrite(as.waitingPath(), move(from, as.waitingPath()))
}

func (d *Disk) logAside(aside Directory) {
	d.Log.Info(fmt.Sprintf("this node's former copy of the claim %s is set aside as the deleted volume %s", aside.claim(), aside.volume()))
}

type setAsideRequest struct {
	Directory
	origin
	// Keep is for a copy that may be newer than what has replaced it.
	Keep bool `json:"keep,omitempty"`
}

// setAside is for the directory of a volume that is now elsewhere.
func (d *Disk) setAside(request setAsideRequest) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	dir := d.here(request.Directory)
	if err := cmp.Or(checkName(dir.Name), d.checkMounted(dir.Root)); err != nil || isGone(dir) {
		return err
	}
	if err := cmp.Or(d.checkRoot(dir.Root), checkNoMounts(dir)); err != nil {
		return err
	}
	aside := dir.twin()
	err := d.shelve(dir.Path(), aside, deletionRecord{Format: recordFormat, origin: request.origin, Deleted: d.now(), Kept: request.Keep})
	if err == nil {
		d.logAside(aside)
	}
	return err
}

// dropAbandoned erases what a move or a restore that failed has left.
func (d *Disk) dropAbandoned(root string) (err error) {
	d.mu.Lock()
	entries, _ := os.ReadDir(root)
	d.mu.Unlock()
	for _, entry := range entries {
		path := filepath.Join(root, entry.Name())
		volume, incoming := strings.CutPrefix(entry.Name(), incomingPrefix)
		if _, filling := d.arriving.Load(path); incoming && volumePattern.MatchString(volume) && !filling && exists(path) {
			err = errors.Join(err, eraseTree(path))
		}
	}
	return err
}

// Claims returns those whose volumes have a directory on this machine.
func (d *Disk) Claims() (claims []string) {
	roots, _ := d.roots()
	for _, root := range roots {
		for _, name := range volumesIn(root) {
			claims = append(claims, Directory{root, name}.claim())
		}
	}
	return claims
}
