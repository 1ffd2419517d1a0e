package finding_test

import (
	"fmt"
	"io/fs"
	"syscall"
	"testing"

	"muster/internal/finding"
	"muster/internal/testkit"
)

func TestEveryCodeHasAFix(t *testing.T) {
	for _, declared := range finding.Catalog {
		if declared.Fix == "" {
			t.Errorf("%s has none", declared.Code)
		}
	}
}

func TestADisksOwnErrorIsNeverUnknown(t *testing.T) {
	for errno, want := range map[syscall.Errno]finding.Code{syscall.EROFS: finding.HostUnsupported, syscall.EIO: finding.HostUnsupported, syscall.ENOSPC: finding.DiskFull} {
		testkit.Equal(t, finding.From(fmt.Errorf("keep: %w", &fs.PathError{Op: "chmod", Err: errno})).Code, want)
	}
}

func TestBoardShowsNothingTwice(t *testing.T) {
	var board finding.Board
	cause, symptom := finding.New(finding.QuorumLost, "no majority"), finding.New(finding.QuorumLost, "no roster")
	board.SetSymptom("a", symptom)
	board.SetSymptom("b", symptom)
	testkit.Equal(t, board.Current(), []*finding.Finding{symptom})
	board.Set("c", cause)
	board.Set("d", cause.With("as", "another loop saw it"))
	testkit.Equal(t, board.Current(), []*finding.Finding{cause})
}
