package admin

import (
	"cmp"
	"context"
	"net/netip"
	"reflect"
	"slices"

	"muster/internal/address"
	"muster/internal/api"
	"muster/internal/backup"
	"muster/internal/config"
	"muster/internal/finding"
	"muster/internal/join"
	"muster/internal/plan"
	"muster/internal/protocol"
	"muster/internal/roster"
	"muster/internal/wire"
)

// Settings changes the cluster's.
type Settings struct {
	Node     *plan.Node
	Roster   *roster.Store
	Peering  *join.Peering
	Backups  *backup.Server
	Presence *join.Presence
	// CheckPool asks the nodes.
	CheckPool func(context.Context, []address.Span) error
}

func (s *Settings) given() protocol.ServerSettings {
	return protocol.ServerSettings{Server: s.Node.Self.Name, Settings: s.Node.Given, Backups: backup.SettingsIn(s.Node.Config)}
}

func (s *Settings) set(ctx context.Context, request api.SettingRequest) (after roster.Settings, err error) {
	cfg, err := config.Parse(request.Key, request.Value)
	if err != nil {
		return after, err
	}
	servers := append(protocol.GivenSettings.AskAll(ctx, s.Peering.Callers(), wire.None{}), s.given())
	if wanted := backup.SettingsIn(cfg); len(wanted) > 0 {
		return s.Roster.Latest.Get().Cluster.Settings, s.Backups.EditSettings(ctx, wanted.HasSecrets(), func(now backup.Settings) (backup.Settings, error) {
			return changeBackupSetting(now, request.Key, wanted, servers)
		})
	}
	pool := plan.ClusterSettingsIn(cfg).LoadBalancerPool
	if err := s.Roster.Latest.Get().Cluster.Settings.CheckPool(pool); err != nil {
		return after, err
	}
	if err := s.CheckPool(ctx, pool); err != nil {
		return after, err
	}
	err = s.Roster.Change(ctx, func(members *roster.State) (err error) {
		if backend := plan.ClusterSettingsIn(cfg).FlannelBackend; backend != "" {
			crossesNAT := checkNoNAT(members, backend, s.Presence)
			err = cmp.Or(checkBackendUnpinned(backend, servers), members.MoveBackend(backend), crossesNAT)
			after = members.Cluster.Settings
			return err
		}
		after, err = changeSetting(members.Cluster.Settings, request.Key, plan.ClusterSettingsIn(cfg), servers)
		members.EditCluster(func(c *roster.Cluster) { c.Settings = after })
		return err
	})
	return after, err
}

// changeSetting refuses a change that cannot be made, or that a server would undo at its next start.
func changeSetting(now roster.Settings, key string, wanted roster.Settings, servers []protocol.ServerSettings) (roster.Settings, error) {
	if reflect.ValueOf(wanted).IsZero() {
		return now, finding.New(finding.ConfigInvalid, "%s is a setting of each node, not of the cluster", key).
			WithFix("put it in %s on the nodes that need it, and restart Muster there", config.DefaultFile)
	}
	if err := now.Conflict(wanted); err != nil {
		conflict := *finding.From(err)
		conflict.Summary = key + " was fixed when the cluster was created, and cannot change"
		return now, conflict.WithFix("create a new cluster with that setting, and move the workloads to it")
	}
	after := now.Adjusted(wanted)
	for _, server := range servers {
		if restarted := after.Adjusted(server.Settings); !reflect.DeepEqual(restarted, restarted.Adjusted(wanted)) {
			return now, undoneBy(server.Server, key)
		}
	}
	return after, nil
}

// checkBackendUnpinned refuses a move after which a server would not start.
func checkBackendUnpinned(backend string, servers []protocol.ServerSettings) error {
	for _, server := range servers {
		if given := server.Settings.FlannelBackend; given != "" && !roster.SameBackend(given, backend) {
			return finding.New(finding.SettingConflict, "%s is given %s as its flannel-backend, and would not start again in a cluster that has another", server.Server, given).
				WithFix("remove it there, where %s says that it is set, and restart that server", finding.Command("muster", "config", "show"))
		}
	}
	return nil
}

// sightings is what join.Presence knows of where members are.
type sightings interface {
	Source(id string) netip.Addr
	Vitals(id string) *join.Vitals
}

// checkNoNAT refuses to leave the mesh while that is what joins two nodes. A proxy hides an address too, so a path must bear it out.
func checkNoNAT(members *roster.State, backend string, seen sightings) error {
	if roster.IsMesh(backend) || !roster.IsMesh(members.Cluster.Settings.Backend()) {
		return nil
	}
	isAt := func(member *roster.Member, addr netip.Addr) bool {
		return !addr.IsGlobalUnicast() || slices.Contains(member.Addresses, addr) || backend == roster.VXLAN && members.Cluster.Settings.OverlayIsExternal() && slices.Contains(member.External, addr)
	}
	for _, member := range members.In(roster.Active) {
		for _, way := range cmp.Or(seen.Vitals(member.ID), &join.Vitals{}).Ways {
			if other := members.Named(way.To, roster.Active); other != nil && !isAt(other, cmp.Or(way.Address.Addr(), seen.Source(other.ID))) {
				return finding.New(finding.SettingConflict, "%s reaches %s through NAT, which %s cannot cross", member.Name, other.Name, backend).
					WithFix("keep the mesh; or first put all nodes on one routed network")
			}
		}
	}
	return nil
}

// changeBackupSetting is changeSetting for the schedule, the retention and S3.
func changeBackupSetting(now backup.Settings, key string, wanted backup.Settings, servers []protocol.ServerSettings) (backup.Settings, error) {
	after := now.With(wanted)
	for _, server := range servers {
		if !after.Outlasts(wanted, server.Backups) {
			return now, undoneBy(server.Server, key)
		}
	}
	return after, after.Check(false)
}

func undoneBy(server, key string) error {
	return finding.New(finding.SettingConflict, "%s gives %s another value, and would set that again at its next start", server, key).
		WithFix("remove it there, where %s says that it is set, and restart that server", finding.Command("muster", "config", "show"))
}
