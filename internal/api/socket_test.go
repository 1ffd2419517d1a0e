package api

import (
	"context"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"muster/internal/finding"
	"muster/internal/state"
	"muster/internal/testkit"
	"muster/internal/wire"
)

// betweenRuns is a machine whose supervisor lives, and has no socket.
func betweenRuns(t *testing.T) (state.Paths, state.Lock) {
	paths := state.Paths{Data: t.TempDir(), Run: t.TempDir()}
	presence := testkit.Must(paths.ShowPresence())
	t.Cleanup(presence.Release)
	return paths, presence
}

func TestHowLongASocketIsWaitedFor(t *testing.T) {
	for name, c := range map[string]struct {
		exitsAfter, waits time.Duration
		says              string
	}{
		"the supervisor is gone":   {0, 0, "is not running"},
		"it was stopping for good": {20 * time.Second, 20 * time.Second, "is not running"},
		"its next run never comes": {time.Hour, Timeout, "still restarting"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				paths, presence := betweenRuns(t)
				time.AfterFunc(c.exitsAfter, presence.Release)
				synctest.Wait()
				began := time.Now()
				_, err := CreateBackup.Call(t.Context(), paths, "")
				testkit.Contains(t, err.Error(), c.says)
				testkit.Equal(t, time.Since(began).Truncate(time.Second), c.waits)
			})
		})
	}
}

func TestASocketThatComesLateIsReached(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		paths, _ := betweenRuns(t)
		opened := make(chan net.Listener, 1)
		time.AfterFunc(20*time.Second, func() { opened <- testkit.Must(wire.ListenUnix(t.Context(), paths.ControlSocket())) })
		conn, err := connect(t.Context(), paths, Timeout)
		testkit.OK(t, err)
		testkit.OK(t, conn.Close())
		testkit.OK(t, (<-opened).Close())
	})
}

func TestARequestThatARestartCutsShortSaysSo(t *testing.T) {
	paths, _ := betweenRuns(t)
	listener := testkit.Must(wire.ListenUnix(t.Context(), paths.ControlSocket()))
	testkit.Go(t, func(ctx context.Context) {
		wire.Router{string(CreateBackup): func(_ context.Context, conn wire.Conn, _ wire.Message) error { return conn.Close() }}.Serve(ctx, listener)
	})
	testkit.Equal(t, testkit.Err(CreateBackup.Call(t.Context(), paths, "")), error(errCutShort))
}

func TestASupervisorThatHangsIsLeftNothingToCarryOutLater(t *testing.T) {
	paths, _ := betweenRuns(t)
	listener := testkit.Must(wire.ListenUnix(t.Context(), paths.ControlSocket()))
	defer listener.Close()
	ctx, giveUp := context.WithCancel(t.Context())
	failed := make(chan error, 1)
	go func() { failed <- testkit.Err(CreateBackup.Call(ctx, paths, "")) }()

	conn := wire.Conn{Conn: testkit.Must(listener.Accept()), Limit: wire.RequestLimit}
	defer conn.Close()
	testkit.Equal(t, testkit.Must(conn.Receive()).Type, string(Pulse))
	giveUp()
	err := testkit.Receive(t, failed)
	testkit.Code(t, err, finding.NotRunning)
	testkit.Equal(t, IsStopped(err), false)

	// Connections are accepted in order, so one of the command's would come before this.
	last := wire.Conn{Conn: testkit.Must(connect(t.Context(), paths, Timeout))}
	defer last.Close()
	testkit.OK(t, last.Send("last", nil))
	next := wire.Conn{Conn: testkit.Must(listener.Accept()), Limit: wire.RequestLimit}
	defer next.Close()
	testkit.Equal(t, testkit.Must(next.Receive()).Type, "last")
}

func TestOnlyASupervisorThatIsGoneCountsAsStopped(t *testing.T) {
	paths := state.Paths{Data: t.TempDir(), Run: t.TempDir()}
	gone := testkit.Err(ShowSettings.Call(t.Context(), paths, wire.None{}))
	testkit.Equal(t, []bool{IsStopped(gone), IsStopped(errBetweenRuns), IsStopped(errCutShort), IsStopped(nil)}, []bool{true, false, false, false})
}
