// Package upgrade gives all members a new binary over their sessions. The Conductor, on etcd's leader, says whose turn
// it is. Each node's Follower fetches its file, and hands it to the machine's own installer.
package upgrade

import (
	"archive/tar"
	"bufio"
	"bytes"
	"cmp"
	"compress/gzip"
	"encoding/binary"
	"errors"
	"io"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/blakesmith/ar"
	"github.com/cavaliergopher/cpio"

	"muster/internal/api"
	"muster/internal/finding"
	"muster/internal/payload"
	"muster/internal/roster"
	"muster/internal/state"
	"muster/internal/version"
)

const (
	// MostFiles has room for each kind of each architecture.
	MostFiles = 12
	// largestFile holds for a file, and for what it unpacks to.
	largestFile = 1 << 30
)

// Examine reads the files that an administrator has named, and wants them all whole and of one release.
func Examine(paths []string) (request api.UpgradeRequest, _ error) {
	if len(paths) > MostFiles {
		return request, finding.New(finding.ConfigInvalid, "an upgrade takes at most %d files", MostFiles).WithFix("give one for each architecture and kind of package")
	}
	request.Paths = map[string]string{}
	for _, name := range paths {
		file, release, err := examine(name)
		if err != nil {
			return request, err
		}
		rival := slices.IndexFunc(request.Files, func(other roster.UpgradeFile) bool { return other.Arch == file.Arch && other.Build != file.Build })
		switch {
		case request.Paths[file.Digest] != "":
			continue
		case len(request.Files) > 0 && release != request.Release:
			return request, finding.New(finding.VersionSkew, "%s is Muster %s, and %s is %s", paths[0], request.Muster, name, release.Muster).WithFix("give files of one release")
		case rival >= 0:
			return request, finding.New(finding.VersionSkew, "%s and %s are two builds for %s", request.Paths[request.Files[rival].Digest], name, file.Arch).WithFix("leave one out")
		}
		request.Release, request.Files = release, append(request.Files, file)
		if request.Paths[file.Digest], err = filepath.Abs(name); err != nil {
			return request, err
		}
	}
	return request, nil
}

func examine(name string) (file roster.UpgradeFile, _ version.Release, _ error) {
	info, err := os.Stat(name)
	if err == nil && (!info.Mode().IsRegular() || info.Size() > largestFile) {
		err = errors.New("it is not a regular file of at most 1 GiB")
	}
	if err == nil {
		file.Digest, err = state.Digest(name)
	}
	if err != nil {
		return file, version.Release{}, finding.New(finding.ConfigInvalid, "%s cannot be read", name).With("error", "%v", err).
			WithFix("name a muster binary, or a release's .deb, .rpm or .tar.gz; --help lists the other things that this command does")
	}
	scratch, err := os.MkdirTemp("", "muster-upgrade")
	if err != nil {
		return file, version.Release{}, err
	}
	defer func() { _ = os.RemoveAll(scratch) }()
	program, kind, err := Unwrap(name, scratch)
	if err != nil {
		return file, version.Release{}, err
	}
	stamp, arch, err := payload.Verify(program, name)
	file.Arch, file.Kind, file.Build, file.Size = arch, kind, stamp.Digest, info.Size()
	return file, stamp.Release, err
}

var magics = map[roster.FileKind]string{roster.Tarball: "\x1f\x8b", roster.Deb: ar.GLOBAL_HEADER, roster.RPM: "\xed\xab\xee\xdb"}

// Unwrap returns the path of the file's binary. That of a package or a tarball is written into the folder.
func Unwrap(name, folder string) (program string, _ roster.FileKind, _ error) {
	file, err := os.Open(name)
	if err != nil {
		return "", "", err
	}
	defer file.Close()
	in := bufio.NewReader(file)
	head, _ := in.Peek(len(ar.GLOBAL_HEADER))
	for kind, magic := range magics {
		if !bytes.HasPrefix(head, []byte(magic)) {
			continue
		}
		program = filepath.Join(folder, "muster")
		// An earlier try may still run from it.
		_ = os.Remove(program)
		out, err := os.OpenFile(program, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o700)
		if err != nil {
			return "", "", state.ExplainWrite(program, err)
		}
		err = state.ExplainWrite(program, errors.Join(extract(kind, in, out), out.Close()))
		if err != nil && !finding.Is(err, finding.DiskFull) {
			err = finding.New(finding.ConfigInvalid, "%s is cut short or damaged, or is not Muster's %s", name, kind).With("error", "%v", err).
				WithFix("copy it again from a release")
		}
		return program, kind, err
	}
	return name, roster.Binary, nil
}

var errNoBinary = errors.New("it holds no bin/muster")

// extract reads to the end of the compressed data, whose checksum then shows that all of it is there.
func extract(kind roster.FileKind, in io.Reader, out io.Writer) (err error) {
	switch kind {
	case roster.Deb:
		in, err = dataOfDeb(in)
	case roster.RPM:
		err = skipRPMHeaders(in)
	default:
	}
	if err != nil {
		return err
	}
	plain, err := gzip.NewReader(in)
	if err != nil {
		return err
	}
	bounded := io.LimitReader(plain, largestFile)
	var content io.Reader
	var next func() (name string, _ error)
	if kind == roster.RPM {
		entries := cpio.NewReader(bounded)
		content, next = entries, func() (string, error) {
			header, err := entries.Next()
			return cmp.Or(header, new(cpio.Header)).Name, err
		}
	} else {
		entries := tar.NewReader(bounded)
		content, next = entries, func() (string, error) {
			header, err := entries.Next()
			return cmp.Or(header, new(tar.Header)).Name, err
		}
	}
	for {
		name, err := next()
		switch {
		case errors.Is(err, io.EOF):
			return errNoBinary
		case err != nil:
			return err
		case strings.HasSuffix(path.Clean("/"+name), "/bin/muster"):
			if _, err = io.Copy(out, io.LimitReader(content, largestFile)); err == nil {
				_, err = io.Copy(io.Discard, bounded)
			}
			return err
		}
	}
}

func dataOfDeb(in io.Reader) (_ io.Reader, err error) {
	// The reader indexes past the end of a header that is blank, or gives a size below zero.
	defer func() {
		if recover() != nil {
			err = errors.New("a header is not well formed")
		}
	}()
	for members := ar.NewReader(in); ; {
		header, err := members.Next()
		if err != nil {
			return nil, err
		}
		if header.Size >= 0 && strings.HasPrefix(header.Name, "data.tar") {
			return members, nil
		}
	}
}

// skipRPMHeaders passes the lead, the signature with its padding, and the header.
func skipRPMHeaders(in io.Reader) error {
	const leadSize, entrySize = 96, 16
	_, err := io.CopyN(io.Discard, in, leadSize)
	for _, alignment := range []int64{8, 1} {
		var header struct {
			_             [8]byte
			Entries, Size uint32
		}
		if err = cmp.Or(err, binary.Read(in, binary.BigEndian, &header)); err != nil {
			return err
		}
		length := int64(header.Entries)*entrySize + int64(header.Size)
		_, err = io.CopyN(io.Discard, in, (length+alignment-1)/alignment*alignment)
	}
	return err
}

// pickFile returns the one for a machine. owner is the kind of package that has its binary, or empty.
func pickFile(files []roster.UpgradeFile, name, arch string, owner roster.FileKind) (roster.UpgradeFile, *finding.Finding) {
	i := slices.IndexFunc(files, func(file roster.UpgradeFile) bool { return file.Arch == arch && (owner == "" || file.Kind == owner) })
	switch {
	case i >= 0:
		return files[i], nil
	case owner != "":
		return roster.UpgradeFile{}, finding.New(finding.HostUnsupported, "%s has Muster from a package, and no .%s for %s was given", name, owner, arch).
			WithFix("add muster-linux-%s.%s to the files; or set disable-upgrade there, and leave it to its package manager", arch, owner)
	}
	return roster.UpgradeFile{}, finding.New(finding.HostUnsupported, "%s is an %s machine, and none of the files is for that architecture", name, arch).
		WithFix("add muster-linux-%s.tar.gz to the files", arch)
}
