package offline

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"muster/internal/api"
	"muster/internal/config"
	"muster/internal/containers"
	"muster/internal/finding"
	"muster/internal/host"
	"muster/internal/kube"
	"muster/internal/podnet"
	"muster/internal/state"
	"muster/internal/wire"
)

// CheckWipe refuses a Wipe that could not finish, that would delete what is not Muster's, or that would stop another node than the one it is to wipe.
func CheckWipe(ctx context.Context, cfg *config.Config) error {
	paths := state.NewPaths(cfg.DataDir)
	if status, err := api.GetStatus.Call(ctx, paths, wire.None{}); err == nil && !waitsForState(status) {
		return cmp.Or(sameDataDir(status, paths), paths.CheckWipe())
	}
	if err := host.RequireRoot("wipe a node"); err != nil {
		return err
	}
	return paths.CheckWipe()
}

// waitsForState reports whether the node has found nothing in its own data directory, and so uses none.
func waitsForState(status api.Status) bool {
	return status.Node.ID == "" && slices.ContainsFunc(status.Findings, func(f *finding.Finding) bool { return f.Code == finding.DataMissing })
}

// Wipe stops this node and its pods, and removes what Muster made on this
// machine. It returns what it kept: users' own files, unless purge is set, and
// anything that is still mounted. departure is nil unless a server has just left.
func Wipe(ctx context.Context, cfg *config.Config, purge bool, departure *Departure) (kept []string, err error) {
	if err := CheckWipe(ctx, cfg); err != nil {
		return nil, err
	}
	paths := state.NewPaths(cfg.DataDir)
	lock, err := stopAndLock(ctx, paths)
	if err != nil {
		return nil, err
	}
	defer lock.Release()
	if departure != nil {
		defer departure.farewell(ctx)
		if err := departure.finish(ctx); err != nil {
			return nil, err
		}
	}
	outside, err := releaseMachine(ctx, paths)
	if err != nil {
		return nil, err
	}
	if isOwnKubeconfig(paths, cfg.WriteKubeconfig) {
		outside = append(outside, cfg.WriteKubeconfig)
	} else if paths.CheckState() != nil && state.Exists(cfg.WriteKubeconfig) {
		kept = append(kept, cfg.WriteKubeconfig)
	}
	for _, path := range outside {
		left, removeErr := remove(path)
		kept, err = append(kept, left...), errors.Join(err, removeErr)
	}
	left, wipeErr := wipeDataDir(paths, purge)
	if err = errors.Join(err, wipeErr); err == nil {
		err = paths.ForgetHomes()
	}
	// These go only if they are empty folders.
	for _, dir := range []string{paths.Data, filepath.Dir(state.AdminKubeconfig), "/var/lib/cni/results", "/var/lib/cni"} {
		_ = syscall.Rmdir(dir)
	}
	return append(kept, left...), err
}

// releaseMachine ends the pods and their network, and returns the folders outside the data directory that may then go.
func releaseMachine(ctx context.Context, paths state.Paths) ([]string, error) {
	// The kubelet's folder and the network are Muster's only if Muster has run pods here.
	if !state.Exists(paths.InRun("kubelet.json")) && (!paths.Stamped() || !state.Exists(paths.InData("containerd"))) {
		return []string{paths.Run}, nil
	}
	if err := containers.Release(ctx, paths); err != nil {
		return nil, err
	}
	return []string{paths.Run, paths.PodRoots(), state.KubeletDir, "/var/log/pods", "/var/log/containers"},
		cmp.Or(host.KillPods(paths.Programs()), host.Unmount(paths.Run, paths.PodRoots(), state.KubeletDir, paths.InData("containerd")), podnet.Remove())
}

// isOwnKubeconfig reports whether this server wrote the file, and nobody has added to it.
func isOwnKubeconfig(paths state.Paths, path string) bool {
	data, _ := os.ReadFile(path)
	cluster := kube.OnlyClusterOf(data)
	membership, _ := paths.LoadMembership()
	return cluster != "" && state.Exists(paths.PKI()) && (membership == nil || membership.Cluster.ID == cluster)
}

// wipeDataDir returns all that is left in it.
func wipeDataDir(paths state.Paths, purge bool) (kept []string, err error) {
	if paths.Stamped() {
		for _, path := range paths.Doomed(purge) {
			// What a link leads to has no stamp. The link itself would bring it back into the next cluster.
			if target := linkTarget(path); target != "" {
				kept, err = append(kept, target), errors.Join(err, os.Remove(path))
				continue
			}
			left, removeErr := remove(path)
			kept, err = append(kept, left...), errors.Join(err, removeErr)
		}
		paths.Unstamp()
	}
	left, _ := os.ReadDir(paths.Data)
	for _, entry := range left {
		if path := paths.InData(entry.Name()); path != paths.FormatFile() && path != paths.FoundFile() {
			kept = append(kept, path)
		}
	}
	return kept, err
}

// linkTarget is empty unless path is a link.
func linkTarget(path string) string {
	if _, err := os.Readlink(path); err != nil {
		return ""
	}
	return state.RealPath(path)
}

// remove deletes a file or a tree, but never across a mount or a link. It returns those that it left.
func remove(path string) (left []string, err error) {
	info, err := os.Lstat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, nil
	case linkTarget(path) != "":
		return []string{path}, nil
	case err != nil || !info.IsDir():
		return nil, os.Remove(path)
	}
	if left, err = host.RemoveTree(path); err == nil && len(left) == 0 {
		// The folder itself stays if it is a mount point.
		_ = os.Remove(path)
	}
	return left, err
}
