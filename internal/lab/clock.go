package lab

import (
	"os"
	"strings"
	"time"

	"muster/internal/clock"
	"muster/internal/state"
)

// ClockVariable names a file that holds a duration such as "-3h". Hosts share one
// kernel and so one clock; this is how a wrong one is rehearsed.
const ClockVariable = "MUSTER_LAB_CLOCK_FILE"

// RehearseClock shifts this process's time of day by that file, if it runs in a lab host. Anywhere else the variable means nothing.
func RehearseClock() {
	if path := os.Getenv(ClockVariable); path != "" && state.Exists(runDir) {
		clock.Shift(func() time.Duration { return offsetIn(path) })
	}
}

func offsetIn(path string) time.Duration {
	text, _ := os.ReadFile(path)
	offset, _ := time.ParseDuration(strings.TrimSpace(string(text)))
	return offset
}
