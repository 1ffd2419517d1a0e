package controlplane

import (
	"cmp"
	"context"
	"slices"
	"time"

	"muster/internal/keys"
	"muster/internal/latest"
	"muster/internal/loop"
	"muster/internal/pki"
	"muster/internal/plan"
	"muster/internal/roster"
	"muster/internal/supervise"
)

// restartLease is how long the other servers wait for one that died in its turn.
const restartLease = 15 * time.Second

// Components runs the API server and the controllers. They read the cluster's keys and guards only at their
// start, so it restarts them when those change. Servers take turns, so that one is always up.
type Components struct {
	Env    *loop.Env
	Node   *plan.Node
	Ring   *keys.Ring
	Health *Health
	// WriteKeys lays them out for the next start.
	WriteKeys func(pki.Keyring, roster.Keys) error
	// Guards returns the cluster's, which Roster signals a change of, and Overridden is that of a kube.ControlPlane.
	Guards     func() roster.Guards
	Roster     latest.Signal
	Overridden func(roster.Guards) error
	// InTurn runs work while no other server does.
	InTurn func(ctx context.Context, name string, lease time.Duration, work func() error) error

	// running is the keys that apiServer and controllers were started with. Both are nil on a server with no API.
	running                keys.Layout
	guards                 roster.Guards
	apiServer, controllers Child
	applied                latest.Value[*int]
}

// Child is a supervise.Child.
type Child interface {
	Cycle(context.Context) error
}

// Applied is the serial of the newest state of the keys that the components run with.
func (c *Components) Applied() int { return *cmp.Or(c.applied.Get(), new(roster.NoSerial)) }

// Start needs the ring to be prepared. It returns the API server, and does not wait for it.
func (c *Components) Start(children *supervise.Group, apiServer, controllers supervise.Process) (*supervise.Child, error) {
	c.running, c.guards = c.Ring.Layout(), c.Guards()
	if err := c.WriteKeys(c.running.Keyring, c.running.Keys); err != nil {
		return nil, err
	}
	started := children.Start(apiServer)
	// This does not wait for the API server, which asks metrics-server for its resources as it starts.
	c.apiServer, c.controllers = started, children.Start(controllers)
	return started, nil
}

// Run returns when ctx ends.
func (c *Components) Run(ctx context.Context) {
	c.Env.Keep(ctx, loop.New("control plane's keys", time.Hour, func(ctx context.Context) error { return c.follow(ctx, c.Ring.Layout()) }, c.Ring.Prepared(), c.Roster))
}

func (c *Components) follow(ctx context.Context, wanted keys.Layout) error {
	if !wanted.Keyring.Has(wanted.Keys.Needed()) {
		// The keyring is already at a later step, and that will wake this loop.
		return nil
	}
	hadSigners, hadEncryption := c.running.Held()
	signers, encryption := wanted.Held()
	guards := c.Guards()
	if c.apiServer != nil {
		c.Env.Board.SetAll("guards", c.Overridden(guards))
	}
	if c.apiServer != nil && (guards != c.guards || !slices.Equal(signers, hadSigners) || !slices.Equal(encryption, hadEncryption)) {
		if err := c.InTurn(ctx, "restarting", restartLease, func() error { return c.restart(ctx, wanted, !slices.Equal(signers, hadSigners)) }); err != nil {
			return loop.SymptomOf(err, roster.Unavailable)
		}
	}
	if c.running, c.guards = wanted, guards; wanted.Keyring.Has(wanted.Keys.Accepted()) && c.Applied() != wanted.Keys.Serial {
		c.applied.Set(&wanted.Keys.Serial)
	}
	return nil
}

func (c *Components) restart(ctx context.Context, wanted keys.Layout, controllersToo bool) error {
	if err := c.WriteKeys(wanted.Keyring, wanted.Keys); err != nil {
		return err
	}
	c.Env.Log.Info("restarting the API server, for a change of the cluster's keys or settings")
	// Both fail only as the run ends, and then the API is to stay withdrawn.
	if err := cmp.Or(c.Health.Withdraw(ctx), c.apiServer.Cycle(ctx)); err != nil {
		return err
	}
	c.Health.Offer()
	if _, err := c.Health.Ready().Await(ctx, latest.True); err != nil || !controllersToo {
		return err
	}
	return c.controllers.Cycle(ctx)
}
