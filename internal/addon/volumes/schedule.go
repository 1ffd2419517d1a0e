package volumes

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"muster/internal/clock"
	"muster/internal/finding"
	"muster/internal/loop"
	"muster/internal/roster"
)

const (
	// firstBackupAfter lets an application make its files.
	firstBackupAfter = 10 * time.Minute
	// A failed backup may have frozen pods for nothing, so the attempts grow further apart.
	firstRetry, longestRetry = 30 * time.Second, 2 * time.Hour
	// orphanGrace is how long the backups of a volume that is gone outlast their newest.
	orphanGrace = 30 * 24 * time.Hour
)

// attempt is a volume's last scheduled backup.
type attempt struct {
	cause *finding.Finding
	at    time.Time
	// One that was stored nowhere is made again after the pause. Any other counts for its slot, since more would push the older backups out.
	pause time.Duration
	slot  time.Time
}

// standing is what the schedule needs to know of one volume.
type standing struct {
	created, taken time.Time
	// places have its last backup, and node the volume.
	node   string
	places []string
}

func (v standing) isYoung(now time.Time) bool {
	age := now.Sub(v.created)
	return v.taken.IsZero() && age < firstBackupAfter && age > -clock.Tolerance
}

func (v standing) isExposed() bool {
	return !slices.ContainsFunc(v.places, func(place string) bool { return place != v.node })
}

// isDue takes the schedule's latest slot, and whether a place other than the volume's node could be tried.
func (v standing) isDue(slot, now time.Time, elsewhere bool) bool {
	return !v.isYoung(now) && (v.taken.Before(slot) || v.taken.Sub(now) > clock.Tolerance || len(v.places) == 0 || v.isExposed() && elsewhere)
}

func (s *Steward) standingOf(b bound) standing {
	last := b.volume.lastBackup()
	return standing{b.claim.CreationTimestamp.Time, last.Taken, b.node, last.places(s.Members())}
}

// KeepSchedule takes the backups that are due, one after the other, and returns what then stands in the way of any.
func (s *Steward) KeepSchedule(ctx context.Context) error {
	for tried := map[string]bool{}; ; {
		ended := s.Ended.Changed()
		cluster, err := survey(ctx, s.Client)
		if err != nil {
			return loop.Symptom(err)
		}
		stranded := cluster.stranded(s.Members())
		if s.Plan().Off {
			return stranded
		}
		wanted, mistakes := cluster.wantingBackups()
		i := -1
		if len(wanted) > 0 {
			isDue := s.dueTest(ctx)
			i = slices.IndexFunc(wanted, func(b bound) bool { return !tried[b.volume.Name] && isDue(b) })
		}
		if i < 0 {
			s.expireOrphans(ctx, cluster)
			return errors.Join(stranded, s.exposure(wanted), mistakes)
		}
		request := Request{Kind: Backup, Claim: wanted[i].claim.key()}
		p, _ := s.planBackup(cluster, request)
		j, err := s.launch(request, p, true, ended)
		if tried[wanted[i].volume.Name] = !errors.Is(err, errPlanAgain); err != nil {
			continue
		}
		done, err := j.Await(ctx, isDone)
		if err != nil {
			return err
		}
		s.noteAttempt(wanted[i], done)
	}
}

func (s surveyed) wantingBackups() (wanted []bound, firstMistake error) {
	for _, b := range s.allBound() {
		optedOut, mistake := b.claim.isOptedOut()
		if !optedOut {
			wanted = append(wanted, b)
		}
		if firstMistake == nil {
			firstMistake = mistake
		}
	}
	return wanted, firstMistake
}

func (s *Steward) dueTest(ctx context.Context) func(bound) bool {
	members, isOnline := s.Members(), s.Places.isOnline(ctx)
	slot := members.Cluster.Backups.Slot
	return func(b bound) bool {
		last := s.attempts[b.volume.UID]
		elsewhere := s.Plan().UseS3 || slices.ContainsFunc(members.In(roster.Active), func(m *roster.Member) bool { return m.Name != b.node && isOnline(m.Name) })
		rests := clock.Now().Sub(last.at).Abs() < last.pause || !slot.IsZero() && last.slot.Equal(slot)
		return isOnline(b.node) && !rests && s.standingOf(b).isDue(slot, clock.Now(), elsewhere)
	}
}

func (s *Steward) noteAttempt(b bound, done Job) {
	if s.attempts == nil {
		s.attempts = map[types.UID]attempt{}
	}
	now := attempt{cause: done.Failure, at: clock.Now()}
	switch {
	case done.Failure != nil && done.Failure.Same(errCancelled):
		return
	case done.Taken.IsZero():
		now.pause = min(max(2*s.attempts[b.volume.UID].pause, firstRetry), longestRetry)
	case done.passedOver:
		now.slot = s.Members().Cluster.Backups.Slot
	}
	s.attempts[b.volume.UID] = now
}

// exposure is a warning, since the schedule's own pace decides when to try again.
func (s *Steward) exposure(wanted []bound) error {
	var exposed []string
	var failed *finding.Finding
	for _, b := range wanted {
		v, last := s.standingOf(b), s.attempts[b.volume.UID]
		// A person may have taken one since.
		if last.cause != nil && !v.taken.After(last.at) && failed == nil {
			failed = finding.New(finding.BackupFailed, "the scheduled backup of the claim %s has failed", b.claim.key()).With("cause", "%s", last.cause.Error()).
				WithFix("%s; it is tried again by itself", last.cause.Fix).AsWarning()
		}
		if v.isExposed() && !v.isYoung(clock.Now()) {
			exposed = append(exposed, b.claim.key())
		}
	}
	if len(exposed) == 0 {
		return failed.OrNil()
	}
	f := finding.New(finding.VolumeUnprotected, "the claim %s has no backup off its machine", exposed[0])
	if len(exposed) > 1 {
		f = finding.New(finding.VolumeUnprotected, "%d claims have no backup off their machines", len(exposed)).With("among them", "%s", strings.Join(exposed[:min(len(exposed), mostShown)], ", "))
	}
	return errors.Join(f, failed.OrNil())
}

// expireOrphans deletes, once a day, the old backups of volumes that the cluster no longer has.
func (s *Steward) expireOrphans(ctx context.Context, cluster surveyed) {
	if s.pruned.IsZero() {
		// A cluster that was just restored may be about to need them, and a clock that was just set may be wrong.
		s.pruned = time.Now()
	}
	if time.Since(s.pruned) < 24*time.Hour {
		return
	}
	s.pruned = time.Now()
	keys, err := s.Places.Keys(ctx)
	if err != nil {
		return
	}
	seen := map[string]bool{}
	for _, newest := range s.Places.Find(ctx, "").Copies {
		_, exists := cluster.volumes[newest.Volume]
		// A volume is missing for as long as it is held.
		exists = exists || slices.ContainsFunc(cluster.claims, func(c claim) bool { return c.Spec.VolumeName == newest.Volume })
		if !seen[newest.Volume] && !exists && clock.Now().Sub(newest.Taken) > orphanGrace {
			j, err := s.launch(Request{Kind: "pruning", Claim: newest.Claim}, plan{claims: []string{newest.Claim}, run: func(ctx context.Context, _ *job) error {
				return s.prune(ctx, s.Places.Find(ctx, newest.Volume), keys, func(all []opened) []opened { return all })
			}}, true, nil)
			if err == nil {
				_, _ = j.Await(ctx, isDone)
			}
		}
		seen[newest.Volume] = true
	}
}
