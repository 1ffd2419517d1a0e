package join_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"muster/internal/address"
	"muster/internal/clock"
	"muster/internal/finding"
	"muster/internal/join"
	"muster/internal/join/jointest"
	"muster/internal/roster"
	"muster/internal/roster/rostertest"
	"muster/internal/testkit"
	"muster/internal/token"
	"muster/internal/wire"
)

func TestJoinIsConfirmedOnlyOnceTheWelcomeIsSaved(t *testing.T) {
	cluster := jointest.Start(t)
	enrolment := cluster.Enrolment(cluster.Token(t, roster.Token{MaxUses: 1}), rostertest.Agent("pi-4"))
	diskFull := errors.New("no room")
	enrolment.Save = func(join.Welcome) error { return diskFull }
	testkit.Equal(t, enrol(t, "pi-4", enrolment), diskFull)
	awaitOffline(t, cluster, "pi-4")
	testkit.Equal(t, member(cluster, "pi-4").Phase, roster.Reserved)
	testkit.Equal(t, lastAttempt(cluster).Outcome, join.Unfinished)

	var saved join.Welcome
	enrolment.Save = func(welcome join.Welcome) error { saved = welcome; return nil }
	testkit.OK(t, enrol(t, "pi-4", enrolment))
	testkit.Equal(t, member(cluster, "pi-4").Phase, roster.Active)
	testkit.Equal(t, saved, join.Welcome{Cluster: cluster.Cluster, Self: member(cluster, "pi-4").Peer, Authorities: cluster.Authorities})
	testkit.Equal(t, lastAttempt(cluster).Outcome, join.Joined)

	// A node that never heard the last reply starts over, with a token that is now used up.
	testkit.OK(t, enrol(t, "pi-4", enrolment))
	testkit.Code(t, enrol(t, "pi-5", enrolment), finding.TokenUsedUp)
}

func TestJoinBySharedSecret(t *testing.T) {
	for id, role := range map[string]roster.Role{roster.SharedForAll: "", roster.SharedForAgents: roster.Agent} {
		cluster := jointest.Start(t)
		addSharedSecret(t, cluster, id, role)
		testkit.OK(t, enrol(t, "pi-4", cluster.Enrolment(shared, rostertest.Agent("pi-4"))))
		testkit.Equal(t, member(cluster, "pi-4").Token, id)
		testkit.Omits(t, testkit.JSON(cluster.Attempts.List()), sharedSecret)
	}
}

func TestSharedSecretIsRefused(t *testing.T) {
	cluster := jointest.Start(t)
	addSharedSecret(t, cluster, roster.SharedForAgents, roster.Agent)
	agent, server := rostertest.Agent("pi-4"), rostertest.Agent("pi-4")
	server.Role = roster.Server
	testkit.Code(t, enrol(t, "pi-4", cluster.Enrolment(token.Token{Shared: "rack/43"}, agent)), finding.TokenUnknown)
	testkit.Code(t, lastAttempt(cluster).Finding, finding.TokenUnknown)
	testkit.Code(t, enrol(t, "pi-4", cluster.Enrolment(shared, server)), finding.TokenWrongRole)
	cluster.Change(t, func(s *roster.State) error { return s.RevokeToken(roster.SharedForAgents, clock.Now()) })
	testkit.Code(t, enrol(t, "pi-4", cluster.Enrolment(shared, agent)), finding.TokenRevoked)
}

func TestDryRunChangesNothing(t *testing.T) {
	cluster := jointest.Start(t)
	enrolment := cluster.Enrolment(cluster.Token(t, roster.Token{MaxUses: 1}), rostertest.Agent("pi-4"))
	enrolment.Save = nil
	before := testkit.Must(cluster.Backend.Revision(t.Context()))
	testkit.OK(t, enrol(t, "pi-4", enrolment))
	testkit.OK(t, enrol(t, "pi-4", enrolment))
	testkit.Equal(t, testkit.Must(cluster.Backend.Revision(t.Context())), before)
	testkit.HasJSON(t, testkit.JSON(cluster.Attempts.List()), `[{"name": "pi-4", "source": "127.0.0.1", "outcome": "would-join", "dryRun": true, "count": 2}]`)
}

// attempt is a good join, for a test to spoil.
type attempt struct {
	*jointest.Cluster
	client      join.Client
	token       token.Token
	application roster.Application
}

func TestBothEndsTellTheSameRefusal(t *testing.T) {
	limited := func(limits roster.Token) func(*testing.T, *attempt) {
		return func(t *testing.T, a *attempt) { a.token = a.Token(t, limits) }
	}
	for code, spoil := range map[finding.Code]func(*testing.T, *attempt){
		finding.TokenExpired:   limited(roster.Token{Expires: rostertest.Epoch.AddDate(-10, 0, 0)}),
		finding.TokenRevoked:   limited(roster.Token{Revoked: rostertest.Epoch}),
		finding.TokenUsedUp:    limited(roster.Token{MaxUses: 1, Uses: 1}),
		finding.TokenWrongRole: func(_ *testing.T, a *attempt) { a.application.Role = roster.Server },
		finding.TokenUnknown:   func(_ *testing.T, a *attempt) { a.token.Generated.Secret[0]++ },
		finding.VersionSkew:    func(_ *testing.T, a *attempt) { a.client.Kubernetes = "v1.38.0" },
		finding.NameInvalid:    func(_ *testing.T, a *attempt) { a.application.Name = "Pi_4" },
		finding.NameInUse: func(t *testing.T, a *attempt) {
			a.Join(t, "taken")
			a.application.Name = "taken"
		},
		finding.NotAllowed: func(_ *testing.T, a *attempt) {
			a.application.Labels = map[string]string{"node-role.kubernetes.io/control-plane": "true"}
		},
		finding.ConfigInvalid:        func(_ *testing.T, a *attempt) { a.application.Taints = []string{"gpu"} },
		finding.ProtocolError:        func(_ *testing.T, a *attempt) { a.application.Hardware = strings.Repeat("x", 81) },
		finding.AddressFamilyMissing: func(_ *testing.T, a *attempt) { a.application.Addresses = rostertest.Addresses("2001:db8::14") },
		finding.CIDROverlap:          func(_ *testing.T, a *attempt) { a.application.Networks = rostertest.Prefixes("10.0.0.0/8") },
		finding.CIDRExhausted: func(t *testing.T, a *attempt) {
			for _, machine := range []string{"a", "b", "c"} {
				a.Join(t, machine)
			}
		},
		finding.NodeRemoved: func(t *testing.T, a *attempt) {
			a.Join(t, "pi-4")
			remove(t, a.Cluster, "pi-4")
		},
		finding.QuorumLost: func(_ *testing.T, a *attempt) { a.Backend.SetOutage(errors.New("no leader")) },
	} {
		t.Run(string(code), func(t *testing.T) {
			cluster := jointest.Start(t)
			a := &attempt{cluster, jointest.Client("pi-4"), cluster.Token(t, roster.Token{}), rostertest.Agent("pi-4")}
			spoil(t, a)
			before := cluster.Roster.Latest.Get().Revision
			_, err := a.client.Enrol(testkit.Context(t), cluster.Enrolment(a.token, a.application))
			testkit.Code(t, err, code)
			testkit.Equal(t, lastAttempt(cluster).Finding.Error(), err.Error())
			testkit.Equal(t, lastAttempt(cluster).Name, a.application.Name)
			testkit.Equal(t, cluster.Roster.Latest.Get().Revision, before)
		})
	}
}

func TestWrongClockKeepsOutANewNodeButNotAMember(t *testing.T) {
	cluster := jointest.Start(t)
	cluster.Join(t, "pi-4")
	ask := func(machine, messageType string, request object) error {
		conn, late := connect(t, cluster.Endpoint, machine, 1), hello()
		late["time"] = clock.Now().Add(-3 * time.Hour)
		testkit.OK(t, conn.Call(t.Context(), "hello", late, nil))
		return conn.Call(t.Context(), messageType, request, nil)
	}
	testkit.Code(t, ask("pi-5", "enrol", object{}), finding.ClockSkew)
	testkit.Code(t, ask("pi-5", "prove", object{}), finding.ClockSkew)
	testkit.OK(t, ask("pi-4", "attach", object{"instance": "1", "machine": rostertest.Agent("").Machine}))
}

func TestTokenMadeOnAnotherServerWorksAtOnce(t *testing.T) {
	cluster, other := jointest.Start(t), jointest.New()
	other.Roster, other.Stamp = roster.NewStore(cluster.Backend), cluster.Stamp
	testkit.OK(t, enrol(t, "pi-4", cluster.Enrolment(other.Token(t, roster.Token{}), rostertest.Agent("pi-4"))))
}

func TestOneGoodAddressIsEnoughAndTheFurthestFailureIsTold(t *testing.T) {
	cluster, foreign := jointest.Start(t), jointest.Start(t)
	hangsUp := pose(t, cluster, func(wire.Conn) {})
	enrolment := cluster.Enrolment(cluster.Token(t, roster.Token{}), rostertest.Agent("pi-4"))
	for want, endpoints := range map[finding.Code][]address.Endpoint{
		finding.ConfigInvalid:     nil,
		finding.TokenOtherCluster: {hangsUp, foreign.Endpoint},
		"":                        {hangsUp, foreign.Endpoint, cluster.Endpoint},
	} {
		enrolment.Endpoints = endpoints
		testkit.Code(t, enrol(t, "pi-4", enrolment), want)
	}
}

func TestNewerNodeIsUnderstood(t *testing.T) {
	cluster := jointest.Start(t)
	secret := cluster.Token(t, roster.Token{}).Generated.Secret
	conn, newer := connect(t, cluster.Endpoint, "pi-4", 1), hello()
	newer["protocols"], newer["later"] = []int{1000, 1}, object{"a": 1}
	var reply join.ServerHello
	testkit.OK(t, conn.Call(t.Context(), "hello", newer, &reply))
	testkit.Equal(t, reply.Protocol, 1)
	application := object{"name": "pi-4", "role": "agent", "addresses": []string{"192.0.2.14"}, "later": true}
	testkit.OK(t, conn.Call(t.Context(), "enrol", object{"secret": secret[:], "application": application, "later": 1}, nil))
	testkit.OK(t, conn.Call(t.Context(), "confirm", object{"later": "x"}, nil))

	newer["protocols"] = []int{1000}
	testkit.Code(t, connect(t, cluster.Endpoint, "pi-5", 1).Call(t.Context(), "hello", newer, nil), finding.VersionSkew)
	testkit.Code(t, greeted(t, cluster, "pi-5", 1).Call(t.Context(), "from-the-future", nil, nil), finding.VersionSkew)
}
