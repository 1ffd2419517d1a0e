package harness

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"muster/internal/logbook"
)

const tailLines = 25

func (c *Cluster) keepLogsIfFailed(t *testing.T) {
	if !t.Failed() {
		return
	}
	dir := filepath.Join(inRepository("build/test-logs"), filepath.Clean("/"+t.Name()))
	// First, since a long report is often cut short.
	if trouble, err := c.podTrouble(); err != nil {
		t.Logf("ask Kubernetes about its pods: %v", err)
	} else if len(trouble) > 0 {
		t.Logf("Kubernetes says:\n%s", strings.Join(trouble, "\n"))
	}
	for _, h := range c.hosts {
		log, err := os.ReadFile(h.supervisor().LogPath())
		if errors.Is(err, fs.ErrNotExist) {
			log, err = h.Lab.ReadFile(logbook.DetachedLog)
		}
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		t.Logf("the log of %s ends:\n%s", h.Name, tail(string(log)))
		if err := errors.Join(err, h.keepLogs(filepath.Join(dir, h.Name), log)); err != nil {
			t.Logf("keep the logs of %s: %v", h.Name, err)
		}
	}
	t.Logf("all logs are in %s", dir)
}

func (h *Host) keepLogs(dir string, supervisor []byte) error {
	if err := errors.Join(os.RemoveAll(dir), os.MkdirAll(dir, 0o755)); err != nil {
		return err
	}
	if err := os.WriteFile(filepath.Join(dir, "supervisor.log"), supervisor, 0o644); err != nil {
		return err
	}
	root, err := h.Lab.Files()
	if err != nil {
		return err
	}
	defer func() { _ = root.Close() }()
	logs, err := fs.Sub(root.FS(), "var/lib/muster/logs")
	if err == nil {
		err = os.CopyFS(filepath.Join(dir, "logs"), logs)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

func tail(log string) string {
	lines := strings.Split(strings.TrimRight(log, "\n"), "\n")
	return strings.Join(lines[max(0, len(lines)-tailLines):], "\n")
}
