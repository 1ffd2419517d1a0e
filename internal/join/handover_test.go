package join_test

import (
	"io"
	"strings"
	"sync"
	"testing"
	"testing/fstest"

	"muster/internal/address"
	"muster/internal/finding"
	"muster/internal/join"
	"muster/internal/join/jointest"
	"muster/internal/roster"
	"muster/internal/roster/rostertest"
	"muster/internal/testkit"
)

// heir keeps all in memory, and has room for so many bytes in a file.
type heir struct {
	sync.Mutex
	files map[string]string
	room  int64
}

func (h *heir) Keys(text string) error {
	h.Lock()
	defer h.Unlock()
	h.files["keys"] = text
	return nil
}

func (h *heir) Backup(name string, _ int64, content func() (io.Reader, error)) error {
	h.Lock()
	defer h.Unlock()
	if h.files[name] != "" {
		return nil
	}
	data := testkit.Must(io.ReadAll(io.LimitReader(testkit.Must(content()), h.room)))
	if int64(len(data)) == h.room {
		return finding.New(finding.DiskFull, "there is no room")
	}
	h.files[name] = string(data)
	return nil
}

func withHeir(t *testing.T, room int64) (*jointest.Cluster, *heir) {
	cluster, kept := jointest.New(), &heir{files: map[string]string{"had": "the heir's own copy"}, room: room}
	cluster.Heir = kept
	cluster.Listen(t)
	for _, machine := range []string{"agent", "leaver", "stolen"} {
		cluster.Join(t, machine)
	}
	cluster.Change(t, func(s *roster.State) error {
		for _, machine := range []string{"leaver", "stolen"} {
			s.Edit(jointest.ID(machine), func(m *roster.Member) { m.Role = roster.Server })
		}
		return nil
	})
	return cluster, kept
}

var largeBackup = strings.Repeat("large", 1<<20)

func handOver(t *testing.T, cluster *jointest.Cluster, machine string) error {
	folder := fstest.MapFS{"had": {Data: []byte("a copy")}, "large": {Data: []byte(largeBackup)}, "small": {Data: []byte("small")}}
	estate := join.Estate{Keys: "the keys", Backups: []string{"had", "large", "pruned", "small"}, Folder: folder}
	return testkit.Err(jointest.Client(machine).HandOver(testkit.Context(t), []address.Endpoint{cluster.Endpoint}, trust(cluster), estate))
}

func TestServerHandsOverItsBackupsUntilItsFarewell(t *testing.T) {
	cluster, kept := withHeir(t, 1<<30)
	cluster.Change(t, func(s *roster.State) error {
		s.Bury(jointest.ID("leaver"), roster.Left, rostertest.Epoch)
		return nil
	})
	testkit.OK(t, handOver(t, cluster, "leaver"))
	testkit.Equal(t, kept.files, map[string]string{"keys": "the keys", "had": "the heir's own copy", "large": largeBackup, "small": "small"})
	testkit.OK(t, jointest.Client("leaver").Farewell(testkit.Context(t), []address.Endpoint{cluster.Endpoint}, trust(cluster), roster.KeysWiped))
	testkit.Equal(t, cluster.Roster.Latest.Get().Members[jointest.ID("leaver")].Removal.Keys, roster.KeysWiped)
	testkit.Code(t, handOver(t, cluster, "leaver"), finding.NodeRemoved)
}

func TestNobodyElseCanPlantABackupOrAKey(t *testing.T) {
	cluster, kept := withHeir(t, 1<<30)
	cluster.Change(t, func(s *roster.State) error {
		s.Bury(jointest.ID("stolen"), "it was stolen", rostertest.Epoch)
		return nil
	})
	for machine, want := range map[string]finding.Code{"agent": finding.NotAllowed, "stranger": finding.NodeUnknown, "stolen": finding.NodeRemoved, rostertest.ServerName: finding.PeerUnreachable} {
		testkit.Code(t, handOver(t, cluster, machine), want)
	}
	testkit.Equal(t, len(kept.files), 1)
}

func TestHeirWithNoRoomSaysSo(t *testing.T) {
	cluster, _ := withHeir(t, 100)
	testkit.Code(t, handOver(t, cluster, "leaver"), finding.DiskFull)
}
