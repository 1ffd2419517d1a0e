package offline

import (
	"cmp"
	"context"
	"errors"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"muster/internal/addon/volumes"
	"muster/internal/api"
	"muster/internal/backup"
	"muster/internal/clock"
	"muster/internal/config"
	"muster/internal/finding"
	"muster/internal/state"
	"muster/internal/tree"
	"muster/internal/vault"
	"muster/internal/wire"
)

// VolumeBackups reads those of the cluster through the server on this machine, or with From those of one place and with no cluster.
type VolumeBackups struct {
	Config *config.Config
	// From is a folder or an s3:// address. With no KeyFile, this machine's own keys are tried.
	From, KeyFile string
}

func (v VolumeBackups) paths() state.Paths { return state.NewPaths(v.Config.DataDir) }

// bare is the store that From names. That may be a folder of backups, the folder of vaults in that, or one vault.
func (v VolumeBackups) bare(ctx context.Context) (store vault.Store, only string, _ error) {
	if address, isS3 := strings.CutPrefix(v.From, backup.S3Scheme); isS3 {
		options := findPlaces(ctx, v.Config).S3
		options.Bucket, options.Folder, _ = strings.Cut(strings.TrimSuffix(strings.TrimRight(address, "/"), "/"+vault.Subfolder), "/")
		bucket, err := backup.NewS3(options)
		return vault.Bucket{S3: bucket}, "", err
	}
	folder, err := filepath.Abs(v.From)
	if err == nil {
		_, err = os.ReadDir(folder)
	}
	switch {
	case err != nil:
		return nil, "", finding.New(finding.NotFound, "%s is not a folder that can be read", v.From).With("error", "%v", err).WithFix("name the folder of backups, and run the command as root")
	case state.Exists(filepath.Join(folder, vault.Subfolder)):
		return vault.Dir(filepath.Join(folder, vault.Subfolder)), "", nil
	case state.Exists(filepath.Join(folder, vault.LabelFile)):
		return vault.Dir(filepath.Dir(folder)), filepath.Base(folder), nil
	}
	return vault.Dir(folder), "", nil
}

// List returns the backups of the claim, or if that is empty of all.
func (v VolumeBackups) List(ctx context.Context, claim string) (volumes.Catalog, error) {
	if v.From == "" {
		catalog, err := api.ListVolumeBackups.Call(ctx, v.paths(), claim)
		if finding.Is(err, finding.NotRunning, finding.NotAllowed, finding.QuorumLost) {
			err = finding.From(err).WithFix("run the command on a server that works; or read a folder of backups or a bucket, with --from")
		}
		return catalog, err
	}
	store, only, err := v.bare(ctx)
	var found []vault.Found
	if err == nil {
		found, err = vault.Find(ctx, store, v.From, only)
	}
	if err != nil {
		return volumes.Catalog{}, err
	}
	return volumes.Catalog{Copies: vault.Copies(found, clock.Now()), Unlisted: []string{}}.Of(claim)
}

func (v VolumeBackups) open(ctx context.Context, c vault.Copy, read func(vault.Vault, vault.Snapshot) error) (err error) {
	keys := backup.AllKeys(v.paths())
	if v.KeyFile != "" {
		if keys, err = backup.ReadKeyFile(v.KeyFile); err != nil {
			return err
		}
	}
	var store vault.Store
	if v.From != "" {
		store, _, err = v.bare(ctx)
	} else {
		var conn wire.Conn
		if conn, err = api.Open(ctx, v.paths(), api.ReadVolumeBackups, c.Place); err == nil {
			defer conn.Close()
			store = &vault.Remote{Conn: conn}
		}
	}
	if err != nil {
		return err
	}
	opened, snapshot, err := c.Open(ctx, store, keys)
	if err != nil {
		return err
	}
	return read(opened, snapshot)
}

// Exported is the backup that an archive was made of.
type Exported struct {
	vault.Copy
	Files int64 `json:"files"`
	Bytes int64 `json:"bytes"`
	// Unlisted are the places that did not answer, and may have a newer one.
	Unlisted []string `json:"unlisted,omitempty"`
}

// Export writes the claim's newest backup, or with at its newest of then, as a tar archive.
func (v VolumeBackups) Export(ctx context.Context, claim string, at time.Time, out io.Writer) (exported Exported, _ error) {
	catalog, err := v.List(ctx, claim)
	if err != nil {
		return exported, err
	}
	claim, _ = volumes.ParseClaim(claim)
	copies, err := catalog.Choose(claim, at)
	for _, c := range copies {
		// Another copy can stand in only while nothing has been written.
		if err = v.open(ctx, c, func(opened vault.Vault, snapshot vault.Snapshot) error {
			exported = Exported{c, snapshot.Files, snapshot.Bytes, catalog.Unlisted}
			return tree.Tar(out, func(to tree.Receiver) error { return opened.Play(ctx, snapshot, to) })
		}); !exported.Taken.IsZero() {
			break
		}
	}
	return exported, err
}

// VerifiedVolumes is the outcome of reading backups.
type VerifiedVolumes struct {
	Whole    []Exported         `json:"whole"`
	Findings []*finding.Finding `json:"findings"`
}

// Verify reads every copy of every backup of the claim, or if that is empty of all.
func (v VolumeBackups) Verify(ctx context.Context, claim string, progress func(vault.Copy)) (VerifiedVolumes, error) {
	verified := VerifiedVolumes{Whole: []Exported{}, Findings: []*finding.Finding{}}
	catalog, err := v.List(ctx, claim)
	if err == nil && len(catalog.Copies) == 0 {
		err = catalog.Qualify(finding.New(finding.NotFound, "there is no backup of %.320s", cmp.Or(claim, "any volume")).WithFix("check against %s", finding.Command("muster", "volume", "backups")))
	}
	for _, c := range catalog.Copies {
		progress(c)
		err := v.open(ctx, c, func(opened vault.Vault, snapshot vault.Snapshot) error {
			err := opened.Verify(ctx, snapshot)
			if err == nil {
				verified.Whole = append(verified.Whole, Exported{Copy: c, Files: snapshot.Files, Bytes: snapshot.Bytes})
			}
			return err
		})
		if err != nil {
			verified.Findings = append(verified.Findings, finding.From(err).With("backup", "%s of %s, on %s", c.Claim, clock.Stamp(c.Taken), c.Place))
		}
	}
	if len(catalog.Unlisted) > 0 {
		verified.Findings = append(verified.Findings, finding.New(finding.NodeOffline, "the backups on %.300s were not read", strings.Join(catalog.Unlisted, ", ")).
			WithFix("run the command again once that answers").AsWarning())
	}
	return verified, errors.Join(err, ctx.Err())
}

// ClaimsHere returns those whose volumes are on this machine.
func ClaimsHere(cfg *config.Config) []string {
	chosen := func() string { return backup.ClusterOnDisk(cfg).Settings.LocalStoragePath }
	return slices.Compact(slices.Sorted(slices.Values(volumes.NewDisk(state.NewPaths(cfg.DataDir), chosen, slog.New(slog.DiscardHandler)).Claims())))
}
