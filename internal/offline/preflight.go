// Package offline holds the commands that work on a machine whether or not a node runs on it: they check
// it, wipe it, or give it a new identity or generation. They reach a running node only through package api.
package offline

import (
	"cmp"
	"context"
	"net/netip"

	"muster/internal/api"
	"muster/internal/backup"
	"muster/internal/config"
	"muster/internal/finding"
	"muster/internal/host"
	"muster/internal/kube"
	"muster/internal/pki"
	"muster/internal/plan"
	"muster/internal/roster"
	"muster/internal/state"
	"muster/internal/version"
	"muster/internal/wire"
)

// Preflight returns what would keep a node from starting with these settings. It changes nothing.
func Preflight(ctx context.Context, cfg *config.Config, role roster.Role) error {
	paths := state.NewPaths(cfg.DataDir)
	if err := cmp.Or(host.RequireRoot("run a node"), paths.CheckFormat(), paths.CheckUsable()); err != nil {
		return err
	}
	status, notRunning := api.GetStatus.Call(ctx, paths, wire.None{})
	// One that hangs still holds its ports, and would be taken for another program.
	if finding.Is(notRunning, finding.ComponentFailing) {
		return notRunning
	}
	if notRunning == nil {
		if err := sameDataDir(status, paths); err != nil {
			return err
		}
	}
	p, err := plan.Checked(ctx, cfg, role)
	if err != nil {
		return err
	}
	return cmp.Or(p.CheckBackups(), CheckBuild(ctx, cfg, status), finding.Join(finding.Errors(checkHost(ctx, p, notRunning != nil))))
}

// CheckBuild refuses this build for the node on this machine, whose status is zero if it is stopped.
func CheckBuild(ctx context.Context, cfg *config.Config, status api.Status) error {
	paths := state.NewPaths(cfg.DataDir)
	identity, err := paths.LoadIdentity()
	membership := identity.Membership
	switch wrongFiles := kube.CheckArgumentFiles(cfg); {
	case membership == nil:
		return err
	case wrongFiles != nil:
		return wrongFiles
	// Only an agent that is online is sure to know what its servers run.
	case membership.Self.Role == roster.Server || !status.Node.Online:
		return plan.CheckUpgrade(paths, membership)
	}
	p, err := plan.New(ctx, cfg, roster.Agent, identity)
	if err != nil {
		return err
	}
	for _, server := range membership.Servers {
		if err = version.Skew(p.Kubernetes, server.Kubernetes); err == nil {
			break
		}
	}
	return err
}

// BackUpForUpgrade has a running server take a backup before this binary replaces its own, so that a failure
// costs no downtime. It returns "" if there is none that could: this binary's first start then takes one.
func BackUpForUpgrade(ctx context.Context, cfg *config.Config) (string, error) {
	paths := state.NewPaths(cfg.DataDir)
	entry, asked, err := backUpRunning(ctx, paths)
	if !asked {
		return "", nil
	}
	if err != nil {
		return "", finding.From(err).With("upgrade", "it needs a backup first, so nothing was changed")
	}
	return entry.Location, state.WriteFile(backup.UpgradeMark(paths), []byte(version.Muster))
}

// SetsNewSecret reports whether a start with these settings would give the cluster a shared secret that it
// lacks. If this machine's server cannot be asked, that is taken to be so.
func SetsNewSecret(ctx context.Context, cfg *config.Config, role roster.Role) (bool, error) {
	p, err := plan.OnDisk(cfg, role)
	if err != nil {
		return false, err
	}
	secrets, err := p.SharedSecrets()
	if err != nil || len(secrets) == 0 {
		return false, err
	}
	held, err := api.HoldsSecrets.Call(ctx, p.Paths, secrets)
	if finding.Is(err, finding.ConfigInvalid) {
		return false, err
	}
	return !held, nil
}

// ScopeOf is the scope of a role's settings.
func ScopeOf(role roster.Role) config.Scope {
	if role == roster.Server {
		return config.Server
	}
	return config.Agent
}

// RoleFor is the role in which a command that names none would join.
func RoleFor(cfg *config.Config, fallback roster.Role) roster.Role {
	if parsed, _ := plan.ParseToken(cfg); parsed.Generated != nil {
		return parsed.Generated.Role
	}
	return fallback
}

// Folders returns those in which a node with these settings keeps data, as they are named and where their links lead.
func Folders(cfg *config.Config) (folders []string) {
	volumes := cmp.Or(cfg.LocalStoragePath, backup.ClusterOnDisk(cfg).Settings.LocalStoragePath, state.NewPaths(cfg.DataDir).Volumes())
	for _, dir := range []string{cfg.DataDir, string(backup.DirIn(cfg)), volumes} {
		folders = append(folders, dir, state.RealPath(dir))
	}
	return folders
}

// Outline is what a machine is in its cluster, or would ask to be.
type Outline struct {
	roster.Peer
	// ClusterID and Authority, the server CA in PEM, are empty until it has joined.
	ClusterID, Authority string
}

// OutlineOf needs no running node, and changes nothing.
func OutlineOf(ctx context.Context, cfg *config.Config, role roster.Role) (Outline, error) {
	identity, err := state.NewPaths(cfg.DataDir).LoadIdentity()
	if membership := identity.Membership; membership != nil {
		return Outline{membership.Self, membership.Cluster.ID, membership.Keys().Authorities[pki.ServerCA]}, nil
	}
	if err != nil {
		return Outline{}, err
	}
	p, err := plan.New(ctx, cfg, role, identity)
	if err != nil {
		return Outline{}, err
	}
	application, err := p.Apply(netip.Addr{})
	return Outline{Peer: roster.Peer{Name: application.Name, Role: role, Machine: application.Machine}}, err
}

// ShowSettings returns the running node's settings or, if none runs, those that a start would have.
func ShowSettings(ctx context.Context, cfg *config.Config) ([]config.Shown, error) {
	paths := state.NewPaths(cfg.DataDir)
	if shown, err := api.ShowSettings.Call(ctx, paths, wire.None{}); !api.IsStopped(err) {
		return shown, err
	}
	// A start would also have those that the node has stored.
	if closed := paths.CheckState(); finding.Is(closed, finding.NotAllowed) {
		return nil, closed
	}
	return cfg.InForce(), nil
}
