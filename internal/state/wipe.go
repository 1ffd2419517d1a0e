package state

import (
	"os"
	"slices"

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

// HoldsKeys reports whether the cluster's keys, or a copy that was set aside, are still here.
func (p Paths) HoldsKeys() bool {
	return slices.ContainsFunc([]string{p.PKI(), p.InData(setAsideDir)}, func(dir string) bool { return Exists(dir) && !IsEmpty(dir) })
}

// IsEmpty reports whether dir is a folder with nothing in it but what marks it. One that cannot be read is not.
func IsEmpty(dir string) bool {
	entries, err := os.ReadDir(dir)
	return err == nil && !slices.ContainsFunc(entries, func(entry os.DirEntry) bool { return entry.Name() != FolderStamp && entry.Name() != "lost+found" })
}

// Unstamp is the last step of a wipe. The stamp stays while there is something left that a later wipe may be asked to delete.
func (p Paths) Unstamp() {
	if !slices.ContainsFunc(slices.Concat(p.Owned(), p.UsersFolders()), func(path string) bool { return Exists(path) && !IsEmpty(path) }) {
		_ = os.Remove(p.FormatFile())
	}
}
