package join_test

import (
	"encoding/binary"
	"encoding/json"
	"io"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/yamux"

	"muster/internal/finding"
	"muster/internal/join"
	"muster/internal/join/jointest"
	"muster/internal/link"
	"muster/internal/roster"
	"muster/internal/roster/rostertest"
	"muster/internal/state"
	"muster/internal/testkit"
	"muster/internal/token"
	"muster/internal/wire"
)

// Machines in the field say exactly this, so a recording must never be edited or
// made again. A new version of the protocol adds its own.
var recordings = []string{"v1-join", "v1-refusal", "v1-attach"}

// step is one message. Those of a session are on one stream, which the node opens.
type step struct {
	From      string       `json:"from"`
	InSession bool         `json:"inSession,omitempty"`
	Message   wire.Message `json:"message"`
}

func readRecording(name string) (steps []step) {
	if err := json.Unmarshal(testkit.Must(os.ReadFile("testdata/"+name+".json")), &steps); err != nil {
		panic(err)
	}
	return steps
}

// varying are the fields whose values a later version is free to change.
var varying = []string{"protocols", "muster", "time", "revision", "authorities", "summary", "evidence", "fix"}

// play speaks one side of a recording, and checks that the other side says at
// least what it said then. cue is called after each step.
func play(t *testing.T, side string, conn wire.Conn, steps []step, cue func(index int)) {
	for i, step := range steps {
		if step.InSession && !steps[i-1].InSession {
			if side == "node" {
				conn.Conn = testkit.Must(testkit.Must(yamux.Client(conn.Conn, quiet())).Open())
			} else {
				conn.Conn = testkit.Must(testkit.Must(yamux.Server(conn.Conn, quiet())).Accept())
			}
		}
		if step.From == side {
			payload := testkit.JSON(step.Message)
			testkit.OK(t, testkit.Err(conn.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(payload))), payload...))))
		} else {
			message, err := conn.Receive()
			testkit.OK(t, err)
			testkit.HasJSON(t, byName(t, message), byName(t, step.Message), varying...)
			if message.Type == "hello" {
				var offer struct{ Protocols []int }
				testkit.OK(t, message.Decode(&offer))
				testkit.Equal(t, slices.Contains(offer.Protocols, 1), true)
			}
		}
		cue(i)
	}
}

func quiet() *yamux.Config {
	config := yamux.DefaultConfig()
	config.LogOutput = io.Discard
	return config
}

// byName returns a message as JSON with its peers, which come in any order, sorted.
func byName(t *testing.T, message wire.Message) string {
	var body object
	testkit.OK(t, message.Decode(&body))
	if body == nil {
		return testkit.JSON(object{"type": message.Type})
	}
	peers, _ := body["peers"].([]any)
	slices.SortFunc(peers, func(a, b any) int { return strings.Compare(a.(object)["name"].(string), b.(object)["name"].(string)) })
	return testkit.JSON(object{"type": message.Type, "body": body})
}

var recordedSecret = [16]byte([]byte("sixteen bytes ok"))

func addRecordedToken(t *testing.T, cluster *jointest.Cluster) {
	record := roster.TokenFor(recordedSecret[:])
	record.Role = roster.Agent
	cluster.Change(t, func(s *roster.State) error { return s.AddToken(record) })
}

func recordedEnrolment(cluster *jointest.Cluster) join.Enrolment {
	application := rostertest.Agent("pi-4")
	application.Networks, application.Hardware = rostertest.Prefixes("192.0.2.0/24"), "board-4"
	application.Labels, application.Taints = map[string]string{"rack": "42"}, []string{"gpu=yes:NoSchedule"}
	return cluster.Enrolment(token.Token{Generated: &token.Generated{Role: roster.Agent, Cluster: cluster.Stamp, Secret: recordedSecret}}, application)
}

// The steps of v1-attach after which something happens on the server.
const (
	afterFirstUpdate  = 6
	afterSecondUpdate = 7
)

func TestServerAcceptsRecordedNode(t *testing.T) {
	setClock(t, rostertest.Epoch)
	cluster := jointest.Start(t)
	replay := func(name string, cue func(int)) {
		play(t, "node", connect(t, cluster.Endpoint, "pi-4", 1), readRecording(name), cue)
	}
	replay("v1-refusal", func(int) {})
	addRecordedToken(t, cluster)
	replay("v1-join", func(int) {})
	testkit.HasJSON(t, testkit.JSON(member(cluster, "pi-4")), `{"phase": "active", "hardware": "board-4", "labels": {"rack": "42"}, "taints": ["gpu=yes:NoSchedule"]}`)
	cluster.Join(t, "pi-5")
	replay("v1-attach", func(index int) {
		switch index {
		case afterFirstUpdate:
			cluster.API.Set(true)
		case afterSecondUpdate:
			remove(t, cluster, "pi-5")
		}
	})
}

// recordedServer returns a cluster whose first connection the test itself is to answer.
func recordedServer(t *testing.T) (*jointest.Cluster, <-chan wire.Conn) {
	setClock(t, rostertest.Epoch)
	cluster, conns := jointest.New(), make(chan wire.Conn, 1)
	cluster.Endpoint = pose(t, cluster, func(conn wire.Conn) {
		select {
		case conns <- conn:
			<-t.Context().Done()
		default:
		}
	})
	return cluster, conns
}

func enrolWithRecordedServer(t *testing.T, name string) (saved join.Welcome, err error) {
	cluster, conns := recordedServer(t)
	enrolment, outcome := recordedEnrolment(cluster), make(chan error, 1)
	enrolment.Save = func(welcome join.Welcome) error { saved = welcome; return nil }
	go func() { outcome <- enrol(t, "pi-4", enrolment) }()
	play(t, "server", testkit.Receive(t, conns), readRecording(name), func(int) {})
	err = testkit.Receive(t, outcome)
	return saved, err
}

func TestNodeAcceptsRecordedJoin(t *testing.T) {
	welcome, err := enrolWithRecordedServer(t, "v1-join")
	testkit.OK(t, err)
	testkit.HasJSON(t, testkit.JSON(welcome), string(readRecording("v1-join")[3].Message.Body))
	membership := state.Membership{Cluster: welcome.Cluster, Self: welcome.Self, Authorities: welcome.Authorities}
	testkit.OK(t, membership.Check())
}

func TestNodeAcceptsRecordedRefusal(t *testing.T) {
	_, err := enrolWithRecordedServer(t, "v1-refusal")
	testkit.Code(t, err, finding.TokenUnknown)
	testkit.HasJSON(t, testkit.JSON(err), string(readRecording("v1-refusal")[3].Message.Body), "observedBy")
}

func TestNodeAcceptsRecordedSession(t *testing.T) {
	cluster, conns := recordedServer(t)
	keeper := newKeeper(cluster, "pi-4", "first run")
	testkit.Go(t, keeper.Run)
	play(t, "server", testkit.Receive(t, conns), readRecording("v1-attach"), func(index int) {
		if index == afterFirstUpdate {
			awaitPeers(t, keeper, rostertest.ServerName, "pi-4", "pi-5")
		}
	})
	awaitPeers(t, keeper, rostertest.ServerName, "pi-4")
	testkit.Await(t, &keeper.Routes, func(routes []link.Route) bool { return len(routes) == 1 })
	testkit.Equal(t, keeper.View.Get().Cluster.Settings.ClusterDNS, rostertest.Addresses("10.43.0.10"))
}
