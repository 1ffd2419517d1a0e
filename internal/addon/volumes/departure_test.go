package volumes

import (
	"context"
	"errors"
	"strings"
	"testing"

	"muster/internal/finding"
	"muster/internal/testkit"
)

func (s *site) weigh(node string, online bool) string {
	silent := func(context.Context, string, string, any, any) error { return errors.New("no answer") }
	departures := Departures{&Provisioner{Client: s.api.Client(), Ask: silent}, s.steward.Places}
	return strings.Join(departures.Weigh(s.t.Context(), s.members.Members[node], online), "\n")
}

func TestBackupsLeaveBeforeTheirNode(t *testing.T) {
	onSite(t, func(t *testing.T, s *site) {
		first := s.do(Request{Kind: Backup})
		s.write("second")
		s.do(Request{Kind: Backup})
		testkit.Contains(t, s.weigh("a", true), "Only a has some backups of "+someClaim)

		testkit.Equal(t, s.do(Request{Kind: Backup, HandOver: "a"}).Places, []string{"c"})
		testkit.Equal(t, s.weigh("a", true), "")
		s.off.Store("a", true)
		s.do(Request{Kind: Restore, At: first.Taken})
		testkit.Equal(t, s.read(someClaim), "b:first")
	})
}

func TestASecondCopyPushesNoBackupOut(t *testing.T) {
	onSite(t, func(t *testing.T, s *site) {
		first := s.do(Request{Kind: Backup})
		s.do(Request{Kind: Backup, HandOver: "a"})
		s.do(Request{Kind: Backup})
		testkit.Equal(t, len(testkit.Must(s.steward.Places.Find(t.Context(), "").Choose(someClaim, first.Taken))), 2)
	})
}

func TestARestoreIsOfferedOnlyWhereThereIsABackup(t *testing.T) {
	onSite(t, func(t *testing.T, s *site) {
		testkit.Contains(t, s.weigh("b", false), "no backup off b")
		testkit.Omits(t, s.weigh("b", false), "restore")
		testkit.Contains(t, finding.From(testkit.Err(s.try(Request{Kind: Restore}))).Fix, "start afresh")

		s.do(Request{Kind: Backup})
		testkit.Contains(t, s.weigh("b", false), "muster volume restore "+someClaim)
		testkit.Omits(t, s.weigh("b", false), "no backup")
		testkit.Contains(t, s.weigh("b", true), "muster volume move "+someClaim)
	})
}

func TestAVolumeOfARemovedNodeIsAFindingUntilItIsRestored(t *testing.T) {
	onSite(t, func(t *testing.T, s *site) {
		s.do(Request{Kind: Backup})
		delete(s.members.Members, "b")
		testkit.Code(t, s.steward.KeepSchedule(t.Context()), finding.VolumeMissing)
		s.do(Request{Kind: Restore, To: "c"})
		testkit.OK(t, s.steward.KeepSchedule(t.Context()))
	})
}
