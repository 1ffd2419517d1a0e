package clock_test

import (
	"testing"
	"testing/synctest"
	"time"

	"muster/internal/clock"
	"muster/internal/finding"
	"muster/internal/testkit"
)

func TestSkew(t *testing.T) {
	server := time.Date(2026, 3, 2, 14, 0, 0, 0, time.FixedZone("east", 2*60*60))
	for _, offset := range []time.Duration{0, clock.Tolerance, -clock.Tolerance} {
		testkit.OK(t, clock.Skew("pi-4", server.Add(offset).UTC(), "s1", server))
	}
	for says, node := range map[string]time.Time{
		"5 minutes ahead of": server.Add(clock.Tolerance + time.Second), "3 hours behind": server.Add(-3 * time.Hour),
		"56 years behind": time.Unix(0, 0), "years behind": {},
	} {
		err := clock.Skew("pi-4", node, "s1", server)
		testkit.Code(t, err, finding.ClockSkew)
		testkit.Contains(t, finding.From(err).Text(), says, "2026-03-02 12:00:00 UTC")
	}
}

func TestSpan(t *testing.T) {
	for span, want := range map[time.Duration]string{
		0: "0 s", 119 * time.Second: "119 s", 2 * time.Minute: "2 minutes", 47 * time.Hour: "47 hours", 400 * 24 * time.Hour: "400 days",
	} {
		testkit.Equal(t, clock.Span(span), want)
	}
}

func TestNowFollowsAShift(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		undo := clock.Shift(func() time.Duration { return -3 * time.Hour })
		testkit.Equal(t, clock.Now(), time.Now().Add(-3*time.Hour).UTC())
		undo()
		testkit.Equal(t, clock.Now(), time.Now().UTC())
	})
}

func TestParseMoment(t *testing.T) {
	now := time.Date(2027, 3, 14, 12, 0, 0, 0, time.UTC)
	for text, want := range map[string]string{
		"6h": "2027-03-14 06:00:00", " 2D ago\r\n": "2027-03-12 12:00:00", "2027-03-01 09:30:15 UTC": "2027-03-01 09:30:15",
		"2027-03-01t09:30:15+02:00": "2027-03-01 07:30:15", "2027-03-01  09:30": "2027-03-01 09:30:00",
	} {
		testkit.Equal(t, testkit.Must(clock.ParseMoment(text, now)).UTC().Format(time.DateTime), want)
	}
	for _, text := range []string{"", "yesterday", "-6h", "01/03/2027", "2027-03-01", "2027-02-30 09:30", "2027-03-01 09:30 CET"} {
		if at, err := clock.ParseMoment(text, now); err == nil {
			t.Errorf("%q is read as %s", text, at)
		}
	}
}

func FuzzParseMoment(f *testing.F) {
	f.Add("2027-03-01 09:30")
	f.Add("6h ago")
	f.Fuzz(func(t *testing.T, text string) {
		now := time.Date(2027, 3, 14, 12, 0, 0, 0, time.UTC)
		at, err := clock.ParseMoment(text, now)
		if year := at.UTC().Year(); err == nil && year >= 0 && year <= 9999 {
			testkit.Equal(t, testkit.Must(clock.ParseMoment(clock.Stamp(at), now)).Unix(), at.Unix())
		}
	})
}
