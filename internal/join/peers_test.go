package join_test

import (
	"context"
	"crypto/tls"
	"sync"
	"testing"
	"time"

	"muster/internal/address"
	"muster/internal/clock"
	"muster/internal/finding"
	"muster/internal/join"
	"muster/internal/join/jointest"
	"muster/internal/link"
	"muster/internal/pake"
	"muster/internal/pki"
	"muster/internal/roster"
	"muster/internal/roster/rostertest"
	"muster/internal/testkit"
	"muster/internal/token"
	"muster/internal/wire"
)

// object spells a message out, so that renaming a field in the product fails a test.
type object = map[string]any

const sharedSecret = "rack/42"

var (
	shared   = token.Token{Shared: sharedSecret}
	verifier = sync.OnceValue(func() []byte { return testkit.Must(pake.Register(sharedSecret)) })
)

func addSharedSecret(t *testing.T, cluster *jointest.Cluster, id string, role roster.Role) {
	cluster.Change(t, func(s *roster.State) error { return s.AddToken(roster.Token{ID: id, Role: role, Verifier: verifier()}) })
}

func enrol(t *testing.T, machine string, enrolment join.Enrolment) error {
	return testkit.Err(jointest.Client(machine).Enrol(testkit.Context(t), enrolment))
}

func member(cluster *jointest.Cluster, machine string) *roster.Member {
	return cluster.Roster.Latest.Get().Members[jointest.ID(machine)]
}

func remove(t *testing.T, cluster *jointest.Cluster, machine string) {
	cluster.Change(t, func(s *roster.State) error {
		return s.Remove(jointest.ID(machine), "it was retired", rostertest.Epoch, cluster.Presence)
	})
}

func lastAttempt(cluster *jointest.Cluster) join.Attempt {
	attempts := cluster.Attempts.List()
	return attempts[len(attempts)-1]
}

// setClock moves the clock of both ends.
func setClock(t testing.TB, now time.Time) {
	offset := time.Until(now)
	t.Cleanup(clock.Shift(func() time.Duration { return offset }))
}

// connect opens a connection as the machine, from 127.0.0.host, and says nothing yet.
func connect(t *testing.T, to address.Endpoint, machine string, host byte) wire.Conn {
	config := testkit.Must(link.ClientTLS(jointest.Key(machine)))
	return wire.Conn{Conn: tls.Client(testkit.Dial(t, host, to), config), Limit: wire.ReplyLimit}
}

func hello() object {
	return object{"protocols": []int{1}, "muster": "v1.0.0", "kubernetes": rostertest.Kubernetes, "time": clock.Now()}
}

func greeted(t *testing.T, cluster *jointest.Cluster, machine string, host byte) wire.Conn {
	conn := connect(t, cluster.Endpoint, machine, host)
	testkit.OK(t, conn.Call(t.Context(), "hello", hello(), nil))
	return conn
}

// pose returns the address of a server that has the cluster's certificate, and follows a script.
func pose(t *testing.T, as *jointest.Cluster, script func(wire.Conn)) address.Endpoint {
	door := &link.Door{TLS: as.TLS, Muster: func(_ context.Context, conn *tls.Conn, _ func()) {
		script(wire.Conn{Conn: conn, Limit: wire.RequestLimit})
	}}
	return testkit.Serve(t, door.Serve)
}

func trust(cluster *jointest.Cluster) join.Trust {
	return join.Trust{Stamp: cluster.Stamp, Mismatch: func(at address.Endpoint, _ pki.Stamp) error {
		return finding.New(finding.StateOtherCluster, "%s is of another cluster", at)
	}}
}

func newKeeper(cluster *jointest.Cluster, machine, instance string) *join.Keeper {
	return &join.Keeper{
		Client: jointest.Client(machine), Trust: trust(cluster), Instance: instance,
		Machine: rostertest.Agent(machine).Machine, Seeds: []address.Endpoint{cluster.Endpoint},
	}
}

// attach runs the keeper, and returns its link once it has one.
func attach(t *testing.T, keeper *join.Keeper) (current join.Link, stop func()) {
	t.Helper()
	stop = testkit.Go(t, keeper.Run)
	return testkit.Await(t, &keeper.Links, func(links []join.Link) bool { return len(links) > 0 })[0], stop
}

func awaitTrouble(t *testing.T, keeper *join.Keeper, code finding.Code) *finding.Finding {
	t.Helper()
	return finding.From(testkit.Await(t, &keeper.Trouble, func(err error) bool { return finding.Is(err, code) }))
}

func awaitOffline(t *testing.T, cluster *jointest.Cluster, machine string) {
	t.Helper()
	id := jointest.ID(machine)
	testkit.Await(t, &cluster.Presence.Changed, func(struct{}) bool { return !cluster.Presence.Online(id) })
}
