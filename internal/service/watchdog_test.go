package service

import (
	"context"
	"net"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"muster/internal/finding"
	"muster/internal/testkit"
)

func TestWatchdogIsFedOnlyWhileTheNodeAnswers(t *testing.T) {
	socket := &net.UnixAddr{Net: "unixgram", Name: filepath.Join(t.TempDir(), "notify")}
	systemd := testkit.Must(net.ListenUnixgram(socket.Net, socket))
	defer systemd.Close()
	t.Setenv("NOTIFY_SOCKET", socket.Name)
	synctest.Test(t, func(t *testing.T) {
		outcomes := []error{nil, finding.New(finding.NotRunning, "between runs")}
		testkit.Go(t, func(ctx context.Context) {
			feedWatchdog(ctx, func(context.Context) (err error) {
				if len(outcomes) == 0 {
					return finding.New(finding.ComponentFailing, "hung")
				}
				err, outcomes = outcomes[0], outcomes[1:]
				return err
			})
		})
		time.Sleep(time.Hour)
	})
	testkit.OK(t, testkit.Err(testkit.Must(net.DialUnix(socket.Net, nil, socket)).Write([]byte("end"))))
	for _, want := range []string{"WATCHDOG_USEC=45000000", "WATCHDOG=1", "WATCHDOG=1", "end"} {
		message := make([]byte, 64)
		testkit.Equal(t, string(message[:testkit.Must(systemd.Read(message))]), want)
	}
}
