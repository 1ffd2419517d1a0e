package cli

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"muster/internal/api"
	"muster/internal/cli/console"
	"muster/internal/clock"
	"muster/internal/config"
	"muster/internal/finding"
	"muster/internal/offline"
	"muster/internal/roster"
)

func restoreCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "restore FILE|NAME|s3://BUCKET/KEY", Args: cobra.ExactArgs(1), Short: "Bring a cluster back from a backup, with this machine as its server",
		Long: "Bring a cluster back from a backup, with this machine as its one server. All is checked before anything\n" +
			"is changed, and this machine's old state is set aside. Agents then return by themselves. A server\n" +
			"that has newer data than the backup keeps it and waits, unless --supersede is given.",
		Example: "  muster backup restore muster.backup --key-file recovery.key\n  muster backup restore muster.backup --key-file recovery.key --drill",
	}
	var request offline.RestoreRequest
	addKeyFileFlag(cmd, &request.KeyFile)
	cmd.Flags().BoolVar(&request.Supersede, "supersede", false, "make the cluster's other servers follow, even those that answer now or have newer data")
	cmd.Flags().BoolVar(&request.Drill, "drill", false, "restore as a separate cluster that contacts no node of the original")
	return reviving(cmd, config.Restore, func(cfg *config.Config, args []string, confirm func(offline.Revived) error) (offline.Revived, error) {
		if request.Drill && request.Supersede {
			return offline.Revived{}, finding.New(finding.ConfigInvalid, "--drill leaves the original alone, and --supersede replaces it").WithFix("give one of them")
		}
		request.Source, request.Confirm = args[0], confirm
		return offline.Restore(cmd.Context(), cfg, request)
	})
}

func recoverCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "recover", Short: "Make this server a new quorum, when most of the others are gone for good",
		Long: "Make this server the cluster's one voter, with all the data that it had committed. Servers that come\n" +
			"back later refill from it. It refuses while the old quorum answers.",
		Example: "  muster recover",
	}
	supersede := cmd.Flags().Bool("supersede", false, "make the other servers follow, even if they have a quorum or newer data; on a cluster that works, do only that")
	return reviving(cmd, config.Local, func(cfg *config.Config, _ []string, confirm func(offline.Revived) error) (offline.Revived, error) {
		return offline.Recover(cmd.Context(), cfg, *supersede, confirm)
	})
}

// reviving makes a command that begins a new generation. It asks first, unless the machine has nothing to lose.
func reviving(cmd *cobra.Command, scope config.Scope, revive func(*config.Config, []string, func(offline.Revived) error) (offline.Revived, error)) *cobra.Command {
	console.AddYesFlag(cmd)
	console.AddOutputFlag(cmd)
	return withSettings(cmd, scope, func(cmd *cobra.Command, cfg *config.Config, args []string) error {
		revived, err := revive(cfg, args, func(plan offline.Revived) error {
			if supersedes, _ := cmd.Flags().GetBool("supersede"); !plan.SetsAside && !supersedes {
				return nil
			}
			consequences := fmt.Sprintf("This makes %s the only server with a vote in cluster %s, with %s.\n"+
				"Changes that it lacks are lost to the cluster. Each server's present data is set aside.", plan.Name, plan.ClusterID, describeData(plan))
			if plan.Replaces {
				consequences += "\n" + describeReplacement(plan)
			}
			return console.Confirm(cmd, consequences)
		})
		if err != nil {
			return err
		}
		return console.Report(cmd, revived, func(out io.Writer) { printRevived(out, revived) })
	})
}

func describeData(revived offline.Revived) string {
	if revived.AsOf.IsZero() {
		return "all the data that it had committed"
	}
	return "the data of " + clock.Stamp(revived.AsOf)
}

func describeReplacement(revived offline.Revived) string {
	return fmt.Sprintf("It takes the place of the backup's %s, whose Node and pods are deleted. Controllers make their pods anew;\n"+
		"a pod without one, and labels and taints that were set with kubectl, have to be put back by hand.", revived.Name)
}

func printRevived(out io.Writer, revived offline.Revived) {
	if revived.Generation == "" {
		fmt.Fprintln(out, "This generation now supersedes all others. Their nodes follow as soon as they are in reach.")
		return
	}
	fmt.Fprintf(out, "%s is the server of cluster %s, with %s.\n", revived.Name, revived.ClusterID, describeData(revived))
	if revived.Replaces {
		fmt.Fprintln(out, describeReplacement(revived))
	}
	var rows [][]string
	serversFate := "refill from this one when they are started"
	if revived.Provisional {
		serversFate = "any that returns with newer data keeps it, and waits until you run `muster recover --supersede` here"
	}
	for _, group := range []struct {
		label, fate string
		names       []string
	}{
		{"Servers", serversFate + "; remove those that are gone, with `muster node remove`", revived.Servers},
		{"Agents", "return by themselves; on another network, run `muster repoint ADDRESS` on each", revived.Agents},
		{"Joined since", "any that returns waits for `muster node readmit --all`", revived.JoinedSince},
		// A machine that has enrolled afresh is in both lists, under two keys.
		{"Removed since", "stay out", slices.DeleteFunc(slices.Clone(revived.RemovedSince), func(name string) bool { return slices.Contains(revived.JoinedSince, name) })},
	} {
		if len(group.names) > 0 {
			rows = append(rows, []string{group.label, strings.Join(group.names, ", ") + ": " + group.fate})
		}
	}
	console.Table(out, rows)
	if revived.Drill {
		fmt.Fprintln(out, "This is a drill, under a new cluster ID. It runs no pods, since they might write to what the original's do;\nto have them, start it with --disable-agent=false.")
	}
	switch {
	case revived.Running:
	case revived.Drill:
		fmt.Fprintln(out, "Start it with `muster server`.")
	default:
		fmt.Fprintln(out, howToStart(roster.Server))
	}
}

func howToStart(role roster.Role) string {
	return fmt.Sprintf("Start it with `muster install %[1]s`, or in the foreground with `muster %[1]s`.", role)
}

func readmitCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "readmit NAME|--all", Args: cobra.MaximumNArgs(1), Short: "Let in a node that joined after the backup that the cluster was restored from",
		Example: "  muster node readmit pi-7\n  muster node readmit --all",
	}
	all := cmd.Flags().Bool("all", false, "every such node that is asking")
	// It can be removed again, so it does not ask; scripts may pass the flag all the same.
	console.AddYesFlag(cmd)
	return requesting(cmd, api.Readmit, func(out io.Writer, readmitted api.Members) {
		for _, member := range readmitted.Members {
			fmt.Fprintf(out, "%s is readmitted, as %s.\n", finding.Printable(member.Name), member.Role.WithArticle())
		}
	}, func(args []string) (string, error) {
		name := strings.TrimSpace(strings.Join(args, ""))
		if *all == (name != "") {
			return "", finding.New(finding.ConfigInvalid, "give either a node's name or --all")
		}
		return name, nil
	})
}
