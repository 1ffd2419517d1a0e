package backup

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"muster/internal/datastore"
	"muster/internal/finding"
	"muster/internal/pki"
	"muster/internal/roster"
	"muster/internal/state"
)

// Verified is what a backup was found to hold.
type Verified struct {
	Manifest Manifest `json:"manifest"`
	Revision int64    `json:"revision"`
	Objects  int      `json:"objects"`
	Members  []string `json:"members"`
}

// Verify reads all of a backup, and opens its snapshot and its keys as a restore would. program is the packed datastore program.
func (p Places) Verify(ctx context.Context, source, keyFile, program string) (Verified, error) {
	// Beside the programs there is disk and not memory. With no name, the file goes however this process ends.
	scratch, err := os.CreateTemp(filepath.Dir(program), "verify-")
	if err != nil {
		return Verified{}, state.ExplainWrite(filepath.Dir(program), err)
	}
	defer scratch.Close()
	if err := os.Remove(scratch.Name()); err != nil {
		return Verified{}, err
	}
	path := fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), scratch.Fd())
	contents, err := p.Extract(ctx, source, keyFile, path)
	if finding.Is(err, finding.DiskFull) {
		err = finding.New(finding.DiskFull, "there is no room under %s to open the backup", filepath.Dir(program))
	}
	if err != nil {
		return Verified{}, err
	}
	data, err := ReadData(ctx, program, path, contents.Keys)
	if err != nil {
		return Verified{}, err
	}
	contents.Manifest.Arguments = nil
	verified := Verified{Manifest: contents.Manifest, Revision: data.Revision, Objects: data.Objects}
	for _, peer := range data.Members.Peers() {
		verified.Members = append(verified.Members, peer.Name)
	}
	return verified, nil
}

// Data is what a snapshot holds, with the keys that its roster calls for.
type Data struct {
	Members  *roster.State
	Revision int64
	Objects  int
	Keyring  pki.Keyring
}

// ReadData opens a snapshot, and picks from the key files what its roster calls for.
func ReadData(ctx context.Context, program, snapshotPath string, keyFiles map[string][]byte) (Data, error) {
	snapshot, err := datastore.ReadSnapshot(ctx, program, snapshotPath)
	data := Data{Revision: snapshot.Revision, Objects: snapshot.Objects}
	if err == nil {
		data.Members, err = roster.Decode(snapshot.Records)
	}
	if err != nil {
		return data, err
	}
	if data.Members.Cluster == nil {
		return data, finding.New(finding.BackupDamaged, "the data holds no roster")
	}
	if data.Keyring, err = pki.ParseKeyring(keyFiles, data.Members.Cluster.Keys.Needed()); err != nil {
		return data, finding.New(finding.BackupDamaged, "the keys that go with the data cannot be used").With("cause", "%v", err)
	}
	return data, nil
}
