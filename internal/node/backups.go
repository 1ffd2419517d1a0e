package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"time"

	"muster/internal/backup"
	"muster/internal/clock"
	"muster/internal/config"
	"muster/internal/finding"
	"muster/internal/roster"
	"muster/internal/state"
	"muster/internal/version"
	"muster/internal/wire"
)

// The operations on backups that need a running server.
const (
	// CreateBackup takes the absolute path of the file, or "" for the usual places.
	CreateBackup Operation[string, Backups]    = "backup-create"
	otherBackups Operation[wire.None, Backups] = "backup-others"
)

// What servers ask of one another about backups.
const (
	typeBackups      = "backups"
	typeRecoveryKeys = "recovery-keys"
)

// longestBackup bounds taking one and uploading it.
const longestBackup = 6 * time.Hour

// Backups lists some, newest first.
type Backups struct {
	Backups  []backup.Entry     `json:"backups"`
	Findings []*finding.Finding `json:"findings"`
}

// Verified is what a backup was found to hold.
type Verified struct {
	Manifest backup.Manifest `json:"manifest"`
	Revision int64           `json:"revision"`
	Objects  int             `json:"objects"`
	Members  []string        `json:"members"`
}

func (s *server) backupRequests() wire.Router {
	return wire.Router{
		typeBackups: wire.Unary(func(ctx context.Context, _ wire.None) ([]backup.Entry, error) {
			const most = 1000
			own := s.ownBackups(ctx)
			return own[:min(len(own), most)], nil
		}),
		typeVerifyBackup: wire.Unary(s.verifyOwn),
		typeRecoveryKeys: wire.Unary(func(context.Context, wire.None) (string, error) {
			id := s.remembered().Cluster.ID
			return backup.ClusterKeys(s.paths, id).Text(id), nil
		}),
	}
}

func (n *node) backupOperations(router wire.Router) {
	started := n.config
	getPlaces.handle(router, func(context.Context, wire.None) (places, error) { return placesIn(started), nil })
	CreateBackup.onServer(n, router, (*server).createBackup)
	n.listedBackupOperations(router)
	FetchRecoveryKey.onServer(n, router, (*server).fetchRecoveryKey)
	otherBackups.handle(router, func(ctx context.Context, _ wire.None) (list Backups, _ error) {
		if s := n.server.Get(); s != nil {
			list.Backups = slices.Concat(askPeers[[]backup.Entry](ctx, s, typeBackups, nil)...)
		}
		return list, nil
	})
}

func (s *server) ownBackups(ctx context.Context) []backup.Entry {
	entries, _ := backupDir(s.config).List(ctx)
	return heldBy(s.self.Name, backup.OfCluster(entries, s.remembered().Cluster.ID, clock.Now()))
}

func heldBy(server string, entries []backup.Entry) []backup.Entry {
	for i := range entries {
		entries[i].Holder = server
	}
	return entries
}

// newestBackup is the path of this cluster's newest backup on this machine, or empty. It needs no etcd.
func (s *server) newestBackup() string {
	return append(s.ownBackups(context.Background()), backup.Entry{})[0].Location
}

// lastBackup returns when the cluster's newest backup was taken, and whether its schedule is failing.
func (s *server) lastBackup() (at time.Time, failing bool) {
	if members := s.gated.Get(); members != nil {
		return members.Cluster.Backups.Taken, members.Cluster.Backups.Failure != nil
	}
	return at, false
}

func (s *server) editBackups(ctx context.Context, change func(*roster.Backups)) error {
	return s.update(ctx, func(members *roster.State) error {
		members.EditCluster(func(c *roster.Cluster) { change(&c.Backups) })
		return nil
	})
}

func (s *server) createBackup(ctx context.Context, path string) (Backups, error) {
	entry, err := s.takeBackup(ctx, backup.Manual, path)
	if err != nil {
		return Backups{}, err
	}
	_ = s.editBackups(ctx, func(b *roster.Backups) { b.Taken = entry.Created })
	taken := Backups{Backups: []backup.Entry{entry}, Findings: []*finding.Finding{}}
	if store, err := s.bucket(ctx); path == "" && (store != nil || err != nil) {
		if err == nil {
			err = store.Upload(ctx, entry.Name, entry.Location)
		}
		if taken.Findings = append(taken.Findings, finding.All(err)...); err == nil {
			entry.Location, entry.Holder = store.Location(entry.Name), ""
			taken.Backups = append(taken.Backups, entry)
		}
	}
	return taken, nil
}

// takeBackup writes one to path, or if that is empty into this server's folder.
func (s *server) takeBackup(ctx context.Context, kind backup.Kind, path string) (entry backup.Entry, err error) {
	defer func() {
		// On a full disk etcd is the first to fail, and that is only a symptom.
		if err != nil {
			err = cmp.Or(s.diskFull(), err)
		}
	}()
	recoveryKeys, err := s.recoveryKeys(ctx)
	if err != nil {
		return entry, err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	// A rotation may take a step meanwhile, so the keys are read on both sides of the snapshot's moment.
	keyring := s.keyring.Get()
	snapshot, size, err := s.etcdClient.Snapshot(ctx)
	if err != nil {
		return entry, asBackupFailure(err)
	}
	members, err := s.roster.Current(ctx)
	if err == nil {
		err = s.fetchKeys(ctx, members.Cluster.Keys.Needed())
	}
	if err != nil {
		return entry, asBackupFailure(err)
	}
	contents := backup.Contents{Keys: keyring.With(s.keyring.Get()).Files(), RecoveryKeys: recoveryKeys, Manifest: backup.Manifest{
		ClusterID: members.Cluster.ID, Generation: members.Cluster.Generation.ID, Created: clock.Now(), Server: s.self.Name, Muster: version.Muster, Kubernetes: version.Kubernetes,
		Arguments: s.config.Arguments(),
	}}
	return storeBackup(s.config, kind, path, contents, snapshot, size)
}

func storeBackup(cfg *config.Config, kind backup.Kind, path string, contents backup.Contents, snapshot io.Reader, size int64) (entry backup.Entry, err error) {
	entry = backup.NewEntry(contents.Manifest, kind)
	if entry.Location = path; path == "" {
		dir, err := occupyBackupDir(cfg)
		if err != nil {
			return entry, err
		}
		entry.Location, entry.Holder = dir.Path(entry.Name), contents.Manifest.Server
	}
	entry.Size, err = backup.WriteFile(entry.Location, func(out io.Writer) error { return backup.Write(out, contents, snapshot, size) })
	return entry, asBackupFailure(err)
}

func asBackupFailure(err error) error {
	if _, diagnosed := errors.AsType[*finding.Finding](err); err == nil || diagnosed {
		return err
	}
	return finding.New(finding.BackupFailed, "the backup could not be taken").With("error", "%v", err)
}

// ListBackups returns those on this machine, on the other servers and in S3. It needs no running node.
func ListBackups(ctx context.Context, cfg *config.Config) Backups {
	where := findPlaces(ctx, cfg)
	entries, err := where.Dir.List(ctx)
	paths := state.NewPaths(where.DataDir)
	if membership, _ := paths.LoadMembership(); membership != nil {
		entries = heldBy(membership.Self.Name, entries)
	}
	if missing := cmp.Or(paths.CheckState(), paths.CheckFolder(string(where.Dir))); missing != nil {
		err = finding.From(missing).AsWarning()
	}
	others, _ := otherBackups.Call(ctx, paths, wire.None{})
	list := Backups{Backups: append(append([]backup.Entry{}, entries...), others.Backups...), Findings: append([]*finding.Finding{}, finding.All(err)...)}
	if where.UseS3 {
		store, err := backup.NewS3(where.S3)
		if entries = nil; err == nil {
			entries, err = store.List(ctx)
		}
		list.Backups, list.Findings = append(list.Backups, entries...), append(list.Findings, finding.All(err)...)
	}
	slices.SortStableFunc(list.Backups, func(a, b backup.Entry) int { return b.Created.Compare(a.Created) })
	return list
}

// VerifyBackup reads all of a backup, and opens its snapshot and its keys as a restore would. program is the packed datastore program.
func VerifyBackup(ctx context.Context, cfg *config.Config, source, keyFile, program string) (Verified, error) {
	// Beside the programs there is disk and not memory. With no name, the file goes however this process ends.
	scratch, err := os.CreateTemp(filepath.Dir(program), "verify-")
	if err != nil {
		return Verified{}, state.ExplainWrite(filepath.Dir(program), err)
	}
	defer scratch.Close()
	if err := os.Remove(scratch.Name()); err != nil {
		return Verified{}, err
	}
	path := fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), scratch.Fd())
	contents, err := openBackup(ctx, cfg, source, keyFile, path)
	if finding.Is(err, finding.DiskFull) {
		err = finding.New(finding.DiskFull, "there is no room under %s to open the backup", filepath.Dir(program))
	}
	if err != nil {
		return Verified{}, err
	}
	data, err := readData(ctx, program, path, contents.Keys)
	if err != nil {
		return Verified{}, err
	}
	contents.Manifest.Arguments = nil
	verified := Verified{Manifest: contents.Manifest, Revision: data.revision, Objects: data.objects}
	for _, peer := range data.members.Peers() {
		verified.Members = append(verified.Members, peer.Name)
	}
	return verified, nil
}
