package join

import (
	"testing"
	"time"
)

func TestOnlyALargeClusterWaitsLongAfterATimeout(t *testing.T) {
	const refused, timedOut = time.Millisecond, 3 * time.Second
	for name, c := range map[string]struct {
		failures, members int
		took, least, most time.Duration
	}{
		"a first refusal":                     {1, 1000, refused, firstRetry, firstRetry},
		"a server that has been off for days": {1 << 20, 1000, refused, time.Second, time.Second},
		"a timeout among five":                {9, 5, timedOut, time.Second, time.Second},
		"a timeout among a thousand":          {9, 1000, timedOut, time.Second, 21 * time.Second},
		"a timeout before the first list":     {9, 0, timedOut, time.Second, 21 * time.Second},
		"a timeout in the largest cluster":    {9, 5000, timedOut, time.Second, 41 * time.Second},
	} {
		least, most := time.Hour, time.Duration(0)
		for range 1000 {
			pause := RetryPause(c.failures, c.took, c.members)
			least, most = min(least, pause), max(most, pause)
		}
		if least < c.least || most > c.most || most-least < (c.most-c.least)/2 {
			t.Errorf("%s: the pauses are from %v to %v, want them spread from %v to %v", name, least, most, c.least, c.most)
		}
	}
}
