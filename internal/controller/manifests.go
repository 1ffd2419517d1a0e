package controller

import (
	"context"
	"sync"
	"time"

	"muster/internal/addon/manifests"
	"muster/internal/finding"
	"muster/internal/join"
	"muster/internal/latest"
	"muster/internal/link"
	"muster/internal/loop"
	"muster/internal/plan"
	"muster/internal/protocol"
	"muster/internal/roster"
	"muster/internal/wire"
)

const folderLoop = "manifests folder"

// Manifests lets the leader read the manifests folder of every server.
type Manifests struct {
	Env     *loop.Env
	Node    *plan.Node
	Peering *join.Peering
	// changed is set whenever the folder of this server, or of one that says so, has changed.
	changed latest.Value[wire.None]
}

// Handle answers the other servers.
func (m *Manifests) Handle(peering wire.Router) {
	protocol.ListManifests.Offer(peering, func() protocol.ManifestList { return protocol.ManifestList{Entries: m.folder().List()} })
	protocol.ReadManifest.Handle(peering, func(_ context.Context, file protocol.ManifestFile) (_ protocol.ManifestFile, err error) {
		file.Text, err = m.folder().Read(file.Name)
		return file, err
	})
	protocol.ManifestsChanged.Offer(peering, func() wire.None {
		m.changed.Set(wire.None{})
		return wire.None{}
	})
}

func (m *Manifests) folder() manifests.Folder { return manifests.Folder(m.Node.Paths.Manifests()) }

func (m *Manifests) watch(ctx context.Context) error {
	err := m.folder().Watch(ctx, func() {
		m.Env.Board.Set(folderLoop, nil)
		m.changed.Set(wire.None{})
		protocol.ManifestsChanged.AskAll(ctx, m.Peering.Callers(), wire.None{})
	})
	if err != nil {
		return finding.New(finding.HostUnsupported, "the manifests folder cannot be watched, so a change takes up to a minute to apply").
			With("error", "%v", err).WithFix("raise the sysctl fs.inotify.max_user_instances").AsWarning()
	}
	return nil
}

func (m *Manifests) list(ctx context.Context, members *roster.State) (servers []*manifests.Server) {
	var asking sync.WaitGroup
	sessions := m.Peering.Current()
	for _, member := range members.Servers() {
		server := &manifests.Server{ID: member.ID, Name: member.Name, Away: true}
		servers = append(servers, server)
		if member.ID == m.Node.Self.ID {
			server.Away, server.Entries = false, m.folder().List()
			server.Read = func(_ context.Context, name string) ([]byte, error) { return m.folder().Read(name) }
		} else if session := sessions[member.ID]; session != nil {
			asking.Go(func() { askForManifests(ctx, session, server) })
		}
	}
	asking.Wait()
	return servers
}

func askForManifests(ctx context.Context, session *link.Session, server *manifests.Server) {
	ctx, cancel := context.WithTimeout(ctx, protocol.CallTimeout)
	defer cancel()
	var list protocol.ManifestList
	if callForMuch(ctx, session, string(protocol.ListManifests), wire.None{}, &list) != nil {
		return
	}
	server.Away, server.Entries = false, list.Entries
	server.Read = func(ctx context.Context, name string) ([]byte, error) {
		ctx, cancel := context.WithTimeout(ctx, time.Minute)
		defer cancel()
		var file protocol.ManifestFile
		err := callForMuch(ctx, session, string(protocol.ReadManifest), protocol.ManifestFile{Name: name}, &file)
		return file.Text, err
	}
}

// callForMuch lifts the limit that a session which this server accepted puts on replies.
func callForMuch(ctx context.Context, session *link.Session, messageType string, request, reply any) error {
	stream, err := session.Open()
	if err != nil {
		return err
	}
	defer stream.Close()
	return wire.Conn{Conn: stream, Limit: wire.ReplyLimit}.Call(ctx, messageType, request, reply)
}
