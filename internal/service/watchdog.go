package service

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"

	"muster/internal/api"
	"muster/internal/finding"
	"muster/internal/latest"
	"muster/internal/state"
	"muster/internal/wire"
)

const watchdogSpan = 45 * time.Second

// FeedWatchdog has systemd, if that started this process, restart it once it no longer answers. It returns when ctx ends.
func FeedWatchdog(ctx context.Context) {
	feedWatchdog(ctx, func(ctx context.Context) error {
		_, err := api.Pulse.Call(ctx, state.NewPaths(state.DefaultDataDir), wire.None{})
		return err
	})
}

func feedWatchdog(ctx context.Context, pulse func(context.Context) error) {
	if os.Getenv("NOTIFY_SOCKET") == "" {
		return
	}
	span, _ := daemon.SdWatchdogEnabled(false)
	if span == 0 {
		// This is not in the unit, where it would also hold for an older binary that is put back.
		span = watchdogSpan
		_, _ = daemon.SdNotify(false, fmt.Sprint("WATCHDOG_USEC=", span.Microseconds()))
	}
	for alive := true; alive; alive = latest.Sleep(ctx, span/4) {
		// Between two runs there is no socket, which is no hang.
		if !finding.Is(pulse(ctx), finding.ComponentFailing) {
			_, _ = daemon.SdNotify(false, daemon.SdNotifyWatchdog)
		}
	}
}
