package offline

import (
	"cmp"
	"context"
	"net/url"
	"os"
	"slices"

	"muster/internal/api"
	"muster/internal/config"
	"muster/internal/doctor"
	"muster/internal/finding"
	"muster/internal/join"
	"muster/internal/plan"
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
	d.Findings = api.ObservedBy(machine, d.Findings)
	finding.Sort(d.Findings)
	d.Findings = slices.CompactFunc(d.Findings, func(a, b *finding.Finding) bool {
		return a.Code == b.Code && a.ObservedBy == b.ObservedBy && (a.Summary == b.Summary || a.Code == finding.ClockSkew)
	})
	return d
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
	p, err := plan.New(ctx, cfg, RoleFor(cfg, roster.Agent), newcomer)
	if err != nil {
		return Diagnosis{}, err
	}
	if err := cmp.Or(p.CheckToken(), p.CheckNodeIPs()); err != nil {
		return Diagnosis{}, err
	}
	if diskErr == nil {
		diskErr = p.CheckDisk(identity.Membership)
	}
	_, statusErr := api.GetStatus.Call(ctx, paths, wire.None{})
	hostFindings := append(finding.All(diskErr), checkHost(ctx, p, finding.Is(statusErr, finding.NotRunning))...)
	walk := doctor.WalkJoin(ctx, p.Client(), join.Enrolment{Endpoints: p.Endpoints(), Token: p.Token, Apply: p.Apply}, hostFindings)
	return Diagnosis{Stages: walk.Stages, Findings: walk.Findings}.settled(""), nil
}

// Diagnose checks this machine and, if it runs a node, that node's paths to the
// others. With wholeCluster, every node probes.
func Diagnose(ctx context.Context, cfg *config.Config, wholeCluster bool) (Diagnosis, error) {
	paths := state.NewPaths(cfg.DataDir)
	status, err := api.GetStatus.Call(ctx, paths, wire.None{})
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
	probe := api.ProbePeers
	if wholeCluster {
		probe = api.ProbeCluster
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
	identity, err := plan.LoadIdentity(cfg)
	findings := finding.All(cmp.Or(paths.CheckState(), err, paths.CheckAuthorities(identity.Membership, nil)))
	role := roster.Agent
	if membership := identity.Membership; membership != nil {
		role = membership.Self.Role
		if notRunning != nil {
			findings = append(findings, finding.From(cmp.Or(membership.Removed.OrNil(), notRunning)))
		}
	}
	p, err := plan.New(ctx, cfg, role, identity)
	if err != nil {
		return append(findings, finding.From(err))
	}
	return append(findings, checkHost(ctx, p, notRunning != nil)...)
}

// checkHost leaves out the ports if a node runs, even one that has started since the caller asked.
func checkHost(ctx context.Context, p *plan.Plan, stopped bool) []*finding.Finding {
	found := p.CheckHost(stopped)
	if slices.ContainsFunc(found, func(f *finding.Finding) bool { return f.Code == finding.PortInUse }) {
		if _, err := api.GetStatus.Call(ctx, p.Paths, wire.None{}); err == nil {
			return p.CheckHost(false)
		}
	}
	return found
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
	status, err := api.GetStatus.Call(ctx, paths, wire.None{})
	paths.Data = cmp.Or(status.DataDir, paths.Data)
	bundle := doctor.Bundle{Paths: paths, Secrets: []string{cfg.Token.Reveal(), cfg.AgentToken.Reveal()}, Reports: map[string]any{
		"doctor":  diagnosis,
		"version": version.Current(),
		"status":  report(status, err),
		"members": report(api.ListMembers.Call(ctx, paths, wire.None{})),
		"joins":   report(api.ListJoins.Call(ctx, paths, wire.None{})),
		"tokens":  report(api.ListTokens.Call(ctx, paths, wire.None{})),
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
