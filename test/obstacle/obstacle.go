// Package obstacle sets up, in a lab, the things that keep an agent from
// joining. The end-to-end tests check what Muster says about each, and the
// benchmark times it.
package obstacle

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"strings"

	"muster/internal/address"
	"muster/internal/finding"
	"muster/internal/lab"
	"muster/internal/lab/cluster"
	"muster/test/mock"
)

// TokenFile is where a Scene's agent reads its token.
const TokenFile = "/etc/muster/token"

// Obstacle is one reason for which a join fails.
type Obstacle struct {
	Name string
	Code finding.Code
	// Stage is where `muster doctor --token` stops. It is empty if there is no walk.
	Stage string
	// Silent is set if the only symptom is that nothing answers.
	Silent bool
	// Fatal is set if the agent exits, where otherwise it keeps trying.
	Fatal bool
	// SparesDoctor is set if the doctor does not meet it, since it takes its role from the token.
	SparesDoctor bool

	raise func(*Scene) error
}

// All returns every obstacle.
func All() []Obstacle { return slices.Concat(Tokens, Fit, Reach) }

// Scene is an obstacle in place.
type Scene struct {
	// Flags and Variables are for `muster agent` and for `muster doctor`.
	Flags, Variables []string
	// Mentions are what a finding has to tell the user.
	Mentions []string
	// Lift removes the cause with no restart of the agent. It is nil where only
	// another token or other flags would.
	Lift func() error

	ctx           context.Context
	server, agent *lab.Host
	door          netip.AddrPort
	token         string
}

// Raise puts the obstacle between a running server and a host that has not
// joined. Its mocks last as long as ctx.
func (o Obstacle) Raise(ctx context.Context, server, agent *lab.Host) (*Scene, error) {
	status, err := server.Status()
	if err != nil {
		return nil, err
	}
	s := &Scene{
		Flags: []string{"--token-file", TokenFile},
		ctx:   ctx, server: server, agent: agent, door: netip.AddrPortFrom(status.Addresses[0], address.DefaultPort),
	}
	if err := s.createToken(cluster.Agent); err != nil {
		return nil, err
	}
	if err := o.raise(s); err != nil {
		return nil, err
	}
	return s, s.write(TokenFile, s.token)
}

func (s *Scene) createToken(role cluster.Role, flags ...string) (err error) {
	s.token, err = cluster.CreateToken(s.ctx, s.server, role, flags...)
	return err
}

func (s *Scene) write(path, content string) error {
	return s.agent.WriteFile(path, strings.NewReader(content), 0o700)
}

// give adds a flag whose value the finding must name.
func (s *Scene) give(flag, value string) error {
	s.Flags, s.Mentions = append(s.Flags, flag, value), append(s.Mentions, value)
	return nil
}

// meet points the agent at a mock, in place of the server.
func (s *Scene) meet(serve func(net.Conn), mention string) error {
	at, err := mock.TCP(s.ctx, s.server, serve)
	s.Mentions = append(s.Mentions, mention)
	return errors.Join(err, s.give("--server", at.String()))
}
