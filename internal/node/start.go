package node

import (
	"cmp"
	"context"

	"muster/internal/controlplane"
	"muster/internal/finding"
	"muster/internal/latest"
	"muster/internal/loop"
	"muster/internal/quorum"
	"muster/internal/roster"
	"muster/internal/state"
)

// start is the steps of a server, in order. Each returns once it is done, or with ctx's error.
func (s *server) start(ctx, plumbing context.Context) error {
	for _, step := range []func(ctx, plumbing context.Context) error{s.openDoor, s.startEtcd, s.openRoster, s.startAPI, s.startControllers} {
		if err := cmp.Or(step(ctx, plumbing), ctx.Err()); err != nil {
			return err
		}
	}
	s.running.Set(true)
	return nil
}

// openDoor lets the other servers in, since there is no quorum without them.
func (s *server) openDoor(ctx, plumbing context.Context) error {
	if err := s.ring.Load(ctx); err != nil {
		return err
	}
	if err := s.run.listen(plumbing, s.door.Listen); err != nil {
		return err
	}
	s.run.spawn(plumbing, s.door.AnswerOnLAN, s.peering.Run, s.door.Joins.Relay.Run, s.sockets.Run)
	return s.arguments.Inherit(ctx)
}

// startEtcd returns once this server has a vote, or else the use of another's etcd.
func (s *server) startEtcd(ctx, _ context.Context) error {
	program, err := s.machine.programs.Datastore()
	if err = cmp.Or(err, s.disk.BeforeUpgrade(ctx)); err != nil {
		return err
	}
	if s.machine.node.Self.NoEtcd {
		s.run.spawn(ctx, func(ctx context.Context) { s.votes.Run(ctx, nil) })
		return s.machine.record.Change(func(saved *state.Membership) { saved.Joining = false })
	}
	etcd := s.children.Start(s.seat.Process(program, s.etcd))
	s.run.spawn(ctx, func(ctx context.Context) { s.votes.Run(ctx, etcd.Status()) }, func(ctx context.Context) { s.seat.Run(ctx, etcd) })
	if _, err := s.seat.Voting().Await(ctx, latest.True); err != nil {
		return err
	}
	return etcd.Ready(ctx)
}

// openRoster waits for a write to pass: the API server would give up on an etcd that has no quorum.
func (s *server) openRoster(ctx, _ context.Context) error {
	if err := s.registrar.Open(ctx); err != nil {
		return err
	}
	s.run.env.Progress("etcd is up")
	upkeep := &quorum.Upkeep{Env: s.run.env, Node: s.machine.node, Record: s.machine.record, Client: s.etcd, Votes: s.votes, StepDown: s.steward.StepDown}
	s.run.spawn(ctx, s.registrar.Run, s.steward.Run, upkeep.Run, s.admin.Endpoints.Floating.Run, s.ring.Run)
	_, err := s.ring.Prepared().Await(ctx, func(keys *roster.Keys) bool { return keys != nil })
	if _, gateErr := s.registrar.AwaitGate(ctx, 0); err != nil || gateErr != nil {
		return cmp.Or(err, gateErr)
	}
	s.machine.keeper.Own.Set(s.machine.node.OwnDoor())
	return nil
}

func (s *server) startAPI(ctx, plumbing context.Context) (err error) {
	if !s.machine.node.Self.NoAPI {
		if s.programs.Program, err = s.machine.programs.Control(); err != nil {
			return err
		}
		if err := s.run.env.Until(ctx, "arguments' files", s.arguments.CheckFiles); err != nil {
			return err
		}
		apiServer, err := s.components.Start(s.children, s.programs.APIServer(s.seat.Etcd.ClientURL(), s.door.Handover, s.api), s.programs.Controllers())
		if err != nil {
			return err
		}
		s.run.spawn(plumbing, func(ctx context.Context) { s.health.Run(ctx, apiServer.Status()) })
		if err := apiServer.Ready(ctx); err != nil {
			return err
		}
		s.run.env.Progress("the Kubernetes API is up")
	}
	s.run.spawn(ctx, s.components.Run)
	return nil
}

func (s *server) startControllers(ctx, _ context.Context) error {
	proven := &controlplane.Proven{Env: s.run.env, Record: s.machine.record, Ready: &s.run.ready}
	s.run.spawn(ctx, s.admin.Rotation.Run, s.controllers.Run, s.arguments.Run, proven.Run)
	if err := roster.UntilQuorum(ctx, s.backups.StoreSettings); err != nil {
		return err
	}
	// A disk that takes no kubeconfig is no reason to stop the cluster. The loop reports it.
	if err := roster.UntilQuorum(ctx, s.admin.Kubeconfigs.WriteOwn); err != nil && !finding.Is(err, finding.HostUnsupported, finding.DiskFull) {
		return err
	}
	s.run.spawn(ctx, s.backups.Run, s.admin.Kubeconfigs.Run)
	return nil
}

// stop ends the control plane. The node's other children have stopped before.
func (s *server) stop() {
	// Nodes move to another server, and etcd needs no election, before anything here goes away.
	ctx, cancel := context.WithTimeout(context.Background(), loop.HealthInterval)
	defer cancel()
	_ = s.health.Withdraw(ctx)
	_ = s.steward.StepDown(ctx)
	s.api.Close()
	s.anyAPI.Close()
	s.children.Stop()
}
