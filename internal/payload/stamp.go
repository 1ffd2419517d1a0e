package payload

import (
	"crypto/sha256"
	"debug/elf"
	"encoding/hex"
	"encoding/json"
	"io"
	"os"

	"muster/internal/finding"
	"muster/internal/version"
)

const stampFormat = 1

// Stamp is the archive's comment. It says what a Muster's file holds, without running it.
type Stamp struct {
	Format int `json:"format"`
	version.Release
	// Digest is the SHA-256 of the file's first Length bytes, which are all but the archive's index. It tells one build from another.
	Digest string `json:"digest"`
	Length int64  `json:"length"`
}

// StampOf is zero for a file that has none, or cannot be read.
func StampOf(path string) (stamp Stamp) {
	if packed, err := openArchive(path); err == nil {
		defer packed.close()
		_ = json.Unmarshal([]byte(packed.Comment), &stamp)
	}
	return stamp
}

// OwnStamp is that of the running program.
func OwnStamp() Stamp { return StampOf(ownFile) }

var architectures = map[elf.Machine]string{elf.EM_X86_64: "amd64", elf.EM_AARCH64: "arm64", elf.EM_ARM: "arm"}

// Verify reads all of a Muster's file, and returns its stamp and architecture. A finding calls the file by name.
func Verify(path, name string) (stamp Stamp, arch string, _ error) {
	unfit := func(what string) *finding.Finding {
		return finding.New(finding.ConfigInvalid, "%s %s", name, what).WithFix("copy it again, whole and unstripped, from a release")
	}
	file, err := os.Open(path)
	if err != nil {
		return stamp, "", err
	}
	defer file.Close()
	program, err := elf.NewFile(file)
	if err != nil {
		return stamp, "", unfit("is cut short, or is neither a Muster nor a package or tarball of one")
	}
	packed, err := openArchive(path)
	if err != nil {
		return stamp, "", unfit("is cut short, or is not a Muster: no programs are packed into it")
	}
	packed.close()
	if stamp, arch = StampOf(path), architectures[program.Machine]; stamp.Format != stampFormat || arch == "" {
		return stamp, "", unfit("is a Muster that this one cannot hand out").WithFix("run its own install on each machine, or use apply")
	}
	hash := sha256.New()
	if _, err := io.Copy(hash, io.NewSectionReader(file, 0, stamp.Length)); err != nil {
		return stamp, "", err
	}
	if hex.EncodeToString(hash.Sum(nil)) != stamp.Digest {
		return stamp, "", unfit("is damaged: it does not match the checksum that it carries")
	}
	return stamp, arch, nil
}

// meter counts what is written to it.
type meter int64

func (m *meter) Write(data []byte) (int, error) {
	*m += meter(len(data))
	return len(data), nil
}
