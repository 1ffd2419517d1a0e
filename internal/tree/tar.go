package tree

import (
	"archive/tar"
	"cmp"
	"io"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// Tar writes what tell gives its Receiver as an archive. Holes become zeros.
func Tar(out io.Writer, tell func(Receiver) error) error {
	a := &archiver{out: tar.NewWriter(out)}
	if err := tell(a); err != nil {
		return err
	}
	return cmp.Or(a.fill(a.size), a.out.Close())
}

type archiver struct {
	out           *tar.Writer
	trail         Trail
	size, written int64
	// folders is how many of the trail's names are those of folders. An entry below a link would lead the one who unpacks astray.
	folders int
}

var tarTypes = map[uint32]byte{
	0: tar.TypeLink, unix.S_IFREG: tar.TypeReg, unix.S_IFDIR: tar.TypeDir, unix.S_IFLNK: tar.TypeSymlink,
	unix.S_IFIFO: tar.TypeFifo, unix.S_IFCHR: tar.TypeChar, unix.S_IFBLK: tar.TypeBlock,
}

// attributeEscaper does as GNU tar does, since a record's name ends at its first "=".
var attributeEscaper = strings.NewReplacer("%", "%25", "=", "%3D")

func (a *archiver) Enter(e Entry, _ Change) error {
	path, err := a.trail.Follow(e)
	if err = cmp.Or(err, a.fill(a.size)); err != nil {
		return err
	}
	if e.Depth > a.folders || tarTypes[e.kind()] == 0 {
		return ErrMalformed
	}
	header := &tar.Header{
		Format: tar.FormatPAX, Typeflag: tarTypes[e.kind()], Name: "./" + path, Linkname: e.Target, Mode: int64(e.Mode &^ unix.S_IFMT), Uid: int(e.UID), Gid: int(e.GID),
		ModTime: time.Unix(e.Seconds, e.Nanos), Devmajor: int64(unix.Major(e.Device)), Devminor: int64(unix.Minor(e.Device)), PAXRecords: map[string]string{},
	}
	switch a.folders = e.Depth; {
	case e.isSecond():
		header.Linkname = "./" + e.Target
	case e.isFile():
		header.Size = e.Size
	case e.isDir():
		if a.folders++; e.Depth > 0 {
			header.Name += "/"
		}
	}
	for _, attribute := range e.Attributes {
		header.PAXRecords["SCHILY.xattr."+attributeEscaper.Replace(attribute.Name)] = attribute.Value
	}
	a.size, a.written = header.Size, 0
	return a.out.WriteHeader(header)
}

func (a *archiver) fill(to int64) error {
	size := to - a.written
	a.written = to
	return writeZeros(a.out, size)
}

func (a *archiver) Write(at int64, data []byte) error {
	err := a.fill(at)
	if a.written += int64(len(data)); err == nil {
		_, err = a.out.Write(data)
	}
	return err
}

func (a *archiver) Clear(int64, int64) error { return nil }

func writeZeros(out io.Writer, size int64) (err error) {
	zeros := make([]byte, min(max(size, 0), LargestPiece))
	for ; size > 0 && err == nil; size -= int64(len(zeros)) {
		_, err = out.Write(zeros[:min(size, int64(len(zeros)))])
	}
	return err
}
