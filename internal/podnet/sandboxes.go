package podnet

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	networkName = "muster"
	// resultsDir is where the CNI library notes each pod that it has attached, for every runtime on the host.
	resultsDir = "/var/lib/cni/results"
)

// removeSandboxes deletes the network namespaces of pods that were killed
// without containerd, and the CNI library's notes on them.
func removeSandboxes() error {
	notes, err := filepath.Glob(filepath.Join(resultsDir, networkName+"-*"))
	for _, path := range notes {
		note, own := readAttachment(path)
		if !own {
			continue
		}
		// A pod with its own user namespace has a path under /proc, which went with its process.
		if strings.HasPrefix(filepath.Base(note.NetNS), "cni-") {
			_ = unix.Unmount(note.NetNS, unix.MNT_DETACH)
			if removeErr := os.Remove(note.NetNS); !errors.Is(removeErr, fs.ErrNotExist) {
				err = errors.Join(err, removeErr)
			}
		}
		err = errors.Join(err, os.Remove(path))
	}
	return err
}
