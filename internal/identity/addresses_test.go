package identity

import (
	"context"
	"net/netip"
	"testing"
	"testing/synctest"
	"time"

	"muster/internal/testkit"
)

func TestOnlyAnAddressThatStaysRenumbersANode(t *testing.T) {
	own, other := []netip.Addr{netip.MustParseAddr("192.0.2.1")}, []netip.Addr{netip.MustParseAddr("192.0.2.2")}
	for name, c := range map[string]struct {
		// machine gives the addresses that fit, or none, at a time.
		machine func(elapsed time.Duration, roam bool) []netip.Addr
		want    []netip.Addr
		after   time.Duration
	}{
		"renumbered": {func(time.Duration, bool) []netip.Addr { return other }, other, 0},
		"taken away and given back": {machine: func(elapsed time.Duration, _ bool) []netip.Addr {
			return map[bool][]netip.Addr{true: other, false: own}[elapsed < changePatience/2]
		}},
		"none at all": {machine: func(time.Duration, bool) []netip.Addr { return nil }},
		"only on another interface": {func(_ time.Duration, roam bool) []netip.Addr {
			return map[bool][]netip.Addr{true: other}[roam]
		}, other, homePatience},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
				defer cancel()
				began := time.Now()
				got := awaitRenumbering(ctx, own, func(roam bool) ([]netip.Addr, bool) {
					if now := c.machine(time.Since(began), roam); now != nil {
						return now, true
					}
					return own, false
				}, nil)
				testkit.Equal(t, got, c.want)
				if took := time.Since(began); took < c.after {
					t.Errorf("it moved after %v", took)
				}
			})
		})
	}
}
