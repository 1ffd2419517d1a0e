package containers

import (
	"errors"
	"os"
	"path/filepath"

	"github.com/opencontainers/selinux/go-selinux"

	"muster/internal/finding"
	"muster/internal/payload"
)

// These are what container-selinux gives to the programs that may start a container, and to images.
const (
	runtimeLabel = "system_u:object_r:container_runtime_exec_t:s0"
	imageLabel   = "system_u:object_r:container_file_t:s0"
)

// seLinux is the host's. With SELinux off, it is the zero value.
type seLinux struct {
	// served says that the policy has rules for containers, and unserved that it is enforced without them.
	served, unserved bool
}

func readSELinux() seLinux {
	if !selinux.GetEnabled() {
		return seLinux{}
	}
	served := selinux.SecurityCheckContext(runtimeLabel) == nil
	return seLinux{served: served, unserved: !served && selinux.EnforceMode() == selinux.Enforcing}
}

// labelsPods is so on a permissive host too, which can then be made to enforce while its pods run.
func (r Runtime) labelsPods(host seLinux) bool { return host.served && !r.DisableSELinux }

// prepareSELinux labels the shim, runc and the images at each start, since no policy knows where they lie.
func (r Runtime) prepareSELinux() error {
	switch host := readSELinux(); {
	case r.labelsPods(host):
		err := errors.Join(selinux.SetFileLabel(r.Programs.Path(payload.Shim), runtimeLabel), selinux.SetFileLabel(r.Programs.Path(payload.Runc), runtimeLabel), r.labelImages())
		if err != nil {
			return finding.New(finding.HostUnsupported, "the files in %s cannot be labelled for SELinux, so pods may fail to start", r.Paths.Data).With("error", "%v", err).AsWarning().
				WithFix("keep the data directory on a file system that has labels, or set selinux to false")
		}
	case host.unserved && !r.DisableSELinux:
		return finding.New(finding.PodsUnconfined, "SELinux is enforced here, and does not confine pods")
	}
	return nil
}

// labelImages is needed though a container's root has a label of its own: a program's mprotect is judged by the file beneath.
func (r Runtime) labelImages() error {
	dir := filepath.Join(r.root(), "io.containerd.snapshotter.v1."+r.snapshotter(), "snapshots")
	if label, _ := selinux.FileLabel(dir); label == imageLabel {
		return nil
	}
	// What containerd unpacks later inherits the label.
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	// The folder comes last, so that a pass that is cut short is made again.
	layers, err := filepath.Glob(filepath.Join(dir, "*"))
	for _, layer := range layers {
		err = errors.Join(err, selinux.Chcon(layer, imageLabel, true))
	}
	if err != nil {
		return err
	}
	return selinux.SetFileLabel(dir, imageLabel)
}
