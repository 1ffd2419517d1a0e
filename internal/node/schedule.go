package node

import (
	"cmp"
	"context"
	"time"

	"github.com/robfig/cron/v3"

	"muster/internal/backup"
	"muster/internal/clock"
	"muster/internal/finding"
	"muster/internal/latest"
	"muster/internal/roster"
	"muster/internal/state"
)

// backupRetry paces a backup that has failed.
const backupRetry = 30 * time.Second

// keepBackups returns once the cluster has this server's settings for them.
func (s *server) keepBackups(ctx context.Context) error {
	backupDir(s.config).Sweep()
	s.repair(ctx, "recovery key", time.Minute, s.keepRecoveryKey, &s.roster.Latest, &s.leader, &s.mesh.Sessions)
	if err := untilQuorum(ctx, s.storeBackupSettings); err != nil {
		return err
	}
	s.repair(ctx, "backups", checkInterval, s.reportBackups, &s.roster.Latest)
	s.repair(ctx, "scheduler of backups", time.Hour, (&scheduler{server: s}).run, &s.leader)
	return nil
}

func (s *server) reportBackups(context.Context) error {
	cluster, dir := s.roster.Latest.Get().Cluster, backupDir(s.config)
	missing := s.paths.CheckFolder(string(dir))
	if entries, _ := dir.List(context.Background()); missing == nil && len(entries) > 0 {
		// The folder may be one that an earlier release filled.
		_, _ = occupyBackupDir(s.config)
	}
	s.board.Set("backup folder", asWarning(missing))
	s.board.Set("backup settings", asWarning(backup.Settings(cluster.BackupSettings).CheckSwitch()))
	if s.backupPlan().Off {
		s.board.Set("backup schedule", nil)
	} else {
		s.board.Set("backup schedule", asWarning(cluster.Backups.Failure.OrNil()))
	}
	return nil
}

func asWarning(err error) error {
	if err == nil {
		return nil
	}
	return finding.From(err).AsWarning()
}

// scheduler takes the cluster's scheduled backups while this server leads etcd.
type scheduler struct {
	*server
	schedule cron.Schedule
	// stored is the backup of a slot whose upload is still owed. Taking it again would push older ones out.
	stored     backup.Entry
	storedSlot time.Time
}

// next reads the schedule in the machine's own time zone, as cron does.
func (s *scheduler) next(after time.Time) time.Time { return s.schedule.Next(after.Local()) }

func (s *scheduler) run(ctx context.Context) error {
	var triedSlot, triedAt time.Time
	for {
		wake := []<-chan struct{}{s.roster.Latest.Changed(), s.leader.Changed()}
		if s.leader.Get() != s.self.ID {
			return nil
		}
		plan := s.backupPlan()
		// The settings have checked the expression.
		if s.schedule, _ = cron.ParseStandard(plan.Schedule); plan.Off || s.schedule == nil {
			if !latest.Sleep(ctx, time.Hour, wake...) {
				return nil
			}
			continue
		}
		record := s.roster.Latest.Get().Cluster.Backups
		if record.Claimed(s.next, clock.Now()) != record {
			if err := s.editBackups(ctx, func(b *roster.Backups) { *b = b.Claimed(s.next, clock.Now()) }); err != nil {
				return passing(err)
			}
			continue
		}
		if record.Owed && (!record.Slot.Equal(triedSlot) || time.Since(triedAt) >= backupRetry) {
			if err := s.settle(ctx, record.Slot); err != nil {
				return passing(err)
			}
			triedSlot, triedAt = record.Slot, time.Now()
			continue
		}
		// The wall clock can jump, so no sleep is long.
		pause := backupRetry
		if due := s.next(record.Slot); !due.IsZero() {
			pause = min(pause, due.Sub(clock.Now()))
		}
		if !latest.Sleep(ctx, pause, wake...) {
			return nil
		}
	}
}

// settle takes the backup of a slot, and puts the outcome on record.
func (s *scheduler) settle(ctx context.Context, slot time.Time) error {
	bounded, cancel := context.WithTimeout(ctx, longestBackup)
	defer cancel()
	err := s.store(bounded, slot)
	return s.editBackups(ctx, func(b *roster.Backups) {
		if s.storedSlot.Equal(slot) {
			b.Taken = s.stored.Created
		}
		if b.Failure = nil; err != nil {
			b.Failure = scheduleFailure(finding.From(err)).SeenBy(s.self.Name)
		}
		b.Owed = err != nil || !b.Slot.Equal(slot)
	})
}

func scheduleFailure(cause *finding.Finding) *finding.Finding {
	if cause.Code == finding.BackupFailed || cause.Code == finding.S3Unavailable {
		return cause
	}
	return finding.New(finding.BackupFailed, "the scheduled backup has failed").With("cause", "%s", cause.Error()).WithFix("%s", cause.Fix)
}

// store prunes a place only once the new backup is in it.
func (s *scheduler) store(ctx context.Context, slot time.Time) error {
	if !s.storedSlot.Equal(slot) || !state.Exists(s.stored.Location) {
		entry, err := s.takeBackup(ctx, backup.Scheduled, "")
		if err != nil {
			return err
		}
		s.stored, s.storedSlot = entry, slot
		s.log.Info("took the backup " + entry.Location)
	}
	cluster, keep := s.roster.Latest.Get().Cluster, s.backupPlan().Retention
	pruned := backup.Prune(ctx, backupDir(s.config), cluster.ID, s.stored, keep, cluster.Restored...)
	bucket, err := s.bucket(ctx)
	if bucket != nil {
		if err = bucket.Upload(ctx, s.stored.Name, s.stored.Location); err == nil {
			err = backup.Prune(ctx, bucket, cluster.ID, s.stored, keep, cluster.Restored...)
		}
	}
	return cmp.Or(err, pruned)
}
