package logbook

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"muster/internal/finding"
	"muster/internal/testkit"
)

// pausedConsole takes nothing until it is resumed.
type pausedConsole struct {
	resumed chan struct{}
	strings.Builder
}

func (c *pausedConsole) Write(text []byte) (int, error) {
	<-c.resumed
	return c.Builder.Write(text)
}

func TestConsoleThatBlocksStopsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		console := &pausedConsole{resumed: make(chan struct{})}
		log, flush := New(console, "", false)
		board := &finding.Board{OnChange: func(f *finding.Finding, appeared bool) { Finding(log, f, appeared) }}
		board.Set("disk", finding.New(finding.DiskFull, "no room"))
		synctest.Wait()
		for i := range mostQueued + 7 {
			log.Info(fmt.Sprint("line ", i))
		}
		board.Set("disk", nil)
		testkit.Equal(t, len(board.Current()), 0)

		close(console.resumed)
		flush()
		testkit.Contains(t, console.String(), "✗ disk-full", fmt.Sprintln("line", mostQueued-1), "8 lines are missing")
	})
}

func TestEndOfARunWaitsOnlyBrieflyForTheConsole(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		console := &pausedConsole{resumed: make(chan struct{})}
		defer close(console.resumed)
		log, flush := New(console, "", false)
		log.Info("stopped")
		began := time.Now()
		flush()
		testkit.Equal(t, time.Since(began), flushPatience)
	})
}

func TestFileHasAllButTheDebugLines(t *testing.T) {
	var console strings.Builder
	dir := t.TempDir()
	log, flush := New(&console, dir, true)
	log.Debug("a detail")
	log.Info("a step\x1b[2J", "component", "etcd")
	flush()
	testkit.Contains(t, console.String(), "a detail", "etcd           a step")
	file := string(testkit.Must(os.ReadFile(filepath.Join(dir, "muster.log"))))
	testkit.Contains(t, file, "a step")
	testkit.Omits(t, file+console.String(), "\x1b")
	testkit.Omits(t, file, "a detail")
}
