package wire_test

import (
	"context"
	"errors"
	"net"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"muster/internal/finding"
	"muster/internal/testkit"
	"muster/internal/wire"
)

const patience = 10 * time.Second

// putOff returns a connection to a server that says "wait" so many times, at the interval, before it says "ok".
func putOff(t *testing.T, waits int, interval time.Duration) wire.Conn {
	near, far := net.Pipe()
	testkit.Go(t, func(ctx context.Context) {
		server := wire.Conn{Conn: far, Limit: limit}
		defer context.AfterFunc(ctx, func() { _ = far.Close() })()
		_, _ = server.Receive()
		for range waits {
			if server.Send(wire.TypeWait, nil) != nil {
				return
			}
			time.Sleep(interval)
		}
		_ = server.Send(wire.TypeOK, nil)
	})
	testkit.OK(t, near.SetDeadline(time.Now().Add(patience)))
	return wire.Conn{Conn: near, Limit: limit, Patience: patience}
}

func TestWaitsPutOffTheDeadlineOnlySoOften(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		testkit.OK(t, putOff(t, wire.MostWaits, patience/2).Call(t.Context(), "enrol", nil, nil))
		testkit.Code(t, putOff(t, wire.MostWaits+1, 0).Call(t.Context(), "enrol", nil, nil), finding.ProtocolError)
	})
}

func TestWaitIsAnErrorToOneWithoutPatience(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		conn := putOff(t, 1, 0)
		conn.Patience = 0
		testkit.Code(t, conn.Call(t.Context(), "enrol", nil, nil), finding.ProtocolError)
	})
}

func TestWaitingEndsWithSilenceOrWithTheContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		err := putOff(t, 1, 2*patience).Call(t.Context(), "enrol", nil, nil)
		testkit.Equal(t, errors.Is(err, os.ErrDeadlineExceeded), true)

		began := time.Now()
		ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second)
		defer cancel()
		err = putOff(t, wire.MostWaits, time.Second).Call(ctx, "enrol", nil, nil)
		testkit.Equal(t, err != nil, true)
		testkit.Equal(t, time.Since(began), 3*time.Second)
	})
}
