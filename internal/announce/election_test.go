package announce

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"
	"time"

	"muster/internal/testkit"
)

var address = netip.MustParseAddr("192.0.2.240")

// wire is a LAN in simulated time. Nodes on different sides of it do not hear each other.
type wire struct {
	now   time.Time
	nodes []*Election
	side  map[*Election]int
	// idle nodes cannot serve the address, and stranger is set while another machine answers for it.
	idle     map[*Election]bool
	stranger bool
}

func newWire(random *rand.Rand) *wire {
	w := &wire{now: time.Unix(1_800_000_000, 0), side: map[*Election]int{}, idle: map[*Election]bool{}}
	for range 2 + random.IntN(6) {
		w.nodes = append(w.nodes, &Election{Self: fmt.Sprint(random.Uint64())})
	}
	return w
}

// holdersAfter returns those on side 0.
func (w *wire) holdersAfter(span time.Duration) (holders []*Election) {
	for end := w.now.Add(span); w.now.Before(end); w.now = w.now.Add(Tick) {
		sent := map[*Election][][]byte{}
		for _, node := range w.nodes {
			actions := node.Step(w.now, slices.DeleteFunc([]netip.Addr{address}, func(netip.Addr) bool { return w.idle[node] }))
			if len(actions.Ask) > 0 && w.stranger {
				node.Claimed(w.now, address, "a printer")
			}
			if actions.Beat {
				sent[node] = frames(node.Self, node.Held())
			}
		}
		for from, all := range sent {
			for _, node := range w.nodes {
				if beat, ok := parseFrame(all[0]); ok && node != from && w.side[node] == w.side[from] {
					node.Hear(w.now, beat, from.Self)
				}
			}
		}
	}
	return slices.DeleteFunc(slices.Clone(w.nodes), func(node *Election) bool { return w.side[node] != 0 || !node.Holds(address) })
}

func TestOneNodeHoldsAnAddress(t *testing.T) {
	for seed := range uint64(200) {
		w := newWire(rand.New(rand.NewPCG(seed, 0)))
		theOne := func(when string, span time.Duration) *Election {
			holders := w.holdersAfter(span)
			if len(holders) != 1 {
				t.Fatalf("seed %d: %d nodes hold it %s", seed, len(holders), when)
			}
			return holders[0]
		}
		first := theOne("at first", 1200*time.Millisecond)
		if theOne("later", time.Minute) != first {
			t.Fatalf("seed %d: it has moved for no reason", seed)
		}
		w.side[first] = 1
		theOne("once the holder is cut off", 2500*time.Millisecond)
		w.side[first] = 0
		w.idle[theOne("once that is back", 2*Beat)] = true
		theOne("once the holder has let go", 1200*time.Millisecond)
	}
}

func TestAStrangerKeepsItsAddress(t *testing.T) {
	w := newWire(rand.New(rand.NewPCG(1, 0)))
	w.stranger = true
	testkit.Equal(t, len(w.holdersAfter(time.Minute)), 0)
	testkit.Equal(t, w.nodes[0].Strangers(w.now), map[netip.Addr]string{address: "a printer"})
	w.stranger = false
	testkit.Equal(t, len(w.holdersAfter(2*strangerPause)), 1)
	testkit.Equal(t, len(w.nodes[0].Strangers(w.now)), 0)
}

func TestALongListFitsItsFrames(t *testing.T) {
	var held, heard []netip.Addr
	for addr := netip.MustParseAddr("2001:db8:ffff:ffff:ffff:ffff:ffff:ff00"); len(held) < 100; addr = addr.Next() {
		held = append(held, addr)
	}
	for _, frame := range frames("0123456789abcdef0123456789abcdef", held) {
		beat, ok := parseFrame(append(frame, 0, 0))
		if heard = append(heard, beat.Held...); !ok || beat.Whole || len(frame) > 1280 {
			t.Errorf("a frame of %d bytes gives %+v", len(frame), beat)
		}
	}
	testkit.Equal(t, heard, held)
}

func FuzzParseFrame(f *testing.F) {
	f.Add(frames("a", []netip.Addr{address})[0])
	f.Fuzz(func(t *testing.T, frame []byte) {
		if beat, ok := parseFrame(frame); ok && len(beat.Held) <= perFrame && len(frame) < 1500 {
			if again, ok := parseFrame(frames(beat.Member, beat.Held)[0]); !ok || !slices.Equal(again.Held, beat.Held) {
				t.Errorf("%+v comes back as %+v", beat, again)
			}
		}
	})
}
