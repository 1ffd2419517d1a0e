package backup

import (
	"cmp"
	"context"
	"io"
	"slices"
	"strings"

	"muster/internal/clock"
	"muster/internal/config"
	"muster/internal/finding"
	"muster/internal/roster"
	"muster/internal/state"
)

// Places is where backups are kept, and the keys to them.
type Places struct {
	DataDir string `json:"dataDir"`
	Dir     Dir    `json:"dir"`
	UseS3   bool   `json:"useS3"`
	// S3 also serves an s3:// address, when UseS3 is not set.
	S3 S3Options `json:"s3"`
}

// DirIn is this server's folder of backups.
func DirIn(cfg *config.Config) Dir {
	return Dir(cmp.Or(cfg.SnapshotDir, state.NewPaths(cfg.DataDir).Backups()))
}

// occupyDir is backupDir for a writer.
func occupyDir(cfg *config.Config) (Dir, error) {
	dir := DirIn(cfg)
	return dir, asFailure(state.NewPaths(cfg.DataDir).Occupy(string(dir), state.HoldsBackups))
}

// PlacesIn goes by the cluster's settings as this machine last saw them.
func PlacesIn(cfg *config.Config) Places {
	settings, _ := SettingsInForce(cfg, ClusterOnDisk(cfg))
	plan, _ := settings.Plan()
	return Places{cfg.DataDir, DirIn(cfg), plan.UseS3, withAmbientKeys(plan.S3, cfg)}
}

// ClusterOnDisk is zero on a machine that has not joined.
func ClusterOnDisk(cfg *config.Config) roster.Cluster {
	if membership, _ := state.NewPaths(cfg.DataDir).LoadMembership(); membership != nil {
		return membership.Cluster
	}
	return roster.Cluster{}
}

// withAmbientKeys falls back on the AWS variables, which are never stored unless S3 is set up beside them.
func withAmbientKeys(options S3Options, cfg *config.Config) S3Options {
	if options.AccessKey == "" && options.SecretKey == "" {
		options.AccessKey, options.SecretKey, options.SessionToken = cfg.S3AccessKey.Reveal(), cfg.S3SecretKey.Reveal(), cfg.S3SessionToken.Reveal()
	}
	return options
}

// List returns what is in the places, together with what other servers have.
func (p Places) List(ctx context.Context, others []Entry) Listing {
	entries, err := p.Dir.List(ctx)
	paths := state.NewPaths(p.DataDir)
	if membership, _ := paths.LoadMembership(); membership != nil {
		entries = heldBy(membership.Self.Name, entries)
	}
	if missing := cmp.Or(paths.CheckState(), paths.CheckFolder(string(p.Dir))); finding.Is(missing, finding.DataMissing) {
		err = asWarning(missing)
	}
	list := Listing{Backups: append(append([]Entry{}, entries...), others...), Findings: append([]*finding.Finding{}, finding.All(err)...)}
	if p.UseS3 {
		store, err := NewS3(p.S3)
		if entries = nil; err == nil {
			entries, err = store.List(ctx)
		}
		list.Backups, list.Findings = append(list.Backups, entries...), append(list.Findings, finding.All(err)...)
	}
	slices.SortStableFunc(list.Backups, func(a, b Entry) int { return b.Created.Compare(a.Created) })
	return list
}

// open finds a backup by its path, its name or its s3:// address.
func (p Places) open(ctx context.Context, source string) (io.ReadCloser, error) {
	if len(source) >= len(S3Scheme) && strings.EqualFold(source[:len(S3Scheme)], S3Scheme) {
		bucket, key, _ := strings.Cut(source[len(S3Scheme):], "/")
		if bucket == "" || key == "" || strings.HasSuffix(key, "/") {
			return nil, finding.New(finding.ConfigInvalid, "%s names no object", source).WithFix("write it as s3://BUCKET/KEY, as `muster backup list` shows it")
		}
		p.S3.Bucket, p.S3.Folder = bucket, ""
		return p.openInS3(ctx, key)
	}
	file, err := OpenFile(source)
	if !finding.Is(err, finding.NotFound) || strings.Contains(source, "/") {
		return file, err
	}
	file, err = p.Dir.Open(ctx, source)
	entry, named := ParseName(source)
	if named && p.UseS3 && finding.Is(err, finding.NotFound) {
		file, err = p.openInS3(ctx, source)
	}
	if !finding.Is(err, finding.NotFound) {
		return file, err
	}
	missing := finding.New(finding.NotFound, "there is no file or backup named %q", source).With("looked in", "the current directory and %s", p.Dir)
	if named {
		return nil, missing.WithFix("check it against `muster backup list`; it was taken by %s, and can be copied from there", entry.Server)
	}
	return nil, missing.WithFix("check the spelling against `muster backup list`")
}

func (p Places) openInS3(ctx context.Context, name string) (io.ReadCloser, error) {
	store, err := NewS3(p.S3)
	if err != nil {
		return nil, err
	}
	return store.Open(ctx, name)
}

// Extract checks a whole backup, and writes its snapshot to snapshotPath. With
// no key file it tries every key that this machine has. It needs no running node.
func (p Places) Extract(ctx context.Context, source, keyFile, snapshotPath string) (contents Contents, err error) {
	keys := AllKeys(state.NewPaths(p.DataDir))
	if keyFile != "" {
		if keys, err = ReadKeyFile(keyFile); err != nil {
			return contents, err
		}
	}
	file, err := p.open(ctx, source)
	if err != nil {
		return contents, err
	}
	defer file.Close()
	defer context.AfterFunc(ctx, func() { _ = file.Close() })()
	if contents, err = ExtractTo(file, source, keys, snapshotPath); ctx.Err() != nil {
		return contents, ctx.Err()
	}
	return contents, err
}

// WithRestoreFix is for damage that no other server can make good. It needs no etcd.
func WithRestoreFix(cfg *config.Config, cluster string, damaged *finding.Finding) *finding.Finding {
	entries, _ := DirIn(cfg).List(context.Background())
	if entries = OfCluster(entries, cluster, clock.Now()); len(entries) == 0 {
		return damaged.WithFix("put it back from a copy; or, with a backup that was kept elsewhere, run %s", finding.Command("muster", "backup", "restore", "FILE"))
	}
	return damaged.WithFix("put it back from a copy; or, to return to the newest backup, run %s", finding.Command("muster", "backup", "restore", entries[0].Location))
}
