package kube

import (
	"os"
	"testing"

	"muster/internal/roster"
	"muster/internal/roster/rostertest"
	"muster/internal/state"
	"muster/internal/testkit"
)

// The file is read in another module, so the compiler cannot check its field names.
func TestGateFile(t *testing.T) {
	server, joining, gone, goneEarly := newMember("s1", 0), newMember("joining", 1), newMember("gone", 2), newMember("gone-early", 3)
	server.Role, joining.Phase, gone.Phase, gone.NodeUID, goneEarly.Phase = roster.Server, roster.Reserved, roster.Removed, "its-uid", roster.Removed
	server.NodeUID = "own-uid"
	paths := state.Paths{Run: t.TempDir()}
	testkit.OK(t, WriteGate(paths, server.ID, rosterOf(settings, server, joining, gone, goneEarly), rostertest.Presence{}, rostertest.Epoch))
	written := string(testkit.Must(os.ReadFile(gateFile(paths))))
	testkit.HasJSON(t, written, `{"members": {"`+server.ID+`": true}, "removedNodes": {"its-uid": true}, "undeletable": {"s1": "a reason"}}`, "s1")
	// An empty UID among the removed would shut out every certificate.
	testkit.Omits(t, written, joining.ID, gone.ID, `"":`)
}

func TestTheGateLetsTheNodeOfAServersPredecessorGo(t *testing.T) {
	heir := newMember("s1", 0)
	heir.Role, heir.NodeUID = roster.Server, ""
	paths := state.Paths{Run: t.TempDir()}
	testkit.OK(t, WriteGate(paths, heir.ID, rosterOf(settings, heir), rostertest.Presence{}, rostertest.Epoch))
	testkit.Omits(t, string(testkit.Must(os.ReadFile(gateFile(paths)))), "only server")
}

func TestAServerIsSoleWhileNoOtherCanRunControllers(t *testing.T) {
	for name, c := range map[string]struct{ displaced, noEtcd, ownDisplaced, sole bool }{
		"the other works":                {},
		"a restore has taken its vote":   {displaced: true, sole: true},
		"it needs no vote":               {displaced: true, noEtcd: true},
		"this one has yet to get a vote": {ownDisplaced: true},
	} {
		members, _ := rostertest.Servers("a b")
		members.Members["a"].Displaced, members.Members["b"].Displaced, members.Members["b"].NoEtcd = c.ownDisplaced, c.displaced, c.noEtcd
		paths := state.Paths{Run: t.TempDir()}
		testkit.OK(t, markSoleServer(paths, "a", members))
		if state.Exists(soleServerFile(paths)) != c.sole {
			t.Errorf("%s: sole is %v", name, !c.sole)
		}
	}
}

func TestNodesThatShareAnAddressGoByTheirGateways(t *testing.T) {
	alone, first, second := newMember("alone", 1), newMember("first", 2), newMember("second", 3)
	alone.Addresses, first.Addresses, second.Addresses = rostertest.Addresses("192.0.2.1"), rostertest.Addresses("10.0.0.2"), rostertest.Addresses("10.0.0.2")
	testkit.Equal(t, testkit.JSON(ownAddresses(rosterOf(roster.Settings{}, alone, first, second))), `{"alone":"192.0.2.1","first":"10.42.2.1","second":"10.42.3.1"}`)
}
