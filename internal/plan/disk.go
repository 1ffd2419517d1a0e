package plan

import (
	"context"

	"muster/internal/backup"
	"muster/internal/config"
	"muster/internal/finding"
	"muster/internal/roster"
	"muster/internal/state"
)

// OnDisk is the plan of whatever the data directory holds, for a command that starts nothing.
func OnDisk(cfg *config.Config, role roster.Role) (p *Plan, err error) {
	p = &Plan{Config: cfg, Paths: state.NewPaths(cfg.DataDir), Role: role}
	if p.Identity, err = LoadIdentity(cfg); err != nil {
		return nil, err
	}
	// A member starts with a damaged token too, and makes no use of it.
	p.Token, _ = ParseToken(cfg)
	p.recall()
	return p, nil
}

// Checked is the plan of a start with these settings, or why there can be none.
func Checked(ctx context.Context, cfg *config.Config, role roster.Role) (*Plan, error) {
	identity, err := LoadIdentity(cfg)
	if err != nil {
		return nil, err
	}
	p, err := New(ctx, cfg, role, identity)
	if err != nil {
		return nil, err
	}
	return p, p.Check()
}

// LoadIdentity is that of the data directory. For a server, the fix of damage is one that keeps it a server.
func LoadIdentity(cfg *config.Config) (state.Identity, error) {
	paths := state.NewPaths(cfg.DataDir)
	identity, err := paths.LoadIdentity()
	if !finding.Is(err, finding.StateDamaged) || paths.CheckFormat() != nil || !state.Exists(paths.PKI()) {
		return identity, err
	}
	damaged, cluster := finding.From(err), paths.AuthoritysCluster()
	servers := paths.LoadPeers(cluster)
	membership, _ := paths.LoadMembership()
	if membership != nil {
		servers = membership.Servers
	}
	// With fewer, the others have no majority to admit it with.
	const fewestVoters = 3
	switch voters := roster.Count(servers, func(string) bool { return true }).Voters; {
	case voters >= fewestVoters || !state.Exists(paths.Etcd()):
		return identity, damaged.WithFix("restore the file, or have the others admit it afresh: on a server, run %s; then here, %s",
			finding.Command("muster", "token", "create", "--role", "server"), finding.Command("muster", "rejoin", "--token", "TOKEN"))
	case membership != nil:
		return identity, damaged.WithFix("restore the file; or, to go on with all of this server's data under a new key, run %s", finding.Command("muster", "recover", "--supersede"))
	case voters > 1:
		return identity, damaged.WithFix("restore the file, or enrol afresh: on a server, run %s; on a server again, %s; then here, %s",
			finding.Command("muster", "recover", "--supersede"), finding.Command("muster", "token", "create", "--role", "server"), finding.Command("muster", "rejoin", "--token", "TOKEN"))
	}
	return identity, backup.WithRestoreFix(cfg, cluster, damaged)
}
