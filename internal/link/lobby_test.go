package link

import (
	"net/netip"
	"testing"

	"muster/internal/testkit"
)

func TestFullLobbyEvictsTheOldestOfTheHeaviestSource(t *testing.T) {
	var l lobby
	var evicted []int
	var leaves []func()
	enter := func(source int) {
		arrival := len(leaves)
		addr := netip.AddrFrom4([4]byte{10, 0, byte(source >> 8), byte(source)})
		leaves = append(leaves, l.enter(addr, func() { evicted = append(evicted, arrival) }))
	}
	for source := range MaxStrangers - 2 {
		enter(source)
	}
	enter(7)
	enter(7)
	testkit.Equal(t, evicted, nil)
	for source := range 4 {
		enter(MaxStrangers + source)
	}
	// Once every source has one connection, the oldest of all goes.
	testkit.Equal(t, evicted, []int{7, MaxStrangers - 2, 0, 1})

	for _, leave := range leaves {
		leave()
		leave()
	}
	testkit.Equal(t, l.total, 0)
	testkit.Equal(t, len(l.bySource), 0)
}
