package containers

import (
	"cmp"

	"github.com/pelletier/go-toml/v2"

	"muster/internal/registries"
)

type table = map[string]any

func (r Runtime) snapshotter() string { return cmp.Or(r.Snapshotter, "overlayfs") }

func (r Runtime) config() ([]byte, error) {
	socket := r.Paths.ContainerdSocket()
	cniConfig, cniPlugins := r.Paths.InRun("cni"), []string{r.Programs.Dir}
	if r.OtherCNI {
		cniConfig, cniPlugins = stockCNI.config, []string{stockCNI.plugins, r.Programs.Dir}
	}
	return toml.Marshal(table{
		"version": 4,
		"root":    r.root(),
		"state":   r.Paths.InRun("containerd"),
		// Otherwise containerd carries on without a plugin that failed, and says so only in its log.
		"required_plugins": []string{"io.containerd.grpc.v1.cri"},
		"plugins": table{
			"io.containerd.server.v1.grpc":  table{"address": socket},
			"io.containerd.server.v1.ttrpc": table{"address": socket + ".ttrpc"},
			// This and runc's Root default to /run/containerd, which Docker's containerd may own.
			"io.containerd.shim.v1.manager": table{"socket_dir": r.Paths.InRun("containerd", "s")},
			"io.containerd.grpc.v1.cri":     table{"stream_server_address": "127.0.0.1", "stream_server_port": "0"},
			"io.containerd.cri.v1.images": table{
				"snapshotter":   r.snapshotter(),
				"pinned_images": table{"sandbox": cmp.Or(r.PauseImage, SandboxImage)},
				// Without the sync, a power cut after a pull leaves empty files in the image.
				"image_pull_with_sync_fs": true,
				"use_local_image_pull":    true,
				// These are read at every pull. The first that knows the registry counts.
				"registry": table{"config_path": registries.HostsDir(r.Paths) + ":/etc/containerd/certs.d:/etc/docker/certs.d"},
			},
			"io.containerd.cri.v1.runtime": table{
				"restrict_oom_score_adj":                 r.RestrictOOMScore,
				"device_ownership_from_security_context": r.NonRootDevices,
				"cni": table{
					"bin_dirs":              cniPlugins,
					"conf_dir":              cniConfig,
					"use_internal_loopback": true,
				},
				"containerd": table{"runtimes": table{"runc": table{
					"runtime_type": "io.containerd.runc.v2",
					"options":      table{"SystemdCgroup": r.SystemdCgroups, "Root": r.Paths.InRun("containerd", "runc")},
				}}},
			},
		},
	})
}
