package join

import (
	"context"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"muster/internal/finding"
	"muster/internal/pki"
	"muster/internal/roster"
	"muster/internal/roster/rostertest"
	"muster/internal/testkit"
	"muster/internal/wire"
)

func TestWhoIsKeptWaiting(t *testing.T) {
	queue, silence := rostertest.Slow{Commits: time.Second, Losing: true}, rostertest.Slow{Commits: time.Hour}
	for name, c := range map[string]struct {
		patient bool
		etcd    rostertest.Slow
		want    finding.Code
		// after is by the test's own clock.
		after time.Duration
	}{
		"a slow commit":               {true, rostertest.Slow{Commits: 5 * time.Second}, "", 5 * time.Second},
		"a queue that never ends":     {true, queue, finding.ServerBusy, (wire.MostWaits + 1) * waitNotice},
		"a queue, for an older node":  {false, queue, finding.ServerBusy, rosterWait},
		"a silent etcd":               {true, silence, finding.QuorumLost, rosterWait},
		"the same, for an older node": {false, silence, finding.QuorumLost, rosterWait},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				_, c.etcd.Backend = rostertest.Stored(rostertest.Founded(pki.PublicKey("founder"), rostertest.Settings("10.42.0.0/22")))
				server := &Server{Roster: roster.NewStore(&c.etcd)}
				near, far := net.Pipe()
				testkit.Go(t, func(ctx context.Context) {
					asking := &caller{Conn: wire.Conn{Conn: far, Limit: wire.RequestLimit}, hello: nodeHello{Patient: c.patient}}
					_, _ = asking.Receive()
					if err := server.update(ctx, asking, func(s *roster.State) error { return s.AddToken(roster.Token{ID: "t"}) }); err != nil {
						_ = asking.Send(wire.TypeRefusal, err)
					} else {
						_ = asking.Send(wire.TypeOK, nil)
					}
				})
				node, began := wire.Conn{Conn: near, Limit: wire.RequestLimit}, time.Now()
				if c.patient {
					node.Patience = conversationTimeout
				}
				testkit.OK(t, node.SetDeadline(began.Add(conversationTimeout)))
				testkit.Code(t, node.Call(t.Context(), typeEnrol, nil, nil), c.want)
				testkit.Equal(t, time.Since(began), c.after)
			})
		})
	}
}
