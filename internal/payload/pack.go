package payload

import (
	"archive/zip"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/google/renameio/v2"
	"github.com/klauspost/compress/zstd"

	"muster/internal/version"
)

// Packing says how a program is compressed.
type Packing struct {
	// Level is that of the zstd command, whose highest are beyond any encoder written in Go.
	Level int
	// Base is the file of a program that links much the same libraries, or empty. Only the
	// difference from it is stored, so it must be packed too, and is unpacked first.
	Base string
}

// Compress writes part, an archive of the one program. Parts are what the build
// caches: one that already holds this program only gets a new date.
func Compress(program, part string, how Packing) error {
	data, err := os.ReadFile(program)
	if err != nil {
		return err
	}
	holds := label{digest: digest(data)}
	args := []string{fmt.Sprint("-", how.Level), "--single-thread", "--stdout"}
	if how.Base != "" {
		base, err := os.ReadFile(how.Base)
		if err != nil {
			return err
		}
		holds.base, holds.baseDigest = filepath.Base(how.Base), digest(base)
		args = append(args, "--patch-from", how.Base)
	}
	header := &zip.FileHeader{
		Name: filepath.Base(program), Comment: holds.String(), Method: zstd.ZipMethodWinZip,
		CRC32: crc32.ChecksumIEEE(data), UncompressedSize64: uint64(len(data)),
	}
	if old, err := openArchive(part); err == nil {
		defer old.close()
		if file, err := old.program(header.Name); err == nil && file.Comment == header.Comment {
			return os.Chtimes(part, time.Time{}, time.Now())
		}
	}
	compressed, err := exec.Command("zstd", append(args, "--", program)...).Output()
	if failed, ok := errors.AsType[*exec.ExitError](err); ok {
		return fmt.Errorf("zstd: %w: %s", err, failed.Stderr)
	} else if err != nil {
		return fmt.Errorf("%w; make deps installs it", err)
	}
	header.CompressedSize64 = uint64(len(compressed))
	return replace(part, 0o644, func(out io.Writer) error {
		writer := zip.NewWriter(out)
		entry, err := writer.CreateRaw(header)
		if err != nil {
			return err
		}
		if _, err := entry.Write(compressed); err != nil {
			return err
		}
		return writer.Close()
	})
}

func digest(program []byte) string { return fmt.Sprintf("%x", sha256.Sum256(program)) }

// Append writes output: the executable, followed by one archive of all the parts.
func Append(output, executable string, parts []string, release version.Release) error {
	code, err := os.ReadFile(executable)
	if err != nil {
		return err
	}
	return replace(output, 0o755, func(file io.Writer) error {
		hash, length := sha256.New(), new(meter)
		out := io.MultiWriter(file, hash, length)
		if _, err := out.Write(code); err != nil {
			return err
		}
		writer := zip.NewWriter(out)
		writer.SetOffset(int64(len(code)))
		labels := map[string]label{}
		for _, part := range parts {
			if err := copyPart(writer, part, labels); err != nil {
				return fmt.Errorf("%s: %w", part, err)
			}
		}
		for name, holds := range labels {
			if holds.base != "" && labels[holds.base].digest != holds.baseDigest {
				return fmt.Errorf("%s is stored as a difference from a build of %s that is not among the parts", name, holds.base)
			}
		}
		if err := writer.Flush(); err != nil {
			return err
		}
		stamp, _ := json.Marshal(Stamp{stampFormat, release, hex.EncodeToString(hash.Sum(nil)), int64(*length)})
		return errors.Join(writer.SetComment(string(stamp)), writer.Close())
	})
}

func copyPart(writer *zip.Writer, part string, labels map[string]label) error {
	packed, err := openArchive(part)
	if err != nil {
		return err
	}
	defer packed.close()
	for _, file := range packed.File {
		labels[file.Name] = labelOf(file)
		if err := writer.Copy(file); err != nil {
			return err
		}
	}
	return nil
}

// replace goes through a rename, as the old file may be running.
func replace(path string, mode fs.FileMode, write func(io.Writer) error) error {
	pending, err := renameio.NewPendingFile(path, renameio.WithTempDir(filepath.Dir(path)), renameio.WithStaticPermissions(mode))
	if err != nil {
		return err
	}
	defer func() { _ = pending.Cleanup() }()
	if err := write(pending); err != nil {
		return err
	}
	return pending.CloseAtomicallyReplace()
}
