package backup

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"muster/internal/pki"
	"muster/internal/state"
)

// KeyFileOf gives each cluster a file of its own, so that a later cluster never touches an earlier one's keys.
func KeyFileOf(paths state.Paths, cluster string) string {
	return filepath.Join(paths.RecoveryKeys(), cluster+".txt")
}

// SaveKeys adds keys to those that this machine has of the cluster. It never loses one.
func SaveKeys(paths state.Paths, cluster string, keys Keys) error {
	if !clusterID().MatchString(cluster) {
		return fmt.Errorf("%.80q is not a cluster's ID", cluster)
	}
	if len(keys) == 0 {
		return nil
	}
	if err := os.MkdirAll(paths.RecoveryKeys(), 0o700); err != nil {
		return state.ExplainWrite(paths.RecoveryKeys(), err)
	}
	folder, err := os.Open(paths.RecoveryKeys())
	if err != nil {
		return err
	}
	defer folder.Close()
	if err := unix.Flock(int(folder.Fd()), unix.LOCK_EX); err != nil {
		return err
	}
	path := KeyFileOf(paths, cluster)
	data, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	saved, problem := parseKeys(data)
	if len(data) > 0 && problem != nil {
		// A person may yet make out the key in it.
		if err := state.WriteFile(path+".damaged-"+pki.NewID(), data); err != nil {
			return err
		}
	}
	var added Keys
	for _, key := range keys {
		if !saved.Has(key.Recipient().String()) {
			added = append(added, key)
		}
	}
	return state.WriteFile(path, []byte(added.Merge(saved).Text(cluster)))
}

// ClusterKeys returns what this machine has of one cluster's keys.
func ClusterKeys(paths state.Paths, cluster string) Keys { return savedIn(KeyFileOf(paths, cluster)) }

// AllKeys returns the keys of every cluster that this machine has served.
func AllKeys(paths state.Paths) (keys Keys) {
	files, _ := os.ReadDir(paths.RecoveryKeys())
	for _, file := range files {
		keys = keys.Merge(savedIn(filepath.Join(paths.RecoveryKeys(), file.Name())))
	}
	return keys
}

func savedIn(path string) Keys {
	data, _ := os.ReadFile(path)
	keys, _ := parseKeys(data)
	return keys
}

// DeleteKeys removes all that this machine has of one cluster's keys.
func DeleteKeys(paths state.Paths, cluster string) (err error) {
	files, _ := os.ReadDir(paths.RecoveryKeys())
	for _, file := range files {
		if strings.HasPrefix(file.Name(), filepath.Base(KeyFileOf(paths, cluster))) {
			err = errors.Join(err, os.Remove(filepath.Join(paths.RecoveryKeys(), file.Name())))
		}
	}
	return err
}
