// Package volumes gives claims of the class local-path a directory on a node.
// One server decides, as the Provisioner; each node's Disk does what it asks. Likewise the Steward
// leads backups, restores and moves, and each node's Copier reads and writes for it.
package volumes

import (
	"fmt"
	"path/filepath"
	"regexp"
	"strings"

	"muster/internal/finding"
)

const (
	longestName = 255
	// longestRoot keeps a page of directories within the limit of a request.
	longestRoot = 512
)

const volumeShape = `^pvc-[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}`

var (
	volumePattern = regexp.MustCompile(volumeShape + `$`)
	// namePattern is k3s's, VOLUME_NAMESPACE_CLAIM, so that people can find their data.
	namePattern = regexp.MustCompile(volumeShape + `_[a-z0-9-]+_[a-z0-9.-]+$`)
)

// Directory is where one volume's data is.
type Directory struct {
	// Root is the folder of volumes. A node deletes only under those that it has used itself.
	Root string `json:"root"`
	Name string `json:"name"`
}

// Path is the directory's place on its node.
func (d Directory) Path() string { return filepath.Join(d.Root, d.Name) }

// NameFor returns the name of a volume's directory.
func NameFor(volume, namespace, claim string) string {
	return fmt.Sprintf("%.*s", longestName, volume+"_"+namespace+"_"+claim)
}

func checkName(name string) error {
	if len(name) > longestName || !namePattern.MatchString(name) {
		return finding.New(finding.NotAllowed, "%.80q is not the name of a volume's directory", name)
	}
	return nil
}

// directoryOf reads the path of a PersistentVolume. The directory must be named
// after that very volume, so that one volume cannot stand for another's data.
func directoryOf(volume, path string) (Directory, error) {
	dir := Directory{filepath.Dir(path), filepath.Base(path)}
	if dir.volume() != volume || checkName(dir.Name) != nil ||
		!filepath.IsAbs(path) || dir.Path() != path || len(dir.Root) > longestRoot {
		return Directory{}, fmt.Errorf("%.300q is not a directory that Muster made for this volume", path)
	}
	return dir, nil
}

// volume returns the name of the volume for which the directory was made.
func (d Directory) volume() string {
	volume, _, _ := strings.Cut(d.Name, "_")
	return volume
}

// claim returns NAMESPACE/NAME of the claim for which the directory was made.
func (d Directory) claim() string {
	_, claim, _ := strings.Cut(d.Name, "_")
	return strings.Replace(claim, "_", "/", 1)
}
