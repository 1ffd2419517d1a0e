package offline

import (
	"context"

	"muster/internal/api"
	"muster/internal/backup"
	"muster/internal/config"
	"muster/internal/finding"
	"muster/internal/payload"
	"muster/internal/roster"
	"muster/internal/state"
	"muster/internal/wire"
)

// findPlaces is for commands. What their own settings leave open is as the running node has it, if there is one.
func findPlaces(ctx context.Context, cfg *config.Config) backup.Places {
	places, _ := askForPlaces(ctx, cfg, state.NewPaths(cfg.DataDir))
	return places
}

// askForPlaces is findPlaces, with why the node has had no say.
func askForPlaces(ctx context.Context, cfg *config.Config, node state.Paths) (backup.Places, error) {
	own := backup.PlacesIn(cfg)
	running, err := api.GetPlaces.Call(ctx, node, wire.None{})
	if err != nil || cfg.Given("data-dir") && running.DataDir != own.DataDir {
		return own, err
	}
	if cfg.Given("etcd-snapshot-dir") {
		running.Dir = own.Dir
	}
	if cfg.Given("etcd-s3") || cfg.Given("etcd-s3-endpoint") || cfg.Given("etcd-s3-bucket") || !running.UseS3 {
		running.UseS3, running.S3 = own.UseS3, own.S3
	}
	return running, nil
}

// ListBackups returns those on this machine, on the other servers and in S3.
func ListBackups(ctx context.Context, cfg *config.Config) backup.Listing {
	return listBackups(ctx, cfg, state.NewPaths(cfg.DataDir))
}

func listBackups(ctx context.Context, cfg *config.Config, node state.Paths) backup.Listing {
	var others backup.Listing
	where, err := askForPlaces(ctx, cfg, node)
	if err == nil {
		others, err = api.OtherBackups.Call(ctx, node, wire.None{})
	}
	list := where.List(ctx, others.Backups)
	// Who has stopped the node expects a list without its help. Anyone else would take this one for the whole.
	if err != nil && !api.IsStopped(err) {
		list.Findings = append(list.Findings, finding.From(err))
	}
	if membership, _ := state.NewPaths(where.DataDir).LoadMembership(); membership != nil && membership.Self.Role == roster.Agent {
		list.Findings = append(list.Findings, finding.New(finding.NotAllowed, "this machine is an agent, so the list lacks the backups that the servers have").
			WithFix("run the command on a server").AsWarning())
	}
	return list
}

// VerifyBackup reads all of a backup, as a restore would. program is the packed datastore program.
func VerifyBackup(ctx context.Context, cfg *config.Config, source, keyFile, program string) (backup.Verified, error) {
	return findPlaces(ctx, cfg).Verify(ctx, source, keyFile, program)
}

// backUpRunning asks the node on this machine for a backup. It reports false if there is none that could take one.
func backUpRunning(ctx context.Context, paths state.Paths) (entry backup.Entry, asked bool, err error) {
	if status, _ := api.GetStatus.Call(ctx, paths, wire.None{}); !status.Cluster.Quorum {
		return entry, false, nil
	}
	taken, err := api.CreateBackup.Call(ctx, paths, "")
	if err != nil {
		return entry, !finding.Is(err, finding.NotRunning, finding.QuorumLost), err
	}
	return taken.Backups[0], true, nil
}

// dataOwner returns the membership that goes with this machine's copy of its cluster's data, or nil if it has no copy.
func dataOwner(paths state.Paths) *state.Membership {
	membership, _ := paths.LoadMembership()
	if membership == nil {
		// Data whose membership is lost or damaged may be all the more precious.
		membership = &state.Membership{Self: roster.Peer{Name: "unknown", Role: roster.Server}}
	}
	if !backup.HoldsData(paths, membership) {
		return nil
	}
	return membership
}

// HoldsData reports whether this machine has a copy of its cluster's data.
func HoldsData(cfg *config.Config) bool { return dataOwner(state.NewPaths(cfg.DataDir)) != nil }

// BackUp takes a backup of a machine that HoldsData, whether or not its server runs, and returns the file's path.
func BackUp(ctx context.Context, cfg *config.Config) (string, error) {
	paths := state.NewPaths(cfg.DataDir)
	if entry, asked, err := backUpRunning(ctx, paths); asked {
		return entry.Location, err
	}
	membership := dataOwner(paths)
	if membership == nil {
		return "", finding.New(finding.NotFound, "this machine holds none of the cluster's data")
	}
	programs, err := payload.Unpack(paths.Programs(), payload.Datastore)
	if err != nil {
		return "", err
	}
	entry, err := backup.FromDisk(ctx, cfg, membership, programs.Path(payload.Datastore))
	return entry.Location, err
}

// KeyFile is where a machine that HoldsData has the keys to its cluster's backups.
func KeyFile(cfg *config.Config) string {
	paths := state.NewPaths(cfg.DataDir)
	if owner := dataOwner(paths); owner != nil {
		return backup.KeyFileOf(paths, owner.Cluster.ID)
	}
	return paths.RecoveryKeys()
}
