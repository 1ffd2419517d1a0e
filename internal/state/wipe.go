package state

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"muster/internal/finding"
)

// CheckWipe refuses a data directory in which nothing may be deleted, or that is not the one that this machine uses.
func (p Paths) CheckWipe() error {
	if err := p.CheckFormat(); finding.Is(err, finding.VersionSkew, finding.ConfigInvalid) {
		return err
	}
	if err := p.CheckOwnership(); err != nil {
		return err
	}
	if home, recorded := p.StateHome(); recorded && RealPath(home.Path) != RealPath(p.Data) && (Paths{Data: home.Path}).Stamped() && !p.Stamped() {
		return finding.New(finding.ConfigInvalid, "this machine's state is in %s, and %s holds none, so nothing was touched", home.Path, p.Data).WithFix("correct --data-dir")
	}
	return nil
}

// UsersFolders lists the entries of the data directory that hold what people put there, or could not make again.
func (p Paths) UsersFolders() []string {
	return []string{p.Images(), p.StaticPods(), p.Manifests(), p.Volumes(), p.Backups(), p.RecoveryKeys()}
}

// Doomed lists what a wipe deletes, in order. Without purge it spares the users' folders, and data of etcd's
// that was set aside, which may be newer than any backup. Even purge spares a folder that was here before Muster.
func (p Paths) Doomed(purge bool) []string {
	doomed := p.Owned()
	if saved := p.setAsideData(); !purge && len(saved) > 0 {
		at := slices.Index(doomed, p.SetAsideFolder())
		doomed = slices.Replace(doomed, at, at+1, slices.DeleteFunc(p.setAside(), func(aside string) bool { return slices.Contains(saved, aside) })...)
	}
	for _, path := range p.purgeable() {
		if _, err := os.Readlink(path); err != nil && (purge || IsEmpty(path)) {
			doomed = append(doomed, path)
		}
	}
	return doomed
}

func (p Paths) purgeable() []string {
	found, _ := os.ReadFile(p.FoundFile())
	return slices.DeleteFunc(p.UsersFolders(), func(path string) bool { return slices.Contains(strings.Fields(string(found)), filepath.Base(path)) })
}

func (p Paths) setAside() (folders []string) {
	entries, _ := os.ReadDir(p.SetAsideFolder())
	for _, entry := range entries {
		folders = append(folders, p.InData(setAsideDir, entry.Name()))
	}
	return folders
}

func (p Paths) setAsideData() []string {
	return slices.DeleteFunc(p.setAside(), func(aside string) bool { return !Exists(Paths{Data: aside}.Etcd()) })
}

// HoldsKeys reports whether the keys of that cluster, or a copy that was set aside, may still be here. The empty ID stands for any cluster.
func (p Paths) HoldsKeys(clusterID string) bool {
	return slices.ContainsFunc(append(p.setAside(), p.Data), func(dir string) bool {
		there := Paths{Data: dir}
		return Exists(there.PKI()) && !IsEmpty(there.PKI()) && (clusterID == "" || there.AuthoritysCluster() == clusterID || !there.holdsAuthority())
	})
}

// IsEmpty reports whether dir is a folder with nothing in it but what marks it. One that cannot be read is not.
func IsEmpty(dir string) bool {
	entries, err := os.ReadDir(dir)
	return err == nil && !slices.ContainsFunc(entries, func(entry os.DirEntry) bool { return entry.Name() != FolderStamp && entry.Name() != "lost+found" })
}

// Unstamp is the last step of a wipe. The stamp stays while there is something left that a later wipe may be asked to delete.
func (p Paths) Unstamp() {
	if !slices.ContainsFunc(slices.Concat(p.Owned(), p.purgeable()), func(path string) bool { return Exists(path) && !IsEmpty(path) }) {
		_ = os.Remove(p.FormatFile())
		_ = os.Remove(p.FoundFile())
	}
}
