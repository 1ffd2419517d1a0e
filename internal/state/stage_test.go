package state_test

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"muster/internal/pki"
	"muster/internal/roster/rostertest"
	"muster/internal/state"
	"muster/internal/testkit"
)

func wantIdentity(t *testing.T, paths state.Paths, want server) {
	t.Helper()
	identity, err := paths.LoadIdentity()
	testkit.OK(t, err)
	testkit.Equal(t, identity.Membership, want.Membership)
	testkit.Equal(t, pki.ReadFolder(paths.PKI()), want.keyring.Files())
	testkit.Equal(t, paths.Staged(), false)
}

// adoption lists the renames that Adopt makes, so that a test can stop after any of them.
var adoption = [][2]string{
	{"membership.json", "set-aside/earlier/membership.json"},
	{"node.key", "set-aside/earlier/node.key"},
	{"pki", "set-aside/earlier/pki"},
	{"etcd", "set-aside/earlier/etcd"},
	{"identity.ready", "identity.moving"},
	{"identity.moving/membership.json", "membership.json"},
	{"identity.moving/node.key", "node.key"},
	{"identity.moving/pki", "pki"},
}

func TestAdoptionFinishesAfterACrashAtAnyStep(t *testing.T) {
	old, fresh := newServer(), newServer()
	for done := range len(adoption) + 1 {
		t.Run(fmt.Sprint("after ", done), func(t *testing.T) {
			paths := old.installed(t)
			put(t, paths.InData("etcd", "db"), "the old cluster's data")
			before := contents(paths.Data)
			put(t, paths.InData("images", "app.tar"), "the user's own")
			testkit.OK(t, paths.Stage(fresh.Identity, fresh.keyring))
			testkit.OK(t, os.MkdirAll(paths.InData("set-aside", "earlier"), 0o700))
			for _, rename := range adoption[:done] {
				testkit.OK(t, os.Rename(paths.InData(rename[0]), paths.InData(rename[1])))
			}

			testkit.Equal(t, paths.Staged(), true)
			testkit.OK(t, paths.Adopt(rostertest.Epoch))
			testkit.OK(t, paths.Adopt(rostertest.Epoch.Add(time.Hour)))
			wantIdentity(t, paths, fresh)
			testkit.Equal(t, state.Exists(paths.Etcd()), false)
			testkit.Equal(t, state.Exists(paths.InData("images", "app.tar")), true)
			setAside := map[string]string{}
			for path, text := range contents(paths.InData("set-aside")) {
				_, name, _ := strings.Cut(path, "/")
				setAside[name] = text
			}
			testkit.Equal(t, setAside, before)
		})
	}
}

func TestHalfWrittenIdentityNeverTakesEffect(t *testing.T) {
	old, agent := newServer(), newServer()
	paths := old.installed(t)
	put(t, paths.InData("identity.writing", "pki", "server-ca.key"), "left by a crash")
	testkit.OK(t, paths.Adopt(rostertest.Epoch))
	wantIdentity(t, paths, old)

	testkit.OK(t, paths.Stage(agent.Identity, pki.Keyring{}))
	testkit.OK(t, paths.Adopt(rostertest.Epoch))
	testkit.Equal(t, testkit.Must(paths.LoadIdentity()).Membership, agent.Membership)
	testkit.Equal(t, state.Exists(paths.PKI()), false)
}

func TestOwnedCoversAllThatIsWrittenAndNoDropFolder(t *testing.T) {
	old, fresh := newServer(), newServer()
	paths := old.installed(t)
	testkit.Must(paths.Create()).Release()
	testkit.OK(t, paths.Stage(fresh.Identity, pki.Keyring{}))
	testkit.OK(t, paths.Adopt(rostertest.Epoch))
	testkit.OK(t, paths.Stage(old.Identity, pki.Keyring{}))
	testkit.OK(t, paths.SavePeers("ours", nil))
	put(t, paths.InData("images", "app.tar"), "")
	for _, path := range paths.Owned() {
		testkit.OK(t, os.RemoveAll(path))
	}
	testkit.Equal(t, slices.Sorted(maps.Keys(contents(paths.Data))), []string{"format", "images/app.tar"})
}
