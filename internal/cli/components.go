package cli

import (
	"bytes"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"muster/internal/api"
	"muster/internal/config"
	"muster/internal/finding"
	"muster/internal/latest"
	"muster/internal/logbook"
	"muster/internal/service"
	"muster/internal/state"
	"muster/internal/wire"
)

// holders are the children in which the components that people know from other distributions run.
var holders = map[string]string{
	"kube-controller-manager": "controllers", "kube-scheduler": "controllers", "metrics-server": "controllers",
	"kube-proxy": "network", "flannel": "network", "apiserver": "kube-apiserver",
}

// componentIn is the supervisor, unless the words name another.
func componentIn(args []string) string {
	name := strings.TrimSuffix(strings.ToLower(strings.TrimSpace(append(args, logbook.Components[0])[0])), ".log")
	if holder, held := holders[name]; held {
		return holder
	}
	return name
}

func logsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "logs [COMPONENT]", Args: cobra.MaximumNArgs(1), ValidArgs: logbook.Components, Short: "Show the log of Muster, or of one of its components",
		Long:    "Show the end of a log, also while Muster is stopped. The components are\n" + strings.Join(logbook.Components, ", ") + ".",
		Example: "  muster logs\n  muster logs kubelet -f\n  muster logs containerd --node pi-4",
	}
	node := cmd.Flags().String("node", "", "on a server, read the log of the member with this `name`")
	follow := cmd.Flags().BoolP("follow", "f", false, "keep showing new lines, until Ctrl-C")
	lines := cmd.Flags().IntP("lines", "n", 200, "begin this many lines before the end")
	return withSettings(cmd, config.Local, func(cmd *cobra.Command, cfg *config.Config, args []string) error {
		if *lines < 0 || *lines > logbook.MostLines {
			return finding.New(finding.ConfigInvalid, "--lines must be from 0 to %d", logbook.MostLines)
		}
		read := func(at logbook.Cursor) (logbook.Piece, error) {
			return logbook.Read(state.NewPaths(cfg.DataDir).Logs(), at)
		}
		if name := strings.ToLower(strings.TrimSpace(*node)); name != "" && !isOwnName(cfg, name) {
			read = func(at logbook.Cursor) (logbook.Piece, error) {
				return ask(cmd, api.ReadLog, api.LogRequest{Node: name, Cursor: at})
			}
		}
		const followInterval = 300 * time.Millisecond
		var open []byte
		for at := (logbook.Cursor{Component: componentIn(args), Lines: *lines}); ; {
			piece, err := read(at)
			if err != nil {
				return err
			}
			last := !piece.More && !*follow
			if at, open = piece.Next, printLines(cmd.OutOrStdout(), append(open, piece.Text...), last); last || !piece.More && !latest.Sleep(cmd.Context(), followInterval) {
				return nil
			}
		}
	})
}

func isOwnName(cfg *config.Config, name string) bool {
	membership, _ := state.NewPaths(cfg.DataDir).LoadMembership()
	return membership != nil && membership.Self.Name == name
}

// printLines returns the start of a line whose end is yet to come. A log quotes what strangers have sent, so none of it is left for the terminal to obey.
func printLines(out io.Writer, text []byte, last bool) (open []byte) {
	const longestLine = 1 << 20
	for line := range bytes.Lines(text) {
		line, ended := bytes.CutSuffix(line, []byte("\n"))
		if !ended && !last && len(line) < longestLine {
			return line
		}
		fmt.Fprintln(out, finding.Printable(strings.ReplaceAll(string(line), "\t", "    ")))
	}
	return nil
}

func restartCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "restart [COMPONENT]", Args: cobra.MaximumNArgs(1), ValidArgs: logbook.Components, Short: "Restart this node, or one of its components; pods keep running",
		Long: "Restart one component, or with no name the whole node, which then reads its config file again. It\n" +
			"refuses if the node would not start with that file, and ends when all is ready.",
		Example: "  muster restart\n  muster restart kubelet",
	}
	config.AddFlags(cmd.Flags(), config.Local)
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		name := componentIn(args)
		if name != logbook.Components[0] {
			_, err = ask(cmd, api.RestartComponent, name)
		} else if _, err = ask(cmd, api.CheckRestart, wire.None{}); err == nil {
			err = service.Restart(cmd.Context(), func(step string) { fmt.Fprintln(cmd.ErrOrStderr(), finding.Printable(step)) })
		}
		if err == nil {
			fmt.Fprintf(cmd.OutOrStdout(), "✓ %s is ready again\n", name)
		}
		return err
	}
	return cmd
}
