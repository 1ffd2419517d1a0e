package upgrade

import (
	"context"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"muster/internal/finding"
	"muster/internal/join"
	"muster/internal/latest"
	"muster/internal/loop/looptest"
	"muster/internal/protocol"
	"muster/internal/roster"
	"muster/internal/state"
	"muster/internal/testkit"
	"muster/internal/wire"
)

// served is a session with a server that has this store.
type served Store

func (s served) Stream(ctx context.Context, messageType string, request, reply any) (wire.Conn, error) {
	near, far := net.Pipe()
	go wire.Router{protocol.UpgradeFile: Store(s).Answer}.Answer(ctx, far)
	conn := wire.Conn{Conn: near, Limit: 1 << 20}
	if err := conn.Send(messageType, request); err != nil {
		return conn, err
	}
	return conn, conn.Expect(wire.TypeOK, reply)
}

type installer struct{ appointed int }

func (*installer) Installed(context.Context) (roster.FileKind, string, error) {
	return "", os.TempDir(), nil
}
func (*installer) Trouble(context.Context) error { return nil }
func (*installer) Rouse(context.Context) error   { return nil }
func (i *installer) Appoint() error              { i.appointed++; return nil }

var content = []byte(strings.Repeat("a new binary ", 100))

// following returns an agent, and the store of a server that holds the file of the upgrade u1.
func following(t *testing.T) (_ *Follower, server Store, file roster.UpgradeFile) {
	source, server := saved(t, content), Store(t.TempDir())
	file = roster.UpgradeFile{Arch: "amd64", Kind: roster.Binary, Digest: testkit.Must(state.Digest(source)), Build: "b1", Size: int64(len(content))}
	testkit.OK(t, server.Add("u1", file, source))
	var view latest.Value[join.View]
	view.Set(join.View{Cluster: roster.Cluster{Upgrade: &roster.Upgrade{ID: "u1", Phase: roster.UpgradeRunning, Files: []roster.UpgradeFile{file}}}})
	env, _ := looptest.Env(t)
	return &Follower{
		Env: env, Self: roster.Peer{Name: "a1", Role: roster.Agent, Machine: roster.Machine{Arch: "amd64"}}, Store: Store(t.TempDir()), Installer: &installer{}, View: &view,
		Servers: func() []Source { return []Source{served(t.TempDir()), served(server)} },
	}, server, file
}

func obey(t *testing.T, f *Follower, order protocol.UpgradeOrder) protocol.UpgradeStanding {
	testkit.Must(f.Obey(t.Context(), order))
	testkit.Must(f.fetch(t.Context()))
	return testkit.Must(f.Obey(t.Context(), order))
}

var install = protocol.UpgradeOrder{Upgrade: "u1", Begin: roster.Installing}

func TestAgentFetchesInItsTurnAndBeginsOneTrial(t *testing.T) {
	f, _, file := following(t)
	testkit.Equal(t, obey(t, f, protocol.UpgradeOrder{Upgrade: "u1"}).Holds, false)
	testkit.Equal(t, obey(t, f, install).Trial, roster.Installing)
	testkit.Equal(t, obey(t, f, install).Trial, roster.Installing)
	testkit.Equal(t, f.Installer.(*installer).appointed, 1)

	path, _, err := f.Store.Open(f.Store.Trial())
	testkit.OK(t, err)
	testkit.OK(t, os.WriteFile(path, content[1:], 0o600))
	_, _, err = f.Store.Open(Trial{Upgrade: "u1", File: file})
	testkit.Code(t, err, finding.UpgradeFailed)
}

func TestFetchGoesOnWhereItBrokeOff(t *testing.T) {
	f, server, file := following(t)
	testkit.OK(t, os.Mkdir(filepath.Join(string(f.Store), "u1"), 0o700))
	testkit.OK(t, os.WriteFile(f.Store.path("u1", file.Digest)+partSuffix, content[:500], 0o600))
	// The digest shows whether the start is fetched again.
	testkit.OK(t, os.WriteFile(server.path("u1", file.Digest), append(make([]byte, 500), content[500:]...), 0o600))
	testkit.Equal(t, obey(t, f, install).Trial, roster.Installing)
}

func TestNothingIsTriedButWhatTheRosterRecords(t *testing.T) {
	for name, tamper := range map[string]func(*Follower, Store, roster.UpgradeFile) protocol.UpgradeOrder{
		"the server's file has changed": func(_ *Follower, server Store, file roster.UpgradeFile) protocol.UpgradeOrder {
			testkit.OK(t, os.WriteFile(server.path("u1", file.Digest), make([]byte, len(content)), 0o600))
			return install
		},
		"the order is for another upgrade": func(f *Follower, server Store, file roster.UpgradeFile) protocol.UpgradeOrder {
			testkit.OK(t, f.Store.Add("u2", file, server.path("u1", file.Digest)))
			return protocol.UpgradeOrder{Upgrade: "u2", Files: []roster.UpgradeFile{file}, Begin: roster.Installing}
		},
		"the node has opted out": func(f *Follower, _ Store, _ roster.UpgradeFile) protocol.UpgradeOrder {
			f.OptedOut = true
			return install
		},
	} {
		f, server, file := following(t)
		if standing := obey(t, f, tamper(f, server, file)); standing.Trial != "" || f.Store.Trial().Stage != "" || f.Store.holds("u1", file) {
			t.Errorf("%s, and yet: %+v", name, standing)
		}
	}
}

func TestStoreServesNothingButItsFiles(t *testing.T) {
	_, server, _ := following(t)
	testkit.OK(t, server.SaveTrial(Trial{}))
	for _, request := range []protocol.FileRequest{{Upgrade: ".", Digest: "trial.json"}, {Upgrade: "u1", Digest: "../trial.json"}, {Upgrade: "u1"}} {
		testkit.Code(t, testkit.Err(served(server).Stream(t.Context(), protocol.UpgradeFile, request, nil)), finding.NotFound)
	}
}

// A guard of one build leaves this file for a node of another.
func TestTrialOfFormat1AlwaysLoads(t *testing.T) {
	store := Store(t.TempDir())
	testkit.OK(t, os.WriteFile(store.trialFile(), []byte(`{"format": 1, "upgrade": "u1", "file": {"arch": "amd64", "kind": "binary", "digest": "d1", "build": "b1", "size": 0},
		"packaged": true, "timeout": 60000000000, "tries": 2, "stage": "installing"}`), 0o600))
	testkit.Equal(t, store.Trial(), Trial{Format: 1, Upgrade: "u1", File: files[0], Packaged: true, Timeout: time.Minute, Tries: 2, Stage: roster.Installing})
}
