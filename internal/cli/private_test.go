package cli

import (
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"muster/internal/testkit"
)

func TestAFileThatTakesASecretIsMadePrivate(t *testing.T) {
	// Each has a mistake that ends it before it asks this machine's node for anything.
	for typed, want := range map[string]fs.FileMode{
		"kubeconfig --ttl never":   0o600,
		"token create --ttl never": 0o600,
		"backup key --data-dir /":  0o600,
		"backup list --data-dir /": 0o644,
	} {
		file := testkit.Must(os.Create(filepath.Join(t.TempDir(), "output")))
		testkit.OK(t, file.Chmod(0o644))
		Main(strings.Fields(typed), nil, file, io.Discard)
		if mode := testkit.Must(file.Stat()).Mode(); mode != want {
			t.Errorf("muster %s leaves its output at %v, want %v", typed, mode, want)
		}
		testkit.OK(t, file.Close())
	}
}

// The commands make their output private, but another user may have opened the file just before.
func TestTheManualWritesNoKeyToAFileThatOthersCanRead(t *testing.T) {
	writesAKey, found := regexp.MustCompile(`muster (kubeconfig|backup key|token create)[^|\n]*(>|\| *(sudo )?tee)`), 0
	for _, page := range append(testkit.Must(filepath.Glob("../../docs/*.md")), "../../README.md") {
		for line := range strings.Lines(string(testkit.Must(os.ReadFile(page)))) {
			if writesAKey.MatchString(line) {
				if found++; !strings.Contains(line, "umask 077") {
					t.Errorf("%s has: %s", page, line)
				}
			}
		}
	}
	if found == 0 {
		t.Error("the pattern no longer matches the manual's commands")
	}
}
