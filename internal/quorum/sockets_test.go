package quorum

import (
	"context"
	"os"
	"testing"

	"github.com/fsnotify/fsnotify"

	"muster/internal/datastore"
	"muster/internal/join"
	"muster/internal/loop/looptest"
	"muster/internal/plan/plantest"
	"muster/internal/state"
	"muster/internal/testkit"
)

// Real sockets keep a bubble of synctest from ever being idle, so this one waits for the folder to change.
func TestEtcdHasASocketForEachOtherServer(t *testing.T) {
	m := plantest.First(t, "a b c")
	env, _ := looptest.Env(t)
	// A socket's path has to be short.
	t.Chdir(t.TempDir())
	etcd := datastore.Etcd{Paths: state.Paths{Run: "."}}
	testkit.OK(t, os.Mkdir("etcd", 0o700))
	folder := testkit.Must(fsnotify.NewWatcher())
	defer folder.Close()
	testkit.OK(t, folder.Add("etcd"))
	await := func(id string, there bool) {
		for state.Exists(etcd.PeerSocket(id)) != there {
			testkit.Receive(t, folder.Events)
		}
	}
	stop := testkit.Go(t, func(ctx context.Context) {
		(&Sockets{Env: env, Node: m.Node, View: &m.Keeper.View, Peering: &join.Peering{}, Etcd: etcd}).Run(ctx)
	})
	await("b", true)
	await("c", true)

	view := m.Keeper.View.Get()
	view.Peers = view.Servers("c")
	m.Keeper.View.Set(view)
	await("c", false)
	testkit.Equal(t, []bool{state.Exists(etcd.PeerSocket("a")), state.Exists(etcd.PeerSocket("b"))}, []bool{false, true})
	stop()
	await("b", false)
}
