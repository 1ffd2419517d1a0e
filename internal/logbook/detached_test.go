package logbook

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"muster/internal/testkit"
)

func TestTheDetachedLogIsBounded(t *testing.T) {
	for name, flag := range map[string]int{"opened to append": os.O_APPEND, "opened by a shell's >": 0} {
		const limit = 100
		path := filepath.Join(t.TempDir(), "muster.log")
		file := testkit.Must(os.OpenFile(path, os.O_WRONLY|os.O_CREATE|flag, 0o600))
		fmt.Fprint(file, strings.Repeat("of a run with no bound\n", 100))
		log := &boundedLog{file: file, path: path, older: path + ".1", limit: limit}
		for i := range 25 {
			fmt.Fprintf(log, "line %04d\n", i)
			for _, path := range []string{log.path, log.older} {
				if info, err := os.Stat(path); err == nil && info.Size() > limit {
					t.Fatalf("%s: %s has %d bytes", name, path, info.Size())
				}
			}
		}
		kept := string(testkit.Must(os.ReadFile(log.older))) + string(testkit.Must(os.ReadFile(path)))
		if !strings.HasPrefix(kept, "line 0010\n") || !strings.HasSuffix(kept, "line 0024\n") || strings.Count(kept, "\n") != 15 {
			t.Errorf("%s: the two files hold %q", name, kept)
		}
		testkit.OK(t, file.Close())
	}
}
