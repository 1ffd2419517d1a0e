package worker

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"muster/internal/latest"
	"muster/internal/link"
	"muster/internal/plan"
	"muster/internal/roster"
	"muster/internal/supervise"
	"muster/internal/testkit"
)

func TestRestartedKubeletWaitsForTheAPISoThatItsNodeStaysReady(t *testing.T) {
	for name, c := range map[string]struct {
		role         roster.Role
		apiAt, start time.Duration
	}{
		"a server":                     {roster.Server, 10 * time.Second, 10 * time.Second},
		"a server with no quorum":      {roster.Server, time.Hour, 30 * time.Second},
		"an agent":                     {roster.Agent, time.Second, time.Second},
		"an agent whose server is off": {roster.Agent, time.Hour, 2 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var routes latest.Value[[]link.Route]
				w := Worker{Node: &plan.Node{}, Routes: &routes}
				w.Node.Self.Role = c.role
				defer time.AfterFunc(c.apiAt, func() { routes.Set([]link.Route{{}}) }).Stop()
				began := time.Now()
				kubelet := w.afterAPI(supervise.Process{Prepare: func(context.Context) error { return nil }})
				// The second start, as after a crash, does not wait again.
				for range 2 {
					testkit.Equal(t, kubelet.Prepare(t.Context()), nil)
					testkit.Equal(t, time.Since(began), c.start)
				}
			})
		})
	}
}
