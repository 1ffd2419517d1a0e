package node

import (
	"context"
	"os"
	"os/user"
	"path/filepath"
	"strconv"

	"muster/internal/clock"
	"muster/internal/finding"
	"muster/internal/kube"
	"muster/internal/state"
)

func (s *server) writeAdminKubeconfig(context.Context) error {
	path := s.config.WriteKubeconfig
	data, _ := os.ReadFile(path)
	var err error
	if !kube.AdminKubeconfigIsFresh(data, s.secrets, s.ownDoor(), clock.Now()) {
		if data, err = kube.AdminKubeconfig(s.secrets, s.ownDoor(), clock.Now()); err != nil {
			return err
		}
	}
	// The folder must let through whoever the file's own mode lets in.
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return state.ExplainWrite(path, err)
	}
	if err := state.WriteFileMode(path, data, s.config.WriteKubeconfigMode); err != nil || s.config.WriteKubeconfigGroup == "" {
		return err
	}
	gid, err := groupID(s.config.WriteKubeconfigGroup)
	if err != nil {
		return err
	}
	return os.Chown(path, -1, gid)
}

func groupID(name string) (int, error) {
	if group, err := user.LookupGroup(name); err == nil {
		name = group.Gid
	}
	gid, err := strconv.Atoi(name)
	if err != nil {
		return 0, finding.New(finding.ConfigInvalid, "write-kubeconfig-group %q is not a group on this machine", name)
	}
	return gid, nil
}
