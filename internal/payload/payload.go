// Package payload carries upstream's programs inside Muster's own file, as a zip
// archive appended to it, and unpacks them once for each version.
package payload

import (
	"archive/zip"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"muster/internal/finding"
)

// The packed programs that Muster names itself.
const (
	Datastore = "datastore"
	Control   = "control"
	Node      = "node"
	Kubectl   = "kubectl"
	Crictl    = "crictl"
	Pause     = "pause"
	Shim      = "containerd-shim-runc-v2"
	Runc      = "runc"
	Mesh      = "muster-mesh"
	// PolicyStep is the CNI plugin that waits for a pod's NetworkPolicies.
	PolicyStep = "muster-policy"
)

// NodeSet is all that a running node needs.
var NodeSet = []string{Node, Shim, Runc, "bridge", "host-local", "portmap", PolicyStep, Pause, Mesh}

// Programs is a directory of unpacked programs.
type Programs struct{ Dir string }

// Path returns the file of the named program.
func (p Programs) Path(name string) string { return filepath.Join(p.Dir, name) }

// ownFile stays readable when an upgrade replaces the file that was started.
const ownFile = "/proc/self/exe"

const versionBytes = 8

// label is an entry's comment: the SHA-256 of its program and, if only a difference is stored,
// the name and SHA-256 of the program that it differs from.
type label struct{ digest, base, baseDigest string }

func (l label) String() string {
	return strings.TrimSpace(l.digest + " " + l.base + " " + l.baseDigest)
}

func labelOf(file *zip.File) label {
	words := append(strings.Fields(file.Comment), "", "", "")
	return label{words[0], words[1], words[2]}
}

// archive is an opened payload.
type archive struct {
	*zip.ReadCloser
}

func openArchive(path string) (archive, error) {
	reader, err := zip.OpenReader(path)
	if errors.Is(err, zip.ErrFormat) {
		return archive{}, incomplete("this muster file has no programs packed into it")
	}
	if err != nil {
		return archive{}, err
	}
	return archive{reader}, nil
}

func (a archive) close() { _ = a.Close() }

// version changes with any packed program, and not with Muster's own code.
func (a archive) version() string {
	hash := sha256.New()
	for _, file := range a.File {
		_, _ = fmt.Fprintln(hash, file.Name, labelOf(file).digest)
	}
	return hex.EncodeToString(hash.Sum(nil)[:versionBytes])
}

func (a archive) program(name string) (*zip.File, error) {
	for _, file := range a.File {
		if file.Name == name {
			return file, nil
		}
	}
	return nil, incomplete("this muster file does not hold the program %q", name)
}

func incomplete(format string, args ...any) *finding.Finding {
	return finding.New(finding.HostUnsupported, format, args...).
		WithFix("copy the whole file again, without stripping it, or build it with %s", finding.Command("make", "build"))
}

// lock takes a flock on path, which the kernel drops when the process dies.
func lock(path string, how int) (unlock func(), err error) {
	file, err := os.OpenFile(path, os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(file.Fd()), how); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return func() { _ = file.Close() }, nil
}
