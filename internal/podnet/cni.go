package podnet

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"

	"muster/internal/payload"
	"muster/internal/state"
)

type object = map[string]any

const cniVersion = "1.0.0"

func portmapStep() object {
	return object{"type": "portmap", "backend": "nftables", "capabilities": object{"portMappings": true}}
}

func (n Network) conflist(mtu int) object {
	var ranges [][]object
	var routes []object
	for _, podCIDR := range n.Self.PodCIDRs {
		gateway := Gateway(podCIDR)
		ranges = append(ranges, []object{{"subnet": podCIDR.Masked(), "gateway": gateway}})
		routes = append(routes, object{"dst": familyOf(gateway).everywhere, "gw": gateway})
	}
	plugins := []object{
		{
			"type":        "bridge",
			"bridge":      Bridge,
			"mtu":         mtu,
			"hairpinMode": true, // a Service may send a pod's connection back to that pod
			// The gateway addresses are Apply's to keep. Leases are under the run
			// directory so that a power cut, which ends every pod, leaks none.
			"ipam": object{"type": "host-local", "ranges": ranges, "routes": routes, "dataDir": n.leaseDir()},
		},
		portmapStep(),
	}
	if n.Policy {
		// The annotations tell a static pod, which must start with no server, from others.
		plugins = append(plugins, object{"type": payload.PolicyStep, "socket": n.policySocket(), "capabilities": object{"io.kubernetes.cri.pod-annotations": true}})
	}
	return object{"cniVersion": cniVersion, "name": networkName, "plugins": plugins}
}

func (n Network) leaseDir() string { return n.Paths.InRun("ipam") }

// ForgetLeases frees the addresses of pods that were killed without containerd.
func ForgetLeases(paths state.Paths) error { return os.RemoveAll(Network{Paths: paths}.leaseDir()) }

// keepLeaseOrder has host-local go on after a reboot where it left off. If it began
// again, new pods would get addresses that other nodes' policies still trust as the old pods'.
func (n Network) keepLeaseOrder() error {
	leases := filepath.Join(n.leaseDir(), networkName)
	errs := []error{os.MkdirAll(leases, 0o700)}
	for i := range n.Self.PodCIDRs {
		name := fmt.Sprint("last_reserved_ip.", i)
		// A link that is there may lead into a data directory that has since moved.
		if info, err := os.Lstat(filepath.Join(leases, name)); err != nil || info.Mode()&fs.ModeSymlink != 0 {
			errs = append(errs, renameio.Symlink(filepath.Join(n.policyDir(), name), filepath.Join(leases, name)))
		}
	}
	return errors.Join(errs...)
}
