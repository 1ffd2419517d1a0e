package registries

import (
	"cmp"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"muster/internal/state"
)

// publish replaces all of containerd's folders in one step. A pull that met half of
// them would go to another registry's mirror, or past its own.
func (l layout) publish(c Config) error {
	files, err := l.render(c)
	if err != nil {
		return err
	}
	// The former folders stay until the next change, as a pull may be on its way through them.
	hosts, spare := HostsDir(l.paths), HostsDir(l.paths)+".spare"
	if err := cmp.Or(os.RemoveAll(spare), os.MkdirAll(spare, 0o700), os.MkdirAll(hosts, 0o700)); err != nil {
		return state.ExplainWrite(spare, err)
	}
	routes := RoutesFile(l.paths)
	for path, text := range files {
		if path == routes {
			continue
		}
		if inHosts, ok := strings.CutPrefix(path, hosts); ok {
			path = spare + inHosts
		}
		if err := state.WriteFile(path, text); err != nil {
			return err
		}
	}
	// The routes come last, since they end those to which the former folders refer.
	if err := state.WriteFile(routes, files[routes]); err != nil {
		return err
	}
	if err := unix.Renameat2(unix.AT_FDCWD, spare, unix.AT_FDCWD, hosts, unix.RENAME_EXCHANGE); err != nil {
		return state.ExplainWrite(hosts, &os.LinkError{Op: "exchange", Old: spare, New: hosts, Err: err})
	}
	return removeOtherFiles(runDir(l.paths), files)
}

func removeOtherFiles(dir string, keep map[string][]byte) error {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if path := filepath.Join(dir, entry.Name()); !entry.IsDir() && keep[path] == nil {
			err = cmp.Or(err, os.Remove(path))
		}
	}
	return err
}
