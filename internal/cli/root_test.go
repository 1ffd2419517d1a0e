package cli

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"muster/internal/config"
	"muster/internal/finding"
	"muster/internal/pki"
	"muster/internal/roster"
	"muster/internal/testkit"
	"muster/internal/token"
)

// run is only for lines that end before a command reads a file or asks a node.
func run(line string) (status int, stdout, stderr string) {
	var out, errs strings.Builder
	status = Main(append([]string{}, strings.Fields(line)...), strings.NewReader(""), &out, &errs)
	return status, out.String(), errs.String()
}

func visibleCommands(cmd *cobra.Command) []*cobra.Command {
	commands := []*cobra.Command{cmd}
	for _, sub := range cmd.Commands() {
		if !sub.Hidden {
			commands = append(commands, visibleCommands(sub)...)
		}
	}
	return commands
}

func TestEveryCommandsHelpHasAnExample(t *testing.T) {
	for _, cmd := range visibleCommands(newRoot()) {
		status, stdout, _ := run("help" + strings.TrimPrefix(cmd.CommandPath(), "muster"))
		testkit.Equal(t, status, 0)
		_, examples, _ := strings.Cut(stdout, "Examples:\n")
		examples, _, _ = strings.Cut(examples, "\n\n")
		testkit.Contains(t, examples, cmd.CommandPath())
	}
}

func TestCommandsThatFindingsProposeExist(t *testing.T) {
	for _, declared := range finding.Catalog {
		for _, line := range finding.New(declared.Code, "").Commands() {
			cmd, rest, err := newRoot().Find(strings.Fields(line)[1:])
			if err != nil || cmd.HasSubCommands() || cmd.ParseFlags(rest) != nil || cmd.ValidateArgs(cmd.Flags().Args()) != nil {
				t.Errorf("%s proposes %q, which is not a command", declared.Code, line)
			}
		}
	}
}

func TestExitStatus(t *testing.T) {
	for line, want := range map[string]struct {
		status int
		says   string
	}{
		"":                          {0, "Run a node:"},
		"token":                     {0, "revoke"},
		"version":                   {0, "Kubernetes"},
		"version -o json":           {0, `"kubernetes":`},
		"explain":                   {0, "token-used-up"},
		"explain NAME-IN-USE":       {0, "Fix: give this machine its own name"},
		"completion bash":           {0, "__start_muster"},
		"explain name-in-us":        {1, "did you mean name-in-use?"},
		"statsu":                    {2, "did you mean status?"},
		"node lst":                  {2, "did you mean list?"},
		"help sideways":             {2, "no such command"},
		"version --ouput json":      {2, "--output"},
		"version -o yaml":           {2, "choose text or json"},
		"version extra":             {2, "config-invalid"},
		"completion csh":            {2, "bash|zsh|fish"},
		"node remove":               {2, "node remove NAME"},
		"token create --role admin": {2, "choose agent or server"},
		"token create --ttl soon":   {2, "30m, 24h or 7d"},
		"token create --uses -1":    {2, "--uses"},
	} {
		t.Run(line, func(t *testing.T) {
			status, said, silent := run(line)
			if status != 0 {
				said, silent = silent, said
			}
			testkit.Equal(t, status, want.status)
			testkit.Contains(t, said, want.says)
			testkit.Equal(t, silent, "")
		})
	}
}

func TestFailureIsJSONWhenAskedFor(t *testing.T) {
	status, stdout, stderr := run("explain -o json absent")
	testkit.Equal(t, status, 1)
	testkit.Equal(t, stderr, "")
	testkit.HasJSON(t, stdout, `{"findings": [{"code": "not-found", "severity": "error", "summary": "", "evidence": [], "fix": "", "observedBy": ""}]}`, "summary", "fix", "observedBy")
}

var misplaced = token.Generate(roster.Agent, pki.Stamp{}, nil).Reveal()

// secretPart is the start of the token's body, where its secret is.
var secretPart = strings.Split(misplaced, "-")[2][:10]

func TestMistakesNeverEchoAToken(t *testing.T) {
	for _, line := range []string{
		"TOKEN", "token TOKEN", "help TOKEN", "explain TOKEN", "explain -o json TOKEN", "version TOKEN", "version -o TOKEN", "completion TOKEN",
		"version --TOKEN", "version -TOKEN", "version --tokn=TOKEN", "version ---token=TOKEN", "version --help=TOKEN",
		"token create --role TOKEN", "token create --ttl TOKEN", "token create --uses TOKEN",
	} {
		status, stdout, stderr := run(strings.ReplaceAll(line, "TOKEN", misplaced))
		if status == 0 || strings.Contains(stdout+stderr, secretPart) {
			t.Errorf("%s: status %d\n%s%s", line, status, stdout, stderr)
		}
	}
}

// The settings are only read here: no command runs.
func TestNoSettingEchoesAToken(t *testing.T) {
	dir := t.TempDir()
	file := filepath.Join(dir, "config.yaml")
	testkit.OK(t, os.WriteFile(file, nil, 0o600))
	t.Chdir(dir)
	runCommand(roster.Server).Flags().VisitAll(func(flag *pflag.Flag) {
		cmd := runCommand(roster.Server)
		testkit.OK(t, cmd.ParseFlags([]string{"--config", file, "--data-dir", dir, "--" + flag.Name + "=" + misplaced}))
		_, err := config.Load(cmd.Flags(), config.Server, nil)
		testkit.Omits(t, testkit.JSON(finding.All(err)), secretPart)
	})
}

func TestNodeCommandsTakeNoBareToken(t *testing.T) {
	for _, name := range []string{"server", "agent", "rejoin", "doctor"} {
		cmd, _, err := newRoot().Find([]string{name})
		testkit.OK(t, err)
		err = cmd.ValidateArgs([]string{"rack/42"})
		testkit.Code(t, err, finding.ConfigInvalid)
		testkit.Contains(t, finding.From(err).Text(), "--token")
		testkit.Omits(t, finding.From(err).Text(), "rack/42")
	}
}
