package offline

import (
	"cmp"
	"context"
	"errors"
	"os"

	"muster/internal/config"
	"muster/internal/containers"
	"muster/internal/finding"
	"muster/internal/kube"
	"muster/internal/plan"
	"muster/internal/registries"
	"muster/internal/roster"
	"muster/internal/state"
)

// CheckConfig says what becomes of each setting of a file, and returns all that would stop this machine's start with it.
// A start may get its token from elsewhere, so a file needs none.
func CheckConfig(ctx context.Context, path string) ([]config.Verdict, []*finding.Finding) {
	cfg, verdicts, problems := config.Check(path, config.Server, false)
	if cfg == nil {
		return verdicts, problems
	}
	// Without root the disk cannot be read, and the file is judged as for a new machine.
	identity, _ := state.NewPaths(cfg.DataDir).LoadIdentity()
	role := RoleFor(cfg, roster.Server)
	if identity.Membership != nil {
		role = identity.Membership.Self.Role
	}
	// Another file, such as that of k3s, may name a token file that is not here.
	if cfg, verdicts, problems = config.Check(path, ScopeOf(role), path == config.DefaultFile && !state.NewPaths(cfg.DataDir).HasJoined()); cfg == nil {
		return verdicts, problems
	}
	p, err := plan.New(ctx, cfg, role, identity)
	if err != nil {
		return verdicts, finding.All(err)
	}
	err = errors.Join(p.CheckSettings(), p.CheckBackups())
	// Another file may be meant for another machine.
	if path == config.DefaultFile && os.Geteuid() == 0 {
		_, registriesErr := registries.Load(cfg.PrivateRegistry)
		err = errors.Join(cmp.Or(p.Paths.CheckUsable(), err, p.CheckNodeIPs(), kube.CheckArgumentFilesNow(cfg)), registriesErr,
			containers.CheckDropIns(), containers.CheckDefaultHandler(cfg.DefaultRuntime))
	}
	return verdicts, finding.All(err)
}
