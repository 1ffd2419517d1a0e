package cli

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"muster/internal/cli/console"
	"muster/internal/config"
	"muster/internal/finding"
	"muster/internal/offline"
	"muster/internal/service"
)

func leaveCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "leave", Short: "Leave the cluster cleanly, then wipe this node", Example: "  muster leave --yes"}
	addMoveToFlag(cmd)
	return wiping{
		consequence: "This takes the node out of its cluster, stops its pods and deletes its state in %s.",
		leaves:      func(*config.Config) bool { return true },
		last:        retire,
	}.command(cmd)
}

func resetCommand() *cobra.Command {
	return wiping{
		consequence: "This stops Muster and every pod here, and deletes the node's state in %s. On the only server, that ends the cluster.",
		force:       "wipe a server without leaving first, even if the cluster then has no quorum, and even if no backup can be taken",
		leaves:      offline.IsOneOfSeveralServers,
		last:        retire,
	}.command(&cobra.Command{
		Use: "reset", Short: "Stop this node and its pods, and remove all that Muster made here", Example: "  muster reset --yes",
		Long: "Stop this node and its pods, and remove all that Muster made on this machine. An agent tells no\n" +
			"server: it stays on the roster, offline, until it is removed or this machine joins again. One of\n" +
			"several servers leaves the cluster first, so that the others keep their quorum, and hands them\n" +
			"its backups. The last server takes a backup first, and keeps it.",
	})
}

func retire(cmd *cobra.Command) error {
	if err := service.Retire(cmd.Context()); err != nil {
		return err
	}
	fmt.Fprintln(cmd.OutOrStdout(), "This machine is reset.")
	return nil
}

// confirmPodsEnd leaves scripts unasked: a pod that has no controller ends with its Node in any Kubernetes.
func confirmPodsEnd(cmd *cobra.Command, cfg *config.Config) error {
	pods := offline.PodsHere(cfg)
	if len(pods) == 0 {
		return nil
	}
	const mostNamed = 20
	consequence := fmt.Sprintf("This node's %d pods stop, and only those that have a controller start again:\n  %s",
		len(pods), strings.Join(pods[:min(len(pods), mostNamed)], "\n  "))
	if console.Interactive() {
		return console.Confirm(cmd, consequence)
	}
	fmt.Fprintln(cmd.ErrOrStderr(), consequence)
	return nil
}

func rejoinCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "rejoin", Short: "Enrol this machine afresh, and set its old state aside",
		Long: "Enrol this machine with a new key, under its old name unless another is given. Its old state is\n" +
			"moved to set-aside/ in the data directory, and only once the cluster has accepted the new key.\n" +
			"Its pods start afresh, but for those that have no controller, which are gone. Volumes stay.\n" +
			"At a terminal it asks if there are pods. On a cluster's only server it takes a backup first, and always asks.",
		Example: "  muster rejoin --token muster1-agent-…\n  muster rejoin --token muster1-agent-… --with-node-id",
	}
	console.AddYesFlag(cmd)
	return withSettings(cmd, config.Rejoin, func(cmd *cobra.Command, cfg *config.Config, _ []string) error {
		rejoined, err := offline.Rejoin(cmd.Context(), cfg, func() error {
			if !offline.HoldsData(cfg) || !offline.IsLastCopy(cfg) {
				return confirmPodsEnd(cmd, cfg)
			}
			// The data is only set aside, so a failed backup need not stand in the way.
			if err := backUpFirst(cmd, cfg); err != nil {
				printFindings(cmd.ErrOrStderr(), []*finding.Finding{finding.From(err).AsWarning()})
			}
			return console.Confirm(cmd, "This machine knows of no other server. If it is the only one, its cluster ends. Its pods here stop, and its state is set aside.")
		})
		if err != nil {
			return err
		}
		fmt.Fprintf(cmd.OutOrStdout(), "This machine has joined cluster %s as %s.\n", rejoined.ClusterID, rejoined.Name)
		if !rejoined.Running {
			fmt.Fprintln(cmd.OutOrStdout(), howToStart(rejoined.Role))
		}
		return nil
	})
}
