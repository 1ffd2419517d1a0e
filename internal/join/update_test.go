package join

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"

	"muster/internal/roster"
	"muster/internal/roster/rostertest"
	"muster/internal/testkit"
	"muster/internal/wire"
)

func TestPackedUpdateSaysTheSame(t *testing.T) {
	for _, count := range []int{0, 1, packFrom - 1, packFrom, 1000} {
		var peers []roster.Peer
		for i := range count {
			peers = append(peers, roster.Peer{ID: fmt.Sprint(i), Name: fmt.Sprint("pi-", i), Machine: rostertest.Agent("").Machine})
		}
		sent := update{Peers: slices.Clone(peers)}
		testkit.OK(t, sent.pack())
		testkit.Equal(t, len(sent.Packed) > 0, count >= packFrom)
		testkit.OK(t, sent.unpack())
		testkit.Equal(t, sent.Peers, peers)
	}
}

func TestPackedUpdateCannotGrowPastTheLimit(t *testing.T) {
	sent := update{Peers: slices.Repeat([]roster.Peer{{Name: strings.Repeat("x", wire.ReplyLimit/packFrom)}}, packFrom)}
	testkit.OK(t, sent.pack())
	testkit.Equal(t, sent.unpack() != nil, true)
}

func TestOnlyANodeThatAsksGetsAPackedUpdate(t *testing.T) {
	state := roster.NewState()
	for i := range packFrom {
		state.Members[fmt.Sprint(i)] = &roster.Member{Phase: roster.Active}
	}
	newest := newEdition(state)
	for _, packed := range []bool{true, false} {
		frame := testkit.Must(newest.frame(frameKey{packed: packed}))
		testkit.Equal(t, bytes.Contains(frame, []byte(`"packed"`)), packed)
		testkit.Equal(t, bytes.Contains(frame, []byte(`"peers"`)), !packed)
	}
}
