package roster_test

import (
	"fmt"
	"testing"
	"time"

	"muster/internal/finding"
	"muster/internal/roster"
	"muster/internal/roster/rostertest"
	"muster/internal/testkit"
)

func TestRemovedKeyStaysOutAndItsNameIsFree(t *testing.T) {
	w := newWorld()
	w.join(t, "a", onHardware("pi-4", "serial-number"))
	testkit.OK(t, w.remove("a"))
	w.now = w.now.Add(time.Hour)
	testkit.OK(t, w.remove("a"))
	testkit.Equal(t, w.member("a").Removal.At, rostertest.Epoch)
	testkit.Omits(t, testkit.JSON(w.member("a")), "serial-number")
	for _, err := range []error{w.reserve("a", openToken, rostertest.Agent("other")), w.confirm("a"), w.attach("a")} {
		testkit.Code(t, err, finding.NodeRemoved)
	}
	testkit.Code(t, testkit.Err(w.Find("pi-4")), finding.NotFound)
	w.join(t, "b", rostertest.Agent("pi-4"))
	testkit.Equal(t, testkit.Must(w.Find(" PI-4 ")), w.member("b"))
}

func TestOnlyServerCannotGo(t *testing.T) {
	w := newWorld()
	clear(w.online)
	testkit.Code(t, w.remove(founder), finding.QuorumAtRisk)
	testkit.Code(t, w.allowReplacement(founder), finding.QuorumAtRisk)
}

func TestNodeDeleted(t *testing.T) {
	for name, c := range map[string]struct {
		machine, recorded, hint string
		want                    roster.Phase
		wantUID                 string
	}{
		"by its UID":                        {"a", "deleted", "", roster.Removed, "deleted"},
		"before its UID was recorded":       {"a", "", id("a"), roster.Removed, ""},
		"another Node that claims to be it": {"a", "own", id("a"), roster.Active, "own"},
		"someone else's":                    {"a", "", id("b"), roster.Active, ""},
		"the only server's is made again":   {founder, "deleted", "", roster.Active, ""},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld()
			w.join(t, "a", rostertest.Agent("a"))
			w.Edit(id(c.machine), func(m *roster.Member) { m.NodeUID = c.recorded })
			w.NodeDeleted(c.hint, "deleted", w.now, w.online)
			testkit.Equal(t, w.phase(c.machine), c.want)
			testkit.Equal(t, w.member(c.machine).NodeUID, c.wantUID)
		})
	}
}

func TestSweepExpiresReservations(t *testing.T) {
	for age, want := range map[time.Duration]roster.Phase{
		roster.ReservationLifetime - time.Second: roster.Reserved,
		roster.ReservationLifetime:               "",
		// A clock that was set back must not keep a reservation for years.
		-roster.ReservationLifetime: "",
	} {
		w := newWorld()
		testkit.OK(t, w.reserve("a", openToken, rostertest.Agent("a")))
		w.Sweep(w.now.Add(age))
		testkit.Equal(t, w.phase("a"), want)
		testkit.Equal(t, w.phase(founder), roster.Active)
	}
}

func TestSweepForgetsTheOldestCleanedTombstones(t *testing.T) {
	w := newWorld()
	for i := range roster.MaxTombstones + 2 {
		member := roster.NewMember(key(fmt.Sprint(i)), rostertest.Agent("gone"), w.now)
		member.Phase, member.Removal = roster.Removed, &roster.Removal{At: w.now.Add(time.Duration(i) * time.Second), Cleaned: i > 0}
		w.Members[member.ID] = member
	}
	w.Sweep(w.now)
	testkit.Code(t, w.attach("0"), finding.NodeRemoved)
	testkit.Code(t, w.attach("1"), finding.NodeUnknown)
	testkit.Code(t, w.attach("2"), finding.NodeRemoved)
}
