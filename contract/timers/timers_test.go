package timers

import (
	"testing"
	"time"
)

func TestSlackIsRelaxedOnlyAfterSomeQuietSeconds(t *testing.T) {
	var h habit
	var used time.Duration
	for i, second := range []struct{ uses, want time.Duration }{
		{time.Second, UsualSlack}, {0, UsualSlack}, {time.Millisecond, UsualSlack}, {busyShare - 1, relaxedSlack}, {0, relaxedSlack},
		{busyShare, UsualSlack}, {0, UsualSlack}, {0, UsualSlack}, {0, relaxedSlack},
	} {
		used += second.uses
		if got := h.next(used); got != second.want {
			t.Errorf("second %d: the slack is %v, want %v", i, got, second.want)
		}
	}
}
