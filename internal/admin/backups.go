package admin

import (
	"context"
	"slices"
	"strings"

	"muster/internal/api"
	"muster/internal/backup"
	"muster/internal/finding"
	"muster/internal/join"
	"muster/internal/plan"
	"muster/internal/protocol"
	"muster/internal/wire"
)

// Backups takes, lists and verifies them, on whichever server they are.
type Backups struct {
	Node    *plan.Node
	Peering *join.Peering
	Backups *backup.Server
	// Program waits for the packed datastore program, and returns its path.
	Program func() (string, error)
}

func (b *Backups) handle(router wire.Router) {
	api.CreateBackup.Handle(router, func(ctx context.Context, path string) (backup.Listing, error) { return b.Backups.Create(ctx, path) })
	api.TakeBackup.Handle(router, func(ctx context.Context, _ wire.None) (backup.Listing, error) { return b.Backups.Create(ctx, "") })
	api.FetchRecoveryKey.Handle(router, func(ctx context.Context, rotate bool) (backup.RecoveryKey, error) {
		return b.Backups.FetchKey(ctx, rotate)
	})
	api.ListBackups.Handle(router, func(ctx context.Context, _ wire.None) (backup.Listing, error) {
		return b.places().List(ctx, b.others(ctx)), nil
	})
	api.VerifyBackup.Handle(router, b.verify)
}

func (b *Backups) places() backup.Places { return backup.PlacesIn(b.Node.Config) }

func (b *Backups) others(ctx context.Context) []backup.Entry {
	return slices.Concat(protocol.Backups.AskAll(ctx, b.Peering.Callers(), wire.None{})...)
}

// newest is for another server, whose reply has a limit.
func (b *Backups) newest(ctx context.Context, _ wire.None) ([]backup.Entry, error) {
	const most = 1000
	own := b.Backups.Own(ctx)
	return own[:min(len(own), most)], nil
}

// verify has the server that holds the backup open it.
func (b *Backups) verify(ctx context.Context, location string) (backup.Verified, error) {
	verified, err := b.verifyOwn(ctx, location)
	for _, session := range b.Peering.Current() {
		if finding.Is(err, finding.NotFound) {
			err = session.Call(ctx, string(protocol.VerifyBackup), location, &verified)
		}
	}
	return verified, err
}

func (b *Backups) verifyOwn(ctx context.Context, location string) (backup.Verified, error) {
	entries := b.Backups.Own(ctx)
	if strings.HasPrefix(location, backup.S3Scheme) {
		entries = b.places().List(ctx, nil).Backups
	}
	if !slices.ContainsFunc(entries, func(entry backup.Entry) bool { return entry.Location == location }) {
		return backup.Verified{}, finding.New(finding.NotFound, "no server in reach has the backup %.200q", location).WithFix("check it against the list of backups")
	}
	program, err := b.Program()
	if err != nil {
		return backup.Verified{}, err
	}
	return b.places().Verify(ctx, location, "", program)
}
