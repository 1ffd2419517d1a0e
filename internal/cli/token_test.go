package cli

import (
	"testing"
	"time"

	"muster/internal/finding"
	"muster/internal/testkit"
)

func TestLifetime(t *testing.T) {
	for text, want := range map[string]time.Duration{"0": 0, "90m": 90 * time.Minute, "1h30m": 90 * time.Minute, " 7D ": 7 * 24 * time.Hour} {
		testkit.Equal(t, testkit.Must(parseLifetime(text)), want)
	}
	for _, text := range []string{"", "24", "d", "-1h", "-1d", "1.5d", "1w", "999999d"} {
		testkit.Code(t, testkit.Err(parseLifetime(text)), finding.ConfigInvalid)
	}
}
