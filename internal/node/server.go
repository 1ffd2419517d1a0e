package node

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"muster/internal/address"
	"muster/internal/datastore"
	"muster/internal/join"
	"muster/internal/kube"
	"muster/internal/latest"
	"muster/internal/link"
	"muster/internal/payload"
	"muster/internal/pki"
	"muster/internal/roster"
	"muster/internal/supervise"
	"muster/internal/version"
	"muster/internal/wire"
)

// server is the half of a node that only servers have.
type server struct {
	*member
	etcd       datastore.Etcd
	etcdClient *datastore.Client
	roster     *roster.Store
	presence   *join.Presence
	attempts   *join.Attempts
	stragglers join.Stragglers
	// vitals has the last that each member reported, by its ID.
	vitals   sync.Map
	mesh     *join.Mesh
	handover *link.Handover
	// api is this server's own, and anyAPI whichever the balancer picks.
	api, anyAPI  *kube.Client
	controlPlane *supervise.Group

	keyring latest.Value[pki.Keyring]
	signing latest.Value[*signing]
	// preparedKeys is the newest state of the keys that this server has certificates for,
	// and controlPlaneKeys the serial of the newest that its control plane runs with.
	preparedKeys     latest.Value[*roster.Keys]
	controlPlaneKeys latest.Value[int]

	writingKubeconfig sync.Mutex
	adminKubeconfig   []byte

	// gated is the newest roster that the API server's gate has been told of.
	gated    latest.Value[*roster.State]
	apiReady latest.Value[bool]
	// leader is the ID of the member that leads etcd, or empty if this server sees none.
	leader latest.Value[string]
	term   atomic.Uint64
	// conditions holds how the etcd of each voter in reach is doing. examining guards changes to it.
	conditions  latest.Value[datastore.Conditions]
	examining   sync.Mutex
	etcdStarted atomic.Bool
	// voting is set once this server has a vote in etcd.
	voting latest.Value[bool]
	// running is set once the whole control plane has started.
	running latest.Value[bool]
	// manifestsChanged is set whenever the manifests folder of this server, or of one that says so, has changed.
	manifestsChanged latest.Value[wire.None]
}

// newServer opens what a server needs for the whole run. All of it lasts until plumbing ends.
func (n *node) newServer(plumbing context.Context, m *member) (*server, error) {
	s := &server{
		member: m, presence: join.NewPresence(), controlPlane: n.newGroup(), attempts: &join.Attempts{OnNew: n.logAttempt},
		etcd: datastore.Etcd{Paths: n.paths, MemberID: m.self.ID, Generation: m.remembered().Cluster.Generation.ID, ExtraArgs: n.config.EtcdArgs},
	}
	s.controlPlaneKeys.Set(noSerial)
	s.mesh = &join.Mesh{Keeper: m.keeper, Requests: s.peerRequests()}
	s.presence.Reaches, s.presence.Elsewhere = s.mesh.Reaches, s.seenElsewhere
	s.presence.EtcdWorks, s.presence.Recount = s.works, s.recount
	var err error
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
	if s.anyAPI, err = m.cache.SupervisorClient(kube.Balancer); err != nil {
		return nil, err
	}
	if err := errors.Join(s.etcd.MakeSocketDir(), s.serveEgress(plumbing), s.serveRemote(plumbing)); err != nil {
		return nil, err
	}
	n.server.Set(s)
	return s, nil
}

func (n *node) logAttempt(attempt join.Attempt) {
	switch {
	case attempt.Outcome == join.Joined:
		n.log.Info(fmt.Sprintf("%s has joined as %s, from %s", attempt.Name, attempt.Role.WithArticle(), attempt.Origin()))
	case attempt.Finding != nil && !attempt.DryRun:
		n.log.Info(fmt.Sprintf("refused %q at %s (%s)", attempt.Name, attempt.Origin(), attempt.Finding.Code))
	}
}

func (s *server) openDoor(ctx context.Context) error {
	config := &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { return s.signing.Get().door, nil }}
	listener, err := link.ListenEarly(ctx, s.plan.doorAddress())
	if err != nil {
		return err
	}
	joins := &join.Server{
		Name: s.self.Name, Cluster: s.remembered().Cluster, Kubernetes: version.Kubernetes, Authorities: s.authorities(),
		Roster: s.roster, Presence: s.presence, Attempts: s.attempts, Mesh: s.mesh, APIReady: &s.apiReady, Requests: s.memberRequests,
		Heir: heir{s}, Stragglers: &s.stragglers, Standing: s.standing,
	}
	door := &link.Door{TLS: config, Muster: joins.Serve, Detour: s.detour, API: func(ctx context.Context, conn *net.TCPConn) error {
		if _, err := s.apiReady.Await(ctx, latest.True); err != nil {
			return err
		}
		return s.handover.Pass(ctx, conn)
	}}
	s.tasks.Go(func() { door.Serve(ctx, listener) })
	s.answerOnLAN(ctx)
	return nil
}

// detour sends this server's clients to another's API while its own is not fit for use.
func (s *server) detour() func(context.Context, net.Conn) {
	if s.apiReady.Get() {
		return nil
	}
	others := slices.DeleteFunc(slices.Clone(s.keeper.Routes.Get()), func(route link.Route) bool { return route.ServerID == s.self.ID })
	if len(others) == 0 {
		return nil
	}
	return func(ctx context.Context, client net.Conn) { s.balancer().Forward(ctx, client, others) }
}

// start brings the control plane up in order, and returns once it is running or ctx has ended.
func (s *server) start(ctx, plumbing context.Context) error {
	if err := s.loadKeyring(ctx); err != nil {
		return err
	}
	if err := s.openDoor(plumbing); err != nil {
		return err
	}
	s.tasks.Go(func() { s.mesh.Run(plumbing) })
	if err := s.inheritArguments(ctx); err != nil || ctx.Err() != nil {
		return err
	}
	s.repair(ctx, "quorum", healthInterval, s.checkQuorum, &s.conditions, &s.mesh.Sessions, &s.keeper.View, &s.leader)
	programs, err := s.programs.datastore()
	if err != nil {
		return err
	}
	if err := s.backUpBeforeUpgrade(ctx, programs.Path(payload.Datastore)); err != nil || ctx.Err() != nil {
		return err
	}
	// The API server gives up on an etcd that has no quorum or is a learner, so it waits for a write to pass.
	if err := s.awaitEtcd(ctx, plumbing, programs.Path(payload.Datastore)); err != nil || ctx.Err() != nil {
		return err
	}
	if err := s.openRoster(ctx); err != nil {
		return err
	}
	s.progress("etcd is up")
	const otherWrites = "other servers' writes"
	s.repair(ctx, otherWrites, firstRepairRetry, s.lasting(otherWrites, func(ctx context.Context) error {
		return passing(s.etcdClient.Watch(ctx, func() { _ = s.update(ctx, func(*roster.State) error { return nil }) }))
	}))
	s.repair(ctx, "etcd's members", stewardInterval, (&steward{server: s}).step, &s.roster.Latest, &s.mesh.Sessions, &s.conditions)
	if !s.self.NoEtcd {
		s.repair(ctx, "etcd's upkeep", upkeepInterval, (&upkeep{server: s}).step)
	}
	s.keepFloating(ctx)
	s.repair(ctx, "gate", time.Minute, s.writeGate, &s.roster.Latest, &s.mesh.Sessions, &s.conditions)
	s.repair(ctx, "roster", checkInterval, s.sweep)
	s.repair(ctx, "departed", time.Hour, s.saveDeparted, &s.roster.Latest)
	s.repair(ctx, "keys", checkInterval, s.watchKeys, &s.roster.Latest, &s.keys)
	s.repair(ctx, "server certificates", checkInterval, s.prepareKeys, &s.roster.Latest, &s.keys, &s.keeper.Links)
	if _, err := s.preparedKeys.Await(ctx, func(keys *roster.Keys) bool { return keys != nil }); err != nil || s.awaitRoster(ctx) != nil {
		return nil
	}
	s.keeper.Own.Set(s.ownDoor())

	if err := s.startControlPlane(ctx); err != nil || ctx.Err() != nil {
		return err
	}
	s.repair(ctx, "rotation", time.Hour, (&rotator{server: s}).run, &s.roster.Latest, &s.leader)
	s.reconcile(ctx)
	if err := s.keepBackups(ctx); err != nil {
		return err
	}
	s.repair(ctx, "arguments", time.Hour, s.compareArguments, &s.keeper.Links)
	s.repair(ctx, "proven build", time.Hour, s.noteProven, &s.ready, &s.findingsChanged)
	if err := untilQuorum(ctx, s.writeAdminKubeconfig); err != nil {
		return err
	}
	s.repair(ctx, "kubeconfig", time.Minute, s.writeAdminKubeconfig, &s.signing, &s.roster.Latest)
	s.running.Set(true)
	return nil
}

// startControlPlane returns once the API is up, or ctx has ended.
func (s *server) startControlPlane(ctx context.Context) error {
	if s.self.NoAPI {
		s.repair(ctx, "control plane's keys", time.Hour, func(context.Context) error {
			if wanted := s.layout(); wanted.keyring.Has(wanted.keys.Accepted()) {
				s.controlPlaneKeys.Set(wanted.keys.Serial)
			}
			return nil
		}, &s.preparedKeys)
		return nil
	}
	programs, err := s.programs.control()
	if err != nil || !s.await(ctx, "arguments' files", s.checkArgumentFiles) {
		return err
	}
	components := kube.ControlPlane{
		Program: programs.Path(payload.Control), Cache: s.cache, Self: s.self, Settings: s.settings,
		APIServerArgs: s.config.APIServerArgs, ManagerArgs: s.config.ControllerManagerArgs, SchedulerArgs: s.config.SchedulerArgs,
	}
	keys := s.layout()
	if err := components.WriteKeys(keys.keyring, keys.keys); err != nil {
		return err
	}
	apiServer := s.controlPlane.Start(components.APIServer(s.etcd.ClientURL(), s.handover, s.api))
	// This does not wait for the API server, which asks metrics-server for its resources as it starts.
	controllers := s.controlPlane.Start(components.Controllers())
	s.repair(ctx, "API's health", healthInterval, func(ctx context.Context) error {
		s.checkAPI(ctx, apiServer)
		return nil
	}, &apiServer.State)
	if apiServer.Ready(ctx) != nil {
		return nil
	}
	s.progress("the Kubernetes API is up")
	s.keepControlPlaneKeys(ctx, components, keys, apiServer, controllers)
	return nil
}

// stop ends the control plane. The node's other children have stopped before.
func (s *server) stop() {
	// Nodes move to another server, and etcd needs no election, before anything here goes away.
	s.apiReady.Set(false)
	ctx, cancel := context.WithTimeout(context.Background(), healthInterval)
	defer cancel()
	_ = s.stepDown(ctx)
	s.api.Close()
	s.anyAPI.Close()
	s.controlPlane.Stop()
}
