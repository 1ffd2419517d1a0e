package cli

import (
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"muster/internal/api"
	"muster/internal/cli/console"
	"muster/internal/clock"
	"muster/internal/config"
	"muster/internal/finding"
	"muster/internal/roster"
	"muster/internal/wire"
)

func nodeCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "node", Aliases: []string{"nodes"}, Short: "List, remove and replace the cluster's members", Example: "  muster node list"}
	remove := &cobra.Command{
		Use: "remove NAME", Aliases: []string{"rm", "delete"}, Short: "Take a member out of the cluster, as `kubectl delete node` does",
		Example: "  muster node remove pi-4\n  muster node remove pi-4 --move-to pi-5",
	}
	addMoveToFlag(remove)
	cmd.AddCommand(
		reporting(&cobra.Command{Use: "list", Aliases: []string{"ls"}, Short: "List the members", Example: "  muster node list -o json"}, api.ListMembers, printMembers),
		changeMember(remove, api.RemoveMember,
			func(cmd *cobra.Command, name string) (string, error) {
				// Volumes are moved only for a removal that is allowed.
				_, err := ask(cmd, api.WeighRemoval, name)
				if err == nil {
					err = offerMove(cmd, name)
				}
				if err == nil {
					err = handOverBackups(cmd, name)
				}
				if err != nil {
					return "", err
				}
				weighed, err := ask(cmd, api.WeighRemoval, name)
				return strings.Join(weighed.Consequences, "\n"), err
			},
			"%s is removed. To bring that machine back, give it a token and `muster rejoin`.\n"),
		changeMember(&cobra.Command{
			Use: "replace NAME", Short: "Let another machine take the name of a member that is offline", Example: "  muster node replace pi-4",
		}, api.ReplaceMember,
			func(_ *cobra.Command, name string) (string, error) {
				return fmt.Sprintf(api.ReplacementConsequence, name), nil
			},
			"The next machine that joins as %s takes its place, unless the old one comes back first.\n"),
		readmitCommand(),
		reporting(&cobra.Command{Use: "history", Short: "Show joins, removals and every server's refusals, newest first", Example: "  muster node history"}, api.GetHistory, printHistory),
	)
	return cmd
}

func changeMember(cmd *cobra.Command, operation api.Operation[string, api.Member], weigh func(cmd *cobra.Command, name string) (string, error), outcome string) *cobra.Command {
	cmd.Args = cobra.ExactArgs(1)
	console.AddYesFlag(cmd)
	console.AddOutputFlag(cmd)
	config.AddFlags(cmd.Flags(), config.Local)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		name := strings.ToLower(strings.TrimSpace(args[0]))
		// A mistyped name is worth hearing of before the question.
		list, err := ask(cmd, api.ListMembers, wire.None{})
		if err != nil {
			return err
		}
		if names := memberNames(list); !slices.Contains(names, name) {
			return notFound(finding.New(finding.NotFound, "no member is named %.64q", name), config.Suggest(name, names))
		}
		consequence, err := weigh(cmd, name)
		if err == nil {
			err = console.Confirm(cmd, consequence)
		}
		if err != nil {
			return err
		}
		changed, err := ask(cmd, operation, name)
		if err != nil {
			return err
		}
		return console.Report(cmd, changed, func(out io.Writer) { fmt.Fprintf(out, outcome, name) })
	}
	return cmd
}

func notFound(missing *finding.Finding, suggestion string) error {
	if suggestion != "" {
		return missing.WithFix("did you mean %s?", suggestion)
	}
	return missing
}

func memberNames(list api.Members) (names []string) {
	for _, member := range list.Members {
		names = append(names, member.Name)
	}
	return names
}

// spaced writes a list with no brackets around it.
func spaced[T any](items []T) string { return strings.Trim(fmt.Sprint(items), "[]") }

// roleOf names the half that a split server has.
func roleOf(member api.Member) string {
	if member.Role == roster.Server && slices.Contains(member.Duties, roster.EtcdDuty) != slices.Contains(member.Duties, roster.ControlPlaneDuty) {
		return "server (" + member.Duties[0] + ")"
	}
	return string(member.Role)
}

func printMembers(out io.Writer, list api.Members) {
	rows := [][]string{{"NAME", "ROLE", "STATE", "ADDRESSES", "POD RANGE", "KUBERNETES", "ID", "PATH"}}
	for _, member := range list.Members {
		condition := "online"
		if !member.Online {
			condition = "offline"
			if !member.LastSeen.IsZero() {
				condition += " for " + clock.Span(clock.Now().Sub(member.LastSeen))
			}
		}
		if member.Replaceable {
			condition += ", to be replaced"
		} else if member.Kubeadm {
			condition = "joined by kubeadm"
		} else if member.EtcdDown {
			condition += ", etcd is down"
		} else if member.Leader {
			condition += ", leads etcd"
		} else if slices.Contains(member.Duties, roster.EtcdDuty) && !member.Voter {
			condition += ", no vote yet"
		}
		rows = append(rows, []string{member.Name, roleOf(member), condition, spaced(member.Addresses), spaced(member.PodCIDRs), member.Kubernetes, member.ID, describeWay(member)})
	}
	console.Table(out, rows)
	printFixes(out, list)
}

func joinsCommand() *cobra.Command {
	return reporting(&cobra.Command{
		Use: "joins", Short: "Show this server's side of recent attempts to join, refused ones too", Example: "  muster joins",
	}, api.ListJoins, func(out io.Writer, list api.Joins) {
		if len(list.Joins) == 0 {
			fmt.Fprintln(out, "No machine has tried to join since this server started. If one is trying, it does not get this far:\n"+
				"run `muster doctor --token TOKEN` on it.")
			return
		}
		rows := [][]string{{"LAST TRY", "TRIES", "FROM", "NAME", "ROLE", "TOKEN", "OUTCOME"}}
		for _, attempt := range list.Joins {
			outcome := string(attempt.Outcome)
			if attempt.Finding != nil {
				outcome = attempt.Finding.Error()
			}
			if attempt.DryRun {
				outcome += " (dry run)"
			}
			rows = append(rows, []string{
				clock.Stamp(attempt.Last), strconv.Itoa(attempt.Count), attempt.Origin(),
				orDash(attempt.Name), orDash(string(attempt.Role)), orDash(attempt.Token), outcome,
			})
		}
		console.Table(out, rows)
	})
}

func orDash(text string) string {
	if text == "" {
		return "-"
	}
	return text
}
