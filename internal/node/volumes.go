package node

import (
	"context"
	"time"

	"muster/internal/addon/volumes"
	"muster/internal/wire"
)

// The operations on volumes that have been deleted, and wait to be erased.
const (
	ListDeletedVolumes Operation[wire.None, volumes.DeletedList]             = "volume-deleted"
	FindDeletedVolume  Operation[string, volumes.Deleted]                    = "volume-find-deleted"
	UndeleteVolume     Operation[volumes.UndeleteRequest, volumes.Undeleted] = "volume-undelete"
	EraseVolume        Operation[string, volumes.Deleted]                    = "volume-erase"
)

func (n *node) volumeOperations(router wire.Router) {
	ListDeletedVolumes.onServer(n, router, func(s *server, ctx context.Context, _ wire.None) (volumes.DeletedList, error) {
		return s.provisioner().ListDeleted(ctx), nil
	})
	FindDeletedVolume.onServer(n, router, func(s *server, ctx context.Context, which string) (volumes.Deleted, error) {
		return s.provisioner().FindDeleted(ctx, which)
	})
	UndeleteVolume.onServer(n, router, func(s *server, ctx context.Context, request volumes.UndeleteRequest) (volumes.Undeleted, error) {
		return s.provisioner().Undelete(ctx, request)
	})
	EraseVolume.onServer(n, router, func(s *server, ctx context.Context, which string) (volumes.Deleted, error) {
		return s.provisioner().Erase(ctx, which)
	})
}

// volumeRequests is what servers may ask of this node about its volumes. It is called once, before watchVolumes.
func (m *member) volumeRequests() wire.Router {
	m.volumes = volumes.NewDisk(m.paths, func() string { return m.keeper.View.Get().Cluster.Settings.LocalStoragePath }, m.log)
	return m.volumes.Requests()
}

func (m *member) watchVolumes(ctx context.Context) {
	// A node that runs no pods now may have volumes from when it did.
	m.repair(ctx, "deleted volumes", checkInterval, func(context.Context) error { return m.volumes.Sweep() }, &m.volumes.Expected, &m.volumes.Condemned)
	if m.self.NoPods {
		return
	}
	m.repair(ctx, "volumes", checkInterval, func(context.Context) error { return m.volumes.Check() }, &m.volumes.Expected)
	m.repair(ctx, "folders of volumes", checkInterval, func(context.Context) error { return m.volumes.CheckFolders() }, &m.volumes.Expected)
}

func (s *server) provisioner() *volumes.Provisioner {
	return &volumes.Provisioner{Client: s.anyAPI, Members: s.roster.Latest.Get, Ask: s.askMember}
}

func (s *server) keepVolumes(ctx context.Context) {
	provisioner := s.provisioner()
	for name, watch := range map[string]func(context.Context) error{"watch of claims": provisioner.WatchClaims, "watch of volumes": provisioner.WatchVolumes} {
		s.watchAPI(ctx, name, watch)
	}
	s.withAPI(ctx, "claims", time.Minute, s.asLeader(func() {}, provisioner.SyncClaims), &provisioner.ClaimsChanged, &s.leader, &s.roster.Latest)
	s.withAPI(ctx, "reclaiming volumes", time.Minute, s.asLeader(provisioner.Forget, provisioner.SyncVolumes),
		&provisioner.VolumesChanged, &s.leader, &s.roster.Latest, &s.presence.Changed)
}
