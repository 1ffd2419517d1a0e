// Package service installs Muster on a machine: its binary, its settings, and
// the systemd units that start it at boot and stop its pods at shutdown.
package service

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"muster/internal/api"
	"muster/internal/config"
	"muster/internal/finding"
	"muster/internal/logbook"
	"muster/internal/offline"
	"muster/internal/payload"
	"muster/internal/podnet"
	"muster/internal/roster"
	"muster/internal/state"
	"muster/internal/wire"
)

// The drop-ins that Muster writes. They come after those that people are likely to.
const (
	InstallDropIn = config.DefaultFile + ".d/80-install.yaml"
	ApplyDropIn   = config.DefaultFile + ".d/85-apply.yaml"
	// joinDropIn holds the tokens and shared secrets, until the node has used them.
	joinDropIn = config.DefaultFile + ".d/99-join.yaml"
	proxyFile  = "/etc/muster/proxy.env"
)

const dropInComment = "Muster writes this file. Put settings of your own in " + config.DefaultFile + "."

// Installation is a machine as it should be. The binary is the one that is running.
type Installation struct {
	Role     roster.Role
	DropIn   string
	Settings config.Values
	// Token takes the place of the one in Settings. Either is on disk only until the node has joined.
	Token string
	// Proxies are NAME=VALUE. With none, those of an earlier installation stay.
	Proxies []string
	// Patience is how long the node may take to become healthy.
	Patience time.Duration
	// RollBack puts back what was there, if a member does not become healthy. An installation that replaces the binary of a healthy one always does.
	RollBack bool
}

// Outcome is how an installation stands.
type Outcome struct {
	Name      string      `json:"name"`
	Role      roster.Role `json:"role"`
	ClusterID string      `json:"clusterID"`
	Binary    string      `json:"binary"`
	// Changed lists the files that were written.
	Changed  []string           `json:"changed"`
	Findings []*finding.Finding `json:"findings"`
}

// ProxiesIn picks the proxy variables from an environment.
func ProxiesIn(environ []string) []string {
	return slices.DeleteFunc(slices.Sorted(slices.Values(environ)), func(variable string) bool {
		name, value, _ := strings.Cut(variable, "=")
		return value == "" || !slices.Contains([]string{"HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY"}, strings.TrimPrefix(strings.ToUpper(name), "CONTAINERD_"))
	})
}

// plan is an Installation on this machine.
type plan struct {
	config  *config.Config
	manager manager
	binary  string
	// files holds the wanted content of each, by path.
	files  map[string]string
	joined bool
}

func (in Installation) plan(ctx context.Context) (p plan, err error) {
	settings := in.Settings
	if in.Token != "" {
		settings = settings.With(config.Values{"token": {in.Token}})
	}
	if p.config, err = config.LoadWith(offline.ScopeOf(in.Role), in.DropIn, settings); err != nil {
		return p, err
	}
	if err := offline.Preflight(ctx, p.config, in.Role); err != nil {
		return p, err
	}
	p.joined, p.binary = state.Exists(state.NewPaths(p.config.DataDir).Membership()), Binary()
	p.manager, p.files = thisManager(), map[string]string{}
	tokens, _ := splitTokens(settings)
	handsOver := !p.joined && (len(tokens) > 0 || state.Exists(joinDropIn))
	if p.joined && len(tokens) > 0 {
		if handsOver, err = offline.SetsNewSecret(ctx, p.config, in.Role); err != nil {
			return p, err
		}
	}
	if handsOver {
		p.files[joinDropIn] = tokens.DropIn("Muster deletes this file once the node has joined.")
	}
	_, lasting := splitTokens(in.Settings)
	p.files[in.DropIn] = lasting.DropIn(dropInComment)
	if len(in.Proxies) > 0 {
		p.files[proxyFile] = environmentFile(in.Proxies)
	}
	maps.Copy(p.files, p.manager.files(p.binary, in.Role, offline.Folders(p.config)))
	return p, nil
}

// Survey checks the installation, and says what the machine is. It changes nothing.
func (in Installation) Survey(ctx context.Context) (self offline.Outline, settingsDiffer bool, err error) {
	p, err := in.plan(ctx)
	if err != nil {
		return self, false, err
	}
	for path, wanted := range p.files {
		now, _ := os.ReadFile(path)
		settingsDiffer = settingsDiffer || string(now) != wanted
	}
	self, err = offline.OutlineOf(ctx, p.config, in.Role)
	return self, settingsDiffer, err
}

// Install writes what differs, restarts the node if anything did, and waits until it is
// healthy. It may be repeated, and then finishes what an interrupted run began.
func (in Installation) Install(ctx context.Context, progress func(string)) (outcome Outcome, err error) {
	unlock, err := lock(ctx)
	if err != nil {
		return outcome, err
	}
	defer unlock()
	p, err := in.plan(ctx)
	if err != nil {
		return outcome, err
	}
	outcome = Outcome{Role: in.Role, Binary: p.binary}
	running, notRunning := api.GetStatus.Call(ctx, state.NewPaths(p.config.DataDir), wire.None{})
	// A node that was not healthy has nothing better to go back to. If an earlier run was cut short, it can no longer be asked.
	in.RollBack = in.RollBack || replacesBuild(running) && Healthy(running) || !Healthy(running) && payload.StampOf(p.binary+previousSuffix).Digest != ""
	if replacesBuild(running) {
		if err := backUp(ctx, p.config, progress); err != nil {
			return outcome, err
		}
	}
	if outcome.Changed, err = replaceAll(p.binary, p.files); err != nil {
		return outcome, err
	}
	for _, path := range outcome.Changed {
		progress("wrote " + path)
	}
	// A package manager replaces the binary with no help from Muster.
	stale := notRunning != nil || Unfinished() || replacesBuild(running)
	status, err := in.bringUp(ctx, p, stale, progress)
	if err != nil && in.RollBack && p.joined && Unfinished() && ctx.Err() == nil {
		return outcome, in.rollBack(ctx, p, err, progress)
	}
	if err != nil {
		if status.Instance != "" && !finding.Is(err, finding.NodeRemoved) {
			progress("no longer waiting; the node itself keeps trying")
		}
		return outcome, err
	}
	// Only as a member does the machine know where the cluster keeps volumes.
	if late, err := replaceAll(p.binary, p.manager.files(p.binary, in.Role, offline.Folders(p.config))); err != nil || len(late) > 0 {
		if err := cmp.Or(err, p.manager.reload(ctx)); err != nil {
			return outcome, err
		}
	}
	outcome.Name, outcome.ClusterID = status.Node.Name, status.Cluster.ID
	outcome.Findings = append(ownFindings(status), p.manager.caveats()...)
	return outcome, cmp.Or(commit(), forgetTokens(joinDropIn, InstallDropIn, ApplyDropIn))
}

func (in Installation) bringUp(ctx context.Context, p plan, restart bool, progress func(string)) (api.Status, error) {
	if restart {
		progress("starting the " + string(in.Role))
		if err := offline.Stop(ctx, p.config, false); err != nil {
			return api.Status{}, err
		}
	}
	if err := p.manager.start(ctx, p.binary, in.Role, restart); err != nil {
		return api.Status{}, err
	}
	return awaitHealth(ctx, "", p.manager.ended, in.Patience, progress)
}

func (in Installation) rollBack(ctx context.Context, p plan, cause error, progress func(string)) error {
	progress("putting back what was there")
	failure := finding.New(finding.UpgradeFailed, "the node did not come back healthy, so it has its old binary and settings again")
	for _, f := range finding.All(cause) {
		failure = failure.With("cause", "%s", f.Error())
		failure.Evidence = append(failure.Evidence, f.Evidence...)
	}
	if skewed := p.checkWayBack(); skewed != nil {
		skewed.Evidence = failure.Evidence
		return errors.Join(skewed.With("so", "the node keeps the new binary, on which it is not healthy"), commit())
	}
	err := revert()
	// There may have been none in that place, as when a package has the old one.
	p.binary = cmp.Or(installedBinary(), p.binary)
	if err == nil && offline.Stop(ctx, p.config, false) == nil {
		// It outlives the supervisor, and may hold a port that the old binary needs.
		err = podnet.RemoveMesh(state.NewPaths(p.config.DataDir))
	}
	if err == nil {
		in.Patience = max(in.Patience, DefaultPatience)
		_, err = in.bringUp(ctx, p, true, progress)
	}
	if err != nil {
		return failure.With("but", "it is not healthy on those either: %v", err)
	}
	return failure
}

// environmentFile is in the syntax of systemd's EnvironmentFile.
func environmentFile(variables []string) string {
	var text strings.Builder
	for _, variable := range variables {
		name, value, _ := strings.Cut(variable, "=")
		fmt.Fprintf(&text, "%s=\"%s\"\n", name, strings.NewReplacer(`\`, `\\`, `"`, `\"`, "$", `\$`, "`", "\\`").Replace(value))
	}
	return text.String()
}

// InstalledRole returns the role that this machine has, or has been told to ask for.
func InstalledRole(cfg *config.Config) (roster.Role, bool) {
	if membership, _ := state.NewPaths(cfg.DataDir).LoadMembership(); membership != nil {
		return membership.Self.Role, true
	}
	unit, _ := os.ReadFile(unitFolder + nodeUnit)
	for _, role := range []roster.Role{roster.Server, roster.Agent} {
		if strings.Contains(string(unit), "muster "+string(role)+"\n") {
			return role, true
		}
	}
	return "", false
}

// Retire keeps a node that has been wiped from starting again, as a new one, at the next boot.
func Retire(ctx context.Context) error { return thisManager().disable(ctx) }

// ForgetSettings deletes those that `muster install` was given, for a node that has been wiped.
func ForgetSettings() error {
	return cmp.Or(commit(), removeAll(InstallDropIn, joinDropIn))
}

// Uninstall removes what Install wrote, once the node has been wiped. It returns what is not Muster's to remove.
func Uninstall(ctx context.Context) (kept []string, err error) {
	m := thisManager()
	if err := m.disable(ctx); err != nil {
		return nil, err
	}
	if err := cmp.Or(m.dismissGuard(ctx), removeAll(guardBinary())); err != nil {
		return nil, err
	}
	if state.Exists(packagedBinary) {
		kept = append(kept, packagedBinary+", which is the package's")
	}
	for _, path := range managedPaths() {
		if err := removeAll(path, path+previousSuffix); err != nil {
			return kept, err
		}
	}
	if err := removeAll(logbook.DetachedLog, logbook.OlderDetachedLog); err != nil {
		return kept, err
	}
	// These go only if they are empty.
	_, _, _ = os.Remove(config.DefaultFile+".d"), os.Remove("/etc/muster"), os.Remove(filepath.Dir(unitFolder+scopesDropIn))
	if state.Exists("/etc/muster") {
		kept = append(kept, "/etc/muster")
	}
	return kept, m.reload(ctx)
}
