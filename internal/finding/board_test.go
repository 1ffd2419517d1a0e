package finding_test

import (
	"fmt"
	"testing"

	"muster/internal/finding"
	"muster/internal/testkit"
)

func codes(findings []*finding.Finding) string {
	var list []finding.Code
	for _, f := range findings {
		list = append(list, f.Code)
	}
	return fmt.Sprint(list)
}

func TestBoardAnnouncesChangesAndNotRetries(t *testing.T) {
	var heard string
	board := finding.Board{OnChange: func(f *finding.Finding, appeared bool) {
		heard += map[bool]string{true: "+", false: "-"}[appeared] + string(f.Code)
	}}
	for i, step := range []struct {
		source         string
		code           finding.Code
		heard, visible string
	}{
		{"join", "", "", "[]"},
		{"join", finding.NoRoute, "+no-route", "[no-route]"},
		{"join", finding.NoRoute, "", "[no-route]"},
		{"join", finding.TokenExpired, "-no-route+token-expired", "[token-expired]"},
		{"join", "", "-token-expired", "[]"},
		{"disk", finding.DiskFull, "+disk-full", "[disk-full]"},
		{"etcd", finding.ComponentFailing, "", "[disk-full]"},
		{"etcd", "", "", "[disk-full]"},
		{"etcd", finding.ComponentFailing, "", "[disk-full]"},
		{"disk", "", "-disk-full+component-failing", "[component-failing]"},
		{"disk", finding.DiskFull, "+disk-full", "[disk-full]"},
		{"backups", finding.DiskFull, "+disk-full", "[disk-full disk-full]"},
		{"disk", "", "", "[disk-full]"},
		{"backups", "", "-disk-full", "[component-failing]"},
	} {
		var err error
		if step.code != "" {
			err = finding.New(step.code, "attempt %d", i)
		}
		heard = ""
		board.Set(step.source, err)
		if visible := codes(board.Current()); heard != step.heard || visible != step.visible {
			t.Errorf("step %d: heard %q and shows %s; want %q and %s", i, heard, visible, step.heard, step.visible)
		}
	}
}

func TestWarningHidesNothingAndComesLast(t *testing.T) {
	findings := []*finding.Finding{finding.New(finding.DiskFull, "nearly").AsWarning(), finding.New(finding.QuorumLost, ""), finding.New(finding.ComponentFailing, "")}
	testkit.Equal(t, codes(finding.Causes(findings)), "[component-failing quorum-lost disk-full]")
	testkit.Equal(t, testkit.JSON(finding.Causes(nil)), "[]")
}

func TestSourceWithSeveralFindingsShowsEachUntilItGoes(t *testing.T) {
	var board finding.Board
	a, b := finding.New(finding.ConfigInvalid, "a is wrong"), finding.New(finding.ConfigInvalid, "b is wrong")
	for _, standing := range [][]*finding.Finding{{a, b}, {b}, {}} {
		board.SetAll("files", finding.Join(standing))
		testkit.Equal(t, board.Current(), standing)
	}
}
