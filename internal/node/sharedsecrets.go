package node

import (
	"context"
	"time"

	"muster/internal/config"
	"muster/internal/finding"
	"muster/internal/pake"
	"muster/internal/roster"
	"muster/internal/state"
)

// holdsSecrets asks whether the cluster has a verifier for each of these shared secrets, by token ID.
const holdsSecrets Operation[map[string]string, bool] = "secrets-held"

func (s *server) holdsSecrets(_ context.Context, secrets map[string]string) (bool, error) {
	return compareSecrets(s.roster.Latest.Get(), secrets)
}

// compareSecrets refuses to make the two secrets the same. The settings alone cannot tell, since they need not hold both.
func compareSecrets(members *roster.State, secrets map[string]string) (held bool, err error) {
	held = true
	for id, other := range map[string]string{roster.SharedForAll: roster.SharedForAgents, roster.SharedForAgents: roster.SharedForAll} {
		secret := secrets[id]
		if stored := members.Tokens[id]; secret == "" || stored != nil && pake.Matches(stored.Verifier, secret) {
			continue
		}
		held = false
		if stored := members.Tokens[other]; secrets[other] == "" && stored != nil && stored.Revoked.IsZero() && pake.Matches(stored.Verifier, secret) {
			return false, finding.New(finding.ConfigInvalid, "token and agent-token would be the same, so every agent could join as a server").
				WithFix("choose a secret that the cluster does not have yet")
		}
	}
	return held, nil
}

// SetsNewSecret reports whether a start with these settings would give the cluster a shared secret that it
// lacks. If this machine's server cannot be asked, that is taken to be so.
func SetsNewSecret(ctx context.Context, cfg *config.Config, role roster.Role) (bool, error) {
	p := &plan{config: cfg, paths: state.NewPaths(cfg.DataDir), role: role}
	var err error
	if p.identity, err = p.paths.LoadIdentity(); err != nil {
		return false, err
	}
	// A member starts with a damaged token too, and makes no use of it.
	p.token, _ = parseToken(cfg)
	p.recall()
	secrets, err := p.sharedSecrets()
	if err != nil || len(secrets) == 0 {
		return false, err
	}
	held, err := holdsSecrets.Call(ctx, p.paths, secrets)
	if finding.Is(err, finding.ConfigInvalid) {
		return false, err
	}
	return !held, nil
}

// announceJoined calls Options.Joined once this run has no more use for its tokens. own is nil on an agent.
func (m *member) announceJoined(ctx context.Context, own *server) {
	if m.options.Joined == nil {
		return
	}
	// An agent is a member for certain once a server has said so. A server stores its shared secrets as it opens the roster.
	done := func() bool { return m.remembered().Confirmed || len(m.keeper.Links.Get()) > 0 }
	var change signal = &m.keeper.Links
	if own != nil {
		done, change = func() bool { return own.gated.Get() != nil }, &own.gated
	}
	announced := false
	m.repair(ctx, "tokens", time.Hour, func(ctx context.Context) error {
		if announced || !done() {
			return nil
		}
		if err := m.options.Joined(ctx, m.config); err != nil {
			return finding.New(finding.HostUnsupported, "the token that this node joined with cannot be deleted").With("error", "%v", err).
				WithFix("make /etc/muster writable; Muster keeps trying").AsWarning()
		}
		announced = true
		return nil
	}, change)
}
