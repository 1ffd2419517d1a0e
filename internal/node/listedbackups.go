package node

import (
	"context"
	"slices"
	"strings"

	"muster/internal/backup"
	"muster/internal/finding"
	"muster/internal/payload"
	"muster/internal/wire"
)

// The backup commands for a caller who may not be root on the server, and so must not name its files.
const (
	listBackups Operation[wire.None, Backups] = "backup-list"
	takeBackup  Operation[wire.None, Backups] = "backup-take"
	// verifyListed takes the location of one that listBackups shows.
	verifyListed Operation[string, Verified] = "backup-verify"
)

const typeVerifyBackup = "verify-backup"

func (n *node) listedBackupOperations(router wire.Router) {
	listBackups.onServer(n, router, func(s *server, ctx context.Context, _ wire.None) (Backups, error) {
		return ListBackups(ctx, s.config), nil
	})
	takeBackup.onServer(n, router, func(s *server, ctx context.Context, _ wire.None) (Backups, error) { return s.createBackup(ctx, "") })
	verifyListed.onServer(n, router, (*server).verifyListed)
}

// verifyListed has the server that holds the backup open it.
func (s *server) verifyListed(ctx context.Context, location string) (Verified, error) {
	verified, err := s.verifyOwn(ctx, location)
	for _, session := range s.mesh.Current() {
		if finding.Is(err, finding.NotFound) {
			err = session.Call(ctx, typeVerifyBackup, location, &verified)
		}
	}
	return verified, err
}

func (s *server) verifyOwn(ctx context.Context, location string) (Verified, error) {
	entries := s.ownBackups(ctx)
	if strings.HasPrefix(location, backup.S3Scheme) {
		entries = ListBackups(ctx, s.config).Backups
	}
	if !slices.ContainsFunc(entries, func(entry backup.Entry) bool { return entry.Location == location }) {
		return Verified{}, finding.New(finding.NotFound, "no server in reach has the backup %.200q", location).WithFix("check it against the list of backups")
	}
	programs, err := s.programs.datastore()
	if err != nil {
		return Verified{}, err
	}
	return VerifyBackup(ctx, s.config, location, "", programs.Path(payload.Datastore))
}
