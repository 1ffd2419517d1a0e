package lab

import (
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"muster/internal/clock"
	"muster/internal/testkit"
)

func TestClockFileCountsOnlyInALabHost(t *testing.T) {
	path := filepath.Join(t.TempDir(), "offset")
	for text, want := range map[string]time.Duration{"-3h\r\n": -3 * time.Hour, "nonsense": 0} {
		testkit.OK(t, os.WriteFile(path, []byte(text), 0o600))
		testkit.Equal(t, offsetIn(path), want)
	}
	testkit.OK(t, os.WriteFile(path, []byte("5h"), 0o600))
	t.Setenv(ClockVariable, path)
	RehearseClock()
	synctest.Test(t, func(t *testing.T) { testkit.Equal(t, clock.Now(), time.Now().UTC()) })
}
