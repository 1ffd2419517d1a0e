// Package cli is Muster's command line: flags and rendering, and nothing else.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"syscall"

	"github.com/spf13/cobra"

	"muster/internal/api"
	"muster/internal/cli/console"
	"muster/internal/cli/labcli"
	"muster/internal/config"
	"muster/internal/finding"
	"muster/internal/lab"
	"muster/internal/logbook"
	"muster/internal/node"
	"muster/internal/offline"
	"muster/internal/roster"
	"muster/internal/service"
	"muster/internal/state"
)

// The exit statuses.
const (
	exitFailed = 1
	exitUsage  = 2
)

// usageCodes are the findings that the person at the keyboard must fix before anything can run.
var usageCodes = []finding.Code{finding.ConfigInvalid, finding.TokenMalformed, finding.NameInvalid, finding.SettingConflict}

// Main runs a command line, and returns the exit status.
func Main(args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	lab.RehearseClock()
	root := newRoot()
	root.SetArgs(args)
	root.SetIn(stdin)
	root.SetOut(stdout)
	root.SetErr(stderr)
	cmd, err := root.ExecuteContextC(context.Background())
	if err == nil {
		return 0
	}
	if status, ok := errors.AsType[console.ExitError](err); ok {
		return int(status)
	}
	findings := finding.All(err)
	if console.WantsJSON(cmd) {
		hostname, _ := os.Hostname()
		_ = console.Report(cmd, offline.Diagnosis{Findings: api.ObservedBy(hostname, findings)}, nil)
	} else {
		printFindings(stderr, findings)
	}
	if slices.Contains(usageCodes, findings[0].Code) {
		return exitUsage
	}
	return exitFailed
}

func newRoot() *cobra.Command {
	root := &cobra.Command{
		Use:   "muster",
		Short: "Kubernetes in one binary",
		Long: "Muster is Kubernetes in one binary. A machine with a token joins, stays joined,\n" +
			"and when it cannot, says why and what to type.",
		Example: "  muster server                              # on the first machine\n" +
			"  muster token create --print-join-command   # there too; run what it prints on the others",
		SilenceUsage: true, SilenceErrors: true,
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error { return config.FlagError(cmd.Flags(), err) })
	for _, group := range []struct {
		title    string
		commands []*cobra.Command
	}{
		{"Set machines up", []*cobra.Command{installCommand(), applyCommand(), upgradeCommand(), migrateCommand(), configCommand(), restartCommand(), stopCommand(), uninstallCommand()}},
		{"Run a node", []*cobra.Command{runCommand(roster.Server), runCommand(roster.Agent), leaveCommand(), rejoinCommand(), resetCommand(), repointCommand()}},
		{"Manage the cluster", []*cobra.Command{tokenCommand(), nodeCommand(), endpointCommand(), kubeconfigCommand(), kubectlCommand(), crictlCommand(), imagesCommand()}},
		{"Keep it safe", []*cobra.Command{backupCommand(), volumeCommand(), recoverCommand(), certsCommand(), secretsCommand()}},
		{"Find out what is wrong", []*cobra.Command{statusCommand(), logsCommand(), uiCommand(), doctorCommand(), pingCommand(), joinsCommand(), explainCommand(), labcli.Command()}},
	} {
		root.AddGroup(&cobra.Group{ID: group.title, Title: group.title + ":"})
		for _, command := range group.commands {
			command.GroupID = group.title
			root.AddCommand(command)
		}
	}
	root.AddCommand(versionCommand(), completionCommand(), applyStepCommand(), beforeUpgradeCommand(), guardCommand(), thawCommand())
	root.SetHelpCommand(&cobra.Command{
		Use: "help [COMMAND]", Short: "Explain a command", Example: "  muster help token create",
		RunE: func(_ *cobra.Command, words []string) error {
			topic, rest, _ := root.Find(words)
			topic.InitDefaultHelpFlag()
			return chooseSubcommand(topic, rest)
		},
	})
	makeStrict(root)
	return root
}

// makeStrict turns every mistake in a command's words into a config-invalid
// finding. The words are not repeated, since one may be a misplaced token.
func makeStrict(cmd *cobra.Command) {
	for _, sub := range cmd.Commands() {
		makeStrict(sub)
	}
	if cmd.HasSubCommands() && !cmd.Runnable() {
		cmd.Args, cmd.RunE = cobra.ArbitraryArgs, chooseSubcommand
		return
	}
	accepts := cmd.Args
	if accepts == nil {
		accepts = cobra.NoArgs
	}
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		err := accepts(cmd, args)
		if _, diagnosed := errors.AsType[*finding.Finding](err); err == nil || diagnosed {
			return err
		}
		fix := "see the examples under --help"
		if cmd.Flags().Lookup("token") != nil {
			fix += "; a token goes after --token"
		}
		return finding.New(finding.ConfigInvalid, "these are not the arguments that %s takes", cmd.CommandPath()).With("usage", "%s", cmd.UseLine()).WithFix("%s", fix)
	}
}

func chooseSubcommand(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		return cmd.Help()
	}
	var names []string
	for _, sub := range cmd.Commands() {
		if sub.IsAvailableCommand() {
			names = append(names, sub.Name())
		}
	}
	if suggestion := config.Suggest(args[0], names); suggestion != "" {
		return finding.New(finding.ConfigInvalid, "%s has no command %q", cmd.CommandPath(), args[0]).WithFix("did you mean %s?", suggestion)
	}
	return finding.New(finding.ConfigInvalid, "%s has no such command", cmd.CommandPath()).With("commands", "%v", names).WithFix("choose one of those")
}

func printFindings(out io.Writer, findings []*finding.Finding) {
	for _, f := range findings {
		fmt.Fprint(out, f.Text())
	}
}

// verdict is the outcome of a command that has printed findings.
func verdict(findings []*finding.Finding) error {
	if len(finding.Errors(findings)) > 0 {
		return console.ExitError(exitFailed)
	}
	return nil
}

// withSettings gives a command the flags of a scope, and runs it with the settings read.
func withSettings(cmd *cobra.Command, scope config.Scope, run func(cmd *cobra.Command, cfg *config.Config, args []string) error) *cobra.Command {
	config.AddFlags(cmd.Flags(), scope)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		cfg, err := loadSettings(cmd, scope)
		if err != nil {
			return err
		}
		return run(cmd, cfg, args)
	}
	return cmd
}

// loadSettings overlooks an unreadable token file on a node that has joined, and so has no more use for it.
func loadSettings(cmd *cobra.Command, scope config.Scope) (*config.Config, error) {
	cfg, err := config.Load(cmd.Flags(), scope, os.Environ())
	if err != nil && scope != config.Rejoin {
		if rest, restErr := config.LoadWithoutTokenFiles(cmd.Flags(), scope, os.Environ()); restErr == nil && state.NewPaths(rest.DataDir).HasJoined() {
			return rest, nil
		}
	}
	return cfg, err
}

// ask performs an operation on this machine's node. There is one to a machine, whatever its data directory.
func ask[Request, Reply any](cmd *cobra.Command, operation api.Operation[Request, Reply], request Request) (Reply, error) {
	return operation.Call(cmd.Context(), state.NewPaths(state.DefaultDataDir), request)
}

// reporting makes cmd print the reply to an operation, as text or as JSON.
func reporting[Request, Reply any](cmd *cobra.Command, operation api.Operation[Request, Reply], text func(io.Writer, Reply)) *cobra.Command {
	return requesting(cmd, operation, text, func([]string) (none Request, _ error) { return none, nil })
}

func firstArgument(args []string) (string, error) { return args[0], nil }

// requesting is reporting for an operation whose request comes from the command's words.
func requesting[Request, Reply any](cmd *cobra.Command, operation api.Operation[Request, Reply], text func(io.Writer, Reply), read func(args []string) (Request, error)) *cobra.Command {
	console.AddOutputFlag(cmd)
	config.AddFlags(cmd.Flags(), config.Local)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		request, err := read(args)
		if err != nil {
			return err
		}
		reply, err := ask(cmd, operation, request)
		if err != nil {
			return err
		}
		return console.Report(cmd, reply, func(out io.Writer) { text(out, reply) })
	}
	return cmd
}

func runCommand(role roster.Role) *cobra.Command {
	cmd, scope := &cobra.Command{
		Use:   "agent",
		Short: "Join a cluster as a worker",
		Long: "Join a cluster as a worker, and stay in the foreground. If it cannot join, it says why\n" +
			"and keeps trying. Once it has joined, it starts with no flags at all.",
		Example: "  muster agent --token muster1-agent-…\n  muster agent --server 192.0.2.10 --token-file /etc/muster/secret",
	}, config.Agent
	if role == roster.Server {
		cmd, scope = &cobra.Command{
			Use:   "server",
			Short: "Create a cluster, or join one as a server",
			Long: "Create a cluster or, given a server token, join one, and stay in the foreground. After that it\n" +
				"starts with no flags at all. A server also runs pods, unless it is given --disable-agent.",
			Example: "  muster server\n  muster server --token muster1-server-…\n  muster server --token-file /etc/muster/secret --tls-san kube.example.com",
		}, config.Server
	}
	config.AddFlags(cmd.Flags(), scope)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
		defer stop()
		go service.FeedWatchdog(ctx)
		return node.Run(ctx, node.Options{
			Role: role, Output: logbook.BoundDetachedLog(cmd.ErrOrStderr()), Report: service.Notify, Joined: service.ForgetTokens, Installer: service.Installer{},
			Config: func() (*config.Config, error) { return loadSettings(cmd, scope) },
		})
	}
	return cmd
}
