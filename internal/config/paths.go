package config

import (
	"errors"
	"path/filepath"
	"slices"
	"strings"

	"muster/internal/state"
)

var (
	// sharedDirs hold other programs' files, and may hold a data directory.
	sharedDirs = []string{
		"/", "/home", "/home/*", "/root", "/media", "/mnt", "/opt", "/run", "/srv", "/tmp", "/dev/shm",
		"/usr", "/usr/*", "/usr/local/bin", "/usr/local/sbin", "/usr/local/etc", "/usr/local/lib", "/usr/local/share",
		"/var", "/var/cache", "/var/home", "/var/home/*", "/var/lib", "/var/local", "/var/log", "/var/opt", "/var/run", "/var/spool", "/var/tmp",
		"/var/lib/apt", "/var/lib/dpkg", "/var/lib/rpm", "/var/lib/systemd", "/var/lib/containerd", "/var/lib/docker", "/var/lib/etcd",
		"/var/lib/rancher", "/var/lib/rancher/k3s", "/var/lib/rancher/rke2",
	}
	// systemTrees may not hold one at any depth.
	systemTrees = []string{
		"/bin", "/boot", "/dev", "/etc", "/lib", "/lib64", "/proc", "/sbin", "/sys", "/usr/bin", "/usr/lib", "/usr/sbin",
		state.DefaultRunDir, state.NewPaths("").PodRoots(), state.KubeletDir,
	}
)

func parsePath(text string) (string, error) {
	if strings.HasPrefix(text, "~") {
		return "", advise("write the path in full", "only a shell expands ~")
	}
	return filepath.Abs(text)
}

func parseSocket(text string) (string, error) {
	path := strings.TrimPrefix(text, "unix://")
	if !filepath.IsAbs(path) {
		return "", errors.New("must be the full path of a socket, such as unix:///run/containerd/containerd.sock")
	}
	return "unix://" + filepath.Clean(path), nil
}

func parseDataDir(text string) (string, error) {
	dir, err := parsePath(text)
	if err != nil {
		return "", err
	}
	// A directory that does not exist yet has no link to follow.
	target, err := filepath.EvalSymlinks(dir)
	if isSystemDir(dir) || err == nil && isSystemDir(target) {
		return "", advise("give Muster a directory of its own, such as "+state.DefaultDataDir,
			"this directory belongs to the system or to another program, and a reset would empty it")
	}
	return dir, nil
}

func isSystemDir(dir string) bool {
	return slices.ContainsFunc(sharedDirs, func(pattern string) bool {
		matched, err := filepath.Match(pattern, dir)
		return err == nil && matched
	}) || !strings.HasPrefix(dir, "/dev/shm/") && slices.ContainsFunc(systemTrees, func(tree string) bool {
		return strings.HasPrefix(dir+"/", tree+"/")
	})
}
