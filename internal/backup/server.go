package backup

import (
	"cmp"
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"muster/internal/clock"
	"muster/internal/config"
	"muster/internal/finding"
	"muster/internal/host"
	"muster/internal/latest"
	"muster/internal/loop"
	"muster/internal/pki"
	"muster/internal/roster"
	"muster/internal/state"
	"muster/internal/version"
)

// Server is a running server's part in backups: it takes them, keeps to the schedule while it leads, and holds the recovery keys.
type Server struct {
	Env    *loop.Env
	Config *config.Config
	Paths  state.Paths
	Roster *roster.Store
	Lead   latest.View[roster.Lead]
	Self   roster.Peer
	// Cluster is read only for what never changes.
	Cluster roster.Cluster
	// Snapshot streams etcd's data for as long as ctx lasts.
	Snapshot func(ctx context.Context) (io.Reader, int64, error)
	// Keyring returns the cluster's keys, once it has got the wanted ones.
	Keyring func(ctx context.Context, wanted pki.Wanted) (pki.Keyring, error)
	// OthersKeys returns the key file of each other server in reach, and Others signals when those change.
	OthersKeys func(ctx context.Context) []string
	Others     latest.Signal
}

// Longest bounds taking one backup and uploading it.
const Longest = 6 * time.Hour

// Listing has some backups, newest first, and what kept others out.
type Listing struct {
	Backups  []Entry            `json:"backups"`
	Findings []*finding.Finding `json:"findings"`
}

// Run returns when ctx ends.
func (s *Server) Run(ctx context.Context) {
	DirIn(s.Config).Sweep()
	var scheduling sync.WaitGroup
	defer scheduling.Wait()
	scheduling.Go(func() {
		loop.WhileLeading(ctx, s.Lead, func(leading context.Context) {
			s.Env.Keep(leading, loop.New("schedule of backups", time.Hour, (&scheduler{server: s}).run))
		})
	})
	s.Env.Keep(ctx,
		loop.New("recovery key", time.Minute, s.keepRecoveryKey, &s.Roster.Latest, s.Lead, s.Others),
		loop.New("backups", loop.CheckInterval, s.report, &s.Roster.Latest),
	)
}

func (s *Server) report(context.Context) error {
	cluster, dir := s.Roster.Latest.Get().Cluster, DirIn(s.Config)
	missing := s.Paths.CheckFolder(string(dir))
	if entries, _ := dir.List(context.Background()); missing == nil && len(entries) > 0 {
		// The folder may be one that an earlier release filled.
		_, _ = occupyDir(s.Config)
	}
	s.Env.Board.Set("backup folder", asWarning(missing))
	s.Env.Board.Set("backup settings", asWarning(s.checkSettings(*cluster)))
	if s.Plan().Off {
		s.Env.Board.Set("backup schedule", nil)
	} else {
		s.Env.Board.Set("backup schedule", asWarning(cluster.Backups.Failure.OrNil()))
	}
	return nil
}

func asWarning(err error) error {
	if err == nil {
		return nil
	}
	return finding.From(err).AsWarning()
}

// Own lists the cluster's backups in this server's folder.
func (s *Server) Own(ctx context.Context) []Entry {
	entries, _ := DirIn(s.Config).List(ctx)
	return heldBy(s.Self.Name, OfCluster(entries, s.Cluster.ID, clock.Now()))
}

func heldBy(server string, entries []Entry) []Entry {
	for i := range entries {
		entries[i].Holder = server
	}
	return entries
}

func (s *Server) editRecord(ctx context.Context, change func(*roster.Backups)) error {
	return s.Roster.Change(ctx, func(members *roster.State) error {
		members.EditCluster(func(c *roster.Cluster) { change(&c.Backups) })
		return nil
	})
}

// Create takes one by hand: into the file at path or, if that is empty, into the usual places.
func (s *Server) Create(ctx context.Context, path string) (Listing, error) {
	entry, err := s.take(ctx, Manual, path)
	if err != nil {
		return Listing{}, err
	}
	_ = s.editRecord(ctx, func(b *roster.Backups) { b.Taken = entry.Created })
	taken := Listing{Backups: []Entry{entry}, Findings: []*finding.Finding{}}
	if store, err := s.Bucket(ctx); path == "" && (store != nil || err != nil) {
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

// take writes one to path, or if that is empty into this server's folder.
func (s *Server) take(ctx context.Context, kind Kind, path string) (entry Entry, err error) {
	defer func() {
		// On a full disk etcd is the first to fail, and that is only a symptom.
		if err != nil {
			err = cmp.Or(host.DiskFull(s.Paths.Data), err)
		}
	}()
	recoveryKeys, err := s.RecoveryKeys(ctx)
	if err != nil {
		return entry, err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	// A rotation may take a step meanwhile, so the keys are read on both sides of the snapshot's moment.
	before, _ := s.Keyring(ctx, pki.Wanted{})
	snapshot, size, err := s.Snapshot(ctx)
	if err != nil {
		return entry, asFailure(err)
	}
	var after pki.Keyring
	members, err := s.Roster.Current(ctx)
	if err == nil {
		after, err = s.Keyring(ctx, members.Cluster.Keys.Needed())
	}
	if err != nil {
		return entry, asFailure(err)
	}
	contents := Contents{Keys: before.With(after).Files(), RecoveryKeys: recoveryKeys, Manifest: Manifest{
		ClusterID: members.Cluster.ID, Generation: members.Cluster.Generation.ID, Created: clock.Now(), Server: s.Self.Name, Muster: version.Muster, Kubernetes: version.Kubernetes,
		Arguments: s.Config.Arguments(),
	}}
	return store(s.Config, kind, path, contents, snapshot, size)
}

func store(cfg *config.Config, kind Kind, path string, contents Contents, snapshot io.Reader, size int64) (entry Entry, err error) {
	entry = NewEntry(contents.Manifest, kind)
	if entry.Location = path; path == "" {
		dir, err := occupyDir(cfg)
		if err != nil {
			return entry, err
		}
		entry.Location, entry.Holder = dir.Path(entry.Name), contents.Manifest.Server
	}
	entry.Size, err = WriteFile(entry.Location, func(out io.Writer) error { return Write(out, contents, snapshot, size) })
	return entry, asFailure(err)
}

func asFailure(err error) error {
	if _, diagnosed := errors.AsType[*finding.Finding](err); err == nil || diagnosed {
		return err
	}
	return finding.New(finding.BackupFailed, "the backup could not be taken").With("error", "%v", err)
}

// Keys implements join.Heir.
func (s *Server) Keys(text string) error {
	if self := s.Roster.Latest.Get().Members[s.Self.ID]; self == nil || self.Phase != roster.Active || self.Leaving != "" {
		return finding.New(finding.NotAllowed, "%s is leaving too", s.Self.Name).WithFix("let one server leave at a time")
	}
	if text == "" {
		return nil
	}
	keys, err := ParseKeys([]byte(text), "what was handed over")
	if err != nil {
		return err
	}
	return SaveKeys(s.Paths, s.Cluster.ID, keys)
}

// Backup implements join.Heir.
func (s *Server) Backup(name string, size int64, content func() (io.Reader, error)) error {
	dir, err := occupyDir(s.Config)
	if err != nil {
		return err
	}
	return dir.Accept(name, size, content)
}
