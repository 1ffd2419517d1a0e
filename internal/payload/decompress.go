package payload

import (
	"archive/zip"
	"errors"
	"io"
	"io/fs"
	"os"

	"github.com/klauspost/compress/zstd"
	"golang.org/x/sys/unix"
)

// These bound the memory that unpacking one program takes. A difference takes as much as its program is large.
const (
	wholeWindow      = 8 << 20
	differenceWindow = 128 << 20
)

// writeSize is small because the kernel caches a file in pieces as large as its writes, and
// then maps and keeps each piece whole. Larger ones would hold code in memory that never runs.
const writeSize = 32 << 10

// decompress writes the program to out. base is the file that it differs from, or empty.
func decompress(out io.Writer, file *zip.File, base string) error {
	options := []zstd.DOption{zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(wholeWindow)}
	if base != "" {
		content, err := mapFile(base)
		if err != nil {
			return err
		}
		defer func() { _ = unix.Munmap(content) }()
		options = append(options, zstd.WithDecoderDictRaw(0, content), zstd.WithDecoderMaxWindow(differenceWindow))
	}
	compressed, err := file.OpenRaw()
	if err != nil {
		return damaged(file.Name, err)
	}
	decoder, err := zstd.NewReader(compressed, options...)
	if err != nil {
		return err
	}
	defer decoder.Close()
	// The decoder checks zstd's own checksum.
	size, err := io.CopyBuffer(struct{ io.Writer }{out}, struct{ io.Reader }{decoder}, make([]byte, writeSize))
	if _, onDisk := errors.AsType[*fs.PathError](err); onDisk {
		return err
	}
	if err == nil && uint64(size) != file.UncompressedSize64 {
		err = io.ErrUnexpectedEOF
	}
	if err != nil {
		return damaged(file.Name, err)
	}
	return nil
}

func mapFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	return unix.Mmap(int(file.Fd()), 0, int(info.Size()), unix.PROT_READ, unix.MAP_SHARED)
}

func damaged(name string, err error) error {
	return incomplete("the program %q in this muster file is damaged", name).With("error", "%v", err)
}
