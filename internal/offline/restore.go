package offline

import (
	"context"

	"muster/internal/backup"
	"muster/internal/clock"
	"muster/internal/config"
	"muster/internal/finding"
	"muster/internal/join"
	"muster/internal/pki"
	"muster/internal/plan"
	"muster/internal/roster"
	"muster/internal/version"
)

// RestoreRequest says what to restore, and how.
type RestoreRequest struct {
	Source, KeyFile string
	// Supersede makes the old generation's members follow even if they have a quorum.
	Supersede bool
	// Drill makes a separate cluster of the backup, which contacts nobody.
	Drill bool
	// Confirm is asked once all has been checked, and before anything is changed.
	Confirm func(Revived) error
}

// Restore makes this machine the one server of a cluster that is as the backup has it.
func Restore(ctx context.Context, cfg *config.Config, request RestoreRequest) (Revived, error) {
	return revive(ctx, cfg, "restore a backup", func(r *revival) (Revived, error) {
		contents, err := r.open(ctx, request)
		if err != nil {
			return Revived{}, err
		}
		p, err := r.plan(ctx, request.Drill)
		if err != nil {
			return Revived{}, err
		}
		cluster := *r.data.Members.Cluster
		if request.Drill {
			// Second copies of the workloads would write to whatever the first ones do.
			cluster, p.NoPods = r.drillCopy(p), true
		} else {
			r.keepNewerSigners(&cluster)
			seen, err := r.refuseIfAlive(ctx, p, cluster, request.Supersede)
			if err != nil {
				return Revived{}, err
			}
			cluster.Generation = r.generation(p, request.Supersede, contents.Manifest.Created, seen)
			if !request.Supersede {
				cluster.Generation.Rollback = roster.Rollback{At: cluster.Generation.Began, Revision: r.data.Revision}
			}
			cluster.Backups.Fetched = cluster.Backups.Fetched || request.KeyFile != ""
			r.keepNewerBackups(&cluster)
			cluster.NoteRestored(backup.NewEntry(contents.Manifest, backup.Scheduled).Name)
			if r.old == nil || r.old.Self.Role != roster.Server {
				p.Local.Given = p.Local.Given.Inheriting(cfg.Lacking(contents.Manifest.Arguments))
			}
		}
		membership, revived, err := r.prepare(p, cluster)
		if revived.AsOf = contents.Manifest.Created; err != nil {
			return revived, err
		}
		if err := request.Confirm(revived); err != nil {
			return revived, err
		}
		if !request.Drill {
			if err := backup.SaveKeys(r.machine.paths, cluster.ID, contents.RecoveryKeys); err != nil {
				return revived, err
			}
		}
		return revived, r.commit(ctx, p, membership)
	})
}

// open reads the whole backup, and checks that it is for this Muster and this machine.
func (r *revival) open(ctx context.Context, request RestoreRequest) (backup.Contents, error) {
	if old := r.old; request.Drill && old != nil && !old.Cluster.Drill {
		return backup.Contents{}, finding.New(finding.StateOtherCluster, "this machine is %q of cluster %s, and a drill would take its place", old.Self.Name, old.Cluster.ID).
			WithFix("practise on a spare machine")
	}
	contents, err := findPlaces(ctx, r.config).Extract(ctx, request.Source, request.KeyFile, r.snapshotPath())
	if err != nil {
		return contents, err
	}
	if taken := contents.Manifest.Kubernetes; version.IsNewerMinor(taken, version.Kubernetes) {
		return contents, finding.New(finding.VersionSkew, "the backup holds the data of Kubernetes %.40s, and this Muster has %s", taken, version.Kubernetes).
			WithFix("restore it with Muster %.40s or later", contents.Manifest.Muster)
	}
	if taken := contents.Manifest.Kubernetes; version.SkipsMinor(taken, version.Kubernetes) {
		return contents, finding.New(finding.VersionSkew, "the backup holds the data of Kubernetes %.40s, and this Muster's %s is more than one minor version later", taken, version.Kubernetes).
			WithFix("restore it with Muster %.40s, and then upgrade one minor version at a time", contents.Manifest.Muster)
	}
	if err := r.unpack(); err != nil {
		return contents, err
	}
	if err := r.readSnapshot(ctx, contents.Keys); err != nil || request.Drill {
		return contents, err
	}
	stamp := pki.StampOf(r.data.Keyring.Signers[r.data.Members.Cluster.Keys.Signing.InUse()].Authorities[pki.ServerCA].Certificate)
	if r.old == nil {
		return contents, r.machine.paths.CheckAuthorities(nil, &stamp)
	}
	if r.old.Cluster.ID != stamp.ClusterID {
		return contents, finding.New(finding.StateOtherCluster, "the backup is of another cluster than this machine").
			With("on disk", "%s", r.old.Stamp()).With("backup", "%s", stamp).
			WithFix("choose a backup of this cluster; or, to drop this machine's state first, run %s", finding.Command("muster", "reset"))
	}
	return contents, nil
}

// keepNewerSigners carries over a rotation that came after the backup, since nodes trust only its keys.
func (r *revival) keepNewerSigners(cluster *roster.Cluster) {
	if r.old == nil || r.old.Cluster.Keys.Serial <= cluster.Keys.Serial {
		return
	}
	newer := r.old.Cluster.Keys
	if onDisk, err := pki.ParseKeyring(pki.ReadFolder(r.machine.paths.PKI()), pki.Wanted{Signers: newer.Signing.Needed()}); err == nil {
		newer.Encryption = cluster.Keys.Encryption
		cluster.Keys, r.data.Keyring = newer, r.data.Keyring.With(pki.Keyring{Signers: onDisk.Signers})
	}
}

// keepNewerBackups carries over how backups are kept now. The backup's own retention might
// prune the later ones, and its recovery key might be one that a removed server knows.
func (r *revival) keepNewerBackups(cluster *roster.Cluster) {
	if r.old == nil {
		return
	}
	newer := r.old.Cluster
	cluster.NoteRestored(newer.Restored...)
	if len(newer.BackupSettings) > 0 {
		cluster.BackupSettings = newer.BackupSettings
	}
	if recipient := newer.Backups.Recipient; recipient != cluster.Backups.Recipient && backup.ClusterKeys(r.machine.paths, cluster.ID).Has(recipient) {
		cluster.Backups.Recipient, cluster.Backups.Fetched = recipient, newer.Backups.Fetched
	}
}

func (r *revival) refuseIfAlive(ctx context.Context, p *plan.Plan, cluster roster.Cluster, supersede bool) ([]join.Sighting, error) {
	trusted := cluster.Keys.Trusted(pki.BundlesOf(r.data.Keyring.Signers[cluster.Keys.Signing.InUse()]))
	seen := r.otherServers(ctx, p, join.View{Cluster: cluster, Peers: r.data.Members.Peers()}, trusted)
	// A server here whose etcd does not work is what the restore is for.
	if supersede || (len(seen) == 0 && !r.machine.status.Node.Leader) {
		return seen, nil
	}
	refusal := finding.New(finding.ClusterAlive, "the cluster is still running, and the restore would roll it back")
	if r.machine.status.Node.Leader {
		refusal = refusal.With("answers", "this machine")
	}
	return nil, withSightings(refusal, seen)
}

func withSightings(f *finding.Finding, seen []join.Sighting) *finding.Finding {
	const mostShown = 8
	for _, server := range seen[:min(len(seen), mostShown)] {
		f = f.With("answers", "%s", server.Endpoint)
	}
	return f
}

// drillCopy has the data's settings and encryption keys, and nothing by which a member or a client of the original could take it for that.
func (r *revival) drillCopy(p *plan.Plan) roster.Cluster {
	original, now := r.data.Members.Cluster, clock.Now()
	cluster := roster.Cluster{Format: roster.Format, ID: pki.NewID(), Founded: now, Settings: original.Settings, Drill: true}
	cluster.Generation = roster.Generation{ID: pki.NewID(), Began: now, By: p.Identity.Key.PublicDER().MemberID()}
	cluster.Settings.TLSSANs, cluster.Keys.Encryption = nil, original.Keys.Encryption
	cluster.Keys.Encryption.Exposed, cluster.Keys.Encryption.Clearing = nil, nil
	r.data.Keyring.Signers = map[string]*pki.Signers{pki.FirstID: pki.NewSigners(cluster.ID, now)}
	return cluster
}
