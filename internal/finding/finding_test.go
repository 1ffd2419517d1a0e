package finding_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"muster/internal/finding"
	"muster/internal/testkit"
)

func example() *finding.Finding {
	return finding.New(finding.NameInUse, "%q is taken", "pi-4").With("holder", "192.0.2.14").WithFix("choose another").SeenBy("s1")
}

func TestJSONIsAPublicInterface(t *testing.T) {
	testkit.Equal(t, testkit.JSON(example()),
		`{"code":"name-in-use","severity":"error","summary":"\"pi-4\" is taken","evidence":[{"label":"holder","value":"192.0.2.14"}],"fix":"choose another","observedBy":"s1"}`)
	testkit.Equal(t, testkit.JSON(finding.New("from-the-future", "")),
		`{"code":"from-the-future","severity":"error","summary":"","evidence":[],"fix":"","observedBy":""}`)
}

func TestText(t *testing.T) {
	testkit.Equal(t, example().Text(), "✗ name-in-use  \"pi-4\" is taken\n    holder     192.0.2.14\n    seen by    s1\n    fix        choose another\n")
	testkit.Equal(t, finding.New(finding.Unknown, "odd").WithFix("").AsWarning().Text(), "! unknown  odd\n")
}

func TestHostileTextIsShownAndNotObeyed(t *testing.T) {
	const hostile, shown = "é\x1b[2J\r\n\u009b\u202e\x00", `é\x1b[2J\r\n\u009b\u202e\x00`
	f := finding.Finding{Code: hostile, Summary: hostile, Evidence: []finding.Fact{{Label: hostile, Value: hostile}}, Fix: hostile, ObservedBy: hostile}
	testkit.Equal(t, strings.Count(f.Text(), shown), 6)
	testkit.Equal(t, strings.Count(f.Text(), "\n"), 4)
	testkit.Equal(t, finding.Printable("\x9b"), "\ufffd")
}

func TestQuotedTokenIsStruckOut(t *testing.T) {
	const token = "MUSTER1-agent-onuxq5dfmvxcaytz-0badc0de"
	f := finding.From(errors.New(token)).With("word", "%.24q", token).WithFix("drop %s", token)
	testkit.Omits(t, f.Text(), "onux", "0badc0de")
}

func TestChangesMakeCopies(t *testing.T) {
	base := example().With("a", "1").With("b", "2")
	before := base.Text()
	left, right := base.With("side", "left"), base.With("side", "right").WithFix("none").AsWarning().SeenBy("s2")
	testkit.Equal(t, base.Text(), before)
	testkit.Contains(t, left.Text(), "left")
	testkit.Equal(t, right.ObservedBy, "s1")
}

func TestFindingsInErrors(t *testing.T) {
	f, warning := example(), example().AsWarning()
	wrapped := fmt.Errorf("while joining: %w", f)
	testkit.Equal(t, finding.Is(wrapped, finding.DiskFull, finding.NameInUse), true)
	testkit.Equal(t, finding.Is(nil, finding.Unknown), false)
	all := finding.All(errors.Join(wrapped, finding.Join([]*finding.Finding{warning}), errors.New("100% plain")))
	plain := finding.New(finding.Unknown, "%s", "100% plain")
	testkit.Equal(t, all, []*finding.Finding{f, warning, plain})
	testkit.Equal(t, finding.Errors(all), []*finding.Finding{f, plain})
	testkit.OK(t, finding.Join(nil))
	testkit.OK(t, (*finding.Finding)(nil).OrNil())
}

func TestProposedCommandsAreSafeToPaste(t *testing.T) {
	f := example().WithFix("run %s, then %s", finding.Command("muster", "node", "remove", "a b;$c"), finding.Command("muster", "status"))
	testkit.Equal(t, f.Commands(), []string{"muster node remove 'a b;$c'", "muster status"})
}
