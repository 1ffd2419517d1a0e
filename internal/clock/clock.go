// Package clock tells the time of day, and judges the difference between two clocks.
package clock

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"muster/internal/finding"
)

// Tolerance is how far two machines' clocks may differ.
const Tolerance = 5 * time.Minute

var shift atomic.Pointer[func() time.Duration]

// Shift makes Now wrong by what offset returns at each call, for a rehearsal or a test.
func Shift(offset func() time.Duration) (undo func()) {
	shift.Store(&offset)
	return func() { shift.Store(nil) }
}

// Now returns the wall time, in UTC.
func Now() time.Time {
	now := time.Now().UTC()
	if offset := shift.Load(); offset != nil {
		return now.Add((*offset)())
	}
	return now
}

// Skew returns a clock-skew finding if a node's time is too far from a server's.
func Skew(node string, nodeTime time.Time, server string, serverTime time.Time) error {
	difference := nodeTime.Sub(serverTime)
	if difference.Abs() <= Tolerance {
		return nil
	}
	direction := "ahead of"
	if difference < 0 {
		direction = "behind"
	}
	return finding.New(finding.ClockSkew, "the clock of %s is %s %s that of %s", node, Span(difference.Abs()), direction, server).
		With("node", "%s", Stamp(nodeTime)).
		With("server", "%s", Stamp(serverTime))
}

// Stamp writes a moment for a person.
func Stamp(t time.Time) string { return t.UTC().Format("2006-01-02 15:04:05 UTC") }

// Span writes a duration for a person, in its largest sensible unit.
func Span(d time.Duration) string {
	const day = 24 * time.Hour
	for _, unit := range []struct {
		size time.Duration
		name string
	}{{365 * day, "years"}, {day, "days"}, {time.Hour, "hours"}, {time.Minute, "minutes"}} {
		if d >= 2*unit.size {
			return fmt.Sprintf("%.0f %s", float64(d)/float64(unit.size), unit.name)
		}
	}
	return fmt.Sprintf("%.0f s", d.Seconds())
}

// ParseSpan is time.ParseDuration, with whole days too.
func ParseSpan(text string) (time.Duration, error) {
	duration := strings.ToLower(strings.TrimSpace(text))
	if number, inDays := strings.CutSuffix(duration, "d"); inDays {
		if days, err := strconv.ParseUint(number, 10, 16); err == nil {
			duration = fmt.Sprint(days*24, "h")
		}
	}
	return time.ParseDuration(duration)
}

// ParseMoment reads a time as Stamp or RFC 3339 writes it, or a span before now. One with no zone is in UTC.
func ParseMoment(text string, now time.Time) (time.Time, error) {
	text = strings.ToUpper(strings.Join(strings.Fields(text), " "))
	if age, err := ParseSpan(strings.ToLower(strings.TrimSuffix(text, " AGO"))); err == nil && age > 0 {
		return now.Add(-age), nil
	}
	text = strings.Replace(strings.TrimSuffix(text, " UTC"), "T", " ", 1)
	for _, layout := range []string{"2006-01-02 15:04:05Z07:00", time.DateTime, "2006-01-02 15:04"} {
		if at, err := time.Parse(layout, text); err == nil {
			return at, nil
		}
	}
	if _, err := time.Parse(time.DateOnly, text); err == nil {
		return time.Time{}, fmt.Errorf(`may mean the start of that day or its end, so add a time, as in "%s 23:59"`, text)
	}
	return time.Time{}, errors.New(`must be a time such as "2027-03-14 09:30:00", which is in UTC, or an age such as 6h or 2d`)
}
