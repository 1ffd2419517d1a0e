package join_test

import (
	"crypto/tls"
	"encoding/binary"
	"fmt"
	"strings"
	"testing"

	"muster/internal/finding"
	"muster/internal/join"
	"muster/internal/join/jointest"
	"muster/internal/pake"
	"muster/internal/roster"
	"muster/internal/roster/rostertest"
	"muster/internal/testkit"
	"muster/internal/wire"
)

// guess starts to prove a secret as docs/protocol.md has it. finish makes the proof.
func guess(t *testing.T, cluster *jointest.Cluster, host byte, secret string) (conn wire.Conn, finish func() ([]byte, error), err error) {
	conn = greeted(t, cluster, "guesser", host)
	state := conn.Conn.(*tls.Conn).ConnectionState()
	exchange, start, err := pake.Start(secret, testkit.Must(state.ExportKeyingMaterial("EXPORTER-muster-shared-secret", nil, 32)))
	testkit.OK(t, err)
	var reply map[string][][]byte
	err = conn.Call(t.Context(), "prove", object{"name": "guesser", "role": "agent", "starts": [][]byte{start, start}}, &reply)
	return conn, func() ([]byte, error) { return exchange.Finish(reply["responses"][0]) }, err
}

func TestGuessesAreLimitedBySource(t *testing.T) {
	const burst, far = 20, 200
	cluster := jointest.Start(t)
	addSharedSecret(t, cluster, roster.SharedForAll, "")
	// The guesser never sends a proof: the response alone lets it test its guess.
	var answered int
	for ; answered < far; answered++ {
		if _, _, err := guess(t, cluster, 1, "a guess"); err != nil {
			testkit.Code(t, err, finding.RateLimited)
			break
		}
	}
	if answered < burst || answered == far {
		t.Errorf("%d guesses were answered", answered)
	}

	cluster.Join(t, "same-source")
	conn, finish, err := guess(t, cluster, 2, sharedSecret)
	testkit.OK(t, err)
	testkit.OK(t, conn.Call(t.Context(), "proof", object{"proofs": [][]byte{testkit.Must(finish()), nil}}, nil))
	testkit.OK(t, conn.Call(t.Context(), "enrol", object{"application": rostertest.Agent("other-source")}, nil))
}

func TestOversizedMessageIsRefusedUnread(t *testing.T) {
	cluster := jointest.Start(t)
	for _, conn := range []wire.Conn{connect(t, cluster.Endpoint, "stranger", 1), greeted(t, cluster, "stranger", 1)} {
		testkit.OK(t, binary.Write(conn, binary.BigEndian, uint32(wire.RequestLimit+1)))
		testkit.Code(t, conn.Expect(wire.TypeOK, nil), finding.ProtocolError)
	}
}

func TestFloodOfAttemptsIsBoundedAndErasesNoRealMachine(t *testing.T) {
	cluster := jointest.Start(t)
	cluster.Join(t, "joined")
	refused := func(host byte, name string) {
		conn := greeted(t, cluster, "stranger", host)
		testkit.Code(t, conn.Call(t.Context(), "enrol", object{"application": rostertest.Agent(name)}, nil), finding.TokenUnknown)
	}
	refused(1, "mistyped-token")
	for i := range join.MaxAttempts + 10 {
		// Twelve sources share the flood, so that none of them is slowed down.
		refused(byte(2+i%12), fmt.Sprint(i, strings.Repeat("x", 1000)))
	}
	attempts := cluster.Attempts.List()
	testkit.Equal(t, len(attempts), 1+join.MaxAttempts)
	testkit.Equal(t, []string{attempts[0].Name, attempts[1].Name}, []string{"joined", "mistyped-token"})
	testkit.Equal(t, len(lastAttempt(cluster).Name), 80)
}
