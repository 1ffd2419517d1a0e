package payload

import (
	"archive/zip"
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
		if s := (slot{filepath.Join(root, packed.version()), file.Name}); state.Exists(s.mark("boot")) && !s.holds(file, thorough) {
			damaged = append(damaged, file.Name)
		}
	}
	if len(damaged) > 0 {
		u.thorough = true
		_, err = u.unpack(root, damaged)
	}
	return damaged, err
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
