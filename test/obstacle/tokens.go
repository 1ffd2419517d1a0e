package obstacle

import (
	"fmt"
	"time"

	"muster/internal/finding"
	"muster/internal/lab/cluster"
	"muster/internal/pki"
	"muster/internal/token"
)

// Tokens are the obstacles that a good token overcomes.
var Tokens = []Obstacle{
	{Name: "expired token", Code: finding.TokenExpired, Stage: "token", raise: func(s *Scene) error {
		return s.createToken(cluster.Agent, "--ttl", "1ns")
	}},
	{Name: "revoked token", Code: finding.TokenRevoked, Stage: "token", raise: func(s *Scene) error {
		_, err := s.server.Output(s.ctx, "muster", "token", "revoke", s.token)
		return err
	}},
	{Name: "used-up token", Code: finding.TokenUsedUp, Stage: "token", raise: useTokenUp},
	{Name: "server token", Code: finding.TokenWrongRole, Stage: "token", SparesDoctor: true, raise: func(s *Scene) error {
		return s.createToken(cluster.Server)
	}},
	{Name: "unknown token", Code: finding.TokenUnknown, Stage: "token", raise: func(s *Scene) error {
		return s.alterToken(func(t *token.Generated) { t.Secret[0]++ })
	}},
	{Name: "wrong shared secret", Code: finding.TokenUnknown, Stage: "token", raise: func(s *Scene) error {
		s.token, s.Flags, s.Mentions = "a wrong guess", append(s.Flags, "--server", s.door.String()), []string{"shared secret"}
		return nil
	}},
	{Name: "token of another cluster", Code: finding.TokenOtherCluster, Stage: "cluster", raise: func(s *Scene) error {
		other := pki.StampOf(pki.NewAuthority(pki.ServerCA, pki.NewID(), time.Now()).Certificate)
		return s.alterToken(func(t *token.Generated) {
			s.Mentions, t.Cluster = []string{t.Cluster.ClusterID, other.ClusterID}, other
		})
	}},
	{Name: "mistyped token", Code: finding.TokenMalformed, Fatal: true, raise: func(s *Scene) error {
		// The body's alphabet has no zero.
		middle := len(s.token) / 2
		s.token, s.Mentions = s.token[:middle]+"0"+s.token[middle+1:], []string{"mistyped"}
		return nil
	}},
	{Name: "token cut short", Code: finding.TokenMalformed, Fatal: true, raise: func(s *Scene) error {
		s.token, s.Mentions = s.token[:len(s.token)/2], []string{"cut short"}
		return nil
	}},
}

func (s *Scene) alterToken(change func(*token.Generated)) error {
	parsed, err := token.Parse(s.token)
	if err != nil || parsed.Generated == nil {
		return fmt.Errorf("the server printed no generated token: %w", err)
	}
	change(parsed.Generated)
	s.token = parsed.Generated.Reveal()
	return nil
}

// useTokenUp spends the one use on another name, enrolled into a spare data directory.
func useTokenUp(s *Scene) error {
	if err := s.createToken(cluster.Agent, "--uses", "1"); err != nil {
		return err
	}
	_, err := s.agent.Output(s.ctx, "muster", "rejoin", "--token", s.token, "--with-node-id", "--data-dir", "/var/lib/spare")
	return err
}
