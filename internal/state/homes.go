package state

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/moby/sys/mountinfo"

	"muster/internal/finding"
)

// Holding is what a machine keeps in a folder.
type Holding string

// The holdings.
const (
	HoldsState   Holding = "state"
	HoldsBackups Holding = "backups"
	HoldsVolumes Holding = "volumes"
)

// FolderStamp is the file that marks a folder of backups or volumes as Muster's. It may be empty.
const FolderStamp = ".muster"

const homesFormat = 1

// Home is a folder in which this machine has data. The list of them lies outside all of
// them, since an empty mount point looks just like a folder that was never used.
type Home struct {
	Path  string  `json:"path"`
	Holds Holding `json:"holds"`
	// Mount is the mount point that the folder was last seen under.
	Mount string `json:"mount"`
}

type homesFile struct {
	Format int    `json:"format"`
	Homes  []Home `json:"homes"`
}

// editingHomes keeps this process's loops from undoing one another's entries.
var editingHomes sync.Mutex

// LoadHomes returns none if the list is missing or damaged: the next start writes it again.
func (p Paths) LoadHomes() []Home {
	var file homesFile
	if data, err := os.ReadFile(p.Homes); err != nil || json.Unmarshal(data, &file) != nil {
		return nil
	}
	return slices.DeleteFunc(file.Homes, func(home Home) bool { return !filepath.IsAbs(home.Path) })
}

// StateHome is the data directory in which this machine last had a membership.
func (p Paths) StateHome() (Home, bool) {
	homes := p.LoadHomes()
	if i := slices.IndexFunc(homes, func(home Home) bool { return home.Holds == HoldsState }); i >= 0 {
		return homes[i], true
	}
	return Home{}, false
}

// editHomes takes out the entries that match, and adds others.
func (p Paths) editHomes(drop func(Home) bool, add ...Home) error {
	if p.Homes == "" {
		return nil
	}
	editingHomes.Lock()
	defer editingHomes.Unlock()
	before := p.LoadHomes()
	homes := append(slices.DeleteFunc(slices.Clone(before), drop), add...)
	slices.SortFunc(homes, func(a, b Home) int { return strings.Compare(a.Path, b.Path) })
	switch {
	case len(homes) == 0 && Exists(p.Homes):
		return os.Remove(p.Homes)
	case slices.Equal(homes, before):
		return nil
	}
	data, err := json.MarshalIndent(homesFile{homesFormat, homes}, "", "  ")
	if err == nil {
		// The kubeconfig beside it may be for others to read, and so is this: commands find the data directory by it.
		err = os.MkdirAll(filepath.Dir(p.Homes), 0o755)
	}
	if err != nil {
		return ExplainWrite(p.Homes, err)
	}
	return WriteFileMode(p.Homes, append(data, '\n'), 0o644)
}

// RecordState notes that this machine is a member, and that the data directory says so.
func (p Paths) RecordState() error {
	return p.editHomes(func(home Home) bool { return home.Holds == HoldsState }, Home{p.Data, HoldsState, MountOf(p.Data)})
}

// ForgetHomes is for a machine that has been reset.
func (p Paths) ForgetHomes() error { return p.editHomes(func(Home) bool { return true }) }

// HasJoined reports whether this machine is a member, be its state at hand or not.
func (p Paths) HasJoined() bool {
	_, recorded := p.StateHome()
	return recorded || Exists(p.Membership())
}

// CheckState returns data-missing if this machine has been a member, and the data directory is not the one that shows it.
func (p Paths) CheckState() error {
	home, recorded := p.StateHome()
	present := slices.ContainsFunc([]string{p.Membership(), p.Key(), p.Etcd()}, Exists) || p.Staged()
	switch {
	case !recorded:
		return nil
	case present && home.Path == p.Data && home.unmounted():
		// What was copied to a new disk often still lies under its mount point, and would roll the node back.
		return finding.New(finding.DataMissing, "this machine's state was on a disk that is not mounted, and %s holds another copy", p.Data).With("mount", "%s", home.Mount).
			WithFix("mount %s, and Muster goes on by itself; if this copy is the one to use, run %s", home.Mount, finding.Command("rm", p.Homes))
	case present:
		return nil
	case isClosed(p.Membership()):
		return finding.MayNotRead(p.Data)
	case home.Path == p.Data:
		return home.missing().WithFix("%s, and Muster goes on by itself; if it was moved, start Muster with the new --data-dir; if it is gone for good, run %s", home.remedy(), finding.Command("muster", "reset"))
	}
	return finding.New(finding.DataMissing, "this machine's state was in %s, and %s holds none", home.Path, p.Data).
		WithFix("correct data-dir, or move the folder there; to start afresh, run %s", finding.Command("muster", "reset", "--data-dir", home.Path))
}

// isClosed reports whether this user may not even look for the file, which is then not known to be missing.
func isClosed(path string) bool {
	_, err := os.Lstat(path)
	return errors.Is(err, fs.ErrPermission)
}

// unmounted reports whether the folder still lies under its mount point, and nothing is mounted there.
func (h Home) unmounted() bool {
	return h.Mount != "/" && strings.HasPrefix(RealPath(h.Path)+"/", h.Mount+"/") && MountOf(h.Mount) != h.Mount
}

// CheckFolder returns data-missing if this machine has kept backups or volumes in dir, and its stamp is gone. It changes nothing.
func (p Paths) CheckFolder(dir string) error {
	stamp := filepath.Join(dir, FolderStamp)
	for _, home := range p.LoadHomes() {
		if home.Path == dir && home.Holds != HoldsState && (!Exists(stamp) || home.showsWhatItsMountHid()) {
			if isClosed(stamp) {
				return finding.MayNotRead(dir)
			}
			return home.missing().WithFix("%s, and Muster goes on by itself; if they are gone for good, run %s",
				home.remedy(), finding.Command("install", "-D", "-m", "600", "/dev/null", stamp))
		}
	}
	return nil
}

// stampUnder is the stamp's text: the format, and the mount point that the folder was last used under.
func stampUnder(mount string) string { return "1\n" + mount + "\n" }

func stampSays(dir, text string) bool {
	found, _ := os.ReadFile(filepath.Join(dir, FolderStamp))
	return string(found) == text
}

// showsWhatItsMountHid tells the folder that the data has moved out of, and a disk was then mounted over, from a copy of that disk.
func (h Home) showsWhatItsMountHid() bool {
	now := MountOf(h.Path)
	return now != h.Mount && MountOf(h.Mount) != h.Mount && stampSays(h.Path, stampUnder(now))
}

// Occupy is CheckFolder for a caller who is about to write in dir. It makes, stamps and records the folder.
func (p Paths) Occupy(dir string, holds Holding) error {
	if err := p.CheckFolder(dir); err != nil {
		return err
	}
	stamp, home := filepath.Join(dir, FolderStamp), Home{dir, holds, MountOf(dir)}
	if !Exists(stamp) {
		if err := WriteFile(stamp, []byte("1\n")); err != nil {
			return err
		}
	}
	same := func(other Home) bool { return other.Path == dir && other.Holds != HoldsState }
	var err error
	if p.Encloses(dir) {
		// It comes and goes with the data directory, so if it alone is gone, someone has deleted it.
		err = p.editHomes(same)
	} else {
		err = p.editHomes(same, home)
	}
	if finding.Is(err, finding.HostUnsupported) {
		// A read-only /etc must not stop backups and volumes. The node reports it once, for its state.
		return nil
	}
	if text := stampUnder(home.Mount); err == nil && !stampSays(dir, text) {
		// This comes after the record, which it must never be ahead of.
		return WriteFile(stamp, []byte(text))
	}
	return err
}

// Encloses reports whether dir is in the data directory, and neither a link that leads out of it nor a disk of its own.
func (p Paths) Encloses(dir string) bool {
	return strings.HasPrefix(RealPath(dir), RealPath(p.Data)+"/") && MountOf(dir) == MountOf(p.Data)
}

func (h Home) missing() *finding.Finding {
	verb := map[bool]string{true: "is", false: "are"}[h.Holds == HoldsState]
	f := finding.New(finding.DataMissing, "this machine's %s in %s %s not there", h.Holds, h.Path, verb)
	if h.unmounted() {
		return f.With("mount", "%s, which is not mounted", h.Mount)
	}
	return f.With("mount", "%s", h.Mount)
}

func (h Home) remedy() string {
	if h.unmounted() {
		return "mount " + h.Mount
	}
	return "put the folder or its disk back"
}

// RealPath resolves the links in as much of path as exists, and follows one that leads to a disk which is not there.
func RealPath(path string) string {
	const mostLinks = 40
	return realPath(path, mostLinks)
}

func realPath(path string, links int) string {
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		return resolved
	}
	if path == filepath.Dir(path) || links == 0 {
		return path
	}
	parent := realPath(filepath.Dir(path), links)
	path = filepath.Join(parent, filepath.Base(path))
	target, err := os.Readlink(path)
	if err != nil {
		return path
	}
	if !filepath.IsAbs(target) {
		target = filepath.Join(parent, target)
	}
	return realPath(target, links-1)
}

// MountOf returns the mount point that holds path, or path itself if the mount table cannot be read.
func MountOf(path string) string {
	path = RealPath(path)
	mounts, err := mountinfo.GetMounts(mountinfo.ParentsFilter(path))
	if err != nil {
		return path
	}
	longest := "/"
	for _, m := range mounts {
		if strings.HasPrefix(path+"/", m.Mountpoint+"/") && len(m.Mountpoint) > len(longest) {
			longest = m.Mountpoint
		}
	}
	return longest
}
