package containers

import (
	"errors"

	"github.com/opencontainers/selinux/go-selinux"

	"muster/internal/finding"
	"muster/internal/payload"
)

// runtimeLabel is what container-selinux gives to the programs that may start a container.
const runtimeLabel = "system_u:object_r:container_runtime_exec_t:s0"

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

// prepareSELinux labels the shim and runc at each start, since no policy knows where they are unpacked.
func (r Runtime) prepareSELinux() error {
	switch host := readSELinux(); {
	case r.labelsPods(host):
		err := errors.Join(selinux.SetFileLabel(r.Programs.Path(payload.Shim), runtimeLabel), selinux.SetFileLabel(r.Programs.Path(payload.Runc), runtimeLabel))
		if err != nil {
			return finding.New(finding.HostUnsupported, "the programs in %s cannot be labelled for SELinux, so pods may fail to start", r.Programs.Dir).With("error", "%v", err).AsWarning().
				WithFix("keep the data directory on a file system that has labels, or set selinux to false")
		}
	case host.unserved && !r.DisableSELinux:
		return finding.New(finding.PodsUnconfined, "SELinux is enforced here, and does not confine pods")
	}
	return nil
}
