package node

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"muster/internal/roster/rostertest"
	"muster/internal/state"
	"muster/internal/testkit"
)

func TestWhatIsSetAsideIsListed(t *testing.T) {
	paths := state.Paths{Data: filepath.Join(t.TempDir(), "my data")}
	testkit.Equal(t, len(listSetAside(paths.InData(setAsideFolder))), 0)
	testkit.OK(t, state.WriteFile(filepath.Join(paths.Etcd(), "member", "db"), make([]byte, 1000)))
	testkit.OK(t, state.WriteFile(paths.Key(), make([]byte, 24)))
	aside := testkit.Must(paths.SetAside(rostertest.Epoch, paths.Etcd(), paths.Key()))
	testkit.Equal(t, listSetAside(paths.InData(setAsideFolder)), []Leftover{{aside, 1024, []string{"etcd", "node.key"}, "rm -r '" + aside + "'"}})
}

func TestTheDetachedLogIsBounded(t *testing.T) {
	for name, flag := range map[string]int{"opened to append": os.O_APPEND, "opened by a shell's >": 0} {
		const limit = 100
		path := filepath.Join(t.TempDir(), "muster.log")
		file := testkit.Must(os.OpenFile(path, os.O_WRONLY|os.O_CREATE|flag, 0o600))
		fmt.Fprint(file, strings.Repeat("of a run with no bound\n", 100))
		log := &boundedLog{file: file, path: path, older: path + ".1", limit: limit}
		for i := range 25 {
			fmt.Fprintf(log, "line %04d\n", i)
			for _, listed := range listLogs(log.path, log.older) {
				if listed.Bytes > limit {
					t.Fatalf("%s: there is %+v", name, listed)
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
