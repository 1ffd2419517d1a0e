package offline

import (
	"context"
	"os"

	"muster/internal/address"
	"muster/internal/backup"
	"muster/internal/clock"
	"muster/internal/finding"
	"muster/internal/identity"
	"muster/internal/join"
	"muster/internal/latest"
	"muster/internal/loop"
	"muster/internal/plan"
	"muster/internal/protocol"
	"muster/internal/roster"
	"muster/internal/state"
)

// Departure is a server's account of the cluster's keys as it goes. They are in its backups as well as in
// its PKI folder, so its backups and recovery keys go to a server that stays, and are then wiped too.
// It keeps in memory all that it needs for its last word, which comes after the wipe.
type Departure struct {
	client    join.Client
	endpoints []address.Endpoint
	trust     join.Trust
	paths     state.Paths
	dir       backup.Dir
	cluster   roster.Cluster
	// keys is where the PKI folder really is: a wipe follows no link.
	keys string

	// Heir is the server that has them all, and Backups their names. If there is none, Failure says why.
	Heir    string
	Backups []string
	Failure error
}

func departureOf(p *plan.Plan) *Departure {
	membership := p.Identity.Membership
	return &Departure{
		client: p.Client(), endpoints: identity.KnownServers(p.Paths, membership), trust: identity.Trust(p.Paths, membership),
		paths: p.Paths, dir: backup.DirIn(p.Config), cluster: membership.Cluster, keys: state.RealPath(p.Paths.PKI()),
	}
}

// handOver may be repeated, and then sends only what is new.
func (d *Departure) handOver(ctx context.Context) {
	d.Heir, d.Backups = "", nil
	entries, err := d.dir.List(ctx)
	if d.Failure = err; err != nil {
		return
	}
	for _, entry := range backup.OfCluster(entries, d.cluster.ID, clock.Now()) {
		d.Backups = append(d.Backups, entry.Name)
	}
	estate := join.Estate{Backups: d.Backups, Folder: os.DirFS(string(d.dir))}
	if keys := backup.KeysOnDisk(d.paths, d.cluster); len(keys) > 0 {
		estate.Keys = keys.Text(d.cluster.ID)
	}
	d.Heir, d.Failure = d.client.HandOver(ctx, d.endpoints, d.trust, estate)
}

// finish is for when the node has stopped, and can take no more backups. It deletes what another server has.
func (d *Departure) finish(ctx context.Context) error {
	if d.handOver(ctx); d.Failure != nil {
		return nil
	}
	// A folder outside may be shared with the heir, whose copy is then this one. Without the keys it tells nothing.
	if d.paths.Encloses(string(d.dir)) {
		for _, name := range d.Backups {
			if err := d.dir.Remove(ctx, name); err != nil {
				return err
			}
		}
	}
	return backup.DeleteKeys(d.paths, d.cluster.ID)
}

// farewell goes by what is on the disk, and not by what should be. If it is not heard, the cluster assumes the worse.
func (d *Departure) farewell(ctx context.Context) {
	fate := roster.KeysWiped
	if len(backup.ClusterKeys(d.paths, d.cluster.ID)) > 0 || d.paths.HoldsKeys(d.cluster.ID) || state.Exists(d.keys) && !state.IsEmpty(d.keys) {
		fate = roster.KeysKept
	}
	ctx, cancel := context.WithTimeout(ctx, protocol.CallTimeout*2)
	defer cancel()
	for {
		err := d.client.Farewell(ctx, d.endpoints, d.trust, fate)
		if !finding.Is(err, finding.QuorumLost, finding.ServerBusy, finding.ConnectionLost) || !latest.Sleep(ctx, 4*loop.PollInterval) {
			return
		}
	}
}
