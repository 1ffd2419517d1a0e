package cli

import (
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"muster/internal/addon/volumes"
	"muster/internal/api"
	"muster/internal/cli/console"
	"muster/internal/clock"
	"muster/internal/finding"
)

func volumeCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "volume", Aliases: []string{"volumes"}, Short: "List, back up, restore and move volumes, and bring deleted ones back", Example: "  muster volume list"}
	list := &cobra.Command{Use: "list", Aliases: []string{"ls"}, Short: "List the volumes, each with its node, its size and its last backup", Example: "  muster volume list"}
	cmd.AddCommand(reporting(list, api.ListVolumes, printVolumes), volumeBackupCommand(), volumeBackupsCommand(), volumeRestoreCommand(), volumeMoveCommand(), volumeExportCommand())
	deleted := &cobra.Command{Use: "deleted", Short: "List the deleted volumes that can still be had back", Example: "  muster volume deleted"}
	cmd.AddCommand(reporting(deleted, api.ListDeletedVolumes, printDeletedVolumes), volumeUndeleteCommand(), volumeEraseCommand())
	return cmd
}

func printDeletedVolumes(out io.Writer, list volumes.DeletedList) {
	rows := [][]string{{"CLAIM", "NODE", "DELETED", "KEPT UNTIL", "VOLUME"}}
	for _, one := range list.Volumes {
		until := "you erase it"
		if !one.Until.IsZero() {
			until = clock.Stamp(one.Until)
		}
		rows = append(rows, []string{one.Claim, one.Node, clock.Stamp(one.Deleted), until, one.Volume})
	}
	console.Table(out, rows)
	if len(list.Unlisted) > 0 {
		fmt.Fprintf(out, "\n! there may be more on %s, which did not answer in full\n", finding.Printable(strings.Join(list.Unlisted, ", ")))
	}
}

func volumeUndeleteCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "undelete NAMESPACE/CLAIM|VOLUME", Args: cobra.ExactArgs(1), Short: "Bring a deleted volume back, for the next claim of its name",
		Long: "Bring a deleted volume back, with its data. It is reserved for the next claim that has the name\n" +
			"of its last one, so apply that claim's manifest or install its chart afterwards.",
		Example: "  muster volume undelete shop/data\n  muster volume undelete shop/data --claim shop/old-data",
	}
	claim := cmd.Flags().String("claim", "", "reserve it for the claim `NAMESPACE/NAME` instead")
	return requesting(cmd, api.UndeleteVolume, printUndeleted, func(args []string) (volumes.UndeleteRequest, error) {
		return volumes.UndeleteRequest{Which: args[0], Claim: *claim}, nil
	})
}

func printUndeleted(out io.Writer, back volumes.Undeleted) {
	fmt.Fprintln(out, finding.Printable(fmt.Sprintf("✓ %s is back on %s, and is reserved for the claim %s", back.Volume, back.Node, back.Claim)))
	namespace, name, _ := strings.Cut(back.Claim, "/")
	switch {
	case back.Occupant != "":
		fmt.Fprintf(out, "That claim has another volume now. To change over, stop its pods, run %s,\nand make the claim again.\n",
			finding.Command("muster", "kubectl", "delete", "-n", namespace, "pvc", name))
	case !back.Claimed:
		fmt.Fprintln(out, "Now make that claim again: apply its manifest, or install its chart.")
	}
}

func volumeEraseCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "erase NAMESPACE/CLAIM|VOLUME", Args: cobra.ExactArgs(1), Short: "Erase a deleted volume now, rather than after its day",
		Example: "  muster volume erase shop/data",
	}
	console.AddYesFlag(cmd)
	erased := func(out io.Writer, one volumes.Deleted) {
		fmt.Fprintln(out, finding.Printable(fmt.Sprintf("✓ %s is being erased on %s", one.Volume, one.Node)))
	}
	return requesting(cmd, api.EraseVolume, erased, func(args []string) (string, error) {
		one, err := ask(cmd, api.FindDeletedVolume, args[0])
		if err != nil {
			return "", err
		}
		return one.Volume, console.Confirm(cmd, finding.Printable(fmt.Sprintf(
			"This erases the data that the claim %s had on %s until %s. It cannot be had back.", one.Claim, one.Node, clock.Stamp(one.Deleted))))
	})
}
