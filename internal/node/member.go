package node

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"muster/internal/addon/volumes"
	"muster/internal/address"
	"muster/internal/clock"
	"muster/internal/finding"
	"muster/internal/host"
	"muster/internal/join"
	"muster/internal/kube"
	"muster/internal/latest"
	"muster/internal/link"
	"muster/internal/pki"
	"muster/internal/roster"
	"muster/internal/state"
	"muster/internal/supervise"
	"muster/internal/wire"
)

const (
	callTimeout = 10 * time.Second
	// checkInterval paces the loops that look for damage which no event announces.
	checkInterval = 10 * time.Second
)

// member is the half that every node has, a server too: its links to the
// servers, its credentials, its balancer and its pods.
type member struct {
	*node
	plan     *plan
	key      pki.Key
	programs programs
	// self and settings hold for the whole run.
	self     roster.Peer
	settings roster.Settings
	cache    kube.Cache
	keeper   *join.Keeper
	children *supervise.Group
	volumes  *volumes.Disk
	meter    host.Meter

	// keys is the newest state of the cluster's keys that is on disk, with its Authorities filled in.
	keys latest.Value[roster.Keys]
	// keysApplied is the serial of the newest that this half of the node has acted on.
	keysApplied atomic.Int64
	// certified is set once the components' credentials are on disk.
	certified latest.Value[bool]
	// credentialed are the children that hold credentials. They are the last that pods need.
	credentialed latest.Value[[]*supervise.Child]
	// excluded is set while a server says that this node must not run pods.
	excluded latest.Value[bool]
	// keepsData is set while this server will not give up its data for a restored backup.
	keepsData latest.Value[bool]

	saving     sync.Mutex
	membership state.Membership
}

func (n *node) newGroup() *supervise.Group {
	return &supervise.Group{Log: n.log, Board: n.board, LogDir: n.paths.Logs(), Echo: n.config.Debug, Reached: n.reached}
}

func (n *node) newMember(first *plan, identity state.Identity, programs programs) (*member, error) {
	p := *first
	p.identity = identity
	p.recall()
	membership := identity.Membership
	m := &member{
		node: n, plan: &p, key: identity.Key, programs: programs, membership: *membership,
		self: membership.Self, settings: membership.Cluster.Settings.Adjusted(p.givenSettings()),
		children: n.newGroup(),
	}
	m.cache = kube.Cache{Paths: n.paths, Authorities: m.authorities}
	m.keys.Set(keysOf(membership))
	m.keysApplied.Store(noSerial)
	m.settleAddresses()
	m.excluded.Set(membership.Removed != nil)
	if n.config.Given("node-name") && p.wantedName() != m.self.Name && roster.WithID(p.wantedName(), m.self.ID) != m.self.Name {
		n.board.Set("name", finding.New(finding.SettingConflict, "node-name is %q, but this node joined as %q and keeps that name", p.wantedName(), m.self.Name).AsWarning())
	}

	seeds := join.NewestFirst(n.config.Servers, membership.Seeds)
	if membership.Cluster.Drill {
		// The settings may be a copy of those of the original.
		seeds = membership.Seeds
	}
	m.keeper = &join.Keeper{
		Client: p.client(), Trust: trust(n.paths, membership), Instance: n.instance, Machine: m.self.Machine, Seeds: seeds, Claim: m.claim,
		Requests: wire.Router{link.TypeDial: link.ServeDials(m.mayDial), typeProbe: wire.Unary(m.serveProbe), typeKeys: wire.Unary(m.serveKeys)},
	}
	m.keeper.Trust.Pins = func() []pki.Pin { return m.authorities().Pins() }
	maps.Copy(m.keeper.Requests, m.volumeRequests())
	m.keeper.View.Set(savedView(n.paths, membership))
	return m, m.remember(func(saved *state.Membership) {
		if m.self.Role == roster.Server {
			saved.Proven = saved.LastGood()
		}
		saved.Self, saved.Seeds, saved.Remembered = m.self, seeds, p.local
	})
}

// ownDoor is how a server reaches itself.
func (m *member) ownDoor() address.Endpoint {
	door := m.plan.doorAddress()
	if door.Addr().IsUnspecified() {
		door = netip.AddrPortFrom(link.Localhost, door.Port())
	}
	return address.FromAddrPort(door)
}

// remember changes the membership on disk, and only then in memory, so that nothing acts on what the
// next start would not know. change gets a shallow copy: it replaces maps and slices, and never edits them.
func (m *member) remember(change func(*state.Membership)) error {
	m.saving.Lock()
	defer m.saving.Unlock()
	changed := m.membership
	change(&changed)
	if err := m.paths.SaveMembership(&changed); err != nil {
		return err
	}
	m.membership = changed
	return nil
}

func (m *member) remembered() state.Membership {
	m.saving.Lock()
	defer m.saving.Unlock()
	return m.membership
}

// run returns when ctx has ended and the node's children have stopped. own is nil on an agent.
func (m *member) run(ctx, plumbing context.Context, own *server) error {
	if err := m.serveBalancer(plumbing); err != nil {
		return err
	}
	if m.remembered().Removed == nil {
		m.tasks.Go(func() { (&generations{member: m, own: own}).run(ctx) })
		m.tasks.Go(func() { m.keeper.Run(plumbing) })
		m.tasks.Go(func() { m.lookOnLAN(ctx, own) })
	}
	missing := []signal{&m.keeper.Missing}
	if own != nil {
		missing = append(missing, &own.mesh.Sessions)
	}
	m.repair(ctx, "servers", time.Hour, m.reportMissing(own), missing...)
	m.repair(ctx, "link", time.Hour, m.followVerdict, &m.keeper.Trouble, &m.keepsData)
	m.repair(ctx, "view", time.Hour, m.saveView, &m.keeper.View, &m.keeper.Links)
	m.repair(ctx, "clock", checkInterval, m.report, &m.keeper.Links, &m.findingsChanged, &m.ready)
	m.repair(ctx, "awaited duty", time.Hour, m.awaitedDuty, &m.keeper.View)
	m.repair(ctx, "firewall", networkInterval, m.watchFirewall)
	m.repair(ctx, "host", 3*checkInterval, m.watchDisk)
	m.repair(ctx, "home", 3*checkInterval, m.recordHome)
	m.explainRemembered(ctx)
	m.tasks.Go(func() { m.followAddresses(ctx) })
	m.tasks.Go(func() { m.followClock(ctx) })
	m.keepCertificates(ctx)
	m.serveMetrics(ctx, own)
	m.tasks.Go(func() { m.announce(ctx, own) })
	m.watchVolumes(ctx)
	if m.self.NoPods {
		<-ctx.Done()
		return nil
	}
	return m.runPods(ctx)
}

func (m *member) balancer() link.Balancer {
	return link.Balancer{Dial: m.keeper.Dial, Routes: &m.keeper.Routes}
}

func (m *member) serveBalancer(ctx context.Context) error {
	addresses := []netip.Addr{link.Localhost}
	if !m.self.NoPods {
		addresses = append(addresses, m.podsBalancerAddresses()...)
	}
	for _, addr := range addresses {
		listener, err := link.ListenEarly(ctx, netip.AddrPortFrom(addr, link.BalancerPort))
		if err != nil {
			return err
		}
		m.tasks.Go(func() { m.balancer().Serve(ctx, listener) })
	}
	return nil
}

// mayDial limits what a server can reach through this node's tunnel.
func (m *member) mayDial(to netip.AddrPort) bool {
	return to == kubeletAddress || slices.Contains(m.self.Addresses, to.Addr()) ||
		slices.ContainsFunc(m.self.PodCIDRs, func(pods netip.Prefix) bool { return pods.Contains(to.Addr()) })
}

var kubeletAddress = netip.AddrPortFrom(link.Localhost, kube.KubeletPort)

// followVerdict acts on what the servers last said about this node.
func (m *member) followVerdict(context.Context) error {
	trouble := m.keeper.Trouble.Get()
	switch removed := m.remembered().Removed; {
	case removed != nil:
		return removed
	case finding.Is(trouble, finding.NodeRemoved):
		m.excluded.Set(true)
		err := m.remember(func(saved *state.Membership) { saved.Removed = finding.From(trouble) })
		if m.self.Role == roster.Server {
			// The next run starts no control plane, and opens no door, whether or not the disk has taken the news.
			m.end(removal{m.self.ID, finding.From(trouble)})
		}
		return errors.Join(trouble, err)
	case finding.Is(trouble, finding.ClusterRestored) && m.keepsData.Get():
		// The watch on generations says more.
		return nil
	case finding.Is(trouble, finding.NodeCloned):
		m.excluded.Set(true)
	case len(m.keeper.Links.Get()) > 0:
		m.excluded.Set(false)
		return m.remember(func(saved *state.Membership) { saved.Confirmed = true })
	}
	return trouble
}

// saveView keeps on disk what the node needs in order to start with no server in reach.
func (m *member) saveView(context.Context) error {
	view := m.keeper.View.Get()
	self, known := view.Peer(m.self.ID)
	// A node that was readmitted after a restore may find its pod range taken.
	renumbered := known && len(m.keeper.Links.Get()) > 0 && !slices.Equal(self.PodCIDRs, m.self.PodCIDRs)
	if err := errors.Join(
		m.trustKeys(view.Cluster),
		m.remember(func(saved *state.Membership) {
			// The two differ once the node has decided to follow another generation.
			if saved.Cluster.Generation.ID != view.Cluster.Generation.ID {
				return
			}
			keys := saved.Cluster.Keys
			saved.Cluster, saved.Servers = view.Cluster, view.Servers("")
			if saved.Cluster.Keys = keys; renumbered {
				saved.Self.PodCIDRs, saved.StalePods = self.PodCIDRs, true
			}
		}),
		m.paths.SavePeers(view.Cluster.ID, view.Peers),
	); err != nil {
		return err
	}
	// A server's own flags are about to be stored, so the view may still lack them.
	if !m.settings.RunsLike(view.Cluster.Settings.Adjusted(m.plan.givenSettings())) {
		m.log.Info("the cluster's add-ons have been switched; restarting this node's components")
		m.end(errRestart)
	}
	if renumbered {
		m.log.Info(fmt.Sprintf("this node's pod range is now %v; its pods start afresh", self.PodCIDRs))
		m.end(errRestart)
	}
	return self.Blocked.OrNil()
}

var errNoLink = errors.New("no server is in reach")

// call asks the preferred server.
func (m *member) call(ctx context.Context, messageType string, request, reply any) error {
	links := m.keeper.Links.Get()
	if len(links) == 0 {
		return errNoLink
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return links[0].Session.Call(ctx, messageType, request, reply)
}

// report tells every server this node's findings, and compares clocks on the way.
func (m *member) report(ctx context.Context) (skew error) {
	findings, vitals := m.board.Current(), m.ownVitals()
	for _, current := range m.keeper.Links.Get() {
		ctx, cancel := context.WithTimeout(ctx, callTimeout)
		var reply reportReply
		err := current.Session.Call(ctx, typeReport, reportRequest{findings[:min(len(findings), mostFindings)], vitals}, &reply)
		cancel()
		if server, _ := m.keeper.View.Get().Peer(current.ServerID); err == nil && skew == nil {
			skew = clock.Skew(m.self.Name, clock.Now(), server.Name, reply.Time)
		}
	}
	return skew
}

func (m *member) watchDisk(context.Context) error {
	return finding.Join(host.Check(host.Needs{DataDir: m.paths.Data}))
}

func (m *member) diskFull() error {
	for _, f := range finding.Errors(finding.All(m.watchDisk(context.Background()))) {
		if f.Code == finding.DiskFull {
			return f
		}
	}
	return nil
}

// announce waits until the node can do its work, and says what to type next.
func (m *member) announce(ctx context.Context, own *server) {
	if _, err := m.keeper.Routes.Await(ctx, func(routes []link.Route) bool { return len(routes) > 0 }); err != nil {
		return
	}
	if own != nil {
		if _, err := own.running.Await(ctx, latest.True); err != nil {
			return
		}
	}
	if !m.self.NoPods && !m.awaitNodeReady(ctx) {
		return
	}
	m.ready.Set(true)
	m.progress(m.self.Name + " is ready")
	m.log.Debug("the start's timeline:", "steps", m.timeline.text())
	// Unpacking takes tens of megabytes, which an idle supervisor would keep for minutes.
	defer debug.FreeOSMemory()
	if own != nil {
		m.log.Info("next:", "commands", block("    muster kubectl get nodes                  # or: export KUBECONFIG="+finding.Printable(m.config.WriteKubeconfig)+
			"\n    muster token create --print-join-command  # to add a machine\n"))
	}
}
