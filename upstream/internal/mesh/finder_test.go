package mesh

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"muster/contract"
)

// mustBeDirect is the table in the manual.
func mustBeDirect(a, b routerKind) bool {
	return a != blocked && b != blocked && (a == public || b == public || a == kept && b == kept)
}

func TestEveryPairOfRoutersFindsItsBestPath(t *testing.T) {
	kinds := []routerKind{public, kept, scrambled, blocked}
	for seed := range uint64(20) {
		for _, from := range kinds {
			for _, to := range kinds {
				w := newWorld(seed)
				a, b := w.add(w.router(from)), w.add(w.router(to))
				if took := w.talk(a, b, 20*time.Second); took.firstArrival > 200*time.Millisecond || took.longestGap > 500*time.Millisecond {
					t.Errorf("seed %d, %s to %s: %+v", seed, from, to, took)
				}
				if got := []bool{a.isDirect(b), b.isDirect(a)}; slices.Contains(got, !mustBeDirect(from, to)) {
					t.Errorf("seed %d, %s to %s: direct is %v", seed, from, to, got)
				}
			}
		}
	}
}

func TestNeighboursTalkOverTheirLANAndNoStrangerAnswersForAPeer(t *testing.T) {
	w := newWorld(1)
	home, other := w.router(blocked), w.router(blocked)
	a, neighbour, _, far := w.add(home), w.add(home), w.add(other), w.add(other)
	if neighbour.address != far.address {
		t.Fatal("the two are meant to have one address")
	}
	w.talk(a, neighbour, time.Second)
	if took := w.talk(a, far, 5*time.Second); !a.isDirect(neighbour) || a.isDirect(far) || took.longestGap > 500*time.Millisecond {
		t.Errorf("direct to the neighbour: %v; to the far one: %v, %+v", a.isDirect(neighbour), a.isDirect(far), took)
	}
}

func TestTrafficReturnsAfterEachFault(t *testing.T) {
	for name, c := range map[string]struct {
		kind     routerKind
		fault    func(w *world, a, b *node)
		direct   bool
		obstacle contract.Obstacle
	}{
		"a router forgets":        {kept, func(_ *world, a, _ *node) { a.router.mappings = nil }, true, ""},
		"a router is renumbered":  {kept, func(w *world, _, b *node) { w.renumber(b.router) }, true, ""},
		"UDP is blocked":          {kept, func(_ *world, _, b *node) { b.router.kind = blocked }, false, contract.Blocked},
		"large packets vanish":    {kept, func(_ *world, a, _ *node) { a.router.mtu = 1300 }, false, contract.SmallMTU},
		"the relay dies silently": {blocked, func(w *world, a, b *node) { w.dead[a.peer(b).course.Load().relay] = true }, false, contract.Blocked},
		"every server goes": {kept, func(w *world, _, _ *node) {
			w.dropRelays()
			w.pass(time.Hour)
		}, true, ""},
	} {
		for seed := range uint64(20) {
			w := newWorld(seed)
			a, b := w.add(w.router(c.kind)), w.add(w.router(c.kind))
			w.talk(a, b, 10*time.Second+time.Duration(seed)*130*time.Millisecond)
			c.fault(w, a, b)
			if took := w.talk(a, b, 3*time.Minute+10*time.Second); took.longestGap > 6*time.Second {
				t.Errorf("%s, seed %d: %+v", name, seed, took)
			}
			for a.peer(b).rounds > 0 {
				w.pass(tick)
			}
			if got := a.pathTo(b); a.isDirect(b) != c.direct || got.Obstacle != c.obstacle {
				t.Errorf("%s, seed %d: the path is %+v", name, seed, got)
			}
		}
	}
}

func TestAPeerThatHasBeenAwayIsGreetedAnew(t *testing.T) {
	w := newWorld(1)
	a, b := w.add(w.router(kept)), w.add(w.router(blocked))
	w.talk(a, b, 5*time.Second)
	w.pass(time.Hour)
	// Its handshakes are refused, so only its probes arrive.
	a.finder.epoch++
	a.send(b)
	w.pass(time.Second)
	if got := fmt.Sprint(a.renewed, b.renewed); got != "0 1" {
		t.Errorf("the two have renewed %s times", got)
	}
}

func TestPeersThatRestartTogetherGreetAnewAtOnce(t *testing.T) {
	for _, kind := range []routerKind{public, kept, blocked} {
		for lag := 100 * time.Millisecond; lag < 2*time.Second; lag += 100 * time.Millisecond {
			w := newWorld(1)
			a, b := w.add(nil), w.add(w.router(kind))
			w.talk(a, b, 5*time.Second)
			a.restart()
			w.pass(lag)
			b.restart()
			if w.pass(200 * time.Millisecond); a.renewed != 1 {
				t.Errorf("%s, %v apart: the first has renewed %d times", kind, lag, a.renewed)
			}
		}
	}
}

func TestAPeerThatReturnsWithPacketsWaitingHasTheFirstWord(t *testing.T) {
	for seed := range uint64(50) {
		w := newWorld(seed)
		home := w.router(kept)
		a, b := w.add(home), w.add(home)
		w.talk(a, b, 5*time.Second)
		w.dropRelays()
		b.restart()
		a.arrived = func(contract.MemberID) { a.sendKind(b, response) }
		b.sendKind(a, initiation)
		if w.pass(time.Second); a.peer(b).responses.Load() == 0 || a.renewed != 0 {
			t.Errorf("seed %d: it was answered %d times, and greeted %d", seed, a.peer(b).responses.Load(), a.renewed)
		}
	}
}

func TestOfTwoHandshakesThatCrossOneIsMadeAgain(t *testing.T) {
	crossing, twice, through := []byte{initiation, response}, []byte{initiation, response, response}, []byte{initiation, response, 4}
	for _, c := range []struct {
		want string
		sent [2][]byte
	}{{"1 0", [2][]byte{crossing, crossing}}, {"1 0", [2][]byte{twice, crossing}}, {"0 0", [2][]byte{through, through}}, {"0 1", [2][]byte{through, crossing}}} {
		want, sent := c.want, c.sent
		w := newWorld(1)
		a, b := w.add(nil), w.add(nil)
		for i, pair := range [][2]*node{{a, b}, {b, a}} {
			for _, kind := range sent[i] {
				pair[0].sendKind(pair[1], kind)
			}
		}
		for range 200 {
			// The second answers the first one's new handshake.
			before := a.renewed
			if w.pass(10 * time.Millisecond); a.renewed > before {
				b.sendKind(a, response)
				b.send(a)
			}
		}
		if got := fmt.Sprint(a.renewed, b.renewed); got != want {
			t.Errorf("after %v the two have renewed %s times", sent, got)
		}
	}
}

func TestIdleNodesFallSilent(t *testing.T) {
	w := newWorld(1)
	nodes := []*node{w.add(w.router(kept)), w.add(w.router(kept)), w.add(w.router(blocked)), w.add(nil)}
	for _, to := range nodes[1:] {
		w.talk(nodes[0], to, time.Minute)
	}
	w.pass(warmFor + 2*watchFor)
	before := w.probes
	w.pass(time.Hour)
	if w.probes != before || slices.ContainsFunc(w.nodes, func(n *node) bool { return len(n.finder.awake) > 0 }) {
		t.Errorf("%d probes were sent in an idle hour, or a peer is awake", w.probes-before)
	}
	for _, to := range nodes[1:] {
		if took := w.talk(nodes[0], to, 5*time.Second); took.firstArrival > 200*time.Millisecond {
			t.Errorf("after the rest: %+v", took)
		}
	}
}

func FuzzUnseal(f *testing.F) {
	secret := []byte("secret")
	sealed := probe{Nonce: 7}.seal(secret, 300)
	f.Add(sealed)
	f.Add(probe{Nonce: 7}.seal([]byte("another"), 0))
	f.Add([]byte{1, 0, 0, 0})
	f.Fuzz(func(t *testing.T, packet []byte) {
		if _, ok := unseal(secret, packet); ok != (len(packet) >= probeSize && slices.Equal(packet[:probeSize], sealed[:probeSize])) {
			t.Errorf("accepted is %v for %x", ok, packet)
		}
	})
}
