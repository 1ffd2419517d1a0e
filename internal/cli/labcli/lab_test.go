package labcli

import (
	"os"
	"strings"
	"testing"

	"muster/internal/finding"
)

func TestBadInputIsRefusedBeforeAnythingIsMade(t *testing.T) {
	for _, line := range []string{
		"up --servers 0", "up --agents 51", "up --ip-family ipv5", "up --image absent.tar", "up --name ../x",
		"up --uplink --ip-family ipv6", "up extra", "shell", "shell -- ls", "shell a1 ls", "cut", "heal a1 a2", "down --name X", "sideways",
	} {
		root := t.TempDir()
		cmd := Command()
		cmd.SilenceErrors, cmd.SilenceUsage = true, true
		cmd.SetArgs(append([]string{"--dir", root}, strings.Fields(line)...))
		if err := cmd.Execute(); !finding.Is(err, finding.ConfigInvalid) {
			t.Errorf("%s: got %v, want config-invalid", line, err)
		}
		if made, _ := os.ReadDir(root); len(made) > 0 {
			t.Errorf("%s: made %v", line, made)
		}
	}
}

func TestEveryCommandShowsAnExample(t *testing.T) {
	for _, cmd := range Command().Commands() {
		if !cmd.Hidden && !strings.Contains(cmd.Example, "muster lab "+cmd.Name()) {
			t.Errorf("%s has no example", cmd.Name())
		}
	}
}
