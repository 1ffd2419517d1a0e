package roster

import (
	"slices"
	"time"

	"muster/internal/clock"
	"muster/internal/finding"
)

// Backups is what the servers share about backups. Agents see it too, so it holds no secret.
type Backups struct {
	// Recipient is the public half of the recovery key to which backups are encrypted.
	Recipient string `json:"recipient,omitempty"`
	// Fetched is set once a person has that key.
	Fetched bool `json:"fetched,omitempty"`

	// Slot is when the latest scheduled backup was claimed, or the schedule began. The next slot follows it.
	Slot time.Time `json:"slot,omitzero"`
	// Owed is set from that claim until the backup is stored, so that a slot outlives the leader that claimed it.
	Owed bool `json:"owed,omitempty"`
	// Taken is when the newest backup was taken, on schedule or not.
	Taken time.Time `json:"taken,omitzero"`
	// Failure is why the owed backup has not been stored.
	Failure *finding.Finding `json:"failure,omitempty"`
	// FailingSince is when the first of the failures in a row was.
	FailingSince time.Time `json:"failingSince,omitzero"`
}

// backupPatience lets S3 have an outage.
const backupPatience = time.Hour

// Escalate turns the warning about the schedule into an error, once it has stood for long.
func (b Backups) Escalate(findings []*finding.Finding, now time.Time) []*finding.Finding {
	findings = slices.Clone(findings)
	for i, f := range findings {
		if b.Failure != nil && f.Same(b.Failure) && !b.FailingSince.IsZero() && now.Sub(b.FailingSince) >= backupPatience {
			findings[i] = f.AsError().With("since", "%s", clock.Stamp(b.FailingSince))
		}
	}
	return findings
}

// Claimed returns the record once a slot that has come is claimed. However many
// were missed, that is one backup. next gives the schedule's first slot after a moment.
func (b Backups) Claimed(next func(time.Time) time.Time, now time.Time) Backups {
	switch due := next(b.Slot); {
	// A slot from the future was claimed under a clock that has since been set back.
	case b.Slot.IsZero() || b.Slot.Sub(now) > clock.Tolerance:
		b.Slot = now
	case !due.IsZero() && !due.After(now):
		b.Slot, b.Owed = now, true
	}
	return b
}

// NoteRestored adds to the backups that retention leaves alone.
func (c *Cluster) NoteRestored(names ...string) { c.Restored = remember(c.Restored, names...) }
