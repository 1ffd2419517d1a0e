// Package testkit holds the few habits that unit tests share.
package testkit

import (
	"context"
	"encoding/json"
	"net"
	"reflect"
	"strings"
	"testing"
	"time"

	"muster/internal/address"
	"muster/internal/finding"
	"muster/internal/latest"
)

// patience turns a hang into a failure. No passing test waits it out.
const patience = time.Minute

// Must is for setup that cannot fail unless the test itself is wrong.
func Must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// Err keeps only the error of a call.
func Err[T any](_ T, err error) error { return err }

// OK ends the test if there is an error.
func OK(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Code ends the test unless err is a finding with the code, or nil for no code.
func Code(t testing.TB, err error, want finding.Code) {
	t.Helper()
	if want == "" {
		OK(t, err)
	} else if !finding.Is(err, want) {
		t.Fatalf("got %v, want %s", err, want)
	}
}

// Equal fails the test unless the two are deeply equal.
func Equal[T any](t testing.TB, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

// Contains fails the test for each part that the text lacks.
func Contains(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is missing from:\n%s", part, text)
		}
	}
}

// Omits fails the test for each part that the text has.
func Omits(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if strings.Contains(text, part) {
			t.Errorf("%q appears in:\n%s", part, text)
		}
	}
}

// JSON encodes a value.
func JSON(value any) string { return string(Must(json.Marshal(value))) }

// Context ends with the test, or once the test must be taken to hang.
func Context(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return ctx
}

// Go runs a loop until stop is called or the test ends. Both wait for it.
func Go(t testing.TB, run func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan struct{})
	go func() {
		defer close(done)
		run(ctx)
	}()
	stop = func() {
		cancel()
		<-done
	}
	t.Cleanup(stop)
	return stop
}

// Await returns the first value that satisfies ok.
func Await[T any](t testing.TB, value *latest.Value[T], ok func(T) bool) T {
	t.Helper()
	last, err := value.Await(Context(t), ok)
	if err != nil {
		t.Fatalf("still waiting at %+v", last)
	}
	return last
}

// Receive returns the channel's next value.
func Receive[T any](t testing.TB, channel <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-channel:
	case <-Context(t).Done():
		t.Fatal("nothing arrived")
	}
	return value
}

// Serve runs a server on a free loopback port until the test ends.
func Serve(t testing.TB, serve func(context.Context, net.Listener)) address.Endpoint {
	listener := Must(net.Listen("tcp", "127.0.0.1:0"))
	Go(t, func(ctx context.Context) {
		context.AfterFunc(ctx, func() { _ = listener.Close() })
		serve(ctx, listener)
	})
	return address.FromAddrPort(listener.Addr().(*net.TCPAddr).AddrPort())
}

// Dial connects to a loopback endpoint from 127.0.0.host, so that one test can be several machines.
func Dial(t testing.TB, host byte, to address.Endpoint) *net.TCPConn {
	t.Helper()
	dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.IPv4(127, 0, 0, host)}}
	conn, err := dialer.DialContext(t.Context(), "tcp", to.String())
	OK(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	OK(t, conn.SetDeadline(time.Now().Add(patience)))
	return conn.(*net.TCPConn)
}
