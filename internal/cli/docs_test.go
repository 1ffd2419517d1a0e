package cli

import (
	"cmp"
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"muster/internal/config"
	"muster/internal/testkit"
)

var update = flag.Bool("update", false, "rewrite docs/commands.md")

func commandReference() string {
	var page strings.Builder
	page.WriteString("# Commands\n\nA command exits with 0 if all is well, with 1 if it has failed or reports an error, and with 2 for bad usage or settings.\n" +
		"Flags that are settings are in [configuration](configuration.md), and under each command's `--help`.\n")
	for _, cmd := range visibleCommands(newRoot()) {
		if cmd.HasSubCommands() && !cmd.LocalNonPersistentFlags().HasAvailableFlags() || cmd.Name() == "help" {
			continue
		}
		own := pflag.NewFlagSet("", pflag.ContinueOnError)
		cmd.Flags().VisitAll(func(flag *pflag.Flag) {
			if !config.IsKey(flag.Name) {
				own.AddFlag(flag)
			}
		})
		fmt.Fprintf(&page, "\n## %s\n\n%s\n\n```\n%s\n", strings.TrimSuffix(cmd.UseLine(), " [flags]"), cmp.Or(cmd.Long, cmd.Short+"."), cmd.Example)
		if own.HasAvailableFlags() {
			page.WriteString("\n" + own.FlagUsages())
		}
		page.WriteString("```\n")
	}
	return page.String()
}

func TestDocsListEveryCommand(t *testing.T) {
	const path = "../../docs/commands.md"
	if *update {
		testkit.OK(t, os.WriteFile(path, []byte(commandReference()), 0o644))
	}
	if string(testkit.Must(os.ReadFile(path))) != commandReference() {
		t.Error("docs/commands.md is out of date: run go test ./internal/cli -update")
	}
}
