package join

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"slices"
	"testing"

	"muster/internal/pki"
	"muster/internal/roster"
	"muster/internal/roster/rostertest"
	"muster/internal/testkit"
)

func crowd(size int) *roster.State {
	state := roster.NewState()
	state.Cluster = &roster.Cluster{Format: roster.Format}
	for i := range size {
		member := roster.NewMember(pki.NewKey().PublicDER(), rostertest.Agent(fmt.Sprint("node-", i)), rostertest.Epoch)
		member.Phase, state.Members[member.ID] = roster.Active, member
	}
	return state
}

func TestNodeThatAttachesIsSentOnlyTheShelvesThatDiffer(t *testing.T) {
	state := crowd(640)
	var known []roster.Peer
	testkit.OK(t, json.Unmarshal([]byte(testkit.JSON(state.Peers())), &known))
	slices.Reverse(known)
	testkit.Equal(t, sameShelves(newEdition(state).digests(), digestsOf(known)), ^shelfSet(0))
	testkit.Equal(t, sameShelves(newEdition(state).digests(), []byte("of another length")), 0)

	state.Edit(known[0].ID, func(m *roster.Member) { m.Arch = "riscv64" })
	delete(state.Members, known[1].ID)
	kept := sameShelves(newEdition(state).digests(), digestsOf(known))
	testkit.Equal(t, ^kept, 1<<shelfOf(known[0].ID)|1<<shelfOf(known[1].ID))
	whole, part := testkit.Must(newEdition(state).frame(frameKey{})), testkit.Must(newEdition(state).frame(frameKey{kept: kept}))
	if testkit.Contains(t, string(part), "riscv64"); len(part) > len(whole)/8 {
		t.Errorf("%d of %d bytes are sent", len(part), len(whole))
	}
}

// BenchmarkMembersChange follows one change from a server's commit, through another server's copy, to the frame that its sessions get.
func BenchmarkMembersChange(b *testing.B) {
	for _, size := range []int{100, 1000, 5000} {
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			writer, backend := rostertest.Stored(crowd(size))
			reader, read, frame := roster.NewStore(backend), 0, []byte(nil)
			backend.Hearers = append(backend.Hearers, reader.Hear, func(commit roster.Commit) { read = len(testkit.JSON(commit.Changes)) })
			sent := testkit.Must(reader.Current(b.Context()))
			id, address := sent.Peers()[0].ID, netip.MustParseAddr("198.18.0.1")
			for b.Loop() {
				address = address.Next()
				testkit.OK(b, writer.Update(b.Context(), func(s *roster.State) error {
					s.Edit(id, func(m *roster.Member) { m.Addresses = []netip.Addr{address} })
					return nil
				}))
				newest := newEdition(testkit.Must(reader.Current(b.Context())))
				frame, sent = testkit.Must(newest.frame(frameKey{sent: sent, packed: true})), newest.state
			}
			b.ReportMetric(float64(read), "B-read")
			b.ReportMetric(float64(len(frame)), "B/session")
			b.ReportMetric(float64(len(testkit.Must(newEdition(sent).frame(frameKey{packed: true})))), "B/first-attach")
			b.ReportMetric(float64(len(testkit.Must(newEdition(sent).frame(frameKey{packed: true, kept: ^shelfSet(0)})))), "B/reattach")
		})
	}
}
