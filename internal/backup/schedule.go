package backup

import (
	"cmp"
	"context"
	"math"
	"time"

	"github.com/robfig/cron/v3"

	"muster/internal/clock"
	"muster/internal/finding"
	"muster/internal/latest"
	"muster/internal/loop"
	"muster/internal/roster"
	"muster/internal/state"
)

// retry paces a backup that has failed.
const retry = 30 * time.Second

// scheduler takes the cluster's scheduled backups while this server leads etcd.
type scheduler struct {
	server   *Server
	schedule cron.Schedule
	// stored is the backup of a slot whose upload is still owed. Taking it again would push older ones out.
	stored     Entry
	storedSlot time.Time
}

// next reads the schedule in the machine's own time zone, as cron does.
func (s *scheduler) next(after time.Time) time.Time { return s.schedule.Next(after.Local()) }

func (s *scheduler) run(ctx context.Context) error {
	var triedSlot, triedAt time.Time
	for {
		wake := s.server.Roster.Latest.Changed()
		plan := s.server.Plan()
		// The settings have checked the expression.
		if s.schedule, _ = cron.ParseStandard(plan.Schedule); plan.Off || s.schedule == nil {
			if !latest.Sleep(ctx, time.Hour, wake) {
				return nil
			}
			continue
		}
		record := s.server.Roster.Latest.Get().Cluster.Backups
		if record.Claimed(s.next, clock.Now()) != record {
			if err := s.server.editRecord(ctx, func(b *roster.Backups) { *b = b.Claimed(s.next, clock.Now()) }); err != nil {
				return loop.Symptom(err)
			}
			continue
		}
		if record.Owed && (!record.Slot.Equal(triedSlot) || time.Since(triedAt) >= retry) {
			if err := s.settle(ctx, record.Slot); err != nil {
				return loop.Symptom(err)
			}
			triedSlot, triedAt = record.Slot, time.Now()
			continue
		}
		// The wall clock can jump, so no sleep is long.
		pause := retry
		if due := s.next(record.Slot); !due.IsZero() {
			pause = min(pause, due.Sub(clock.Now()))
		}
		if !latest.Sleep(ctx, pause, wake) {
			return nil
		}
	}
}

// settle takes the backup of a slot, and puts the outcome on record.
func (s *scheduler) settle(ctx context.Context, slot time.Time) error {
	bounded, cancel := context.WithTimeout(ctx, Longest)
	defer cancel()
	err := s.store(bounded, slot)
	if ctx.Err() != nil {
		// The slot stays owed, for the next leader.
		return ctx.Err()
	}
	return s.server.editRecord(ctx, func(b *roster.Backups) {
		if s.storedSlot.Equal(slot) {
			b.Taken = s.stored.Created
		}
		if err == nil {
			b.Failure, b.FailingSince = nil, time.Time{}
		} else {
			b.Failure, b.FailingSince = scheduleFailure(finding.From(err)).SeenBy(s.server.Self.Name), cmp.Or(b.FailingSince, clock.Now())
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
		entry, err := s.server.take(ctx, Scheduled, "")
		if err != nil {
			return err
		}
		s.stored, s.storedSlot = entry, slot
		s.server.Env.Log.Info("took the backup " + entry.Location)
	}
	cluster, plan := s.server.Roster.Latest.Get().Cluster, s.server.Plan()
	if len(s.server.Config.BackupMistakes) > 0 {
		// The setting that is left out may have asked for more to be kept.
		plan.Retention, plan.S3Retention = math.MaxInt, math.MaxInt
	}
	pruned := Prune(ctx, DirIn(s.server.Config), cluster.ID, s.stored, plan.Retention, cluster.Restored...)
	bucket, err := s.server.Bucket(ctx)
	if bucket != nil {
		if err = bucket.Upload(ctx, s.stored.Name, s.stored.Location); err == nil {
			err = Prune(ctx, bucket, cluster.ID, s.stored, cmp.Or(plan.S3Retention, plan.Retention), cluster.Restored...)
		}
	}
	return cmp.Or(err, pruned)
}
