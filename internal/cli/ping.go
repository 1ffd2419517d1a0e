package cli

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"muster/internal/api"
	"muster/internal/cli/console"
	"muster/internal/config"
	"muster/internal/finding"
	"muster/internal/latest"
	"muster/internal/podnet"
)

func pingCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "ping NODE", Args: oneNode, Short: "Show the path by which this node's pods reach another's, each second",
		Long:    "Send an echo over the pods' network each second, and show whether it goes direct or by a relay. It first\nlooks anew for a direct path. It exits 1 if no echo was answered.",
		Example: "  muster ping pi-4\n  muster ping pi-4 --count 5 -o json",
	}
	count := cmd.Flags().UintP("count", "c", 0, "stop after this many, and not at Ctrl-C")
	console.AddOutputFlag(cmd)
	// Whoever types -c here means the count, and not the config file.
	local := pflag.NewFlagSet("", pflag.ContinueOnError)
	config.AddFlags(local, config.Local)
	local.VisitAll(func(flag *pflag.Flag) {
		flag.Shorthand = strings.TrimPrefix(flag.Shorthand, "c")
		cmd.Flags().AddFlag(flag)
	})
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
		defer stop()
		name, answered, shownFix := strings.ToLower(strings.TrimSpace(args[0])), false, ""
		for sent := uint(0); sent == 0 || sent != *count && latest.Sleep(ctx, time.Second); sent++ {
			pong, err := ask(cmd, api.Ping, api.PingRequest{Node: name, Retry: sent == 0})
			if err != nil && ctx.Err() == nil {
				return err
			} else if err != nil {
				break
			}
			if answered = answered || pong.Answered; console.WantsJSON(cmd) {
				_ = json.NewEncoder(cmd.OutOrStdout()).Encode(pong)
			} else {
				printPong(cmd.OutOrStdout(), pong, &shownFix)
			}
		}
		if !answered {
			return finding.New(finding.OverlayBlocked, "%s has answered no echo", name).
				WithFix("see whether it is online, with %s; if so, %s says more", finding.Command("muster", "node", "list"), finding.Command("muster", "doctor"))
		}
		return nil
	}
	return cmd
}

func oneNode(_ *cobra.Command, args []string) error {
	if len(args) != 1 {
		return finding.New(finding.ConfigInvalid, "ping takes the name of one node").WithFix("node list shows them")
	}
	return nil
}

func printPong(out io.Writer, pong api.Pong, shownFix *string) {
	how := "over " + pong.Backend
	if way := pong.Way; way != nil && way.Direct {
		how = "direct, at " + way.Address.String()
	} else if way != nil {
		how = way.Kind()
	}
	if how += ", " + podnet.Milliseconds(pong.RoundTrip); !pong.Answered {
		how = "no answer"
	}
	fmt.Fprintln(out, finding.Printable(pong.Node+": "+how))
	if pong.Way != nil && pong.Way.Fix != "" && pong.Way.Fix != *shownFix {
		*shownFix = pong.Way.Fix
		fmt.Fprintln(out, finding.Printable("  to make it direct: "+pong.Way.Fix))
	}
}

// waysOf returns this node's way to the member, and then those that the member has reported, relayed ones first.
func waysOf(member api.Member) (ways []podnet.Way) {
	if member.Way != nil {
		ways = append(ways, *member.Way)
	}
	if member.Online && member.Vitals != nil {
		ways = append(ways, member.Vitals.Ways...)
	}
	return ways
}

func describeWay(member api.Member) string {
	switch ways := waysOf(member); {
	case len(ways) == 0:
		return "-"
	case member.Way == nil:
		return "to " + ways[0].To + ": " + ways[0].String()
	}
	return member.Way.String()
}

// printFixes says what would make the relayed paths direct.
func printFixes(out io.Writer, list api.Members) {
	var fixes []string
	for _, member := range list.Members {
		for _, way := range waysOf(member) {
			if way.Fix != "" && !slices.Contains(fixes, way.Fix) {
				fixes = append(fixes, way.Fix)
			}
		}
	}
	const mostShown = 5
	for i, fix := range fixes[:min(len(fixes), mostShown)] {
		if i == 0 {
			fmt.Fprintf(out, "\nPairs of nodes whose pods talk by a relay: %d. To make them direct:\n", len(fixes))
		}
		fmt.Fprintln(out, "  "+finding.Printable(fix))
	}
}
