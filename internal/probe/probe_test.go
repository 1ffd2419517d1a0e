package probe

import (
	"net/netip"
	"strings"
	"testing"
)

func TestJudge(t *testing.T) {
	withOverlay := Target{Name: "a2", Address: netip.MustParseAddr("192.0.2.2"), OverlayAddress: netip.MustParseAddr("10.42.2.0")}
	for name, test := range map[string]struct {
		target Target
		result Result
		want   []string
	}{
		"well":               {withOverlay, Result{Reachable: true, Overlay: true, TCP: true}, nil},
		"firewalled":         {withOverlay, Result{Overlay: true}, nil},
		"overlay not probed": {Target{Name: "a2"}, Result{}, nil},
		"narrow but honest":  {withOverlay, Result{Reachable: true, Overlay: true, LinkMTU: 1500, PathMTU: 1400}, nil},
		"overlay cut":        {withOverlay, Result{Reachable: true}, []string{"192.0.2.2 answers\n"}},
		"echo dropped":       {withOverlay, Result{TCP: true}, []string{"TCP but not echo"}},
		"behind NAT":         {withOverlay, Result{}, []string{"does not answer either"}},
		"both":               {withOverlay, Result{Reachable: true, PathMTU: 1300, Blackhole: true}, []string{"mtu-blackhole  packets over 1300", "overlay-blocked"}},
	} {
		found := Judge("a1", test.target, test.result)
		if len(found) != len(test.want) {
			t.Fatalf("%s: got %v", name, found)
		}
		for i, f := range found {
			if !strings.Contains(f.Text(), test.want[i]) || !strings.Contains(f.Summary, "a1 and a2") || f.ObservedBy != "a1" {
				t.Errorf("%s: got\n%s", name, f.Text())
			}
		}
	}
}

func TestSearchIsExactInFewRounds(t *testing.T) {
	for limit, maxRounds := range map[int]int{1500: 3, 9000: 4, maxPacket: 4} {
		for mtu := smallPacket; mtu <= limit; mtu++ {
			s := search{passes: smallPacket, limit: limit, failed: map[int]bool{}}
			rounds := 0
			for sizes := s.next(); len(sizes) > 0; sizes = s.next() {
				if rounds++; rounds > maxRounds || len(sizes) > searchWidth {
					t.Fatalf("MTU %d of %d: round %d has %d sizes", mtu, limit, rounds, len(sizes))
				}
				for _, size := range sizes {
					if size <= mtu {
						s.passes = size
					} else {
						s.failed[size] = true
					}
				}
			}
			if s.passes != mtu || s.blackhole() != (mtu < limit) {
				t.Fatalf("MTU %d of %d: found %d, black hole %v", mtu, limit, s.passes, s.blackhole())
			}
		}
	}
}

func TestALateAnswerUndoesAFailure(t *testing.T) {
	s := search{passes: 1500, limit: 1500, failed: map[int]bool{1500: true}}
	if s.blackhole() || len(s.next()) > 0 {
		t.Errorf("black hole %v, next %v", s.blackhole(), s.next())
	}
}

func FuzzMatch(f *testing.F) {
	f.Add([]byte{0, 0, 0, 0, 0, 7, 0, 0, 1, 2})
	f.Fuzz(func(t *testing.T, packet []byte) {
		for _, a := range []netip.Addr{netip.IPv4Unspecified(), netip.IPv6Unspecified()} {
			p := pinger{family: familyOf(a), id: 7, requests: []request{{size: 30}, {size: 50}}}
			if answered, ok := p.match(packet); ok && (answered.size != p.header+len(packet) || packet[5] != 7) {
				t.Errorf("%x answers %+v", packet, answered)
			}
		}
	})
}
