//go:build e2e

package e2e

import (
	"os"
	"path/filepath"
	"testing"

	"muster/internal/lab"
	"muster/internal/lab/cluster"
	"muster/test/harness"
)

// Each folder under testdata holds what one format's Muster stored: see the README there.
func TestStoredFormatsOpen(t *testing.T) {
	t.Parallel()
	folders, _ := filepath.Glob("testdata/format-*")
	if len(folders) == 0 {
		t.Fatal("there are no fixtures")
	}
	for _, folder := range folders {
		for name, open := range map[string]func(*harness.Host){
			"data directory": func(h *harness.Host) { h.Output("tar", "-xzf", workFolder+"server.tar.gz", "-C", "/var/lib") },
			"backup": func(h *harness.Host) {
				h.Output("muster", "backup", "restore", workFolder+"cluster.backup", "--key-file", workFolder+"recovery.key", "--yes")
			},
		} {
			t.Run(filepath.Base(folder)+"/"+name, func(t *testing.T) {
				c := harness.StartExactly(t, lab.IPv4)
				s1, a1 := c.Host("s1"), c.Host("a1")
				for _, file := range []string{"server.tar.gz", "cluster.backup", "recovery.key"} {
					c.Must(s1.Lab.CopyIn(filepath.Join(folder, file), workFolder+file))
				}
				open(s1)
				s1.Start("server", harness.NoPods)
				s1.WantReady()
				if kept := c.Kubectl("get", "secret", "kept", "-o", `go-template={{.data.word | base64decode}}`); kept != "whole" {
					t.Errorf("the Secret holds %q", kept)
				}

				c.Must(a1.Lab.CopyIn(filepath.Join(folder, "agent.tar.gz"), workFolder+"agent.tar.gz"))
				a1.Output("tar", "-xzf", workFolder+"agent.tar.gz", "-C", "/var/lib")
				a1.Start("agent", harness.NoPods)
				a1.WantJoined()
				token, err := os.ReadFile(filepath.Join(folder, "token"))
				c.Must(err)
				a2 := c.Host("a2")
				a2.Join(cluster.Agent, string(token), harness.NoPods)
				a2.WantJoined()
			})
		}
	}
}
