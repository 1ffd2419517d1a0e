package policy

import (
	"bytes"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"
	"k8s.io/klog/v2"

	"muster/contract"
)

const memoryVersion = 1

type memory struct {
	Version int `json:"version"`
	world
}

// recall returns the world as it last was, or nil if it had no policies or was never seen.
func recall(config contract.PolicyConfig) *world {
	for _, path := range []string{config.RunFile, config.DataFile} {
		var saved memory
		data, err := os.ReadFile(path)
		if err == nil {
			err = json.Unmarshal(data, &saved)
		}
		if err == nil && saved.Version == memoryVersion {
			return &saved.world
		}
		if !errors.Is(err, fs.ErrNotExist) {
			klog.ErrorS(err, "Saved policies cannot be read", "path", path, "version", saved.Version)
		}
	}
	return nil
}

// remember saves the world. The copy that outlasts a reboot has no pods, which change too often for a small disk.
func remember(config contract.PolicyConfig, w world) error {
	lasting := w
	lasting.Pods = nil
	return errors.Join(save(config.RunFile, w), save(config.DataFile, lasting))
}

func save(path string, w world) error {
	if len(w.Policies) == 0 {
		if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		return nil
	}
	data, err := json.Marshal(memory{memoryVersion, w})
	if old, _ := os.ReadFile(path); err != nil || bytes.Equal(old, data) {
		return err
	}
	return renameio.WriteFile(path, data, 0o600, renameio.WithTempDir(filepath.Dir(path)))
}
