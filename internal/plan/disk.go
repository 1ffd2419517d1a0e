package plan

import (
	"muster/internal/config"
	"muster/internal/roster"
	"muster/internal/state"
)

// OnDisk is the plan of whatever the data directory holds, for a command that starts nothing.
func OnDisk(cfg *config.Config, role roster.Role) (p *Plan, err error) {
	p = &Plan{Config: cfg, Paths: state.NewPaths(cfg.DataDir), Role: role}
	if p.Identity, err = p.Paths.LoadIdentity(); err != nil {
		return nil, err
	}
	// A member starts with a damaged token too, and makes no use of it.
	p.Token, _ = ParseToken(cfg)
	p.recall()
	return p, nil
}
