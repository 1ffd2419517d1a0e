package lab

import (
	"cmp"
	"fmt"
	"path/filepath"
	"strconv"

	"muster/internal/state"
)

// Size holds a host to less than the real machine has. Its zero value holds it to nothing.
type Size struct {
	// Memory is in bytes, and counts the files that it caches. Such a host has no swap.
	Memory  int64 `json:"memory,omitempty"`
	OneCore bool  `json:"oneCore,omitempty"`
}

// OfSize limits the host. Its /proc/meminfo is still the real machine's.
func OfSize(size Size) HostOption { return func(s *hostSpec) { s.size = size } }

func (groups cgroups) holdTo(size Size) error {
	type control struct{ file, value string }
	var memory, cores []control
	if limit := strconv.FormatInt(size.Memory, 10); size.Memory > 0 {
		memory = []control{{"memory.max", limit}, {"memory.swap.max", "0"}, {"memory.limit_in_bytes", limit}, {"memory.swappiness", "0"}}
	}
	if size.OneCore {
		cores = []control{{"cpuset.cpus", "0"}}
	}
	for _, controls := range [][]control{memory, cores} {
		var err error
		held := len(controls) == 0
		for _, c := range groups {
			for _, one := range controls {
				// Each version of cgroups has some of these files.
				if path := filepath.Join(c.Dir, one.file); err == nil && state.Exists(path) {
					held, err = true, writeControl(path, one.value)
				}
			}
		}
		if err != nil || !held {
			return cmp.Or(err, fmt.Errorf("no cgroup of the lab has %s", controls[0].file))
		}
	}
	return nil
}

// showOneCore is for the kubelet, which would give pods every core that is online.
func (m *mounter) showOneCore() {
	const standIn = runDir + "/settings/online"
	m.write(standIn, "0\n", 0o444)
	m.bind(standIn, "/sys/devices/system/cpu/online")
}
