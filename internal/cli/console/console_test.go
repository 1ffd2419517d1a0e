package console_test

import (
	"io"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"muster/internal/cli/console"
	"muster/internal/finding"
	"muster/internal/testkit"
)

func TestOnlyYesConfirms(t *testing.T) {
	confirm := func(answer string, flags ...string) error {
		cmd := &cobra.Command{}
		console.AddYesFlag(cmd)
		cmd.SetIn(strings.NewReader(answer))
		cmd.SetErr(io.Discard)
		testkit.OK(t, cmd.ParseFlags(flags))
		return console.Confirm(cmd, "This deletes everything.")
	}
	testkit.OK(t, confirm("", "--yes"))
	for _, answer := range []string{"y\n", " YES \r\n", "y"} {
		testkit.OK(t, confirm(answer))
	}
	for _, answer := range []string{"", "\n", "n\n", "yesterday\n", "\ny\n"} {
		testkit.Code(t, confirm(answer), finding.ConfigInvalid)
	}
}

func TestCellCannotBreakOutOfItsTable(t *testing.T) {
	var out strings.Builder
	console.Table(&out, [][]string{{"NAME", "ROLE"}, {"a\tb\n\x1b", "agent"}})
	testkit.Equal(t, out.String(), "NAME         ROLE\n"+`a\tb\n\x1b   agent`+"\n")
}
