// Package state is what a node keeps on its own disk: where each file lives,
// how it is written, and who may write it.
package state

import "path/filepath"

// The fixed places outside the data directory.
const (
	DefaultDataDir  = "/var/lib/muster"
	DefaultRunDir   = "/run/muster"
	AdminKubeconfig = "/etc/muster/kubeconfig"
	HomesFile       = "/etc/muster/homes.json"
	KubeletDir      = "/var/lib/kubelet"
)

// Paths locates a node's files. Data survives a reboot. Run holds sockets and
// the configuration that is written afresh for each child.
type Paths struct {
	Data string
	Run  string
	// Homes is the file that lists where this machine has data. If it is empty, no list is kept.
	Homes string
}

// NewPaths returns the paths of a node whose data directory is dataDir.
func NewPaths(dataDir string) Paths {
	return Paths{Data: dataDir, Run: DefaultRunDir, Homes: HomesFile}
}

// InData returns a path under the data directory.
func (p Paths) InData(parts ...string) string { return filepath.Join(p.Data, filepath.Join(parts...)) }

// InRun returns a path under the run directory.
func (p Paths) InRun(parts ...string) string { return filepath.Join(p.Run, filepath.Join(parts...)) }

// Key is the node's private key, which is its identity.
func (p Paths) Key() string { return p.InData("node.key") }

// Membership records which cluster the node belongs to, and as whom.
func (p Paths) Membership() string { return p.InData("membership.json") }

// Peers is the node's last view of the other members.
func (p Paths) Peers() string { return p.InData("peers.json") }

// Departed is a server's record of removals and revocations, which outlasts a restore.
func (p Paths) Departed() string { return p.InData("departed.json") }

// PKI holds a server's copy of the cluster's authorities and secrets.
func (p Paths) PKI() string { return p.InData("pki") }

// Certs is the cache of the components' credentials.
func (p Paths) Certs() string { return p.InData("certs") }

// Etcd is etcd's data directory.
func (p Paths) Etcd() string { return p.InData("etcd") }

// Programs is where the packed programs are unpacked.
func (p Paths) Programs() string { return p.InData("bin") }

// Images is the drop folder for image archives.
func (p Paths) Images() string { return p.InData("images") }

// StaticPods is the drop folder for pods that the kubelet runs with no server.
func (p Paths) StaticPods() string { return p.InData("static-pods") }

// Manifests is the drop folder for objects that the cluster is to have.
func (p Paths) Manifests() string { return p.InData("manifests") }

// Volumes holds local-path volumes, unless the cluster keeps them elsewhere.
func (p Paths) Volumes() string { return p.InData("storage") }

// Backups holds a server's backups, unless it keeps them elsewhere.
func (p Paths) Backups() string { return p.InData("backups") }

// RecoveryKeys holds the keys that open backups, of every cluster that this machine has served.
func (p Paths) RecoveryKeys() string { return p.InData("recovery-keys") }

// Scratch is for copies of etcd's data, which are too large for the run directory.
func (p Paths) Scratch() string { return p.InData("etcd.copies") }

// Upgrade holds the files of an upgrade that is under way, and how this node's turn has gone.
func (p Paths) Upgrade() string { return p.InData("upgrade-files") }

// Logs holds one rotated log for each component.
func (p Paths) Logs() string { return p.InData("logs") }

// ControlSocket is where the command line reaches the supervisor.
func (p Paths) ControlSocket() string { return p.InRun("control.sock") }

// PodRoots holds each running container's root file system. A pod in a user namespace of its own
// must be able to pass through it, so it cannot lie in the run directory.
func (p Paths) PodRoots() string { return p.Run + "-pods" }

// ContainerdSocket serves containerd's API and the CRI.
func (p Paths) ContainerdSocket() string { return p.InRun("containerd", "containerd.sock") }
