package payload

import (
	"archive/zip"
	"crypto/sha256"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/google/renameio/v2"
	"github.com/klauspost/compress/zstd"
)

// Compress writes part, an archive of the one program. Parts are what the build
// caches: one that already holds this program only gets a new date.
func Compress(program, part string) error {
	data, err := os.ReadFile(program)
	if err != nil {
		return err
	}
	header := &zip.FileHeader{
		Name:    filepath.Base(program),
		Comment: fmt.Sprintf("%x", sha256.Sum256(data)),
		Method:  zstd.ZipMethodWinZip,
	}
	if old, err := openArchive(part); err == nil {
		defer old.close()
		if file, err := old.program(header.Name); err == nil && file.Comment == header.Comment {
			return os.Chtimes(part, time.Time{}, time.Now())
		}
	}
	return replace(part, 0o644, func(out io.Writer) error {
		writer := zip.NewWriter(out)
		writer.RegisterCompressor(header.Method,
			zstd.ZipCompressor(zstd.WithEncoderLevel(zstd.SpeedBetterCompression), zstd.WithWindowSize(windowSize)))
		entry, err := writer.CreateHeader(header)
		if err != nil {
			return err
		}
		if _, err := entry.Write(data); err != nil {
			return err
		}
		return writer.Close()
	})
}

// Append writes output: the executable, followed by one archive of all the parts.
func Append(output, executable string, parts []string) error {
	code, err := os.ReadFile(executable)
	if err != nil {
		return err
	}
	return replace(output, 0o755, func(out io.Writer) error {
		if _, err := out.Write(code); err != nil {
			return err
		}
		writer := zip.NewWriter(out)
		writer.SetOffset(int64(len(code)))
		for _, part := range parts {
			if err := copyPart(writer, part); err != nil {
				return fmt.Errorf("%s: %w", part, err)
			}
		}
		return writer.Close()
	})
}

func copyPart(writer *zip.Writer, part string) error {
	packed, err := openArchive(part)
	if err != nil {
		return err
	}
	defer packed.close()
	for _, file := range packed.File {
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
