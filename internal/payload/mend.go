package payload

import (
	"archive/zip"
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"io"
	"os"
	"path/filepath"

	"muster/internal/state"
)

// Mend unpacks again those programs under root that are damaged, and returns their names. Unless it is
// thorough it reads only their start and their time, which show one that is empty, cut short, zeroed or written to.
func Mend(root string, thorough bool) ([]string, error) {
	u, err := ownUnpacker()
	if err != nil {
		return nil, err
	}
	return u.mend(root, thorough)
}

func (u *unpacker) mend(root string, thorough bool) (damaged []string, err error) {
	packed, err := openArchive(u.source)
	if err != nil {
		return nil, err
	}
	defer packed.close()
	for _, file := range packed.File {
		if s := (slot{filepath.Join(root, packed.version()), file.Name}); u.vouchesFor(s) && !s.holds(file, thorough) {
			damaged = append(damaged, file.Name)
		}
	}
	if len(damaged) > 0 {
		u.thorough = true
		_, err = u.unpack(root, damaged)
	}
	return damaged, err
}

// vouchesFor is false for a program that a power cut may have torn before its sync. That is no damage: its next user unpacks it anew.
func (u *unpacker) vouchesFor(s slot) bool {
	writtenIn, err := os.ReadFile(s.mark("boot"))
	return err == nil && (bytes.Equal(writtenIn, u.boot) || state.Exists(s.mark("synced")))
}

func (s slot) holds(file *zip.File, thorough bool) bool {
	program, err := os.Open(s.program())
	if err != nil {
		return false
	}
	defer program.Close()
	info, err := program.Stat()
	if err != nil || uint64(info.Size()) != file.UncompressedSize64 {
		return false
	}
	if mark, err := os.Stat(s.mark("boot")); err == nil && info.ModTime().After(mark.ModTime()) {
		return false
	}
	if thorough {
		hash := sha256.New()
		_, err = io.Copy(hash, program)
		return err == nil && hex.EncodeToString(hash.Sum(nil)) == labelOf(file).digest
	}
	var first [1]byte
	_, err = program.Read(first[:])
	return err == nil && first[0] != 0
}
