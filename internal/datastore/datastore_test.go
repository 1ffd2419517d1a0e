package datastore

import (
	"slices"
	"strings"
	"testing"
	"time"

	"muster/internal/finding"
	"muster/internal/roster/rostertest"
	"muster/internal/testkit"
)

func TestNextStep(t *testing.T) {
	// In seats, a trailing ? marks a learner. The leader is always a.
	for _, c := range []struct {
		name, members, seats string
		absence              time.Duration
		action               Action
		object               string
	}{
		{"all is well", "a b c", "a b c", 0, Nothing, ""},
		{"a dead voter keeps its seat", "a b c:down", "a b c", time.Hour, Nothing, ""},
		{"a learner catches up", "a b:learner", "a b?", 0, Nothing, ""},
		{"a learner has only just gone", "a b:learner,down", "a b?", time.Second, Nothing, ""},
		{"a learner is gone", "a b:learner,down", "a b?", time.Minute, Unseat, "b"},
		{"a server waits for a seat", "a b:learner,down", "a", time.Minute, Nothing, ""},
		{"a server never came for its seat", "a b:learner,down", "a", time.Hour, Bury, "b"},
		{"a promotion was not recorded", "a b:learner", "a b", 0, RecordVote, "b"},
		{"a voter is refilling", "a b c", "a b c?", 0, RecordVote, "c"},
		{"a removed server has a seat", "a b c:removed,down", "a b c", time.Second, Unseat, "c"},
		{"a stranger has a seat", "a b", "a b x", time.Second, Unseat, "x"},
		{"a follower leaves", "a b:leaving", "a b", 0, Unseat, "b"},
		{"the leader leaves", "a:leaving b:down c d", "a b c d", time.Second, HandOver, "c"},
		{"no heir who is leaving too", "a:leaving b:leaving c", "a b c", 0, HandOver, "c"},
		{"a server has left etcd", "a b:leaving", "a", 0, Bury, "b"},
		{"leaving has become unsafe", "a b:leaving c:down", "a b c", time.Second, Stay, "b"},
		{"a dead etcd beside a live supervisor is no vote", "a b:leaving c:broken", "a b c", 0, Stay, "b"},
		{"a dead etcd is no heir", "a:leaving b:broken c d", "a b c d", 0, HandOver, "c"},
		{"a server leaves whose etcd is dead", "a b c:leaving,broken", "a b c", 0, Unseat, "c"},
		{"the dead go before the leaving", "a b:leaving c:removed,down", "a b c", time.Second, Unseat, "c"},
	} {
		members, presence := rostertest.Servers(c.members)
		var seats Seats
		for word := range strings.FieldsSeq(c.seats) {
			id, learner := strings.CutSuffix(word, "?")
			seats = append(seats, Seat{MemberID: id, Learner: learner})
		}
		step := NextStep(seats, members, "a", func(id string) time.Duration {
			if presence[id] {
				return 0
			}
			return c.absence
		}, presence.Works)
		if step.Action != c.action || step.MemberID != c.object {
			t.Errorf("%s: got %+v, want action %d on %q", c.name, step, c.action, c.object)
		}
	}
}

func TestPeerURLsHoldNoAddress(t *testing.T) {
	etcd := Etcd{MemberID: "aa"}
	testkit.Equal(t, etcd.InitialCluster(nil), []string{"--initial-cluster=aa=unix://aa:0"})
	if args := etcd.InitialCluster([]string{"bb", "aa"}); !slices.Contains(args, "--initial-cluster=bb=unix://bb:0,aa=unix://aa:0") || !slices.Contains(args, "--initial-cluster-state=existing") {
		t.Errorf("a joining member gets %q", args)
	}
}

func TestFragmented(t *testing.T) {
	for mebibytes, want := range map[[2]int64]bool{{10, 1}: false, {40, 2}: true, {900, 500}: false, {900, 400}: true} {
		testkit.Equal(t, Status{Size: mebibytes[0] << 20, InUse: mebibytes[1] << 20}.Fragmented(), want)
	}
}

const metrics = `# TYPE etcd_disk_wal_fsync_duration_seconds histogram
etcd_disk_wal_fsync_duration_seconds_bucket{le="0.001"} 3
etcd_disk_wal_fsync_duration_seconds_sum 1.25e+01
etcd_disk_wal_fsync_duration_seconds_count 140
etcd_disk_backend_commit_duration_seconds_count 9
`

func TestSlowSyncs(t *testing.T) {
	now := testkit.Must(readSyncs(strings.NewReader(metrics)))
	testkit.Equal(t, now, Syncs{Count: 140, Seconds: 12.5})
	testkit.OK(t, now.Slow(Syncs{}, "/data"))
	testkit.Code(t, now.Slow(Syncs{Count: 100, Seconds: 0.5}, "/data"), finding.DiskSlow)
	testkit.OK(t, now.Slow(Syncs{Count: 139, Seconds: 10}, "/data")) // one slow sync proves nothing
	testkit.OK(t, now.Slow(Syncs{Count: 900, Seconds: 1}, "/data"))  // etcd has restarted
}

func FuzzReadSyncs(f *testing.F) {
	f.Add(metrics)
	f.Fuzz(func(t *testing.T, text string) {
		if syncs, _ := readSyncs(strings.NewReader(text)); !strings.Contains(text, "wal_fsync") && syncs != (Syncs{}) {
			t.Errorf("read %+v from nothing", syncs)
		}
	})
}
