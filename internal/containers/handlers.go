package containers

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"muster/internal/state"

	"al.essio.dev/pkg/shellescape"
)

// BuiltinHandler is the runtime that is packed into Muster.
const BuiltinHandler = "runc"

// Handler is a runtime that a pod can ask for by a RuntimeClass.
type Handler struct {
	Name, Class string
	program     string
	// shim is containerd's name for one that has a shim of its own. The others take runc's place under runc's.
	shim string
	path string
}

// KnownHandlers are those that are looked for. All but gVisor have the names that k3s gives them.
var KnownHandlers = func() []Handler {
	known := []Handler{
		{Name: "crun", program: "crun"},
		{Name: "nvidia", program: "nvidia-container-runtime"},
		{Name: "nvidia-cdi", program: "nvidia-container-runtime.cdi"},
		{Name: "nvidia-experimental", program: "nvidia-container-runtime-experimental"},
	}
	for _, shim := range []string{"runsc.v1", "lunatic.v1", "slight.v1", "spin.v2", "wasmedge.v1", "wasmer.v1", "wasmtime.v1", "wws.v1"} {
		name, version, _ := strings.Cut(shim, ".")
		known = append(known, Handler{Name: name, program: "containerd-shim-" + name + "-" + version, shim: "io.containerd." + shim})
	}
	for i, handler := range known {
		known[i].Class = strings.Replace(handler.Name, "runsc", "gvisor", 1)
	}
	return known
}()

// handlerDirs begin with those into which NVIDIA's and KWasm's operators install. sudo and cron leave some of the last out of PATH.
func handlerDirs() []string {
	return slices.Concat([]string{"/usr/local/nvidia/toolkit", "/opt/kwasm/bin"}, filepath.SplitList(os.Getenv("PATH")),
		[]string{"/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"})
}

// FindHandlers returns those that this machine has.
func FindHandlers() []Handler { return findHandlers(handlerDirs()) }

// HandlerNames is FindHandlers, by name.
func HandlerNames() (names []string) {
	for _, handler := range FindHandlers() {
		names = append(names, handler.Name)
	}
	return names
}

func findHandlers(dirs []string) (found []Handler) {
	for _, handler := range KnownHandlers {
		for _, dir := range dirs {
			if path, err := exec.LookPath(filepath.Join(dir, handler.program)); err == nil && filepath.IsAbs(dir) {
				handler.path = path
				found = append(found, handler)
				break
			}
		}
	}
	return found
}

// handlerTables configures runc and the others.
func (r Runtime) handlerTables(handlers []Handler) table {
	tables := table{}
	for _, handler := range append([]Handler{{Name: BuiltinHandler}}, handlers...) {
		switch handler.shim {
		case "":
			options := table{"SystemdCgroup": r.SystemdCgroups, "Root": r.Paths.InRun("containerd", handler.Name)}
			if handler.Name == "crun" {
				options["BinaryName"] = r.crunWrapper()
			} else if handler.path != "" {
				options["BinaryName"] = handler.path
			}
			tables[handler.Name] = table{"runtime_type": "io.containerd.runc.v2", "options": options}
		case "io.containerd.runsc.v1":
			tables[handler.Name] = table{"runtime_type": handler.shim, "runtime_path": handler.path}
		default:
			tables[handler.Name] = table{"runtime_type": handler.shim, "runtime_path": handler.path, "options": table{"SystemdCgroup": r.SystemdCgroups}}
		}
	}
	return tables
}

// crunScript is for crun before 1.14.3, as Debian 12 and Ubuntu 24.04 have it, which refuses any version of the runtime
// specification but 1.0. Later versions only add fields, and later releases of crun no longer look.
const crunScript = `#!/bin/sh
for word; do
	[ "$last" != --bundle ] || sed -i 's/^{"ociVersion":"[^"]*"/{"ociVersion":"1.0.2"/' "$word/config.json"
	last=$word
done
exec %s "$@"
`

// crunWrapper is not under /run, which may not hold programs.
func (r Runtime) crunWrapper() string { return filepath.Join(r.root(), "crun") }

func (r Runtime) wrapCrun(handlers []Handler) error {
	if i := slices.IndexFunc(handlers, func(h Handler) bool { return h.Name == "crun" }); i >= 0 {
		return state.WriteFileMode(r.crunWrapper(), fmt.Appendf(nil, crunScript, shellescape.Quote(handlers[i].path)), 0o700)
	}
	return nil
}
