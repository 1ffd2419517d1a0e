package cli

import (
	"bufio"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"muster/internal/addon/volumes"
	"muster/internal/api"
	"muster/internal/cli/console"
	"muster/internal/finding"
	"muster/internal/wire"
)

func addMoveToFlag(cmd *cobra.Command) {
	cmd.Flags().String("move-to", "", "first move the node's volumes to this `node`")
}

// offerMove is for a node that is about to go. It moves its volumes if the flag or a person says where to.
func offerMove(cmd *cobra.Command, node string) error {
	to, _ := cmd.Flags().GetString("move-to")
	yes, _ := cmd.Flags().GetBool("yes")
	if to == "" && (yes || !console.Interactive()) {
		return nil
	}
	list, err := ask(cmd, api.ListVolumes, wire.None{})
	if err != nil && to != "" {
		return err
	}
	var claims []string
	for _, v := range list.Volumes {
		if v.Node == node && (v.Online || to != "") {
			claims = append(claims, v.Claim)
		}
	}
	if to == "" && len(claims) > 0 {
		const longestName = 256
		fmt.Fprint(cmd.ErrOrStderr(), finding.Printable(fmt.Sprintf("%s has the volumes of %s. Move them first, to which node? [none] ", node, strings.Join(claims, ", "))))
		to, _ = bufio.NewReader(io.LimitReader(cmd.InOrStdin(), longestName)).ReadString('\n')
	}
	if to = strings.ToLower(strings.TrimSpace(to)); slices.Contains([]string{"", "none", "n", "no"}, to) {
		return nil
	} else if to == node {
		return finding.New(finding.ConfigInvalid, "%s is the node that is to go", to).WithFix("name another")
	}
	for _, claim := range claims {
		job, err := runVolumeJob(cmd, volumes.Request{Kind: volumes.Move, Claim: claim, To: to})
		if err != nil {
			return err
		}
		printJob(cmd.ErrOrStderr(), job)
	}
	return nil
}

// handOverBackups has other nodes take the volumes' backups that this one alone keeps. A node may go even if that fails, but not if a person breaks it off.
func handOverBackups(cmd *cobra.Command, node string) error {
	catalog, _ := ask(cmd, api.ListVolumeBackups, "")
	for _, claim := range catalog.ClaimsOnlyOn(node) {
		job, err := runVolumeJob(cmd, volumes.Request{Kind: volumes.Backup, Claim: claim, HandOver: node})
		switch {
		case volumes.WasCalledOff(err):
			return err
		case err != nil:
			printFindings(cmd.ErrOrStderr(), []*finding.Finding{finding.From(err).With("backups", "some of %s stay on %s alone", claim, node).AsWarning()})
		default:
			fmt.Fprintln(cmd.ErrOrStderr(), finding.Printable(fmt.Sprintf("✓ the backups that %s kept of %s are on %s", node, claim, strings.Join(job.Places, " and "))))
		}
	}
	return nil
}
