package admin

import (
	"context"
	"slices"
	"time"

	"muster/internal/api"
	"muster/internal/backup"
	"muster/internal/clock"
	"muster/internal/finding"
	"muster/internal/pki"
	"muster/internal/plan"
	"muster/internal/roster"
	"muster/internal/upgrade"
	"muster/internal/wire"
)

// Upgrades begins and steers them. The server that leads carries them out.
type Upgrades struct {
	Node      *plan.Node
	Roster    *roster.Store
	Conductor *upgrade.Conductor
	Store     upgrade.Store
	Backups   *backup.Server
}

func (u *Upgrades) handle(router wire.Router) {
	api.WeighUpgrade.Handle(router, u.weigh)
	api.StartUpgrade.Handle(router, u.start)
	api.GetUpgrade.Handle(router, func(ctx context.Context, _ wire.None) (api.Upgrade, error) { return u.describe(ctx), nil })
	api.SteerUpgrade.Handle(router, func(ctx context.Context, to roster.UpgradePhase) (api.Upgrade, error) {
		err := u.Roster.Change(ctx, func(members *roster.State) error { return members.SteerUpgrade(to) })
		return u.describe(ctx), err
	})
}

func (u *Upgrades) describe(ctx context.Context) api.Upgrade {
	online := u.Conductor.Online(ctx)
	return upgrade.Describe(u.Roster.Latest.Get(), online)
}

// open returns the upgrade that is running or paused, if it has just these files.
func (u *Upgrades) open(request api.UpgradeRequest) *roster.Upgrade {
	up := u.Roster.Latest.Get().Cluster.Upgrade
	if !up.IsOpen() || len(up.Files) != len(request.Files) || slices.ContainsFunc(up.Files, func(file roster.UpgradeFile) bool { return request.Paths[file.Digest] == "" }) {
		return nil
	}
	return up
}

func checkOptions(options roster.UpgradeOptions) error {
	const largestBatch, shortest, longest = 100, 10 * time.Second, 6 * time.Hour
	if options.Batch < 1 || options.Batch > largestBatch || options.Timeout < shortest || options.Timeout > longest {
		return finding.New(finding.ConfigInvalid, "--batch takes 1 to %d, and --timeout 10s to 6h", largestBatch).WithFix("correct it, or leave it out")
	}
	return nil
}

func (u *Upgrades) weigh(ctx context.Context, request api.UpgradeRequest) (api.Upgrade, error) {
	members, err := u.Roster.Current(ctx)
	if err == nil {
		err = checkOptions(request.UpgradeOptions)
	}
	if err != nil {
		return api.Upgrade{}, err
	}
	if u.open(request) != nil {
		return u.describe(ctx), nil
	}
	if err := members.CheckNoTurn(); err != nil {
		return api.Upgrade{}, err
	}
	return u.Conductor.Weigh(ctx, "planned", request), nil
}

// start takes up an upgrade of the same files where it stands, with the options as they are now given.
func (u *Upgrades) start(ctx context.Context, request api.UpgradeRequest) (api.Upgrade, error) {
	planned, err := u.weigh(ctx, request)
	next := roster.Upgrade{ID: pki.NewID(), Release: request.Release, Files: request.Files, UpgradeOptions: request.UpgradeOptions, By: u.Node.Self.Name}
	resumed := planned.State != api.UpgradePlanned
	if resumed {
		next.ID = planned.ID
	} else if err == nil {
		err = finding.Join(finding.Errors(planned.Findings))
	}
	for _, file := range request.Files {
		if err == nil {
			err = u.Store.Add(next.ID, file, request.Paths[file.Digest])
		}
	}
	if err != nil {
		return api.Upgrade{}, err
	}
	if !resumed {
		taken, err := u.Backups.Create(ctx, "")
		if err != nil {
			return api.Upgrade{}, finding.From(err).With("upgrade", "it needs a backup first, so nothing was changed")
		}
		next.Backup, next.Started = taken.Backups[0].Location, clock.Now()
	}
	err = u.Roster.Change(ctx, func(members *roster.State) error {
		if !resumed {
			return members.BeginUpgrade(next)
		}
		// A node that is drained now has to be uncordoned, whatever the others get.
		if len(members.UnderWay()) == 0 {
			members.EditUpgrade(next.ID, func(up *roster.Upgrade) { up.UpgradeOptions = request.UpgradeOptions })
		}
		if members.Cluster.Upgrade.IsOpen() {
			return members.SteerUpgrade(roster.UpgradeRunning)
		}
		return nil
	})
	return u.describe(ctx), err
}

// upgradeFindings are warnings, since the cluster works all the same.
func upgradeFindings(up *roster.Upgrade) []*finding.Finding {
	if up != nil && up.Phase == roster.UpgradeFailed {
		failure := up.Failure
		return []*finding.Finding{failure.AsWarning().WithFix("%s; to leave it at that, run %s on a server", failure.Fix, finding.Command("muster", "upgrade", "abort"))}
	}
	return nil
}
