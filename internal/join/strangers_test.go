package join_test

import (
	"encoding/base64"
	"strings"
	"testing"

	"muster/internal/finding"
	"muster/internal/join/jointest"
	"muster/internal/roster"
	"muster/internal/roster/rostertest"
	"muster/internal/testkit"
	"muster/internal/token"
	"muster/internal/wire"
)

func TestStrangerLearnsNoName(t *testing.T) {
	cluster := jointest.Start(t)
	cluster.Join(t, "pi-4")
	revoked := cluster.Token(t, roster.Token{Revoked: rostertest.Epoch}).Generated.Secret
	ask := func(messageType string, request object) string {
		conn := connect(t, cluster.Endpoint, "stranger", 1)
		testkit.OK(t, conn.Send("hello", hello()))
		testkit.OK(t, conn.Send(messageType, request))
		greeting, refusal := testkit.Must(conn.Receive()), testkit.Must(conn.Receive())
		testkit.Equal(t, refusal.Type, wire.TypeRefusal)
		testkit.Omits(t, string(greeting.Body)+string(refusal.Body), "pi-4", rostertest.ServerName, "192.0.2.14")
		return string(refusal.Body)
	}
	for _, secret := range [][]byte{nil, []byte("a wrong secret"), revoked[:]} {
		taken := ask("enrol", object{"secret": secret, "application": rostertest.Agent("pi-4"), "dryRun": true})
		testkit.Equal(t, ask("enrol", object{"secret": secret, "application": rostertest.Agent("free"), "dryRun": true}), taken)
	}
	for _, messageType := range []string{"attach", "leave", "abandon", "prove", "confirm", "watch"} {
		ask(messageType, object{"name": "pi-4"})
	}
	for _, certificate := range cluster.TLS.Certificates[0].Certificate {
		testkit.Omits(t, string(certificate), rostertest.ServerName)
	}
}

func TestStrangerCannotPlantAFinding(t *testing.T) {
	cluster := jointest.Start(t)
	planted := finding.New(finding.DiskFull, "planted")
	testkit.Code(t, connect(t, cluster.Endpoint, "stranger", 1).Call(t.Context(), wire.TypeRefusal, planted, nil), finding.ProtocolError)
	conn, _, err := guess(t, cluster, 1, "a guess")
	testkit.OK(t, err)
	testkit.Code(t, conn.Call(t.Context(), wire.TypeRefusal, planted, nil), finding.ProtocolError)
	testkit.Omits(t, testkit.JSON(cluster.Attempts.List()), "planted")
}

// meddle has a node join through an impostor, which has a copy of all that is
// public about the cluster. It returns what the impostor heard, and the node's verdict.
func meddle(t *testing.T, cluster *jointest.Cluster, with token.Token, answer func(wire.Message) wire.Message) (string, error) {
	heard := make(chan string, 1)
	impostor := jointest.New()
	impostor.Endpoint = pose(t, impostor, func(conn wire.Conn) {
		var all strings.Builder
		for message, err := conn.Receive(); err == nil; message, err = conn.Receive() {
			all.WriteString(testkit.JSON(message))
			reply := answer(message)
			_ = conn.Send(reply.Type, reply.Body)
		}
		heard <- all.String()
	})
	err := enrol(t, "pi-4", impostor.Enrolment(with, rostertest.Agent("pi-4")))
	all := testkit.Receive(t, heard)
	testkit.Omits(t, all, `"enrol"`, sharedSecret, base64.StdEncoding.EncodeToString([]byte(sharedSecret)))
	testkit.Equal(t, member(cluster, "pi-4"), nil)
	return all, err
}

func relayTo(t *testing.T, cluster *jointest.Cluster) func(wire.Message) wire.Message {
	server := connect(t, cluster.Endpoint, "relay", 1)
	return func(message wire.Message) wire.Message {
		_ = server.Send(message.Type, message.Body)
		reply, _ := server.Receive()
		return reply
	}
}

func always(messageType string, body any) func(wire.Message) wire.Message {
	return func(wire.Message) wire.Message {
		return wire.Message{Type: messageType, Body: []byte(testkit.JSON(body))}
	}
}

func TestImpostorGetsNoGeneratedSecret(t *testing.T) {
	cluster := jointest.Start(t)
	generated := cluster.Token(t, roster.Token{})
	for _, answer := range []func(wire.Message) wire.Message{
		relayTo(t, cluster), always(wire.TypeOK, nil), always(wire.TypeRefusal, finding.New(finding.NodeRemoved, "go away")),
	} {
		heard, err := meddle(t, cluster, generated, answer)
		testkit.Code(t, err, finding.TokenOtherCluster)
		testkit.Omits(t, heard, base64.StdEncoding.EncodeToString(generated.Generated.Secret[:]), "pi-4")
	}
	testkit.Code(t, lastAttempt(cluster).Finding, finding.TokenOtherCluster)
}

func TestImpostorCannotProveASharedSecret(t *testing.T) {
	cluster := jointest.Start(t)
	addSharedSecret(t, cluster, roster.SharedForAll, "")
	for _, answer := range []func(wire.Message) wire.Message{relayTo(t, cluster), always(wire.TypeOK, nil)} {
		heard, err := meddle(t, cluster, shared, answer)
		testkit.Code(t, err, finding.TokenUnknown)
		testkit.Contains(t, heard, `"proofs":[null,null]`)
	}
}

func TestImpostorCannotSendALargeMessage(t *testing.T) {
	_, err := meddle(t, jointest.New(), shared, always(wire.TypeOK, object{"muster": strings.Repeat("x", wire.RequestLimit)}))
	testkit.Code(t, err, finding.ProtocolError)
}

func TestImpostorCannotProposeACommand(t *testing.T) {
	for _, code := range []finding.Code{finding.NodeRemoved, finding.VersionSkew} {
		refusal := finding.New(code, "go away").WithFix("run `echo planted`")
		_, err := meddle(t, jointest.New(), shared, always(wire.TypeRefusal, refusal))
		testkit.Omits(t, finding.From(err).Text(), "planted", string(finding.NodeRemoved))
	}
}
