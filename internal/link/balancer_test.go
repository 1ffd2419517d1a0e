package link_test

import (
	"context"
	"errors"
	"io"
	"net"
	"testing"

	"muster/internal/address"
	"muster/internal/dial"
	"muster/internal/latest"
	"muster/internal/link"
	"muster/internal/testkit"
)

func TestBalancer(t *testing.T) {
	down, first, second := counter(t, "0"), counter(t, "1"), counter(t, "2")
	var routes latest.Value[[]link.Route]
	balancer := testkit.Serve(t, link.Balancer{Routes: &routes, Dial: func(ctx context.Context, to address.Endpoint) (*net.TCPConn, error) {
		if to == down {
			return nil, errors.New("connection refused")
		}
		return dial.Dialer{}.Dial(ctx, to)
	}}.Serve)
	firstAlive, endFirst := context.WithCancel(t.Context())
	defer endFirst()

	// A client that comes before any route is held, and then gets the best one that answers.
	watch := testkit.Dial(t, 1, balancer)
	routes.Set([]link.Route{{Endpoint: down, Alive: t.Context()}, {Endpoint: first, Alive: firstAlive}, {Endpoint: second, Alive: t.Context()}})
	testkit.Equal(t, read(t, watch, 1), "1")

	// When its route ends, its connection does, so that it comes back and moves on.
	routes.Set(routes.Get()[2:])
	endFirst()
	testkit.OK(t, testkit.Err(io.ReadAll(watch)))
	watch = testkit.Dial(t, 1, balancer)
	testkit.Equal(t, read(t, watch, 1), "2")
	wantHalfClose(t, watch)
}
