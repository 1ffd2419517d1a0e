package node

import (
	"cmp"
	"context"
	"io"
	"strings"

	"muster/internal/backup"
	"muster/internal/config"
	"muster/internal/finding"
	"muster/internal/roster"
	"muster/internal/state"
	"muster/internal/wire"
)

// places is where backups are kept, and the keys to them.
type places struct {
	DataDir string     `json:"dataDir"`
	Dir     backup.Dir `json:"dir"`
	UseS3   bool       `json:"useS3"`
	// S3 also serves an s3:// address, when UseS3 is not set.
	S3 backup.S3Options `json:"s3"`
}

// getPlaces lets a command find the backups of a server that was given its settings as flags.
const getPlaces Operation[wire.None, places] = "backup-places"

// backupDir is this server's folder of backups.
func backupDir(cfg *config.Config) backup.Dir {
	return backup.Dir(cmp.Or(cfg.SnapshotDir, state.NewPaths(cfg.DataDir).Backups()))
}

// occupyBackupDir is backupDir for a writer.
func occupyBackupDir(cfg *config.Config) (backup.Dir, error) {
	dir := backupDir(cfg)
	return dir, asBackupFailure(state.NewPaths(cfg.DataDir).Occupy(string(dir), state.HoldsBackups))
}

// placesIn goes by the cluster's settings as this machine last saw them.
func placesIn(cfg *config.Config) places {
	settings, _ := backupSettingsIn(cfg, clusterOnDisk(cfg))
	plan, _ := settings.Plan()
	return places{cfg.DataDir, backupDir(cfg), plan.UseS3, withAmbientKeys(plan.S3, cfg)}
}

func clusterOnDisk(cfg *config.Config) roster.Cluster {
	if membership, _ := state.NewPaths(cfg.DataDir).LoadMembership(); membership != nil {
		return membership.Cluster
	}
	return roster.Cluster{}
}

// withAmbientKeys falls back on the AWS variables, which are never stored unless S3 is set up beside them.
func withAmbientKeys(options backup.S3Options, cfg *config.Config) backup.S3Options {
	if options.AccessKey == "" && options.SecretKey == "" {
		options.AccessKey, options.SecretKey, options.SessionToken = cfg.S3AccessKey.Reveal(), cfg.S3SecretKey.Reveal(), cfg.S3SessionToken.Reveal()
	}
	return options
}

// findPlaces is for commands. What their own settings leave open is as the running node has it, if there is one.
func findPlaces(ctx context.Context, cfg *config.Config) places {
	own := placesIn(cfg)
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	running, err := getPlaces.Call(ctx, state.NewPaths(cfg.DataDir), wire.None{})
	if err != nil || cfg.Given("data-dir") && running.DataDir != own.DataDir {
		return own
	}
	if cfg.Given("etcd-snapshot-dir") {
		running.Dir = own.Dir
	}
	if cfg.Given("etcd-s3") || cfg.Given("etcd-s3-endpoint") || cfg.Given("etcd-s3-bucket") || !running.UseS3 {
		running.UseS3, running.S3 = own.UseS3, own.S3
	}
	return running
}

// open finds a backup by its path, its name or its s3:// address.
func (p places) open(ctx context.Context, source string) (io.ReadCloser, error) {
	if len(source) >= len(backup.S3Scheme) && strings.EqualFold(source[:len(backup.S3Scheme)], backup.S3Scheme) {
		bucket, key, _ := strings.Cut(source[len(backup.S3Scheme):], "/")
		if bucket == "" || key == "" || strings.HasSuffix(key, "/") {
			return nil, finding.New(finding.ConfigInvalid, "%s names no object", source).WithFix("write it as s3://BUCKET/KEY, as `muster backup list` shows it")
		}
		p.S3.Bucket, p.S3.Folder = bucket, ""
		return p.openInS3(ctx, key)
	}
	file, err := backup.OpenFile(source)
	if !finding.Is(err, finding.NotFound) || strings.Contains(source, "/") {
		return file, err
	}
	file, err = p.Dir.Open(ctx, source)
	entry, named := backup.ParseName(source)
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

func (p places) openInS3(ctx context.Context, name string) (io.ReadCloser, error) {
	store, err := backup.NewS3(p.S3)
	if err != nil {
		return nil, err
	}
	return store.Open(ctx, name)
}

// openBackup checks a whole backup, and writes its snapshot to snapshotPath. With
// no key file it tries every key that this machine has. It needs no running node.
func openBackup(ctx context.Context, cfg *config.Config, source, keyFile, snapshotPath string) (contents backup.Contents, err error) {
	where := findPlaces(ctx, cfg)
	keys := backup.AllKeys(state.NewPaths(where.DataDir))
	if keyFile != "" {
		if keys, err = backup.ReadKeyFile(keyFile); err != nil {
			return contents, err
		}
	}
	file, err := where.open(ctx, source)
	if err != nil {
		return contents, err
	}
	defer file.Close()
	defer context.AfterFunc(ctx, func() { _ = file.Close() })()
	if contents, err = backup.ExtractTo(file, source, keys, snapshotPath); ctx.Err() != nil {
		return contents, ctx.Err()
	}
	return contents, err
}
