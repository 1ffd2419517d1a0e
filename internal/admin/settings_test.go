package admin

import (
	"testing"

	"muster/internal/config"
	"muster/internal/finding"
	"muster/internal/plan"
	"muster/internal/protocol"
	"muster/internal/roster"
	"muster/internal/testkit"
)

func TestWhichSettingsCanBeSet(t *testing.T) {
	now := roster.Settings{ClusterDomain: "cluster.local", Disabled: []string{roster.ServiceLB}}
	servers := []protocol.ServerSettings{{Server: "s1"}, {Server: "s2", Settings: roster.Settings{Disabled: []string{roster.ServiceLB}, NameReuse: roster.ReuseNever}}}
	for setting, want := range map[[2]string]finding.Code{
		{"enable", "traefik"}: "", {"cert-lifetime", "90d"}: "", {"name-reuse", "never"}: "", {"disable-network-policy", "true"}: "", {"cluster-domain", "cluster.local"}: "",
		{"enable", "servicelb"}: finding.SettingConflict, {"name-reuse", "same-hardware"}: finding.SettingConflict,
		{"cluster-domain", "other"}: finding.SettingConflict, {"flannel-backend", "host-gw"}: finding.SettingConflict,
		{"node-ip", "192.0.2.1"}: finding.ConfigInvalid,
	} {
		t.Run(setting[0]+"="+setting[1], func(t *testing.T) {
			_, err := changeSetting(now, setting[0], plan.ClusterSettingsIn(testkit.Must(config.Parse(setting[0], setting[1]))), servers)
			testkit.Code(t, err, want)
		})
	}
}
