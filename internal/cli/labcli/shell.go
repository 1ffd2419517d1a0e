package labcli

import (
	"context"
	"errors"
	"os"
	"os/exec"

	"github.com/spf13/cobra"

	"muster/internal/cli/console"
	"muster/internal/lab"
)

func shellCommand(selected *selection) *cobra.Command {
	return &cobra.Command{
		Use:     "shell HOST [-- COMMAND...]",
		Short:   "Open a shell on a host, or run one command there",
		Example: "  muster lab shell a1\n  muster lab shell s1 -- muster status",
		Args: func(cmd *cobra.Command, args []string) error {
			if dash := cmd.ArgsLenAtDash(); dash >= 0 {
				args = args[:dash]
			}
			return wantArgs("HOST")(cmd, args)
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			host, err := selected.host(args[0])
			if err != nil {
				return err
			}
			err = attached(cmd, host, args[1:]).Run()
			if exit, ok := errors.AsType[*exec.ExitError](err); ok {
				return console.ExitError(lab.ExitStatus(exit.ProcessState))
			}
			return err
		},
	}
}

// attached prepares argv, or else a shell, on the user's own input and output.
func attached(cmd *cobra.Command, host *lab.Host, argv []string) *exec.Cmd {
	if len(argv) == 0 {
		argv = []string{"sh", "-c", "cd; command -v bash >/dev/null && exec bash; exec sh"}
	}
	var child *exec.Cmd
	if console.Interactive() {
		// Only the terminal's own process group may read it. Ctrl-C then reaches
		// the command directly, and is the command's to act on.
		child = host.Command(context.WithoutCancel(cmd.Context()), argv...)
		child.SysProcAttr = nil
		child.Env = append(child.Env, "TERM="+os.Getenv("TERM"))
	} else {
		child = host.Command(cmd.Context(), argv...)
	}
	child.Stdin, child.Stdout, child.Stderr = cmd.InOrStdin(), cmd.OutOrStdout(), cmd.ErrOrStderr()
	return child
}
