package join_test

import (
	"bytes"
	"crypto/tls"
	"encoding/binary"
	"io"
	"net"
	"testing"

	"muster/internal/join/jointest"
	"muster/internal/link"
	"muster/internal/roster"
	"muster/internal/roster/rostertest"
	"muster/internal/testkit"
)

// FuzzConversation sends each line of the input as a frame, as a machine that is
// not a member. Half of the inputs meet a server that knows the recorded token.
// Run it with -fuzzminimizetime 0: TLS makes coverage vary, so minimising takes all the time.
func FuzzConversation(f *testing.F) {
	for _, name := range recordings {
		var lines []byte
		for _, step := range readRecording(name) {
			if step.From == "node" {
				lines = append(append(lines, testkit.JSON(step.Message)...), '\n')
			}
		}
		f.Add(lines, false)
		f.Add(lines, true)
		greeting, _, _ := bytes.Cut(lines, []byte("\n"))
		f.Add([]byte(string(greeting)+"\n"+`{"type":"prove","body":{"starts":["AA==",""]}}`), false)
	}
	setClock(f, rostertest.Epoch)
	clientTLS := testkit.Must(link.ClientTLS(jointest.Key("stranger")))
	f.Fuzz(func(t *testing.T, lines []byte, hasToken bool) {
		cluster := jointest.New()
		if hasToken {
			addRecordedToken(t, cluster)
		}
		before := cluster.Roster.Latest.Get()
		nodeEnd, serverEnd := net.Pipe()
		node, server := tls.Client(nodeEnd, clientTLS), tls.Server(serverEnd, cluster.TLS)
		go func() {
			for line := range bytes.Lines(lines) {
				_, _ = node.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(line))), line...))
			}
			_, _ = node.Handshake(), node.CloseWrite()
		}()
		go func() {
			if server.Handshake() == nil {
				cluster.Serve(t.Context(), server, func() {})
			}
			_ = serverEnd.Close()
		}()
		said, _ := io.ReadAll(node)

		after := cluster.Roster.Latest.Get()
		if !hasToken {
			testkit.Equal(t, after.Revision, before.Revision)
			if !bytes.Contains(lines, []byte("server")) {
				testkit.Omits(t, string(said), rostertest.ServerName)
			}
		}
		testkit.Equal(t, after.Servers(), before.Servers())
		if newcomer := member(cluster, "stranger"); newcomer != nil {
			testkit.Equal(t, newcomer.Role, roster.Agent)
			testkit.OK(t, roster.CheckName(newcomer.Name))
			testkit.OK(t, roster.CheckLabels(roster.Agent, newcomer.Labels, newcomer.Taints))
		}
	})
}
