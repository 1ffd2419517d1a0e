// Package version says what this build holds, and which versions may work together.
package version

import (
	"runtime"

	"k8s.io/apimachinery/pkg/util/version"

	"muster/internal/finding"
)

// The linker sets these. The defaults stand in a build without a payload, such as a test.
var (
	Muster     = "dev"
	Kubernetes = "v0.0.0"
	Etcd       = "v0.0.0"
	Containerd = "v0.0.0"
)

// maxMinorsBehind is upstream's skew policy for kubelets.
const maxMinorsBehind = 3

// Skew returns a version-skew finding if a node's Kubernetes cannot work with a server's.
func Skew(node, server string) error {
	skewed := func(summary, fix string) error {
		return finding.New(finding.VersionSkew, "this node's Kubernetes %s is %s the server's %s", node, summary, server).WithFix("%s", fix)
	}
	nodeVersion, nodeErr := version.ParseGeneric(node)
	serverVersion, serverErr := version.ParseGeneric(server)
	if nodeErr != nil || serverErr != nil {
		return skewed("not a version that can be compared with", "run an unmodified Muster and kubelet on both machines")
	}
	nodeMinor := version.MajorMinor(nodeVersion.Major(), nodeVersion.Minor())
	serverMinor := version.MajorMinor(serverVersion.Major(), serverVersion.Minor())
	if nodeMinor.GreaterThan(serverMinor) {
		return skewed("newer than", "upgrade the servers first, to Kubernetes "+nodeMinor.String()+", one minor version at a time")
	}
	if oldest := serverMinor.SubtractMinor(maxMinorsBehind); nodeMinor.LessThan(oldest) {
		return skewed("more than three minor versions older than", "upgrade this node first, to Kubernetes "+oldest.String()+" or later")
	}
	return nil
}

// ServerSkew is Skew for a node that is a server too. Servers may differ by one
// minor version either way, which is what an upgrade passes through.
func ServerSkew(node, server string) error {
	nodeVersion, nodeErr := version.ParseGeneric(node)
	serverVersion, serverErr := version.ParseGeneric(server)
	if nodeErr == nil && serverErr == nil && nodeVersion.Major() == serverVersion.Major() &&
		max(nodeVersion.Minor(), serverVersion.Minor())-min(nodeVersion.Minor(), serverVersion.Minor()) <= 1 {
		return nil
	}
	return finding.New(finding.VersionSkew, "this server's Kubernetes %s is more than one minor version from the other server's %s", node, server).
		WithFix("upgrade the older of the two first, one minor version at a time")
}

// Versions is the JSON of `muster version`.
type Versions struct {
	Muster     string `json:"muster"`
	Kubernetes string `json:"kubernetes"`
	Etcd       string `json:"etcd"`
	Containerd string `json:"containerd"`
	Go         string `json:"go"`
	Platform   string `json:"platform"`
}

// Current describes this build.
func Current() Versions {
	return Versions{Muster, Kubernetes, Etcd, Containerd, runtime.Version(), runtime.GOOS + "/" + runtime.GOARCH}
}

// IsNewerMinor reports whether one version is of a later minor release than another.
func IsNewerMinor(this, than string) bool {
	a, aErr := version.ParseMajorMinor(this)
	b, bErr := version.ParseMajorMinor(than)
	return aErr == nil && bErr == nil && a.GreaterThan(b)
}

// SkipsMinor reports whether going from one Kubernetes version to another would leave out a minor release.
func SkipsMinor(from, to string) bool { return IsNewerMinor(to, from) && ServerSkew(from, to) != nil }

// Upgrade returns a version-skew finding if a member that has one Kubernetes is in the way of servers getting the next.
// A server's own data is such a member too.
func Upgrade(name string, isServer bool, has, next string) *finding.Finding {
	skewed := finding.New(finding.VersionSkew, "%s has Kubernetes %s, and this binary has %s", name, has, next)
	switch {
	case IsNewerMinor(has, next):
		return skewed.WithFix("use a newer Muster: a cluster cannot go back a minor version, but by a backup")
	case Skew(has, next) != nil, isServer && ServerSkew(has, next) != nil:
		return skewed.WithFix("upgrade one minor version of Kubernetes at a time")
	}
	return nil
}

// Release is the versions that decide whether one build can take another's place.
type Release struct {
	Muster     string `json:"muster"`
	Kubernetes string `json:"kubernetes"`
	Etcd       string `json:"etcd"`
}

// Own is this build's.
func Own() Release { return Release{Muster, Kubernetes, Etcd} }

// EtcdStep returns a version-skew finding if data that one version of etcd has written is not for the next to open. Going back
// would take etcd's own steps for a downgrade, on all servers together, which Muster does not take.
func EtcdStep(name, has, next string) *finding.Finding {
	skewed := finding.New(finding.VersionSkew, "%s has the data of etcd %s, and this binary has etcd %s", name, has, next)
	switch {
	case IsNewerMinor(has, next):
		return skewed.WithFix("use a newer Muster; or go back by restoring a backup from before the upgrade, with the old binary")
	case SkipsMinor(has, next):
		return skewed.WithFix("upgrade one minor version of etcd at a time")
	}
	return nil
}
