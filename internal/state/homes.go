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

// CheckState returns data-missing if this machine has been a member, and the data directory shows nothing of that.
func (p Paths) CheckState() error {
	home, recorded := p.StateHome()
	if !recorded || slices.ContainsFunc([]string{p.Membership(), p.Key(), p.Etcd()}, Exists) || p.Staged() {
		return nil
	}
	reset := finding.Command("muster", "reset")
	if home.Path == p.Data {
		return home.missing().WithFix("%s, and Muster goes on by itself; if it is gone for good, run %s", home.remedy(), reset)
	}
	return finding.New(finding.DataMissing, "this machine's state was in %s, and %s holds none", home.Path, p.Data).
		WithFix("correct data-dir, or move the folder there; to start afresh, run %s", finding.Command("muster", "reset", "--data-dir", home.Path))
}

// CheckFolder returns data-missing if this machine has kept backups or volumes in dir, and its stamp is gone. It changes nothing.
func (p Paths) CheckFolder(dir string) error {
	stamp := filepath.Join(dir, FolderStamp)
	for _, home := range p.LoadHomes() {
		if home.Path == dir && home.Holds != HoldsState && (!Exists(stamp) || home.showsWhatItsMountHid()) {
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
	if strings.HasPrefix(RealPath(dir), RealPath(p.Data)+"/") && home.Mount == MountOf(p.Data) {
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

func (h Home) missing() *finding.Finding {
	verb := map[bool]string{true: "is", false: "are"}[h.Holds == HoldsState]
	f := finding.New(finding.DataMissing, "this machine's %s in %s %s not there", h.Holds, h.Path, verb)
	if now := MountOf(h.Path); now != h.Mount {
		return f.With("mount", "%s, which is not mounted", h.Mount)
	}
	return f.With("mount", "%s", h.Mount)
}

func (h Home) remedy() string {
	if MountOf(h.Path) != h.Mount {
		return "mount " + h.Mount
	}
	return "put the folder or its disk back"
}

// RealPath resolves the links in as much of path as exists.
func RealPath(path string) string {
	resolved, err := filepath.EvalSymlinks(path)
	if err == nil {
		return resolved
	}
	if parent := filepath.Dir(path); parent != path && (errors.Is(err, fs.ErrNotExist) || !Exists(path)) {
		return filepath.Join(RealPath(parent), filepath.Base(path))
	}
	return path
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
