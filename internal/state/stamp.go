package state

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"muster/internal/finding"
	"muster/internal/pki"
)

// Format is the version of the data directory, and of every file in it that Muster writes.
const Format = 1

// FormatFile holds the Format, and so stamps the data directory as Muster's.
func (p Paths) FormatFile() string { return p.InData("format") }

// CheckFormat refuses a data directory that a newer Muster has written.
func (p Paths) CheckFormat() error {
	text, err := os.ReadFile(p.FormatFile())
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if errors.Is(err, syscall.ENOTDIR) {
		return finding.New(finding.ConfigInvalid, "the data directory %s is not a directory", p.Data).WithFix("choose another --data-dir")
	}
	if err != nil {
		return err
	}
	if strings.Trim(string(text), "\x00") == "" {
		// A crash leaves a file so. It is as good as absent, and the next start writes it again.
		return nil
	}
	format, err := strconv.Atoi(strings.TrimSpace(string(text)))
	if err != nil {
		return Damaged(p.FormatFile(), errors.New("not a number")).WithFix("restore the file: it holds the number of the directory's format, at most %d", Format)
	}
	if format > Format {
		return finding.New(finding.VersionSkew, "%s has format %d, and this Muster reads up to %d", p.Data, format, Format).
			WithFix("run the newer Muster that wrote it; nothing was changed")
	}
	return nil
}

// Stamped reports whether the data directory shows that it is Muster's: by its format, or by files that only Muster makes.
func (p Paths) Stamped() bool {
	text, _ := os.ReadFile(p.FormatFile())
	if _, err := strconv.Atoi(strings.TrimSpace(string(text))); err == nil {
		return true
	}
	membership, _ := p.LoadMembership()
	return membership != nil || p.holdsAuthority()
}

func (p Paths) holdsAuthority() bool { return p.AuthoritysCluster() != pki.UnknownCluster }

// AuthoritysCluster is the ID of the cluster whose first authority is in the PKI folder, or pki.UnknownCluster.
func (p Paths) AuthoritysCluster() string {
	data, _ := os.ReadFile(filepath.Join(p.PKI(), pki.ServerCA.CertificateFile()))
	certificate, err := pki.ParseCertificate(data)
	if err != nil {
		return pki.UnknownCluster
	}
	return pki.StampOf(certificate).ClusterID
}

// FoundFile names, a line each, the users' folders that had content before the stamp. They may be another program's.
func (p Paths) FoundFile() string { return p.InData("found-here") }

func (p Paths) stamp() error {
	var found string
	for _, path := range p.UsersFolders() {
		if !p.Stamped() && p.Data != DefaultDataDir && path != p.RecoveryKeys() && Exists(path) && !IsEmpty(path) {
			found += filepath.Base(path) + "\n"
		}
	}
	if found != "" {
		if err := WriteFile(p.FoundFile(), []byte(found)); err != nil {
			return err
		}
	}
	return WriteFile(p.FormatFile(), fmt.Appendf(nil, "%d\n", Format))
}

// CheckUsable is what a start asks of the data directory: that it is the one which this machine had, and nobody else's.
func (p Paths) CheckUsable() error { return cmp.Or(p.CheckState(), p.CheckOwnership()) }

// CheckOwnership refuses a folder that is not Muster's, and has entries which Muster would take for its own and one day delete.
func (p Paths) CheckOwnership() error {
	var foreign []string
	for _, path := range p.Owned() {
		// An empty folder may be a mount point that was made ready.
		if Exists(path) && !IsEmpty(path) {
			foreign = append(foreign, filepath.Base(path))
		}
	}
	if len(foreign) == 0 || p.Stamped() {
		return nil
	}
	return finding.New(finding.ConfigInvalid, "%s is not a data directory of Muster's, so nothing in it was touched", p.Data).
		With("it holds", "%s", strings.Join(foreign, ", ")).With("it lacks", "%s", p.FormatFile()).WithFix("correct --data-dir, or move those away")
}

// Damaged is the finding for a file that cannot be made again.
func Damaged(path string, cause error) *finding.Finding {
	return finding.New(finding.StateDamaged, "%s cannot be used", path).With("cause", "%v", cause)
}
