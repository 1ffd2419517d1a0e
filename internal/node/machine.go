package node

import (
	"context"
	"maps"

	"muster/internal/addon/monitoring"
	"muster/internal/addon/volumes"
	"muster/internal/address"
	"muster/internal/admin"
	"muster/internal/announce"
	"muster/internal/backup"
	"muster/internal/containers"
	"muster/internal/host"
	"muster/internal/identity"
	"muster/internal/join"
	"muster/internal/keys"
	"muster/internal/kube"
	"muster/internal/logbook"
	"muster/internal/payload"
	"muster/internal/pki"
	"muster/internal/plan"
	"muster/internal/podnet"
	"muster/internal/probe"
	"muster/internal/protocol"
	"muster/internal/roster"
	"muster/internal/state"
	"muster/internal/supervise"
	"muster/internal/upgrade"
	"muster/internal/wire"
	"muster/internal/worker"
)

// machine is the parts that every node has, a server too.
type machine struct {
	run      *run
	node     *plan.Node
	record   *state.Record
	programs payload.Ahead
	cache    kube.Cache
	trust    *keys.Trust
	keeper   *join.Keeper

	attachment  *identity.Attachment
	generations *identity.Generations
	lookout     *identity.Lookout
	addresses   *identity.Addresses
	upkeep      *identity.Machine
	renewal     *keys.Renewal
	tunnel      *worker.Tunnel
	volumes     *worker.Volumes
	worker      *worker.Worker
	exporter    *monitoring.Exporter
	pool        *worker.Pool
	images      *worker.Images
	follower    *upgrade.Follower
	// keysApplied is the serial of the newest state of the keys that all of the node has acted on.
	keysApplied func() int
}

func (r *run) newChildren(node *plan.Node) *supervise.Group {
	return &supervise.Group{
		Log: r.env.Log, Board: r.env.Board, LogDir: node.Paths.Logs(), Echo: node.Config.Debug, Reached: r.reached,
		Mend: func() error { return identity.MendPrograms(r.env.Log, node.Paths, true) },
	}
}

// newMachine starts nothing. Its parts are an agent's, until newServer has added to them.
func (r *run) newMachine(p *plan.Plan, programs payload.Ahead) (*machine, error) {
	env := r.env
	node, record, err := identity.Settle(env, p, r.socket.Started)
	if err != nil {
		return nil, err
	}
	trust, keeper := keys.NewTrust(record), identity.NewKeeper(p, record.Get(), r.socket.Instance)
	m := &machine{run: r, node: node, record: record, programs: programs, trust: trust, keeper: keeper, cache: kube.Cache{Paths: node.Paths, Authorities: trust.Authorities}}
	findOnLAN := func(ctx context.Context) []address.Endpoint {
		return identity.FindOnLAN(ctx, node, keeper.View.Get(), trust.Authorities())
	}

	m.generations = &identity.Generations{Env: env, Node: node, Record: record, Keeper: keeper, Survey: keeper.Survey, FindOnLAN: findOnLAN}
	m.attachment = &identity.Attachment{Env: env, Node: node, Record: record, Keeper: keeper, TakeKeys: trust.Take, KeepsData: m.generations.KeepsData()}
	if p.Config.ClusterInit {
		m.attachment.Fellows = p.Config.Servers
	}
	m.lookout = &identity.Lookout{Env: env, Node: node, Keeper: keeper, Excluded: m.attachment.Excluded(), Find: findOnLAN}
	m.addresses = &identity.Addresses{Env: env, Plan: p, Node: node, Record: record}
	m.upkeep = &identity.Machine{
		Env: env, Node: node, Record: record, ForgetTokens: r.options.Joined, Spending: &keeper.Links,
		TokensSpent: func() bool { return record.Get().Confirmed || len(keeper.Links.Get()) > 0 },
	}
	m.renewal = &keys.Renewal{Env: env, Node: node, Cache: m.cache, Trust: trust, View: &keeper.View, Servers: keeper.Servers, Links: &keeper.Links}
	ways := podnet.Ways{Paths: node.Paths, Self: node.Self.Name, Cluster: func() (roster.Settings, []roster.Peer) {
		return keeper.View.Get().Cluster.Settings, keeper.View.Get().Peers
	}}
	relays := &join.Relays{Keeper: keeper, Plug: ways.PlugRelay}
	m.tunnel = &worker.Tunnel{Node: node, View: &keeper.View, Balancer: keeper.Balancer(), Ways: ways}
	m.volumes = &worker.Volumes{Env: env, Node: node, Disk: volumes.NewDisk(node.Paths, func() string { return keeper.View.Get().Cluster.Settings.LocalStoragePath }, env.Log)}
	m.volumes.Copier = &volumes.Copier{
		Disk: m.volumes.Disk, Backups: string(backup.DirIn(node.Config)), KubeletDir: state.KubeletDir, PodCgroup: host.PodCgroup, WhileFrozen: host.WhileFrozen,
		Exec: containers.Runtime{Paths: node.Paths, Outside: node.Local.RuntimeEndpoint}.Exec,
	}
	m.worker = &worker.Worker{
		Env: env, Node: node, View: &keeper.View, Cache: m.cache, Children: r.newChildren(node), Programs: programs.Node,
		Certified: m.renewal.Certified(), Excluded: m.attachment.Excluded(), Servers: keeper.Servers, Relays: relays.Run, Routes: &keeper.Routes,
	}
	m.pool = &worker.Pool{Env: env, Node: node, View: &keeper.View, Excluded: m.attachment.Excluded(), Networks: announce.Networks{}}
	m.images = &worker.Images{Env: env, Node: node, View: &keeper.View, Links: &keeper.Links, Servers: keeper.Servers, Ways: ways.List, Interfaces: host.Interfaces, Shelf: containers.NewShelf(node.Paths)}
	m.follower = &upgrade.Follower{
		Env: env, Self: node.Self, Build: r.socket.Build, OptedOut: node.Config.DisableUpgrade, Store: upgrade.Store(node.Paths.Upgrade()), Installer: r.options.Installer, View: &keeper.View,
		Servers: func() (sessions []upgrade.Source) {
			for _, current := range keeper.Links.Get() {
				sessions = append(sessions, current.Session)
			}
			return sessions
		},
	}
	reviewer, err := m.cache.ReviewClient(node.Self)
	if err != nil {
		return nil, err
	}
	m.exporter = &monitoring.Exporter{
		Env: env, Paths: node.Paths, Self: node.Self, Settings: node.Settings, Admit: monitoring.NewGatekeeper(reviewer).Admit, Certificate: m.cache.ServingCertificate,
		Arguments: map[string][]string{monitoring.ControllerManager: node.Config.ControllerManagerArgs, monitoring.Scheduler: node.Config.SchedulerArgs},
	}
	m.renewal.RestartHolders, m.keysApplied = m.worker.RestartHolders, m.renewal.Applied

	keeper.Claim, keeper.Trust.Pins = m.renewal.Claim, func() []pki.Pin { return trust.Authorities().Pins() }
	m.tunnel.Handle(keeper.Requests)
	m.exporter.Handle(keeper.Requests)
	protocol.Upgrade.Handle(keeper.Requests, m.follower.Obey)
	protocol.Folders.Handle(keeper.Requests, func(context.Context, wire.None) (protocol.NodeFolders, error) {
		folder, err := m.volumes.Disk.Folder()
		return protocol.NodeFolders{Volumes: folder, Images: node.Paths.Images()}, err
	})
	protocol.WhoHas.Handle(keeper.Requests, m.pool.WhoHas)
	maps.Copy(keeper.Requests, m.volumes.Disk.Requests())
	maps.Copy(keeper.Requests, m.volumes.Copier.Requests())
	protocol.Keys.Offer(keeper.Requests, func() protocol.KeysReply { return protocol.KeysReply{Serial: m.keysApplied()} })
	protocol.Log.Handle(keeper.Requests, func(_ context.Context, at logbook.Cursor) (logbook.Piece, error) {
		return logbook.Read(node.Paths.Logs(), at)
	})
	return m, nil
}

// start returns when ctx has ended and the worker's children have stopped.
func (m *machine) start(ctx, plumbing context.Context) error {
	r := m.run
	r.local.Set(&admin.Local{Node: m.node, Record: m.record, Keeper: m.keeper, Children: m.worker.Children, Ready: &r.ready, Renewal: m.renewal, Probe: m.tunnel.Probe, Ways: m.tunnel.Ways, ShutDown: m.worker.ShutDown})
	if err := r.listen(plumbing, m.tunnel.Listen); err != nil {
		return err
	}
	if m.record.Get().Removed == nil {
		r.spawn(plumbing, m.keeper.Run)
		r.spawn(ctx, m.generations.Run, m.lookout.Run)
	}
	reporter := &identity.Reporter{Env: r.env, Node: m.node, Ready: &r.ready, Servers: m.keeper.ServersByName, Links: &m.keeper.Links, CertificateEnd: m.renewal.FirstEnd, Ways: m.tunnel.Ways.List}
	firewall := &worker.Firewall{Env: r.env, Node: m.node, View: &m.keeper.View, Ready: &r.ready, Interfaces: m.addresses.Interfaces, Check: new(podnet.Firewall).Check}
	r.spawn(ctx, m.attachment.Run, reporter.Run, m.addresses.Run, m.upkeep.Run, m.renewal.Run, firewall.Run, m.volumes.Run, r.socket.ServeMetrics, m.exporter.Run, m.follower.Run)
	if m.node.Self.NoPods {
		<-ctx.Done()
		return nil
	}
	r.spawn(ctx, (&worker.Describer{Env: r.env, Node: m.node, Servers: m.keeper.Servers, Ready: &r.ready, Runtimes: containers.HandlerNames}).Run)
	r.spawn(ctx, (&worker.NAT{Env: r.env, Self: m.node.Self, View: &m.keeper.View, SeenFrom: reporter.SeenFrom(), Ready: &r.ready, Servers: m.keeper.Servers, Echo: probe.Echo}).Run)
	r.spawn(ctx, m.pool.Run)
	if err := r.listen(ctx, m.images.Listen); err != nil {
		return err
	}
	return m.worker.Run(ctx)
}
