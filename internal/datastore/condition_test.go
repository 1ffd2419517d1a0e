package datastore

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"
)

func TestWhichMembersWork(t *testing.T) {
	for name, c := range map[string]struct {
		conditions Conditions
		works      bool
	}{
		"it serves":                  {Conditions{"a": Serving, "b": Down}, true},
		"it is dead":                 {Conditions{"a": Down, "b": Serving}, false},
		"all are dead":               {Conditions{"a": Down, "b": Down}, false},
		"it has fallen behind":       {Conditions{"a": Up, "b": Serving}, false},
		"there is nobody to follow":  {Conditions{"a": Up, "b": Down, "c": Up}, true},
		"it has not been asked, yet": {Conditions{"b": Serving}, true},
	} {
		if c.conditions.Works("a") != c.works {
			t.Errorf("%s: want %v", name, c.works)
		}
	}
}

func TestExamine(t *testing.T) {
	socket := func(serve http.HandlerFunc) Dial {
		server := httptest.NewServer(serve)
		t.Cleanup(server.Close)
		return func(ctx context.Context) (net.Conn, error) {
			return (&net.Dialer{}).DialContext(ctx, "tcp", server.Listener.Addr().String())
		}
	}
	dead := func(context.Context) (net.Conn, error) { return nil, errors.New("connection refused") }
	well := socket(func(http.ResponseWriter, *http.Request) {})
	// The time is up as soon as a member that hangs has been asked.
	var timeIsUp atomic.Value
	hung := socket(func(_ http.ResponseWriter, r *http.Request) {
		timeIsUp.Load().(context.CancelFunc)()
		<-r.Context().Done()
	})
	var elected atomic.Bool
	electing := socket(func(w http.ResponseWriter, _ *http.Request) {
		if !elected.Swap(true) {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	})
	for name, c := range map[string]struct {
		peer, client Dial
		want         Condition
	}{
		"well": {well, well, Serving}, "dead": {dead, dead, Down}, "frozen": {hung, hung, Down},
		"stalled": {well, hung, Up}, "in an election": {well, electing, Serving},
	} {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		timeIsUp.Store(cancel)
		if got := Examine(ctx, c.peer, c.client); got != c.want {
			t.Errorf("%s: got condition %d, want %d", name, got, c.want)
		}
		cancel()
	}
}
