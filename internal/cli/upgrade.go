package cli

import (
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"muster/internal/api"
	"muster/internal/cli/console"
	"muster/internal/clock"
	"muster/internal/config"
	"muster/internal/finding"
	"muster/internal/latest"
	"muster/internal/roster"
	"muster/internal/service"
	"muster/internal/upgrade"
	"muster/internal/wire"
)

func upgradeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "upgrade FILE...", Args: cobra.MinimumNArgs(1), Short: "Give every node a new binary, over the cluster's own connections",
		Long: "Check versions and health, take a backup, and upgrade the servers one at a time, then the agents. A FILE is\n" +
			"a binary, .tar.gz, .deb or .rpm: give one for each architecture. A node that is not healthy in time goes back\n" +
			"by itself, and the upgrade stops. It goes on when this command is interrupted, and the same command takes it up again.",
		Example: "  muster upgrade muster-linux-amd64.tar.gz muster-linux-arm64.deb --dry-run\n  muster upgrade ./muster --batch 5 --drain",
	}
	var options roster.UpgradeOptions
	dryRun := cmd.Flags().Bool("dry-run", false, "check and plan, and change nothing")
	cmd.Flags().IntVar(&options.Batch, "batch", 1, "how many agents to upgrade at once")
	cmd.Flags().BoolVar(&options.Drain, "drain", false, "evict each node's pods first")
	cmd.Flags().DurationVar(&options.Timeout, "timeout", service.DefaultPatience, "how long a drain may take, and a node to become healthy")
	console.AddOutputFlag(cmd)
	config.AddFlags(cmd.Flags(), config.Local)
	cmd.RunE = func(cmd *cobra.Command, files []string) error {
		if _, err := ask(cmd, api.GetUpgrade, wire.None{}); err != nil {
			return err
		}
		request, err := upgrade.Examine(files)
		if request.UpgradeOptions = options; err != nil {
			return err
		}
		up, err := ask(cmd, api.WeighUpgrade, request)
		switch planned := up.State == api.UpgradePlanned; {
		case err != nil:
			return err
		case *dryRun, planned && (len(finding.Errors(up.Findings)) > 0 || !anyNode(up, isDue)):
			return reportUpgrade(cmd, up)
		}
		if up.State == roster.UpgradePaused {
			fmt.Fprintln(cmd.ErrOrStderr(), "The upgrade with these files was paused, and now goes on.")
		}
		away := slices.DeleteFunc(slices.Clone(up.Nodes), func(node api.UpgradeNode) bool { return node.Online })
		if up, err = ask(cmd, api.StartUpgrade, request); err != nil {
			return err
		}
		return followUpgrade(cmd, up, len(away), options.Timeout)
	}
	status := &cobra.Command{Use: "status", Short: "Show how far the latest upgrade has come", Example: "  muster upgrade status"}
	console.AddOutputFlag(status)
	config.AddFlags(status.Flags(), config.Local)
	status.RunE = func(cmd *cobra.Command, _ []string) error {
		up, err := ask(cmd, api.GetUpgrade, wire.None{})
		if err != nil {
			return err
		}
		return reportUpgrade(cmd, up)
	}
	cmd.AddCommand(status,
		steerCommand("pause", "Give no further node its turn, until it is resumed", roster.UpgradePaused),
		steerCommand("resume", "Go on with an upgrade that was paused", roster.UpgradeRunning),
		steerCommand("abort", "End the upgrade; nodes that have the new binary keep it", roster.UpgradeAborted))
	return cmd
}

func steerCommand(verb, short string, to roster.UpgradePhase) *cobra.Command {
	return requesting(&cobra.Command{Use: verb, Short: short, Example: "  muster upgrade " + verb}, api.SteerUpgrade, printUpgrade,
		func([]string) (roster.UpgradePhase, error) { return to, nil })
}

func isDue(node api.UpgradeNode) bool      { return node.Stage == roster.Due }
func isUnderWay(node api.UpgradeNode) bool { return node.Stage.IsUnderWay() }

func anyNode(up api.Upgrade, is func(api.UpgradeNode) bool) bool {
	return slices.ContainsFunc(up.Nodes, is)
}

// followUpgrade prints each change, until the upgrade has ended or waits only for nodes that may be away for long.
func followUpgrade(cmd *cobra.Command, up api.Upgrade, awayAtStart int, patience time.Duration) error {
	// grace lets agents find the servers again, and restart covers this server's own turn and its way back.
	const pollInterval, grace, restart = 300 * time.Millisecond, 20 * time.Second, 10 * time.Minute
	ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	cmd.SetContext(ctx)
	said := map[string]string{}
	say := func(subject, text string) {
		if said[subject] != text && text != "" {
			fmt.Fprintf(cmd.ErrOrStderr(), "%-16s %s\n", finding.Printable(subject), finding.Printable(text))
		}
		said[subject] = text
	}
	say(up.By, "took the backup "+up.Backup)
	for heard, busy := time.Now(), time.Now(); ; {
		due := 0
		for _, node := range up.Nodes {
			if isDue(node) {
				due++
			} else {
				say(node.Name, string(node.Stage))
			}
		}
		waits := up.State == roster.UpgradeRunning && len(up.Findings) > 0 && up.Findings[0].Code != finding.UpgradeSkipped && !anyNode(up, isUnderWay)
		if waits {
			say("waiting:", up.Findings[0].Error())
		}
		if !waits || up.Findings[0].Severity == finding.Error {
			busy = time.Now()
		} else if due <= awayAtStart && !anyNode(up, func(node api.UpgradeNode) bool { return isDue(node) && node.Online }) {
			return reportUpgrade(cmd, up)
		}
		if up.State != roster.UpgradeRunning && !anyNode(up, isUnderWay) || time.Since(busy) > grace {
			return reportUpgrade(cmd, up)
		}
		if !latest.Sleep(ctx, pollInterval) {
			fmt.Fprintln(cmd.ErrOrStderr(), "The upgrade goes on without this command. `muster upgrade status` shows it, and `muster upgrade pause` holds it.")
			return console.ExitError(exitFailed)
		}
		if now, err := ask(cmd, api.GetUpgrade, wire.None{}); err == nil {
			up, heard = now, time.Now()
		} else if busy = time.Now(); time.Since(heard) > patience+restart {
			return finding.From(err).With("upgrade", "another server can tell how it stands")
		}
	}
}

// reportUpgrade fails for an upgrade that is refused or has failed, and not for one that waits.
func reportUpgrade(cmd *cobra.Command, up api.Upgrade) error {
	if err := console.Report(cmd, up, func(out io.Writer) { printUpgrade(out, up) }); err != nil || up.State == roster.UpgradeRunning {
		return err
	}
	return verdict(up.Findings)
}

func printUpgrade(out io.Writer, up api.Upgrade) {
	if up.State == api.NoUpgrade {
		fmt.Fprintln(out, "No upgrade has been begun in this cluster.")
		return
	}
	rows := [][]string{{"NAME", "ROLE", "ARCH", "MUSTER", "STAGE"}}
	for _, node := range up.Nodes {
		stage := string(node.Stage)
		if !node.Online && isDue(node) {
			stage += ", when it is back"
		}
		rows = append(rows, []string{node.Name, string(node.Role), node.Arch, node.Muster, stage})
	}
	console.Table(out, rows)
	fmt.Fprintln(out)
	printFindings(out, up.Findings)
	subject := fmt.Sprintf("upgrade to Muster %s, with Kubernetes %s,", up.Muster, up.Kubernetes)
	said := fmt.Sprintf("The %s is %s.", subject, up.State)
	switch {
	case up.State == roster.UpgradeDone:
		said = fmt.Sprintf("✓ the %s is done", subject)
	case up.State == roster.UpgradeFailed:
		said = fmt.Sprintf("The %s has stopped. Nodes that had passed keep the new binary.", subject)
	case up.State == api.UpgradePlanned && len(finding.Errors(up.Findings)) > 0:
		said = fmt.Sprintf("The %s is refused. Nothing was changed.", subject)
	case up.State == api.UpgradePlanned && anyNode(up, isDue):
		said = fmt.Sprintf("The %s can begin. Nothing was changed.", subject)
	case up.State == api.UpgradePlanned:
		said = fmt.Sprintf("The %s has no node to go to. Nothing was changed.", subject)
	}
	fmt.Fprintln(out, finding.Printable(said))
	if up.By != "" {
		fmt.Fprintln(out, finding.Printable(fmt.Sprintf("It was begun at %s on %s, which has the backup %s", clock.Stamp(up.Started), up.By, up.Backup)))
	}
}

func guardCommand() *cobra.Command {
	cmd := &cobra.Command{Use: service.GuardCommand, Hidden: true, Short: "See this node's trial of a new binary to its end"}
	return withSettings(cmd, config.Local, func(cmd *cobra.Command, cfg *config.Config, _ []string) error {
		return service.Guard(cmd.Context(), cfg)
	})
}
