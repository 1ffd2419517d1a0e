package containers

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/pelletier/go-toml/v2"

	"muster/internal/finding"
	"muster/internal/registries"
	"muster/internal/state"
)

type table = map[string]any

func (r Runtime) snapshotter() string { return cmp.Or(r.Snapshotter, "overlayfs") }

func (r Runtime) hostsDirs() []string {
	return []string{registries.HostsDir(r.Paths), "/etc/containerd/certs.d", "/etc/docker/certs.d"}
}

// linkBundles has the containers' roots lie where a pod with users of its own can reach them. containerd finds running
// pods by the link, whichever release starts it. A folder that has some in it stays until they have ended.
func (r Runtime) linkBundles() error {
	const name = "io.containerd.runtime.v2.task"
	link := r.Paths.InRun("containerd", name)
	if err := cmp.Or(os.MkdirAll(filepath.Dir(link), 0o711), os.MkdirAll(r.Paths.PodRoots(), 0o711)); err != nil {
		return err
	}
	// These remove only an empty folder.
	_, _ = syscall.Rmdir(filepath.Join(link, "k8s.io")), syscall.Rmdir(link)
	if err := os.Symlink(r.Paths.PodRoots(), link); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

// configure writes containerd's configuration for the machine as it is now.
func (r Runtime) configure(ctx context.Context, path string) error {
	handlers, files := FindHandlers(), readDropIns(DropInDir)
	// A drop-in may be what defines the default runtime, so each is tried under the built-in one.
	plain := r
	plain.DefaultHandler = ""
	imports, problems, err := plain.admitDropIns(ctx, files, handlers)
	if err != nil {
		return err
	}
	if len(imports) > 0 && r.DefaultHandler != "" {
		// The setting outranks the files, which are often copies of a whole configuration.
		imports = append(imports, r.Paths.InRun("containerd.d", "default.toml"))
		text := fmt.Sprintf("version = 4\n[plugins.'io.containerd.cri.v1.runtime'.containerd]\ndefault_runtime_name = %q\n", r.DefaultHandler)
		if err := state.WriteFile(imports[len(imports)-1], []byte(text)); err != nil {
			return err
		}
	}
	if r.Report != nil {
		r.Report(errors.Join(problems, r.prepareSELinux()))
	}
	settings := r.settings(handlers, imports)
	if err := cmp.Or(r.linkBundles(), r.wrapCrun(handlers), r.checkDefault(ctx, settings)); err != nil {
		return err
	}
	text, err := toml.Marshal(settings)
	if err != nil {
		return err
	}
	return state.WriteFile(path, text)
}

// checkDefault does not fall back to runc, which may confine a pod less than the runtime that was asked for.
func (r Runtime) checkDefault(ctx context.Context, settings table) (err error) {
	path := []string{"plugins", "io.containerd.cri.v1.runtime", "containerd", "runtimes"}
	has := func() bool { return lookUp(settings, append(path, cmp.Or(r.DefaultHandler, BuiltinHandler))) != nil }
	if !has() && settings["imports"] != nil {
		settings, _, err = r.dump(ctx, settings)
	}
	if err != nil || has() {
		return err
	}
	var names []string
	for name := range lookUp(settings, path).(table) {
		names = append(names, name)
	}
	return noSuchHandler(r.DefaultHandler, names)
}

// CheckDefaultHandler is as much of checkDefault as can be done without containerd. A drop-in that has the name may be what defines it.
func CheckDefaultHandler(name string) error {
	names := append(HandlerNames(), BuiltinHandler)
	if name == "" || slices.Contains(names, name) || slices.ContainsFunc(readDropIns(DropInDir), func(file dropIn) bool { return strings.Contains(file.text, name) }) {
		return nil
	}
	return noSuchHandler(name, names)
}

func noSuchHandler(name string, names []string) error {
	slices.Sort(names)
	return finding.New(finding.ConfigInvalid, "default-runtime is %.64q, and this machine has no such runtime", name).With("it has", "%s", strings.Join(names, ", ")).
		WithFix("install that runtime, or define it in %s, and Muster goes on by itself; or correct default-runtime, and restart Muster", DropInDir)
}

func (r Runtime) settings(handlers []Handler, imports []string) table {
	socket := r.Paths.ContainerdSocket()
	cniConfig, cniPlugins := r.Paths.InRun("cni"), []string{r.Programs.Dir}
	if r.OtherCNI {
		cniConfig, cniPlugins = stockCNI.config, []string{stockCNI.plugins, r.Programs.Dir}
	}
	settings := table{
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
				"registry": table{"config_path": strings.Join(r.hostsDirs(), ":")},
			},
			"io.containerd.cri.v1.runtime": table{
				"restrict_oom_score_adj":                 r.RestrictOOMScore,
				"device_ownership_from_security_context": r.NonRootDevices,
				"enable_selinux":                         r.labelsPods(readSELinux()),
				"cdi_spec_dirs":                          []string{"/etc/cdi", "/var/run/cdi"},
				"cni": table{
					"bin_dirs":              cniPlugins,
					"conf_dir":              cniConfig,
					"use_internal_loopback": true,
				},
				"containerd": table{"default_runtime_name": cmp.Or(r.DefaultHandler, BuiltinHandler), "runtimes": r.handlerTables(handlers)},
			},
		},
	}
	if len(imports) > 0 {
		settings["imports"] = imports
	}
	return settings
}
