package state

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"muster/internal/pki"
)

// A new identity is several files that must take effect together. They are
// written into a folder whose name records how far the change has come, so that
// after a crash it either never began or is finished by the next start.
const (
	stageWriting = "identity.writing"
	stageReady   = "identity.ready"
	stageMoving  = "identity.moving"
	stageDropped = "identity.dropped"
	setAsideDir  = "set-aside"
)

// identityFiles are the ones that tie the data directory to a cluster.
func (p Paths) identityFiles() []string {
	return []string{p.spares().Data, p.Membership(), p.Key(), p.Peers(), p.PKI(), p.Certs(), p.Etcd()}
}

// Owned lists the entries of the data directory that Muster itself makes, in an
// order in which they can safely be deleted.
func (p Paths) Owned() []string {
	owned := []string{p.InData(stageWriting), p.InData(stageReady), p.InData(stageMoving), p.InData(stageDropped), p.Scratch(), p.Departed()}
	owned = append(owned, p.identityFiles()...)
	return append(owned, p.InData(setAsideDir), p.InData("containerd"), p.InData("policy"), p.InData("helm"), p.Upgrade(), p.Programs(), p.Logs())
}

// Stage prepares an identity, with a founder's keys if there are any, for Adopt.
func (p Paths) Stage(identity Identity, keyring pki.Keyring) error {
	draft, err := p.NewDraft()
	if err != nil {
		return err
	}
	return p.StageDraft(draft, identity, keyring)
}

// NewDraft returns an empty data directory, in which to gather what an identity comes with. It has no effect until StageDraft.
func (p Paths) NewDraft() (Paths, error) {
	draft := Paths{Data: p.InData(stageWriting), Run: p.Run}
	if err := p.DropDraft(); err != nil {
		return draft, err
	}
	return draft, ExplainWrite(draft.Data, os.MkdirAll(draft.Data, 0o700))
}

// DropDraft deletes a draft that was not staged.
func (p Paths) DropDraft() error { return os.RemoveAll(p.InData(stageWriting)) }

// StageDraft is Stage, with all else that the draft holds.
func (p Paths) StageDraft(draft Paths, identity Identity, keyring pki.Keyring) error {
	if err := errors.Join(draft.SaveKeyring(keyring), WriteFile(draft.Key(), identity.Key.PEM()), WriteJSON(draft.Membership(), identity.Membership)); err != nil {
		return err
	}
	// An earlier stage goes in one step, so that a crash cannot leave half of it to be adopted.
	if Exists(p.InData(stageReady)) {
		if err := errors.Join(os.RemoveAll(p.InData(stageDropped)), move(p.InData(stageReady), p.InData(stageDropped))); err != nil {
			return err
		}
	}
	return errors.Join(move(draft.Data, p.InData(stageReady)), os.RemoveAll(p.InData(stageDropped)))
}

// StagedMembership returns nil unless an identity waits whose adoption has not begun.
func (p Paths) StagedMembership() *Membership {
	membership, _ := Paths{Data: p.InData(stageReady)}.LoadMembership()
	return membership
}

// SaveKeyring adds keys to the PKI folder. It is safe to repeat after a crash.
func (p Paths) SaveKeyring(keyring pki.Keyring) error {
	for name, data := range keyring.Files() {
		if err := WriteFile(filepath.Join(p.PKI(), name), data); err != nil {
			return err
		}
	}
	if !Exists(p.PKI()) {
		return nil
	}
	return SyncDir(p.PKI())
}

// DeleteKeys takes the keys with those IDs out of the PKI folder.
func (p Paths) DeleteKeys(signers, encryption []string) error {
	for _, name := range pki.FilesOf(signers, encryption) {
		path := filepath.Join(p.PKI(), name)
		if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		// A folder goes with its last file.
		_ = os.Remove(filepath.Dir(path))
	}
	return nil
}

// Staged reports whether Adopt has work to do.
func (p Paths) Staged() bool { return Exists(p.InData(stageReady)) || Exists(p.InData(stageMoving)) }

// Adopt makes a staged identity the node's own. The old one is set aside, never
// deleted. The caller holds the lock.
func (p Paths) Adopt(now time.Time) error {
	moving := p.InData(stageMoving)
	if Exists(p.InData(stageReady)) {
		if _, err := p.SetAside(now, p.identityFiles()...); err != nil {
			return err
		}
		if err := errors.Join(os.RemoveAll(moving), move(p.InData(stageReady), moving)); err != nil {
			return err
		}
	}
	entries, err := os.ReadDir(moving)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if err := move(filepath.Join(moving, entry.Name()), p.InData(entry.Name())); err != nil {
			return err
		}
	}
	return os.Remove(moving)
}

// SetAsideFolder holds what SetAside has moved.
func (p Paths) SetAsideFolder() string { return p.InData(setAsideDir) }

// SetAside moves those of the paths that exist into a dated folder, which it returns.
func (p Paths) SetAside(now time.Time, paths ...string) (string, error) {
	aside := p.InData(setAsideDir, now.UTC().Format("2006-01-02T150405.000Z"))
	for _, path := range paths {
		if !Exists(path) {
			continue
		}
		if err := os.MkdirAll(aside, 0o700); err != nil {
			return "", ExplainWrite(aside, err)
		}
		if err := move(path, filepath.Join(aside, filepath.Base(path))); err != nil {
			return "", err
		}
	}
	return aside, nil
}

// Exists reports whether anything is at path.
func Exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

func move(from, to string) error {
	if err := os.Rename(from, to); err != nil {
		return ExplainWrite(to, err)
	}
	return SyncDir(filepath.Dir(to))
}
