package backup_test

import (
	"context"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"muster/internal/backup"
	"muster/internal/latest"
	"muster/internal/loop/looptest"
	"muster/internal/pki"
	"muster/internal/plan/plantest"
	"muster/internal/roster"
	"muster/internal/testkit"
)

// scheduling is a server that is to take a backup every hour, and keep two.
type scheduling struct {
	plantest.Member
	*backup.Server
	lead *latest.Value[roster.Lead]
	// snapshotTakes is how long etcd needs for one.
	snapshotTakes *latest.Value[time.Duration]
}

func startScheduling(t *testing.T) scheduling {
	s := scheduling{Member: plantest.First(t, "a b"), lead: &latest.Value[roster.Lead]{}, snapshotTakes: &latest.Value[time.Duration]{}}
	env, ctx := looptest.Env(t)
	s.Server = &backup.Server{
		Env: env, Config: s.Node.Config, Paths: s.Node.Paths, Roster: s.Member.Roster, Lead: s.lead, Self: s.Node.Self, Cluster: s.Record.Get().Cluster,
		Others: &latest.Value[bool]{}, Keyring: func(context.Context, pki.Wanted) (pki.Keyring, error) { return s.Member.Keyring, nil },
		Snapshot: func(ctx context.Context) (io.Reader, int64, error) {
			latest.Sleep(ctx, s.snapshotTakes.Get())
			return strings.NewReader("data"), 4, ctx.Err()
		},
	}
	s.set(ctx, t, backup.Settings{"etcd-snapshot-schedule-cron": "@every 1h", "etcd-snapshot-retention": "2"})
	testkit.Go(t, s.Run)
	return s
}

func (s scheduling) set(ctx context.Context, t *testing.T, given backup.Settings) {
	testkit.OK(t, s.EditSettings(ctx, false, func(now backup.Settings) (backup.Settings, error) { return now.With(given), nil }))
}

func (s scheduling) countAfter(span time.Duration) int {
	looptest.Pass(span)
	return len(s.Own(context.Background()))
}

func TestLeaderKeepsToTheClustersScheduleAsItChanges(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := startScheduling(t)
		testkit.Equal(t, s.countAfter(90*time.Minute), 0)
		s.lead.Set(roster.Lead{Own: true})
		testkit.Equal(t, s.countAfter(3*time.Hour+time.Minute), 2)
		s.set(t.Context(), t, backup.Settings{"etcd-snapshot-retention": "9", "etcd-snapshot-schedule-cron": "@every 10m"})
		testkit.Equal(t, s.countAfter(30*time.Minute), 5)
		s.set(t.Context(), t, backup.Settings{"etcd-disable-snapshots": "true"})
		testkit.Equal(t, s.countAfter(time.Hour), 5)
	})
}

func TestBackupEndsWithTheLeadAndStaysOwed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := startScheduling(t)
		s.snapshotTakes.Set(10 * time.Minute)
		s.lead.Set(roster.Lead{Own: true})
		looptest.Pass(61 * time.Minute)
		s.lead.Set(roster.Lead{Leader: "b"})
		testkit.Equal(t, s.countAfter(30*time.Minute), 0)
		record := s.Member.Roster.Latest.Get().Cluster.Backups
		testkit.Equal(t, record.Owed && record.Failure == nil, true)

		s.lead.Set(roster.Lead{Own: true})
		testkit.Equal(t, s.countAfter(11*time.Minute), 1)
	})
}
