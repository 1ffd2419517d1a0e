package node

import (
	"cmp"
	"context"
	"net/url"
	"os"
	"slices"

	"muster/internal/config"
	"muster/internal/doctor"
	"muster/internal/finding"
	"muster/internal/join"
	"muster/internal/roster"
	"muster/internal/state"
	"muster/internal/version"
	"muster/internal/wire"
)

// Diagnosis is the outcome of `muster doctor`, in any of its forms.
type Diagnosis struct {
	Stages   []doctor.Stage     `json:"stages,omitempty"`
	Matrix   []doctor.Row       `json:"matrix,omitempty"`
	Findings []*finding.Finding `json:"findings"`
}

// settled removes repeats and names the observer.
func (d Diagnosis) settled(machine string) Diagnosis {
	if machine == "" {
		machine, _ = os.Hostname()
	}
	d.Findings = ObservedBy(machine, d.Findings)
	finding.Sort(d.Findings)
	d.Findings = slices.CompactFunc(d.Findings, func(a, b *finding.Finding) bool {
		return a.Code == b.Code && a.ObservedBy == b.ObservedBy && (a.Summary == b.Summary || a.Code == finding.ClockSkew)
	})
	return d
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
	if parsed, _ := parseToken(cfg); parsed.Generated != nil {
		return parsed.Generated.Role
	}
	return fallback
}

// WalkJoin is a dry run of joining with the token in cfg. It changes nothing, here or on the server.
func WalkJoin(ctx context.Context, cfg *config.Config) (Diagnosis, error) {
	paths := state.NewPaths(cfg.DataDir)
	// The walk is that of a new machine. What this one's disk would add belongs to the host stage.
	identity, diskErr := paths.LoadIdentity()
	if os.Geteuid() != 0 {
		diskErr = nil
	}
	newcomer := state.Identity{Key: identity.Key}
	p, err := newPlan(ctx, cfg, RoleFor(cfg, roster.Agent), newcomer)
	if err != nil {
		return Diagnosis{}, err
	}
	if err := cmp.Or(p.checkToken(), p.checkNodeIPs()); err != nil {
		return Diagnosis{}, err
	}
	if diskErr == nil {
		diskErr = p.checkDisk(identity.Membership)
	}
	_, statusErr := GetStatus.Call(ctx, paths, wire.None{})
	hostFindings := append(finding.All(diskErr), p.checkHost(finding.Is(statusErr, finding.NotRunning))...)
	walk := doctor.WalkJoin(ctx, p.client(), join.Enrolment{Endpoints: p.endpoints(), Token: p.token, Apply: p.apply}, hostFindings)
	return Diagnosis{Stages: walk.Stages, Findings: walk.Findings}.settled(""), nil
}

// Diagnose checks this machine and, if it runs a node, that node's paths to the
// others. With wholeCluster, every node probes.
func Diagnose(ctx context.Context, cfg *config.Config, wholeCluster bool) (Diagnosis, error) {
	paths := state.NewPaths(cfg.DataDir)
	status, err := GetStatus.Call(ctx, paths, wire.None{})
	running := err == nil
	if !running && (wholeCluster || !finding.Is(err, finding.NotRunning)) {
		return Diagnosis{}, err
	}
	if running {
		copied := *cfg
		copied.DataDir, cfg = status.DataDir, &copied
	}
	diagnosis := Diagnosis{Findings: append(checkMachine(ctx, cfg, err), status.Findings...)}
	if !running || (!wholeCluster && !status.Node.Online) {
		return diagnosis.settled(status.Node.Name), nil
	}
	probe := ProbePeers
	if wholeCluster {
		probe = ProbeCluster
	}
	matrix, err := probe.Call(ctx, paths, wire.None{})
	if err != nil {
		return Diagnosis{}, err
	}
	diagnosis.Matrix, diagnosis.Findings = matrix.Rows, append(diagnosis.Findings, matrix.Findings...)
	return diagnosis.settled(status.Node.Name), nil
}

// checkMachine checks the disk and the host. notRunning is nil if the node runs.
func checkMachine(ctx context.Context, cfg *config.Config, notRunning error) []*finding.Finding {
	paths := state.NewPaths(cfg.DataDir)
	identity, err := paths.LoadIdentity()
	findings := finding.All(cmp.Or(paths.CheckState(), err, paths.CheckAuthorities(identity.Membership, nil)))
	role := roster.Agent
	if membership := identity.Membership; membership != nil {
		role = membership.Self.Role
		if notRunning != nil {
			findings = append(findings, finding.From(cmp.Or(membership.Removed.OrNil(), notRunning)))
		}
	}
	p, err := newPlan(ctx, cfg, role, identity)
	if err != nil {
		return append(findings, finding.From(err))
	}
	return append(findings, p.checkHost(notRunning != nil)...)
}

// WriteBundle writes a support archive. A report that cannot be had is replaced by the reason.
func WriteBundle(ctx context.Context, cfg *config.Config, diagnosis Diagnosis, path string) error {
	paths := state.NewPaths(cfg.DataDir)
	report := func(value any, err error) any {
		if err != nil {
			return finding.From(err)
		}
		return value
	}
	status, err := GetStatus.Call(ctx, paths, wire.None{})
	paths.Data = cmp.Or(status.DataDir, paths.Data)
	bundle := doctor.Bundle{Paths: paths, Secrets: []string{cfg.Token.Reveal(), cfg.AgentToken.Reveal()}, Reports: map[string]any{
		"doctor":  diagnosis,
		"version": version.Current(),
		"status":  report(status, err),
		"members": report(ListMembers.Call(ctx, paths, wire.None{})),
		"joins":   report(ListJoins.Call(ctx, paths, wire.None{})),
		"tokens":  report(ListTokens.Call(ctx, paths, wire.None{})),
	}}
	if membership, _ := paths.LoadMembership(); membership != nil {
		if proxy, err := url.Parse(membership.Remembered.ClusterProxy); err == nil {
			proxy.User = nil
			membership.Remembered.ClusterProxy = proxy.String()
		}
		membership.Founder, membership.Restoration = nil, nil
		// Arguments may hold secrets, and the keys to S3 are secrets even when encrypted.
		membership.Remembered.Given, membership.Cluster.BackupSettings = state.Given{}, nil
		bundle.Reports["membership"] = membership
	}
	return bundle.Write(ctx, path)
}
