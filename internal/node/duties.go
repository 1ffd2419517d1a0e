package node

import (
	"context"
	"math/rand/v2"
	"net"
	"slices"
	"time"

	"muster/internal/finding"
	"muster/internal/latest"
	"muster/internal/link"
	"muster/internal/roster"
	"muster/internal/state"
	"muster/internal/wire"
)

// typeEtcdClient is what a server without etcd asks of one that has it.
const typeEtcdClient = "etcd-client"

func (p *plan) checkDuties() error {
	cfg := p.config
	switch {
	case cfg.DisableAPIServer != cfg.DisableManager || cfg.DisableAPIServer != cfg.DisableScheduler:
		return finding.New(finding.ConfigInvalid, "disable-apiserver, disable-controller-manager and disable-scheduler go together").
			WithFix("give all three for a server that runs only etcd, or none; another scheduler can run beside the stock one, under a name of its own")
	case p.joined() && cfg.Given("disable-etcd") && cfg.DisableEtcd != p.noEtcd:
		return finding.New(finding.SettingConflict, "disable-etcd was %t when this server joined, and cannot change", p.noEtcd).
			WithFix("put it back; or have the server leave, and join it afresh")
	case p.noEtcd && p.noAPI:
		return finding.New(finding.ConfigInvalid, "a server needs etcd, the control plane or both").WithFix("run this machine as an agent")
	case p.noEtcd && !p.joined() && p.checkToken() != nil:
		return finding.New(finding.ConfigInvalid, "a server with disable-etcd cannot create a cluster").
			WithFix("give it a server token, or a shared secret and the address of a server that has etcd; it waits until that one is up")
	}
	return nil
}

// awaitedDuty stands on the board while a split cluster lacks a part.
func (m *member) awaitedDuty(context.Context) error {
	var awaited *finding.Finding
	switch roster.Awaited(m.keeper.View.Get().Peers) {
	case roster.ControlPlaneDuty:
		awaited = finding.New(finding.RoleAwaited, "the cluster waits for a control plane, and has no API until then").WithFix("join a server without disable-apiserver")
	case roster.WorkerDuty:
		awaited = finding.New(finding.RoleAwaited, "the cluster waits for a worker, and runs no pod until then").WithFix("join an agent, or a server without disable-agent")
	}
	m.board.Set("duties", awaited.OrNil())
	return nil
}

// borrowEtcd stands in for the etcd that this server lacks, so that nothing else here need know.
func (s *server) borrowEtcd(plumbing context.Context) error {
	listener, err := listenUnix(plumbing, s.etcd.ClientSocket())
	if err != nil {
		return err
	}
	s.tasks.Go(func() {
		wire.Accept(plumbing, listener, func(ctx context.Context, client net.Conn) {
			voters := slices.DeleteFunc(s.keeper.View.Get().Servers(s.self.ID), func(peer roster.Peer) bool { return !peer.Voter || !s.mesh.Reaches(peer.ID) })
			// A client that is turned away dials again, and may draw another.
			if len(voters) > 0 {
				s.carry(ctx, client, voters[rand.N(len(voters))].ID, typeEtcdClient)
			}
		})
	})
	return nil
}

// lendEtcd carries another server's connection for as long as this one's etcd can serve it.
func (s *server) lendEtcd(ctx context.Context, stream wire.Conn, _ wire.Message) error {
	if s.self.NoEtcd || s.leader.Get() == "" {
		return finding.New(finding.QuorumLost, "%s has no etcd that follows a leader", s.self.Name)
	}
	etcd, err := (&net.Dialer{}).DialContext(ctx, "unix", s.etcd.ClientSocket())
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		defer etcd.Close()
		for leaderless := false; latest.Sleep(ctx, sickAfter) && (!leaderless || s.leader.Get() != ""); {
			leaderless = s.leader.Get() == ""
		}
	}()
	link.Splice(ctx, stream, etcd)
	return nil
}

// awaitEtcd returns once this server has an etcd that takes writes, or ctx has ended.
func (s *server) awaitEtcd(ctx, plumbing context.Context, program string) error {
	if s.self.NoEtcd {
		s.keepCounting(ctx, nil)
		if err := s.borrowEtcd(plumbing); err != nil {
			return err
		}
		return s.remember(func(saved *state.Membership) { saved.Joining = false })
	}
	s.standInForPeers(plumbing)
	etcd := s.startEtcd(program)
	s.keepCounting(ctx, etcd)
	s.repair(ctx, "vote", time.Hour, func(ctx context.Context) error { return s.claimVote(ctx, etcd) }, &etcd.State)
	if _, err := s.voting.Await(ctx, latest.True); err == nil {
		_ = etcd.Ready(ctx)
	}
	return nil
}
