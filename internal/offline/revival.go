package offline

import (
	"cmp"
	"context"
	"errors"
	"net/netip"
	"os"
	"slices"
	"strings"
	"time"

	"muster/internal/address"
	"muster/internal/api"
	"muster/internal/backup"
	"muster/internal/clock"
	"muster/internal/config"
	"muster/internal/datastore"
	"muster/internal/discovery"
	"muster/internal/finding"
	"muster/internal/host"
	"muster/internal/identity"
	"muster/internal/join"
	"muster/internal/payload"
	"muster/internal/pki"
	"muster/internal/plan"
	"muster/internal/roster"
	"muster/internal/state"
)

// Revived describes the generation that a restore or a recovery begins.
type Revived struct {
	ClusterID  string `json:"clusterID"`
	Generation string `json:"generation"`
	// Name is this machine's, as a server.
	Name string `json:"name"`
	// AsOf is when the backup was taken. It is zero for a recovery.
	AsOf  time.Time `json:"asOf,omitzero"`
	Drill bool      `json:"drill,omitempty"`
	// Provisional is set if servers with newer data will not follow, until this generation supersedes theirs.
	Provisional bool `json:"provisional,omitempty"`
	// Servers and Agents are the other members.
	Servers []string `json:"servers"`
	Agents  []string `json:"agents"`
	// JoinedSince and RemovedSince are where this machine's disk knows better than the data.
	JoinedSince  []string `json:"joinedSince"`
	RemovedSince []string `json:"removedSince"`
	// Replaces is set if the data has a member of that name under another key, whose Node and pods are then deleted.
	Replaces bool `json:"replaces,omitempty"`
	// SetsAside is set if this machine has state that makes way.
	SetsAside bool `json:"setsAside"`
	// Running is set if a running Muster takes the new generation up.
	Running bool `json:"running"`
}

// revival makes this machine the one server of a new generation. All is gathered in
// a draft beside the node's state, which takes effect in one rename or not at all.
type revival struct {
	config  *config.Config
	machine takeover
	draft   state.Paths
	program string
	// old is nil if the machine has no membership that can be read.
	old *state.Membership
	// data is what the new generation is made from.
	data backup.Data
}

// revive gives work a revival, and leaves no trace of one that fails.
func revive(ctx context.Context, cfg *config.Config, action string, work func(*revival) (Revived, error)) (Revived, error) {
	wasEmpty := !state.Exists(cfg.DataDir)
	t, err := takeOver(ctx, cfg, action)
	if err != nil {
		return Revived{}, err
	}
	defer t.release()
	r := &revival{config: cfg, machine: t}
	defer func() {
		_ = r.machine.paths.DropDraft()
		if wasEmpty && !r.machine.paths.Staged() && !state.Exists(r.machine.paths.Membership()) {
			for _, path := range r.machine.paths.Owned() {
				_ = os.RemoveAll(path)
			}
			r.machine.paths.Unstamp()
			_ = os.Remove(r.machine.paths.Data)
		}
	}()
	r.old, _ = r.machine.paths.LoadMembership()
	if r.draft, err = r.machine.paths.NewDraft(); err != nil {
		return Revived{}, err
	}
	return work(r)
}

func (r *revival) snapshotPath() string { return r.draft.InData("snapshot.db") }

func (r *revival) unpack() error {
	programs, err := payload.Unpack(r.machine.paths.Programs(), payload.Datastore)
	r.program = programs.Path(payload.Datastore)
	return err
}

func (r *revival) readSnapshot(ctx context.Context, keyFiles map[string][]byte) (err error) {
	r.data, err = backup.ReadData(ctx, r.program, r.snapshotPath(), keyFiles)
	return err
}

// plan keeps the machine's key, and so its pods, if it is a server of the cluster that may stay one.
func (r *revival) plan(ctx context.Context, drill bool) (*plan.Plan, error) {
	cfg, identity := *r.config, state.Identity{}
	if old := r.old; old != nil {
		if !cfg.WithNodeID {
			cfg.NodeName = cmp.Or(cfg.NodeName, old.Self.Name)
		}
		if old.Self.Role == roster.Server {
			identity.Membership = old
			onDisk, _ := r.machine.paths.LoadIdentity()
			known := r.data.Members.Members[old.Self.ID]
			if !drill && old.Removed == nil && (known == nil || known.Phase == roster.Active) && (cfg.WithNodeID || strings.EqualFold(cfg.NodeName, old.Self.Name)) {
				identity.Key, cfg.NodeName, cfg.WithNodeID = onDisk.Key, old.Self.Name, false
			}
		}
	}
	// A token in the config file is of no use here, and must not stand in the way.
	cfg.Token = ""
	p, err := plan.New(ctx, &cfg, roster.Server, identity)
	if err != nil {
		return nil, err
	}
	return p, cmp.Or(p.CheckNodeIPs(), finding.Join(finding.Errors(host.Check(host.Needs{DataDir: p.Paths.Data}))))
}

// otherServers greets every server that the data, this disk, the settings or the LAN know of.
func (r *revival) otherServers(ctx context.Context, p *plan.Plan, view join.View, trusted pki.Bundles) []join.Sighting {
	endpoints, _ := view.Endpoints(r.config.Servers, "")
	pins := trusted.Pins()
	if r.old != nil {
		endpoints, pins = address.Distinct(endpoints, identity.KnownServers(r.machine.paths, r.old)), append(pins, r.old.Authorities.Pins()...)
	}
	if p.Local.UsesLAN() {
		endpoints = address.Distinct(endpoints, discovery.Find(ctx, view.Cluster.ID, nil, host.InterfaceNames()))
	}
	trust := join.Trust{Pins: func() []pki.Pin { return pins }, Mismatch: func(address.Endpoint, pki.Stamp) error { return errors.New("another cluster") }}
	return slices.DeleteFunc(p.Client().Survey(ctx, endpoints, trust), func(server join.Sighting) bool {
		return r.machine.running && server.ServerID == r.machine.status.Node.ID
	})
}

// generation is later than any that a node may be in, as far as this machine can tell.
func (r *revival) generation(p *plan.Plan, supersedes bool, asOf time.Time, seen []join.Sighting) roster.Generation {
	known := []roster.Generation{{Began: asOf}}
	if r.old != nil {
		known = append(known, r.old.Cluster.Generation)
	}
	for _, server := range seen {
		known = append(known, server.Generation)
	}
	return r.data.Members.Cluster.Generation.Child(p.Identity.Key.PublicDER().MemberID(), supersedes, clock.Now(), known...)
}

// prepare works out the new generation's roster, and this machine's membership in it.
func (r *revival) prepare(p *plan.Plan, cluster roster.Cluster) (*state.Membership, Revived, error) {
	application, err := p.Apply(netip.Addr{})
	if err != nil {
		return nil, Revived{}, err
	}
	// Whatever this machine was, it now has the only copy of the data.
	application.NoEtcd = false
	var ranges []netip.Prefix
	if r.old != nil {
		ranges = r.old.Self.PodCIDRs
	}
	self, err := r.data.Members.Seat(p.Identity.Key.PublicDER(), application, ranges, clock.Now())
	if err != nil {
		return nil, Revived{}, err
	}
	if len(cluster.Keys.Authorities) == 0 {
		// A node that has seen a rotation begin must be told, and not left to keep what it has.
		cluster.Keys = cluster.Keys.WithSigning(cluster.Keys.Signing, r.data.Keyring)
	}
	restoration, after := roster.Restoration{Cluster: cluster, Self: self}, r.data.Members.Clone()
	after.Restore(restoration, clock.Now())
	revived := Revived{
		ClusterID: cluster.ID, Generation: cluster.Generation.ID, Name: self.Name, Drill: cluster.Drill, SetsAside: state.Exists(r.machine.paths.Membership()) || state.Exists(r.machine.paths.Etcd()), Running: r.machine.running,
		Provisional: cluster.Generation.RollsBack(roster.Generation{}),
		Servers:     []string{}, Agents: []string{}, JoinedSince: []string{}, RemovedSince: append([]string{}, after.Recall(r.machine.paths.LoadDeparted(), roster.Nobody{})...),
	}
	namesake := r.data.Members.Named(self.Name, roster.Active)
	revived.Replaces = !cluster.Drill && namesake != nil && namesake.ID != self.ID && namesake.NodeUID != ""
	view := join.View{Cluster: cluster, Peers: after.Peers()}
	for _, peer := range view.Peers {
		if peer.Role == roster.Agent {
			revived.Agents = append(revived.Agents, peer.Name)
		} else if peer.ID != self.ID {
			revived.Servers = append(revived.Servers, peer.Name)
		}
	}
	membership := &state.Membership{
		Cluster: cluster, Self: self.Peer, Authorities: cluster.Keys.Authorities, Servers: view.Servers(""), Confirmed: true, Restoration: &restoration, Remembered: p.Local,
	}
	if cluster.Drill {
		membership.FormerClusters = []string{r.data.Members.Cluster.ID}
		return membership, revived, nil
	}
	// These are where the old generation would turn up again.
	_, direct := join.View{Peers: r.data.Members.Peers()}.Endpoints(nil, self.ID)
	membership.Seeds = join.NewestFirst(direct, nil)
	if r.old != nil {
		membership.Seeds, membership.FormerClusters = join.NewestFirst(direct, identity.KnownServers(r.machine.paths, r.old)), r.old.FormerClusters
		for _, peer := range identity.SavedView(r.machine.paths, r.old).Peers {
			if after.Members[peer.ID] == nil && peer.ID != r.old.Self.ID {
				revived.JoinedSince = append(revived.JoinedSince, peer.Name)
			}
		}
	}
	return membership, revived, r.draft.SavePeers(cluster.ID, view.Peers)
}

// revisionBump takes etcd's revision past any that a watcher can have seen, in
// whichever generation: to the moment of this one, in microseconds. All earlier
// revisions count as compacted, so every watcher lists afresh.
func revisionBump(revision int64, began time.Time) uint64 {
	const least = 1_000_000
	return uint64(max(began.UnixMicro()-revision, least))
}

// commit builds etcd's data, and makes the draft the node's state.
func (r *revival) commit(ctx context.Context, p *plan.Plan, membership *state.Membership) error {
	generation := membership.Cluster.Generation
	etcd := datastore.Etcd{Paths: r.draft, MemberID: membership.Self.ID, Generation: generation.ID}
	if err := etcd.Restore(ctx, r.program, r.snapshotPath(), revisionBump(r.data.Revision, generation.Began)); err != nil {
		return err
	}
	if err := os.Remove(r.snapshotPath()); err != nil {
		return err
	}
	if err := r.machine.paths.StageDraft(r.draft, state.Identity{Key: p.Identity.Key, Membership: membership}, r.data.Keyring); err != nil {
		return err
	}
	// A disk that is not mounted at the first start must not pass for a new machine. The node reports it if this fails.
	_ = r.machine.paths.RecordState()
	return r.machine.adopt(ctx, func(status api.Status) bool { return status.Cluster.Generation == generation.ID })
}
