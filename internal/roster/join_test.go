package roster_test

import (
	"testing"

	"muster/internal/finding"
	"muster/internal/roster"
	"muster/internal/roster/rostertest"
	"muster/internal/testkit"
)

func TestJoinMayBeRepeatedAtEveryStep(t *testing.T) {
	w := newWorld()
	for range 2 {
		testkit.OK(t, w.reserve("a", openToken, rostertest.Agent("pi-4")))
		testkit.Equal(t, w.phase("a"), roster.Reserved)
		testkit.Equal(t, w.Tokens[openToken].Uses, 0)
	}
	for range 2 {
		testkit.OK(t, w.confirm("a"))
		testkit.OK(t, w.reserve("a", "no token at all", rostertest.Agent("another-name")))
		testkit.Equal(t, w.phase("a"), roster.Active)
		testkit.Equal(t, w.member("a").Name, "pi-4")
		testkit.Equal(t, w.member("a").PodCIDRs, rostertest.Prefixes("10.42.1.0/24"))
		testkit.Equal(t, w.Tokens[openToken].Uses, 1)
	}
}

func TestAttachConfirmsAJoinThatWasCutShort(t *testing.T) {
	w := newWorld()
	testkit.Code(t, w.attach("a"), finding.NodeUnknown)
	testkit.OK(t, w.reserve("a", openToken, rostertest.Agent("pi-4")))
	machine := w.member("a").Machine
	testkit.Equal(t, w.AttachedAs(id("a"), machine), false)
	testkit.OK(t, w.attach("a"))
	testkit.Equal(t, w.AttachedAs(id("a"), machine), true)
	machine.Addresses = rostertest.Addresses("192.0.2.99")
	testkit.Equal(t, w.AttachedAs(id("a"), machine), false)
}

func TestWhoMayTakeAName(t *testing.T) {
	for name, c := range map[string]struct {
		held, claimed                  string
		online, replaceable, neverPass bool
		want                           finding.Code
	}{
		"same hardware, offline":       {held: "x", claimed: "x"},
		"same hardware, online":        {held: "x", claimed: "x", online: true, want: finding.NameInUse},
		"same hardware, reuse is off":  {held: "x", claimed: "x", neverPass: true, want: finding.NameInUse},
		"other hardware":               {held: "x", claimed: "y", want: finding.NameInUse},
		"no hardware on either":        {want: finding.NameInUse},
		"replacement allowed":          {held: "x", claimed: "y", replaceable: true, neverPass: true},
		"replacement allowed, is back": {held: "x", claimed: "y", replaceable: true, online: true, want: finding.NameInUse},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld()
			w.join(t, "old", onHardware("pi-4", c.held))
			if c.replaceable {
				testkit.OK(t, w.allowReplacement("old"))
			}
			if c.neverPass {
				w.Adjust(roster.Settings{NameReuse: roster.ReuseNever})
			}
			w.online[id("old")] = c.online
			testkit.Code(t, w.reserve("new", openToken, onHardware("pi-4", c.claimed)), c.want)
			testkit.Equal(t, w.phase("old"), roster.Active)
		})
	}
}

type seenTogether struct{ rostertest.Presence }

func (seenTogether) Rivals(string, string) bool { return true }

func TestSameHardwareIsNotEnough(t *testing.T) {
	t.Run("for a machine that ran beside the holder", func(t *testing.T) {
		w := newWorld()
		w.join(t, "old", onHardware("pi-4", "x"))
		_, err := w.Reserve(key("new"), openToken, onHardware("pi-4", "x"), w.now, seenTogether{})
		testkit.Code(t, err, finding.NameInUse)
		testkit.Equal(t, finding.From(err).Commands(), []string{"muster node replace pi-4"})
	})
	t.Run("for an agent that wants a server's name", func(t *testing.T) {
		w := newWorld()
		clear(w.online)
		w.Edit(id(founder), func(m *roster.Member) { m.Hardware = "x" })
		testkit.Code(t, w.reserve("new", openToken, onHardware(rostertest.ServerName, "x")), finding.NameInUse)
	})
}

// reimaged returns a world in which "new" has reserved the name that "old" holds.
func reimaged(t *testing.T) *world {
	w := newWorld()
	labelled := onHardware("pi-4", "x")
	labelled.Labels, labelled.Taints = map[string]string{"rack": "42"}, []string{"gpu:NoSchedule"}
	w.join(t, "old", labelled)
	testkit.OK(t, w.reserve("new", openToken, onHardware("pi-4", "x")))
	return w
}

func TestSuccessorInheritsTheRangeAndNothingElse(t *testing.T) {
	w := reimaged(t)
	testkit.OK(t, w.confirm("new"))
	testkit.Equal(t, w.member("new").PodCIDRs, w.member("old").PodCIDRs)
	testkit.Equal(t, len(w.member("new").Labels)+len(w.member("new").Taints), 0)
	testkit.Equal(t, w.Uncleaned("pi-4"), w.member("old"))
	err := w.attach("old")
	testkit.Code(t, err, finding.NodeRemoved)
	testkit.Contains(t, finding.From(err).Text(), "replaced by a machine at 192.0.2.14", "2026-03-02")
}

func TestHolderThatComesBackKeepsItsName(t *testing.T) {
	w := reimaged(t)
	w.online[id("old")] = true
	testkit.Code(t, w.confirm("new"), finding.NameInUse)
	testkit.OK(t, w.attach("old"))
	testkit.Code(t, w.confirm("new"), finding.NodeUnknown)
}

func TestAttachWithdrawsTheOfferToReplace(t *testing.T) {
	w := newWorld()
	w.join(t, "old", rostertest.Agent("pi-4"))
	testkit.OK(t, w.allowReplacement("old"))
	testkit.OK(t, w.attach("old"))
	testkit.Code(t, w.reserve("new", openToken, rostertest.Agent("pi-4")), finding.NameInUse)
	w.online[id("old")] = true
	testkit.Code(t, w.allowReplacement("old"), finding.NameInUse)
}

func TestReservationHoldsOnlyWhileItsMachineIsThere(t *testing.T) {
	for name, c := range map[string]struct {
		podRange, secondName string
		maxUses              int
		want                 finding.Code
	}{
		"a name":         {"10.42.0.0/16", "a", 0, finding.NameInUse},
		"the last range": {"10.42.0.0/23", "b", 0, finding.CIDRExhausted},
		"the last use":   {"10.42.0.0/16", "b", 1, finding.TokenUsedUp},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(c.podRange)
			w.Tokens["t"] = &roster.Token{ID: "t", MaxUses: c.maxUses}
			testkit.OK(t, w.reserve("a", "t", rostertest.Agent("a")))
			w.online[id("a")] = true
			testkit.Code(t, w.reserve("b", "t", rostertest.Agent(c.secondName)), c.want)
			w.online[id("a")] = false
			testkit.OK(t, w.reserve("b", "t", rostertest.Agent(c.secondName)))
			testkit.Code(t, w.confirm("a"), finding.NodeUnknown)
		})
	}
}

func TestRemovedNodesRangeIsHandedOutLast(t *testing.T) {
	w := newWorld("10.42.0.0/22", "fd42::/56")
	w.join(t, "gone", rostertest.Agent("gone"))
	testkit.OK(t, w.remove("gone"))
	for _, c := range [][]string{
		{"a", "10.42.2.0/24", "fd42:0:0:2::/64"}, {"b", "10.42.3.0/24", "fd42:0:0:3::/64"}, {"c", "10.42.1.0/24", "fd42:0:0:1::/64"},
	} {
		w.join(t, c[0], onHardware(c[0], "board "+c[0]))
		testkit.Equal(t, w.member(c[0]).PodCIDRs, rostertest.Prefixes(c[1:]...))
	}
	testkit.Code(t, w.reserve("d", openToken, rostertest.Agent("d")), finding.CIDRExhausted)
	w.join(t, "a, reimaged", onHardware("a", "board a"))
}
