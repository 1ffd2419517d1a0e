package controlplane

import (
	"muster/internal/clock"
	"muster/internal/finding"
	"muster/internal/pake"
	"muster/internal/roster"
)

// setSharedSecrets stores a verifier for each secret that is new. One that has
// been revoked stays revoked for as long as the settings repeat it.
func setSharedSecrets(members *roster.State, secrets map[string]string) error {
	for id, secret := range secrets {
		if stored := members.Tokens[id]; stored != nil && pake.Matches(stored.Verifier, secret) {
			continue
		}
		if _, err := CompareSecrets(members, secrets); err != nil {
			return err
		}
		verifier, err := pake.Register(secret)
		if err != nil {
			return err
		}
		record := roster.Token{ID: id, Verifier: verifier, Created: clock.Now()}
		if id == roster.SharedForAgents {
			record.Role = roster.Agent
		}
		if err := members.AddToken(record); err != nil {
			return err
		}
	}
	return nil
}

// CompareSecrets refuses to make the two secrets the same. The settings alone cannot tell, since they need not hold both.
func CompareSecrets(members *roster.State, secrets map[string]string) (held bool, err error) {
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
