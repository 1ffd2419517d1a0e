package images

import (
	"bufio"
	"bytes"
	"compress/bzip2"
	"errors"
	"fmt"
	"io"

	"github.com/containerd/containerd/v2/pkg/archive/compression"
	"github.com/klauspost/compress/zstd"
	"github.com/ulikunitz/xz"
	"golang.org/x/sys/unix"
)

// decompress goes by an archive's first bytes, as its name may say anything.
// containerd knows gzip, and passes a plain tar through.
func decompress(r io.Reader) (io.ReadCloser, error) {
	buffered := bufio.NewReaderSize(r, 64<<10)
	head, _ := buffered.Peek(xz.HeaderLen) // a read error comes again with the next read
	switch {
	case xz.ValidHeader(head):
		plain, err := xz.NewReader(buffered)
		return io.NopCloser(plain), err
	case bytes.HasPrefix(head, zstdMagic):
		return decompressZstd(buffered, machineMemory()/2)
	case bytes.HasPrefix(head, []byte("BZh")):
		return io.NopCloser(bzip2.NewReader(buffered)), nil
	}
	return compression.DecompressStream(buffered)
}

var zstdMagic = []byte{0x28, 0xb5, 0x2f, 0xfd}

// decompressZstd takes windows up to that of `zstd --long=31`, if they fit in room. containerd's own reader takes a quarter of that.
func decompressZstd(r *bufio.Reader, room uint64) (io.ReadCloser, error) {
	room = min(room, 1<<31)
	var header zstd.Header
	head, _ := r.Peek(zstd.HeaderMaxSize)
	if header.Decode(head) == nil && header.SingleSegment {
		header.WindowSize = header.FrameContentSize
	}
	if header.WindowSize > room {
		return nil, fmt.Errorf("it takes %d MiB to decompress, and %d are allowed here: %w", header.WindowSize>>20, room>>20, errWindow)
	}
	plain, err := zstd.NewReader(r, zstd.WithDecoderMaxWindow(room), zstd.WithDecoderConcurrency(1))
	if err != nil {
		return nil, err
	}
	return plain.IOReadCloser(), nil
}

var errWindow = errors.New("its window is too large")

func machineMemory() uint64 {
	var info unix.Sysinfo_t
	_ = unix.Sysinfo(&info)
	return uint64(info.Totalram) * uint64(info.Unit) //nolint:unconvert // It has 32 bits on ARMv7.
}
