package vault

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"muster/internal/backup"
	"muster/internal/finding"
	"muster/internal/pattern"
	"muster/internal/state"
)

// Subfolder is where vaults lie in a folder of backups, and in a bucket's.
const Subfolder = "volumes"

// LargestFile bounds each file of a vault, and a listing. A snapshot of 2 TB fits.
const LargestFile = 48 << 20

// Store keeps the files of vaults. It cannot read what is in them.
type Store interface {
	// List takes a vault's folder of packs or of snapshots, or "" for the vaults.
	List(ctx context.Context, folder string) ([]File, error)
	// Read returns less than length if the file ends first. A length of zero means all.
	Read(ctx context.Context, name string, offset, length int64) ([]byte, error)
	// Write returns once the file would survive a power cut.
	Write(ctx context.Context, name string, data []byte) error
	Remove(ctx context.Context, name string) error
}

// File is a name in a folder.
type File = backup.Object

const vaultShape = `pvc-[0-9a-f-]{36}-[0-9a-f]{16}`

var (
	vaultName  = pattern.Lazy(`^` + vaultShape + `$`)
	folderName = pattern.Lazy(`^(` + vaultShape + `/(packs|snapshots))?$`)
	fileName   = pattern.Lazy(`^` + vaultShape + `/(label\.json|packs/[0-9a-f]{16}|snapshots/\d{8}T\d{6}\.\d{3}Z)$`)
)

func checkName(name string, isFolder bool) error {
	if isFolder && !folderName().MatchString(name) || !isFolder && !fileName().MatchString(name) {
		return finding.New(finding.NotAllowed, "%.120q is no part of a volume's backup", name)
	}
	return nil
}

func isListed(folder, name string) bool {
	return folder == "" && vaultName().MatchString(name) || fileName().MatchString(folder+"/"+name)
}

// Dir is a Store on this machine.
type Dir string

// List implements Store.
func (d Dir) List(_ context.Context, folder string) (files []File, _ error) {
	if err := checkName(folder, true); err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(filepath.Join(string(d), folder))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && isListed(folder, entry.Name()) {
			files = append(files, File{Name: entry.Name(), Size: info.Size()})
		}
	}
	return files, err
}

func missing(name string) error { return finding.New(finding.NotFound, "there is no file %s", name) }

// Read implements Store.
func (d Dir) Read(_ context.Context, name string, offset, length int64) ([]byte, error) {
	if err := checkName(name, false); err != nil {
		return nil, err
	}
	file, err := os.Open(filepath.Join(string(d), name))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, missing(name)
	} else if err != nil {
		return nil, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	if length <= 0 {
		length = LargestFile
	}
	data := make([]byte, max(0, min(length, info.Size()-max(offset, 0), LargestFile)))
	n, err := file.ReadAt(data, offset)
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return data[:n], err
}

// Write implements Store. It never replaces a file, and leaves the disk its reserve.
func (d Dir) Write(_ context.Context, name string, data []byte) error {
	path := filepath.Join(string(d), name)
	if err := checkName(name, false); err != nil || state.Exists(path) {
		return err
	}
	if Room(string(d)) < int64(len(data)) {
		return finding.New(finding.DiskFull, "%s has no room for more backups of volumes, which leave a tenth of a disk free", d).
			WithFix("free some room there, add a machine or S3, or keep fewer backups")
	}
	folder := filepath.Dir(path)
	isNew := !state.Exists(folder)
	err := state.WriteFile(path, data)
	for ; err == nil && isNew && strings.HasPrefix(folder, string(d)); folder = filepath.Dir(folder) {
		err = state.SyncDir(filepath.Dir(folder))
	}
	return err
}

// Remove implements Store. Folders go with the label.
func (d Dir) Remove(_ context.Context, name string) error {
	path := filepath.Join(string(d), name)
	if err := checkName(name, false); err != nil {
		return err
	}
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	switch folder := filepath.Dir(path); {
	case filepath.Base(path) == LabelFile:
		_, _, _ = unix.Rmdir(filepath.Join(folder, packsFolder)), unix.Rmdir(filepath.Join(folder, snapshotsFolder)), unix.Rmdir(folder)
	case filepath.Base(folder) == snapshotsFolder:
		// It must not come back after its packs have gone.
		_ = state.SyncDir(folder)
	}
	return nil
}

// Sweep deletes what a writer that was killed has left.
func (d Dir) Sweep() {
	vaults, _ := d.List(context.Background(), "")
	for _, v := range vaults {
		for _, folder := range []string{packsFolder, snapshotsFolder} {
			entries, _ := os.ReadDir(filepath.Join(string(d), v.Name, folder))
			for _, entry := range entries {
				if info, err := entry.Info(); strings.HasPrefix(entry.Name(), ".") && err == nil && time.Since(info.ModTime()) > time.Hour {
					_ = os.Remove(filepath.Join(string(d), v.Name, folder, entry.Name()))
				}
			}
		}
	}
}

// Room is how much may be written in the folder, or where it would be made.
func Room(folder string) int64 {
	var disk unix.Statfs_t
	for unix.Statfs(folder, &disk) != nil && folder != filepath.Dir(folder) {
		folder = filepath.Dir(folder)
	}
	return roomOf(int64(disk.Bavail)*int64(disk.Frsize), int64(disk.Blocks)*int64(disk.Frsize)) //nolint:unconvert // This has 32 bits on ARMv7.
}

// roomOf keeps back more than the level at which deleted volumes are erased early, and pods evicted.
func roomOf(free, total int64) int64 {
	return max(0, free-min(max(total/10, 2<<30), 20<<30, total/3))
}

// Bucket is a Store in S3.
type Bucket struct{ *backup.S3 }

// List implements Store.
func (b Bucket) List(ctx context.Context, folder string) (files []File, _ error) {
	all, err := b.Objects(ctx, filepath.Join(Subfolder, folder))
	for _, file := range all {
		if isListed(folder, file.Name) {
			files = append(files, file)
		}
	}
	return files, err
}

// Read implements Store.
func (b Bucket) Read(ctx context.Context, name string, offset, length int64) ([]byte, error) {
	if length <= 0 || length > LargestFile {
		length = LargestFile
	}
	return b.ReadRange(ctx, Subfolder+"/"+name, offset, length)
}

// Write implements Store.
func (b Bucket) Write(ctx context.Context, name string, data []byte) error {
	return b.Put(ctx, Subfolder+"/"+name, data)
}

// Remove implements Store.
func (b Bucket) Remove(ctx context.Context, name string) error {
	return b.S3.Remove(ctx, Subfolder+"/"+name)
}
