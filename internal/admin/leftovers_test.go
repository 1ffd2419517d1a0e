package admin

import (
	"path/filepath"
	"testing"

	"muster/internal/api"
	"muster/internal/roster/rostertest"
	"muster/internal/state"
	"muster/internal/testkit"
)

func TestWhatIsSetAsideIsListed(t *testing.T) {
	paths := state.Paths{Data: filepath.Join(t.TempDir(), "my data")}
	testkit.Equal(t, len(listSetAside(paths.SetAsideFolder())), 0)
	testkit.OK(t, state.WriteFile(filepath.Join(paths.Etcd(), "member", "db"), make([]byte, 1000)))
	testkit.OK(t, state.WriteFile(paths.Key(), make([]byte, 24)))
	aside := testkit.Must(paths.SetAside(rostertest.Epoch, paths.Etcd(), paths.Key()))
	testkit.Equal(t, listSetAside(paths.SetAsideFolder()), []api.Leftover{{Path: aside, Bytes: 1024, Holds: []string{"etcd", "node.key"}, Delete: "rm -r '" + aside + "'"}})
}
