package images

import (
	"bufio"
	"bytes"
	"compress/bzip2"
	"io"

	"github.com/containerd/containerd/v2/pkg/archive/compression"
	"github.com/ulikunitz/xz"
)

// decompress goes by an archive's first bytes, as its name may say anything.
// containerd knows gzip and zstd, and passes a plain tar through.
func decompress(r io.Reader) (io.ReadCloser, error) {
	buffered := bufio.NewReaderSize(r, 64<<10)
	head, _ := buffered.Peek(xz.HeaderLen) // a read error comes again with the next read
	switch {
	case xz.ValidHeader(head):
		plain, err := xz.NewReader(buffered)
		return io.NopCloser(plain), err
	case bytes.HasPrefix(head, []byte("BZh")):
		return io.NopCloser(bzip2.NewReader(buffered)), nil
	}
	return compression.DecompressStream(buffered)
}
