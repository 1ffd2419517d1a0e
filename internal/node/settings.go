package node

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"muster/internal/backup"
	"muster/internal/config"
	"muster/internal/finding"
	"muster/internal/roster"
	"muster/internal/state"
	"muster/internal/wire"
)

// SetSetting changes one of the cluster's settings, and returns them all.
const SetSetting Operation[SettingRequest, roster.Settings] = "config-set"

const typeGivenSettings = "given-settings"

// SettingRequest is a setting as it was typed.
type SettingRequest struct{ Key, Value string }

// givenSettings are those of the cluster's that one server's own flags and files set.
type givenSettings struct {
	Server   string          `json:"server"`
	Settings roster.Settings `json:"settings"`
	Backups  backup.Settings `json:"backups,omitempty"`
}

func (s *server) ownGivenSettings() givenSettings {
	return givenSettings{s.self.Name, s.plan.givenSettings(), backup.SettingsIn(s.config)}
}

func (s *server) setSetting(ctx context.Context, request SettingRequest) (after roster.Settings, err error) {
	cfg, err := config.Parse(request.Key, request.Value)
	if err != nil {
		return after, err
	}
	servers := append(askPeers[givenSettings](ctx, s, typeGivenSettings, nil), s.ownGivenSettings())
	if wanted := backup.SettingsIn(cfg); len(wanted) > 0 {
		return s.roster.Latest.Get().Cluster.Settings, s.editBackupSettings(ctx, wanted.HasSecrets(), func(now backup.Settings) (backup.Settings, error) {
			return changeBackupSetting(now, request.Key, wanted, servers)
		})
	}
	err = s.update(ctx, func(members *roster.State) (err error) {
		after, err = changeSetting(members.Cluster.Settings, request.Key, clusterSettingsIn(cfg), servers)
		members.EditCluster(func(c *roster.Cluster) { c.Settings = after })
		return err
	})
	return after, err
}

// changeSetting refuses a change that cannot be made, or that a server would undo at its next start.
func changeSetting(now roster.Settings, key string, wanted roster.Settings, servers []givenSettings) (roster.Settings, error) {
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

// changeBackupSetting is changeSetting for the schedule, the retention and S3.
func changeBackupSetting(now backup.Settings, key string, wanted backup.Settings, servers []givenSettings) (backup.Settings, error) {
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

const showSettings Operation[wire.None, []config.Shown] = "config-show"

// ShowSettings returns the running node's settings or, if none runs, those that a start would have.
func ShowSettings(ctx context.Context, cfg *config.Config) []config.Shown {
	if shown, err := showSettings.Call(ctx, state.NewPaths(cfg.DataDir), wire.None{}); err == nil {
		return shown
	}
	return settingsInForce(cfg)
}

// settingsInForce lays what the node has stored over the defaults.
func settingsInForce(cfg *config.Config) []config.Shown {
	shown := cfg.Show()
	membership, _ := state.NewPaths(cfg.DataDir).LoadMembership()
	if membership == nil {
		return shown
	}
	add := func(origin string, values map[string]any) {
		for key, value := range values {
			text := strings.Trim(fmt.Sprint(value), "[]")
			if reflect.ValueOf(value).IsZero() || text == "" || cfg.Given(key) && origin != "cluster" {
				continue
			}
			shown = append(slices.DeleteFunc(shown, func(s config.Shown) bool { return s.Key == key }), config.Shown{Key: key, Values: strings.Fields(text), Origin: origin})
		}
	}
	self, local, cluster := membership.Self, membership.Remembered, membership.Cluster.Settings
	add("remembered", map[string]any{
		"node-name": self.Name, "https-listen-port": self.Port, "disable-agent": self.NoPods, "disable-etcd": self.NoEtcd, "disable-apiserver": self.NoAPI,
		"node-ip": local.NodeIPs, "node-external-ip": local.ExternalIPs, "bind-address": local.BindAddress, "kubelet-path": local.KubeletPath,
		"snapshotter": local.Snapshotter, "container-runtime-endpoint": local.RuntimeEndpoint, "disable-discovery": local.NoDiscovery,
	})
	add("cluster", map[string]any{
		"cluster-cidr": cluster.ClusterCIDRs, "service-cidr": cluster.ServiceCIDRs, "cluster-dns": cluster.ClusterDNS, "cluster-domain": cluster.ClusterDomain,
		"tls-san": cluster.TLSSANs, "name-reuse": cluster.NameReuse, "cert-lifetime": cluster.CertLifetime, "flannel-backend": cluster.Backend(),
		"flannel-external-ip": cluster.OverlayIsExternal(), "disable": cluster.Disabled, "enable": cluster.Enabled, "default-local-storage-path": cluster.LocalStoragePath,
		"routed-networks": cluster.RoutedNetworks,
	})
	for _, stored := range config.ShowBackups(membership.Cluster.BackupSettings) {
		if !cfg.Given(stored.Key) {
			shown = append(slices.DeleteFunc(shown, func(s config.Shown) bool { return s.Key == stored.Key }), stored)
		}
	}
	return shown
}
