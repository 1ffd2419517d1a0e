package supervise

import (
	"context"
	"log/slog"
	"path/filepath"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"muster/internal/finding"
	"muster/internal/testkit"
)

func TestHangIsToldFromLoad(t *testing.T) {
	busy := func(since time.Duration) activity { return activity{wanted: since} }
	for name, c := range map[string]struct {
		doing  func(since time.Duration) activity
		code   finding.Code
		killed time.Duration
	}{
		"frozen":               {func(time.Duration) activity { return activity{stopped: true} }, finding.ComponentFailing, time.Minute},
		"deadlocked":           {func(since time.Duration) activity { return activity{wanted: since / 1000} }, finding.ComponentFailing, time.Minute},
		"waiting for the disk": {func(time.Duration) activity { return activity{held: true} }, finding.ComponentSlow, 0},
		"on full cores":        {busy, finding.ComponentSlow, 10 * time.Minute},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				child, killed := silentChild(t, func() bool { return true }, c.doing)
				time.Sleep(15 * time.Second)
				testkit.Code(t, finding.Join(child.group.Board.Current()), c.code)
				testkit.Equal(t, child.State.Get().Ready, c.code == finding.ComponentSlow)
				time.Sleep(45 * time.Second)
				testkit.Equal(t, killed.Load(), c.killed == time.Minute)
				time.Sleep(9 * time.Minute)
				testkit.Equal(t, killed.Load(), c.killed != 0)
			})
		})
	}
}

func TestChildThatAnswersAgainIsLeftAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		// It is silent for 20 s of each minute.
		child, killed := silentChild(t, func() bool { return time.Since(began)%time.Minute < 20*time.Second }, func(time.Duration) activity { return activity{} })
		time.Sleep(time.Hour + 40*time.Second)
		testkit.Equal(t, killed.Load(), false)
		testkit.Equal(t, child.State.Get(), Status{Ready: true})
		testkit.Equal(t, len(child.group.Board.Current()), 0)
	})
}

func TestChildThatServesNoPageYetIsEndedOnlyIfFrozen(t *testing.T) {
	socket := filepath.Join(t.TempDir(), "pulse")
	for _, frozen := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			works := func(ctx context.Context) error { return PageIfServed(ctx, "unix", socket, "/") }
			child, killed := guardedChild(t, works, func(time.Duration) activity { return activity{stopped: frozen} })
			time.Sleep(15 * time.Second)
			testkit.Equal(t, child.State.Get().Hung, frozen)
			time.Sleep(time.Minute)
			testkit.Equal(t, killed.Load(), frozen)
		})
	}
}

func silentChild(t *testing.T, silent func() bool, doing func(time.Duration) activity) (*Child, *atomic.Bool) {
	return guardedChild(t, func(ctx context.Context) error {
		if silent() {
			<-ctx.Done()
		}
		return ctx.Err()
	}, doing)
}

func guardedChild(t *testing.T, works func(context.Context) error, doing func(time.Duration) activity) (*Child, *atomic.Bool) {
	child := &Child{group: &Group{Log: slog.New(slog.DiscardHandler), Board: &finding.Board{}}, process: Process{Name: "kubelet", Works: works}}
	child.State.Set(Status{Ready: true})
	var ready, killed atomic.Bool
	ready.Store(true)
	began := time.Now()
	testkit.Go(t, func(ctx context.Context) {
		killed.Store(child.guard(ctx, &ready, func() activity { return doing(time.Since(began)) }) != nil)
	})
	return child, &killed
}
