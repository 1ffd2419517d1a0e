// Package labcli is the `muster lab` commands.
package labcli

import (
	"fmt"

	"github.com/spf13/cobra"

	"muster/internal/cli/console"
	"muster/internal/finding"
	"muster/internal/lab"
)

// selection is the flags that say which lab a command means.
type selection struct{ root, name string }

func (s *selection) open() (*lab.Lab, error) { return lab.Open(s.root, s.name) }

func (s *selection) host(name string) (*lab.Host, error) {
	l, err := s.open()
	if err != nil {
		return nil, err
	}
	return l.Host(name)
}

// Command returns `muster lab` with its subcommands.
func Command() *cobra.Command {
	var selected selection
	cmd := &cobra.Command{
		Use:   "lab",
		Short: "Run a cluster of many hosts on this machine, and rehearse failures",
		Long: "A lab is a set of hosts on a private network, each with its own processes, disk and addresses.\n" +
			"Servers are named s1, s2, ... and agents a1, a2, ... A lab runs until it is taken down.",
		Example: "  muster lab up --agents 2\n  muster lab cut a1\n  muster lab down",
		Args:    wantArgs(),
		RunE:    func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.PersistentFlags().StringVar(&selected.name, "name", lab.DefaultName, "the lab's name; several can run side by side")
	cmd.PersistentFlags().StringVar(&selected.root, "dir", lab.DefaultRoot, "the folder that holds the labs' state and disks")
	cmd.AddCommand(
		upCommand(&selected), shellCommand(&selected), cutCommand(&selected), healCommand(&selected),
		rebootCommand(&selected), reimageCommand(&selected), downCommand(&selected),
		listCommand(&selected), statusCommand(&selected), forwardCommand(&selected),
	)
	return cmd
}

func usageError(cmd *cobra.Command, format string, args ...any) error {
	return finding.New(finding.ConfigInvalid, format, args...).With("usage", "%s", cmd.UseLine()).
		WithFix("see `%s --help`", cmd.CommandPath())
}

// wantArgs accepts exactly the named arguments.
func wantArgs(names ...string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		switch {
		case len(args) < len(names):
			return usageError(cmd, "%s is missing", names[len(args)])
		case len(args) > len(names):
			return usageError(cmd, "%s does not take %.64q", cmd.CommandPath(), args[len(names)])
		}
		return nil
	}
}

// confirm asks only a person. A lab is made to be thrown away, so scripts need no flag.
func confirm(cmd *cobra.Command, consequence string) error {
	if !console.Interactive() {
		return nil
	}
	return console.Confirm(cmd, consequence)
}

// say prints a line for a person. A closed output is no reason to stop.
func say(cmd *cobra.Command, format string, args ...any) {
	_, _ = fmt.Fprintf(cmd.OutOrStdout(), format+"\n", args...)
}
