package controller

import (
	"context"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"muster/internal/addon/charts"
	"muster/internal/addon/manifests"
	"muster/internal/containers"
	"muster/internal/finding"
	"muster/internal/kube"
	"muster/internal/latest"
	"muster/internal/loop"
	"muster/internal/plan"
	"muster/internal/registries"
	"muster/internal/roster"
)

// traefikManifest cannot be the name of a user's file.
const traefikManifest = "/built-in/traefik"

// builtinAddons are the names that switch an add-on, and never a user's file that replaces it.
var builtinAddons = []string{
	roster.CoreDNS, roster.ServiceLB, roster.LocalStorage, roster.MetricsServer, roster.NetworkPolicy, roster.HelmController, roster.KubeProxy, roster.Traefik, roster.Kubeadm, roster.ImageSharing,
}

// keepAddons applies the manifests of all servers, and serves the HelmChart objects.
func (c *Controllers) keepAddons(ctx context.Context) {
	// The node's own start gets the processors first. But not for long: it may be waiting for a manifest's pod network.
	starting, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	_, _ = c.Ready.Await(starting, latest.True)

	applier, releases := &manifests.Applier{Client: c.Client, Board: c.Env.Board, Log: c.Env.Log}, c.chartController()
	defer applier.Withdraw()
	defer releases.Stop()
	defer c.Env.Board.Set("traefik", nil)
	applying, manifestsDue := loop.WhenDue(func(ctx context.Context) (time.Time, error) { return c.applyManifests(ctx, applier) })
	installing, chartsDue := loop.WhenDue(func(ctx context.Context) (time.Time, error) { return c.syncCharts(ctx, releases) })
	c.Env.Keep(ctx,
		c.withAPI("manifests", applying, manifestsDue, &c.Manifests.changed, &c.Roster.Latest, &c.Manifests.Peering.Sessions),
		c.withAPI("HelmCharts", installing, chartsDue, &releases.Changed, &c.Roster.Latest),
		c.watch("changes to HelmCharts", func(ctx context.Context) error {
			if err := c.awaitAddon(ctx, roster.HelmController); err != nil {
				return err
			}
			return releases.Watch(ctx)
		}),
	)
}

func (c *Controllers) applyManifests(ctx context.Context, applier *manifests.Applier) (time.Time, error) {
	members := c.Roster.Latest.Get()
	settings, servers := members.Cluster.Settings, c.Manifests.list(ctx, members)
	if settings.Runs(roster.Traefik) {
		text, err := charts.Traefik()
		if err != nil {
			return time.Time{}, err
		}
		servers = append(servers, manifests.Builtin(traefikManifest, text))
	}
	return applier.Sync(ctx, servers, manifests.Switches{
		Off: func(file string) bool { return manifestIsOff(settings, file) }, Version: fmt.Sprint(settings.Disabled, settings.Enabled),
	})
}

func manifestIsOff(settings roster.Settings, file string) bool {
	if file == traefikManifest {
		return !settings.Runs(roster.Traefik)
	}
	names := append(strings.Split(strings.ToLower(path.Dir(file)), "/"), manifests.Stem(file))
	return slices.ContainsFunc(names, func(name string) bool { return !settings.Runs(name) && !slices.Contains(builtinAddons, name) })
}

// PackedHelm returns the Helm that is packed into the binary, having removed what a dead run's has left.
func PackedHelm(node *plan.Node, cache kube.Cache) charts.Helm {
	helm := charts.Process{
		Programs: node.Paths.Programs(), Scratch: node.Paths.InData("helm"), ProxyEnv: containers.ProxyVariables(os.Environ()),
		Kubeconfig: func() (string, error) {
			return cache.Kubeconfig(kube.SupervisorCredential), cache.WriteKubeconfigs(kube.SupervisorCredential)
		},
	}
	_ = os.RemoveAll(helm.Scratch)
	return helm.Run
}

func (c *Controllers) chartController() *charts.Controller {
	inForce := func() (registries.Config, error) {
		return registries.InForce(c.Node.Config.PrivateRegistry, c.Node.Paths)
	}
	return &charts.Controller{Client: c.Client, Board: c.Env.Board, Log: c.Env.Log, Registries: inForce, Helm: c.Helm}
}

func (c *Controllers) syncCharts(ctx context.Context, releases *charts.Controller) (time.Time, error) {
	var conflict *finding.Finding
	if c.runs(roster.Traefik) && !c.runs(roster.HelmController) {
		conflict = finding.New(finding.SettingConflict, "traefik is enabled, but is a HelmChart, and helm-controller is disabled").
			WithFix("start a server with --enable helm-controller, or with --disable traefik").AsWarning()
	}
	if c.Env.Board.Set("traefik", conflict.OrNil()); !c.runs(roster.HelmController) {
		releases.Stop()
		return time.Time{}, nil
	}
	return releases.Sync(ctx)
}
