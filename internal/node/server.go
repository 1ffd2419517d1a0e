package node

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"muster/internal/address"
	"muster/internal/clock"
	"muster/internal/datastore"
	"muster/internal/finding"
	"muster/internal/join"
	"muster/internal/kube"
	"muster/internal/latest"
	"muster/internal/link"
	"muster/internal/pake"
	"muster/internal/payload"
	"muster/internal/pki"
	"muster/internal/roster"
	"muster/internal/state"
	"muster/internal/supervise"
	"muster/internal/version"
)

// server is the half of a node that only servers have.
type server struct {
	*member
	secrets      *pki.Secrets
	etcd         datastore.Etcd
	etcdClient   *datastore.Client
	roster       *roster.Store
	presence     *join.Presence
	attempts     *join.Attempts
	handover     *link.Handover
	api          *kube.Client
	controlPlane *supervise.Group

	// gated is the newest roster that the API server's gate has been told of.
	gated    latest.Value[*roster.State]
	apiReady latest.Value[bool]
	// running is set once the whole control plane has started.
	running latest.Value[bool]
}

// newServer opens the server's sockets. They serve until plumbing ends.
func (n *node) newServer(plumbing context.Context, m *member) (*server, error) {
	membership := m.remembered()
	s := &server{
		member: m, presence: join.NewPresence(), controlPlane: n.newGroup(),
		etcd:     datastore.Etcd{Paths: n.paths, MemberID: m.self.ID, Generation: membership.Cluster.Generation.ID, ExtraArgs: n.config.EtcdArgs},
		attempts: &join.Attempts{OnNew: n.logAttempt},
	}
	var err error
	if s.secrets, err = pki.LoadSecrets(n.paths.PKI()); err != nil {
		return nil, state.Damaged(n.paths.PKI(), err).WithFix("restore that file from a copy of this server's data directory")
	}
	if membership.Founder == nil && !s.etcd.HasData() {
		return nil, state.Damaged(n.paths.Etcd(), errors.New("etcd's data is gone")).WithFix("restore that folder from a copy of this server's data directory")
	}
	if s.etcdClient, err = s.etcd.Connect(); err != nil {
		return nil, err
	}
	context.AfterFunc(plumbing, s.etcdClient.Close)
	s.roster = roster.NewStore(s.etcdClient)
	if s.handover, err = link.NewHandover(); err != nil {
		return nil, err
	}
	context.AfterFunc(plumbing, s.handover.Close)
	if s.api, err = m.cache.SupervisorClient(address.FromAddrPort(s.handover.Loopback)); err != nil {
		return nil, err
	}
	if err := errors.Join(s.openDoor(plumbing, membership.Cluster), s.serveEgress(plumbing)); err != nil {
		return nil, err
	}
	n.server.Set(s)
	return s, nil
}

func (n *node) logAttempt(attempt join.Attempt) {
	switch {
	case attempt.Outcome == join.Joined:
		n.log.Info(fmt.Sprintf("%s has joined as %s, from %s", attempt.Name, attempt.Role.WithArticle(), attempt.Source))
	case attempt.Finding != nil && !attempt.DryRun:
		n.log.Info(fmt.Sprintf("refused %q at %s (%s)", attempt.Name, attempt.Source, attempt.Finding.Code))
	}
}

func (s *server) openDoor(ctx context.Context, cluster roster.Cluster) error {
	config, err := link.ServerTLS(s.key, s.secrets.Authorities[pki.ServerCA])
	if err != nil {
		return err
	}
	listener, err := link.ListenEarly(ctx, s.plan.doorAddress())
	if err != nil {
		return err
	}
	joins := &join.Server{
		Name: s.self.Name, Cluster: cluster, Kubernetes: version.Kubernetes, Authorities: s.secrets.Public(),
		Roster: s.roster, Presence: s.presence, Attempts: s.attempts, APIReady: &s.apiReady, Requests: s.memberRequests,
	}
	door := &link.Door{TLS: config, Muster: joins.Serve, API: func(ctx context.Context, conn *net.TCPConn) error {
		if _, err := s.apiReady.Await(ctx, latest.True); err != nil {
			return err
		}
		return s.handover.Pass(ctx, conn)
	}}
	s.tasks.Go(func() { door.Serve(ctx, listener) })
	return nil
}

// start brings the control plane up in order, and returns once it is running or ctx has ended.
func (s *server) start(ctx context.Context) error {
	programs, err := s.programs.control()
	if err != nil {
		return err
	}
	program := programs.Path(payload.Control)
	if s.controlPlane.Start(s.etcd.Process(program, s.etcdClient)).Ready(ctx) != nil {
		return nil
	}
	s.progress("etcd is up")
	if err := s.openRoster(ctx); err != nil {
		return err
	}
	var certified latest.Value[bool]
	s.repair(ctx, "gate", time.Minute, s.writeGate, &s.roster.Latest)
	s.repair(ctx, "roster", checkInterval, s.sweep)
	s.repair(ctx, "server certificates", checkInterval, func(ctx context.Context) error {
		err := s.refillOwn(ctx)
		certified.Set(err == nil)
		return err
	}, &s.roster.Latest)
	if _, err := certified.Await(ctx, latest.True); err != nil || s.awaitRoster(ctx) != nil {
		return nil
	}

	components := kube.ControlPlane{
		Program: program, Cache: s.cache, Secrets: s.secrets, Self: s.self, Settings: s.settings,
		APIServerArgs: s.config.APIServerArgs, ManagerArgs: s.config.ControllerManagerArgs, SchedulerArgs: s.config.SchedulerArgs,
	}
	apiServer := s.controlPlane.Start(components.APIServer(s.etcd.ClientURL(), s.handover, s.api))
	s.repair(ctx, "API", time.Hour, func(context.Context) error {
		s.apiReady.Set(apiServer.State.Get().Ready)
		return nil
	}, &apiServer.State)
	if apiServer.Ready(ctx) != nil {
		return nil
	}
	s.progress("the Kubernetes API is up")
	s.controlPlane.Start(components.Controllers())
	s.reconcile(ctx)
	if err := s.writeAdminKubeconfig(ctx); err != nil {
		return err
	}
	s.repair(ctx, "kubeconfig", time.Minute, s.writeAdminKubeconfig)
	s.running.Set(true)
	return nil
}

// stop ends the control plane. The node's other children have stopped before.
func (s *server) stop() {
	s.apiReady.Set(false)
	s.api.Close()
	s.controlPlane.Stop()
}

func (s *server) awaitRoster(ctx context.Context) error {
	_, err := s.gated.Await(ctx, func(gated *roster.State) bool { return gated != nil })
	return err
}

// openRoster seeds a new cluster's roster, and lays over it the settings that may change.
func (s *server) openRoster(ctx context.Context) error {
	membership := s.remembered()
	secrets, err := s.plan.sharedSecrets()
	if err != nil {
		return err
	}
	open := func(members *roster.State) error {
		if members.Cluster == nil && membership.Founder != nil {
			members.Found(membership.Cluster, *membership.Founder)
		}
		if members.Cluster == nil {
			return state.Damaged(s.paths.Etcd(), errors.New("it holds no roster")).WithFix("restore that folder from a copy of this server's data directory")
		}
		if members.Cluster.ID != membership.Cluster.ID {
			found := pki.Stamp{ClusterID: members.Cluster.ID, Founded: members.Cluster.Founded}
			return state.OtherCluster(s.paths.Etcd(), found, membership.Stamp().String()).WithFix("put this cluster's own folder back")
		}
		members.Adjust(s.plan.givenSettings())
		return s.setSharedSecrets(members, secrets)
	}
	for err = s.roster.Update(ctx, open); finding.Is(err, finding.QuorumLost) && latest.Sleep(ctx, time.Second); {
		err = s.roster.Update(ctx, open)
	}
	if err != nil {
		return err
	}
	return s.remember(func(saved *state.Membership) { saved.Founder, saved.Confirmed = nil, true })
}

// setSharedSecrets stores a verifier for each secret that is new. One that has
// been revoked stays revoked for as long as the settings repeat it.
func (s *server) setSharedSecrets(members *roster.State, secrets map[string]string) error {
	for id, secret := range secrets {
		if stored := members.Tokens[id]; stored != nil && pake.Matches(stored.Verifier, secret) {
			continue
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

func (s *server) writeGate(context.Context) error {
	members := s.roster.Latest.Get()
	if err := kube.WriteGate(s.paths, members, s.presence); err != nil {
		return err
	}
	s.gated.Set(members)
	return nil
}

// update runs a transaction on the roster.
func (s *server) update(ctx context.Context, change func(*roster.State) error) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return s.roster.Update(ctx, change)
}

func (s *server) sweep(ctx context.Context) error {
	err := s.update(ctx, func(members *roster.State) error {
		members.Sweep(clock.Now())
		return nil
	})
	members := s.roster.Latest.Get().Members
	s.presence.Retain(func(id string) bool { return members[id] != nil && members[id].Phase != roster.Removed })
	return err
}

func (s *server) refillOwn(ctx context.Context) error {
	settings := s.roster.Latest.Get().Cluster.Settings
	return s.cache.Refill(ctx, s.self, settings, kube.ServerCredentials, clock.Now(),
		func(_ context.Context, requests kube.Requests) (kube.Certificates, error) {
			return kube.Sign(s.secrets, s.self, settings, kube.ServerCredentials, requests, clock.Now())
		})
}

// reconcile starts the loops that keep Kubernetes in step with the roster.
func (s *server) reconcile(ctx context.Context) {
	nodes := kube.Nodes{Client: s.api, Roster: s.roster, Presence: s.presence}
	objects := kube.Objects{Client: s.api}
	reporter := kube.Reporter{Client: s.api}
	// While the API is down that is the finding, and these loops have nothing to add.
	withAPI := func(name string, interval time.Duration, step func(context.Context) error, signals ...signal) {
		s.repair(ctx, name, interval, func(ctx context.Context) error {
			if _, err := s.apiReady.Await(ctx, latest.True); err != nil {
				return err
			}
			return step(ctx)
		}, signals...)
	}
	withAPI("Nodes", time.Minute, nodes.Sync, &s.roster.Latest)
	withAPI("deleted Nodes", firstRepairRetry, nodes.WatchDeletions)
	withAPI("objects", time.Minute, func(ctx context.Context) error { return objects.Apply(ctx, s.roster.Latest.Get()) }, &s.roster.Latest)
	withAPI("Node conditions", time.Minute, func(ctx context.Context) error {
		return reporter.Show(ctx, s.roster.Latest.Get(), func(id string) ([]*finding.Finding, bool) {
			findings := s.presence.Findings(id)
			return findings, len(findings) > 0 || s.presence.Session(id) != nil
		})
	}, &s.roster.Latest, &s.presence.Changed)
}
