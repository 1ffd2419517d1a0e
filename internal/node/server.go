package node

import (
	"cmp"
	"context"

	"muster/internal/addon/monitoring"
	"muster/internal/addon/volumes"
	"muster/internal/address"
	"muster/internal/admin"
	"muster/internal/backup"
	"muster/internal/controller"
	"muster/internal/controlplane"
	"muster/internal/datastore"
	"muster/internal/host"
	"muster/internal/identity"
	"muster/internal/join"
	"muster/internal/keys"
	"muster/internal/kube"
	"muster/internal/latest"
	"muster/internal/link"
	"muster/internal/logbook"
	"muster/internal/plan"
	"muster/internal/probe"
	"muster/internal/protocol"
	"muster/internal/quorum"
	"muster/internal/roster"
	"muster/internal/supervise"
	"muster/internal/upgrade"
	"muster/internal/version"
	"muster/internal/wire"
)

// server is the parts that only servers have.
type server struct {
	run      *run
	machine  *machine
	children *supervise.Group
	etcd     *datastore.Client
	// api is this server's own, and anyAPI whichever the balancer picks.
	api, anyAPI *kube.Client
	peering     *join.Peering

	seat    *quorum.Seat
	sockets *quorum.Sockets
	votes   *quorum.Votes
	steward *quorum.Steward

	ring       *keys.Ring
	door       *controlplane.Door
	registrar  *controlplane.Registrar
	arguments  *controlplane.Arguments
	health     *controlplane.Health
	components *controlplane.Components
	programs   kube.ControlPlane

	disk        *backup.Disk
	backups     *backup.Server
	controllers *controller.Controllers
	admin       *admin.Server

	// running is set once all of it has started.
	running latest.Value[bool]
}

// newServer opens what a server needs until plumbing ends, and starts no part.
func (r *run) newServer(plumbing context.Context, p *plan.Plan, m *machine) (_ *server, err error) {
	s := &server{run: r, machine: m, children: r.newChildren(m.node), peering: &join.Peering{Keeper: m.keeper, Requests: wire.Router{}}}
	etcd := datastore.Etcd{Paths: m.node.Paths, MemberID: m.node.Self.ID, Generation: m.record.Get().Cluster.Generation.ID, ExtraArgs: m.node.Config.EtcdArgs}
	if s.etcd, err = etcd.Connect(); err != nil {
		return nil, err
	}
	context.AfterFunc(plumbing, s.etcd.Close)
	handover, err := link.NewHandover()
	if err != nil {
		return nil, err
	}
	context.AfterFunc(plumbing, handover.Close)
	var ownErr, anyErr error
	s.api, ownErr = m.cache.SupervisorClient(address.FromAddrPort(handover.Loopback))
	s.anyAPI, anyErr = m.cache.SupervisorClient(kube.Balancer)
	secrets, err := p.SharedSecrets()
	if err = cmp.Or(ownErr, anyErr, err, etcd.MakeSocketDir()); err != nil {
		return nil, err
	}
	store, reach := roster.NewStore(s.etcd), &protocol.Reach{Presence: join.NewPresence(), Peering: s.peering}
	s.wireQuorum(etcd, store, reach)
	s.wireControlPlane(store, reach, handover, secrets)
	s.wireOperations(store, reach)
	s.addToMachine(store)
	egress := &controlplane.Egress{Node: m.node, Roster: store, Presence: reach.Presence, Reach: reach}
	return s, r.listen(plumbing, egress.Listen, func(ctx context.Context) (func(context.Context), error) {
		return admin.ListenForAPI(ctx, m.node.Paths, monitoring.Relay(store.Latest.Get, reach.OpenTo))
	})
}

func (s *server) wireQuorum(etcd datastore.Etcd, store *roster.Store, reach *protocol.Reach) {
	env, node, record, keeper, presence := s.run.env, s.machine.node, s.machine.record, s.machine.keeper, reach.Presence
	s.steward = &quorum.Steward{Env: env, Node: node, Roster: store, Client: s.etcd, Presence: presence}
	s.sockets = &quorum.Sockets{Env: env, Node: node, View: &keeper.View, Peering: s.peering, Etcd: etcd, Lead: s.steward.Lead()}
	s.votes = &quorum.Votes{
		Env: env, Node: node, Record: record, View: &keeper.View, Lead: s.steward.Lead(), Reaches: s.peering.Reaches, Sessions: &s.peering.Sessions, Probe: s.sockets.Examine,
	}
	s.seat = &quorum.Seat{Env: env, Node: node, Record: record, View: &keeper.View, Etcd: etcd, Others: keeper.OtherServers, Links: &keeper.Links, Peering: &s.peering.Sessions}
	s.steward.Votes = s.votes
	presence.Reaches, presence.Elsewhere, presence.EtcdWorks, presence.Recount = s.peering.Reaches, reach.SeenElsewhere, s.votes.Works, s.votes.Recount
	reach.Handle(s.peering.Requests)
	s.sockets.Handle(s.peering.Requests)
}

func (s *server) wireControlPlane(store *roster.Store, reach *protocol.Reach, handover *link.Handover, secrets map[string]string) {
	m, env, node, keeper := s.machine, s.run.env, s.machine.node, s.machine.keeper
	s.ring = &keys.Ring{Env: env, Node: node, Record: m.record, Cache: m.cache, Keeper: keeper, Roster: store, Trust: m.trust, Others: keeper.OtherServers}
	s.registrar = &controlplane.Registrar{
		Env: env, Node: node, Record: m.record, Roster: store, Presence: reach.Presence, Secrets: secrets, Watch: s.etcd.Watch,
		Votes: []latest.Signal{&s.peering.Sessions, s.votes.Conditions()}, Signing: s.ring.Signing(),
	}
	s.arguments = &controlplane.Arguments{Env: env, Node: node, Record: m.record, View: &keeper.View, Others: keeper.OtherServers, Links: &keeper.Links}
	s.health = &controlplane.Health{Env: env, Node: node, View: &keeper.View, Lead: s.steward.Lead(), Answers: s.api.Ready}
	s.programs = kube.ControlPlane{
		Cache: m.cache, Self: node.Self, Settings: node.Settings, Guards: func() roster.Guards { return store.Latest.Get().Cluster.Settings.Guards },
		APIServerArgs: node.Config.APIServerArgs, ManagerArgs: node.Config.ControllerManagerArgs, SchedulerArgs: node.Config.SchedulerArgs,
	}
	s.components = &controlplane.Components{
		Env: env, Ring: s.ring, Health: s.health, WriteKeys: s.programs.WriteKeys, InTurn: s.etcd.InTurn, Guards: s.programs.Guards, Roster: &store.Latest, Overridden: s.programs.Overridden,
	}
	s.disk = &backup.Disk{Env: env, Config: node.Config, Paths: node.Paths, Record: m.record, Program: m.programs.Datastore}
	s.backups = &backup.Server{
		Env: env, Config: node.Config, Paths: node.Paths, Roster: store, Lead: s.steward.Lead(), Self: node.Self, Cluster: m.record.Get().Cluster,
		Snapshot: s.etcd.Snapshot, Keyring: s.ring.With, Others: &s.peering.Sessions,
		OthersKeys: func(ctx context.Context) []string {
			return protocol.RecoveryKeys.AskAll(ctx, s.peering.Callers(), wire.None{})
		},
	}
	usher := &quorum.Usher{Node: node, Roster: store, Client: s.etcd, Reaches: s.peering.Reaches}
	s.door = &controlplane.Door{
		Env: env, Node: node, Record: m.record, Keeper: keeper, Roster: store, Presence: reach.Presence, Reach: reach, Ring: s.ring,
		Registrar: s.registrar, Handover: handover, APIReady: s.health.Ready(), Describe: kube.Nodes{Client: s.anyAPI, Roster: store}.Follow, Shelf: m.images.Shelf.Answer,
		UpgradeFile: m.follower.Store.Answer,
		Joins: &join.Server{
			Name: node.Self.Name, Cluster: m.record.Get().Cluster, Kubernetes: version.Kubernetes, Roster: store, Presence: reach.Presence, Peering: s.peering, Relay: &join.Relay{View: &keeper.View},
			Attempts: &join.Attempts{OnNew: func(attempt join.Attempt) { logbook.Attempt(env.Log, attempt) }}, Stragglers: &join.Stragglers{},
			APIReady: s.health.Ready(), Standing: s.votes.Standing, Heir: s.backups,
		},
		ForServers: func(requests wire.Router, id string) {
			usher.Handle(requests, id)
			s.arguments.Handle(requests)
		},
	}
	protocol.Gated.Handle(s.peering.Requests, s.registrar.AwaitGate)
}

func (s *server) wireOperations(store *roster.Store, reach *protocol.Reach) {
	m, env, node, lead, presence, joins := s.machine, s.run.env, s.machine.node, s.steward.Lead(), reach.Presence, s.door.Joins
	conductor := &upgrade.Conductor{
		Log: env.Log, Self: node.Self.ID, Roster: store, Ask: reach.Ask, Online: reach.Online, Works: s.votes.Works, Recount: s.votes.Recount, Kubectl: controller.PackedKubectl(node, m.cache),
	}
	s.controllers = &controller.Controllers{
		Env: env, Node: node, Roster: store, Lead: lead, Presence: presence, Attempts: joins.Attempts, Trust: m.trust, Helm: controller.PackedHelm(node, m.cache), Ready: &s.run.ready,
		Client: s.anyAPI, Routes: &m.keeper.Routes, Manifests: &controller.Manifests{Env: env, Node: node, Peering: s.peering}, Ask: reach.Ask, Sign: s.registrar.Sign,
		Places: &volumes.Places{Members: store.Latest.Get, Open: reach.OpenTo, Online: reach.Online, Bucket: s.backups.Bucket, Keys: s.backups.RecoveryKeys}, BackupPlan: s.backups.Plan,
		Senses:    controller.Senses{Heard: presence.Heard, HeardElsewhere: reach.HeardElsewhere, Answers: presence.Answers, Echo: probe.Echo},
		Conductor: conductor,
	}
	floating := &controlplane.Floating{Env: env, Node: node, View: &m.keeper.View, Lead: lead, Works: s.votes.Works, LANs: host.LANs{}}
	s.admin = &admin.Server{
		Gated: s.registrar.Gated(), Lead: lead, Votes: s.votes, Ring: s.ring, Children: s.children, Provisioner: s.controllers.Provisioner(), Generations: m.generations,
		Volumes:  &admin.Volumes{Lead: lead, Peering: s.peering, Steward: s.controllers.Steward(), Places: s.controllers.Places},
		Upgrades: &admin.Upgrades{Node: node, Roster: store, Conductor: conductor, Store: m.follower.Store, Backups: s.backups},
		Tokens:   &admin.Tokens{Node: node, Roster: store, Ring: s.ring, API: s.anyAPI},
		Members: &admin.Members{
			Env: env, Node: node, Roster: store, Gated: s.registrar.Gated(), Lead: lead, Presence: presence, Stragglers: joins.Stragglers,
			Peering: s.peering, Reach: reach, Votes: s.votes, Client: s.etcd, Departures: volumes.Departures{Provisioner: s.controllers.Provisioner(), Places: s.controllers.Places},
		},
		History:     &admin.History{Roster: store, Attempts: joins.Attempts, Presence: presence, Peering: s.peering, Reach: reach},
		Endpoints:   &admin.Endpoints{Node: node, Roster: store, Floating: floating},
		Settings:    &admin.Settings{Presence: presence, Node: node, Roster: store, Peering: s.peering, Backups: s.backups, CheckPool: s.controllers.CheckPool},
		Backups:     &admin.Backups{Node: node, Peering: s.peering, Backups: s.backups, Program: m.programs.Datastore},
		Kubeconfigs: &keys.Kubeconfigs{Env: env, Node: node, Roster: store, Peering: s.peering, Signing: s.ring.Signing(), AwaitGate: s.registrar.AwaitGate},
		Rotation: &keys.Rotation{
			Env: env, Node: node, Roster: store, Lead: lead, Presence: presence, Ring: s.ring, Reach: reach, API: s.anyAPI,
			SecretsByKey: s.etcd.SecretsByKey, ReplaceRecoveryKey: s.backups.ReplaceKey,
		},
	}
	s.controllers.Manifests.Handle(s.peering.Requests)
	s.admin.Handle(s.peering.Requests)
}

// addToMachine tells the parts that every node has what they can know only on a server.
func (s *server) addToMachine(store *roster.Store) {
	m, gated := s.machine, s.registrar.Gated()
	m.attachment.Peering, m.worker.Roster = s.peering, &store.Latest
	m.lookout.QuorumLost = func() bool { return s.votes.Count().Lost() }
	// A server stores its shared secrets as it opens the roster.
	m.upkeep.Spending, m.upkeep.TokensSpent = gated, func() bool { return gated.Get() != nil }
	m.keysApplied = func() int { return min(m.renewal.Applied(), s.components.Applied()) }
	m.generations.Server = &identity.Serving{
		Roster: store, Gated: gated, HasQuorum: s.votes.HasQuorum, Lead: s.steward.Lead(), Revision: s.disk.Revision,
		Tell: func(ctx context.Context, server address.Endpoint) {
			_ = m.keeper.Supersede(ctx, server, s.door.Chain(), m.node.Self.Endpoints())
		},
	}
}
