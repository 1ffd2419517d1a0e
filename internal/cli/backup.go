package cli

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"muster/internal/api"
	"muster/internal/backup"
	"muster/internal/cli/console"
	"muster/internal/clock"
	"muster/internal/config"
	"muster/internal/finding"
	"muster/internal/offline"
	"muster/internal/payload"
)

func backupCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "backup", Aliases: []string{"backups", "etcd-snapshot"}, Short: "Take, check and restore backups", Example: "  muster backup create"}
	list := &cobra.Command{Use: "list", Aliases: []string{"ls"}, Short: "List the backups on the servers and in S3", Example: "  muster backup list"}
	console.AddOutputFlag(list)
	cmd.AddCommand(backupCreateCommand(), backupVerifyCommand(), backupKeyCommand(), restoreCommand(),
		withSettings(list, config.Backup, func(cmd *cobra.Command, cfg *config.Config, _ []string) error {
			return reportBackups(cmd, offline.ListBackups(cmd.Context(), cfg))
		}))
	return cmd
}

func reportBackups(cmd *cobra.Command, list backup.Listing) error {
	hostname, _ := os.Hostname()
	list.Findings = api.ObservedBy(hostname, list.Findings)
	return cmp.Or(console.Report(cmd, list, func(out io.Writer) {
		rows := [][]string{{"TAKEN", "BY", "KIND", "SIZE", "ON", "LOCATION"}}
		for _, entry := range list.Backups {
			rows = append(rows, []string{clock.Stamp(entry.Created), entry.Server, string(entry.Kind), byteSize(entry.Size), cmp.Or(entry.Holder, "-"), entry.Location})
		}
		console.Table(out, rows)
		printFindings(cmd.ErrOrStderr(), list.Findings)
	}), verdict(list.Findings))
}

func backupCreateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "create", Aliases: []string{"save"}, Short: "Take a backup now; retention never deletes it",
		Example: "  muster backup create\n  muster backup create --file cluster.backup",
	}
	file := cmd.Flags().String("file", "", "write it to this `file` alone, rather than to this server's folder and S3")
	console.AddOutputFlag(cmd)
	config.AddFlags(cmd.Flags(), config.Local)
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		var path string
		if cmd.Flags().Changed("file") {
			if *file == "" || *file == "-" || strings.Contains(*file, "://") {
				return finding.New(finding.ConfigInvalid, "--file takes the path of a file on this machine")
			}
			if path, err = filepath.Abs(*file); err != nil {
				return err
			}
		}
		taken, err := ask(cmd, api.CreateBackup, path)
		if err != nil {
			return err
		}
		return reportBackups(cmd, taken)
	}
	return cmd
}

func addKeyFileFlag(cmd *cobra.Command, path *string) {
	cmd.Flags().StringVar(path, "key-file", "", "read the recovery key from this `file`, rather than use this machine's own")
}

func backupVerifyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "verify FILE|NAME|s3://BUCKET/KEY|NAMESPACE/CLAIM", Short: "Read a whole backup, and open its snapshot and its keys; or read a volume's backups",
		Example: "  muster backup verify cluster.backup --key-file recovery.key\n  muster backup verify shop/data\n  muster backup verify --volumes",
	}
	var keyFile, from string
	allVolumes := cmd.Flags().Bool("volumes", false, "read volumes' backups: the claim's or, with none named, all")
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if *allVolumes || from != "" {
			return cobra.MaximumNArgs(1)(cmd, args)
		}
		return cobra.ExactArgs(1)(cmd, args)
	}
	addFromFlag(cmd, &from)
	addKeyFileFlag(cmd, &keyFile)
	console.AddOutputFlag(cmd)
	return withSettings(cmd, config.Backup, func(cmd *cobra.Command, cfg *config.Config, args []string) error {
		source := offline.VolumeBackups{Config: cfg, From: from, KeyFile: keyFile}
		if claim, isAboutVolumes := volumesToVerify(&source, *allVolumes, strings.Join(args, "")); isAboutVolumes {
			return verifyVolumes(cmd, source, claim)
		}
		programs, err := unpackTool(cfg, payload.Datastore)
		if err != nil {
			return err
		}
		verified, err := offline.VerifyBackup(cmd.Context(), cfg, args[0], keyFile, programs.Path(payload.Datastore))
		if err != nil {
			return err
		}
		return console.Report(cmd, verified, func(out io.Writer) {
			manifest := verified.Manifest
			console.Table(out, [][]string{
				{"Cluster", manifest.ClusterID},
				{"Taken", fmt.Sprintf("%s, by %s", clock.Stamp(manifest.Created), manifest.Server)},
				{"Versions", fmt.Sprintf("Muster %s, Kubernetes %s, format %d", manifest.Muster, manifest.Kubernetes, manifest.Format)},
				{"Holds", fmt.Sprintf("members: %d, objects: %d, in %s", len(verified.Members), verified.Objects, byteSize(manifest.SnapshotSize()))},
			})
			fmt.Fprintln(out, "\n✓ it is whole, and opens")
		})
	})
}

func backupKeyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "key", Short: "Print the recovery key, without which no backup opens",
		Example: "  (umask 077; muster backup key > recovery.key)",
		PreRunE: console.KeepOutputPrivate,
	}
	rotate := cmd.Flags().Bool("rotate", false, "encrypt new backups to a new key; the old ones are printed too, for older backups")
	console.AddOutputFlag(cmd)
	return withSettings(cmd, config.Local, func(cmd *cobra.Command, cfg *config.Config, _ []string) error {
		key, err := ask(cmd, api.FetchRecoveryKey, *rotate)
		// The key is needed most when the server does not work.
		if onDisk, found := backup.KeyOnDisk(cfg); found && !*rotate && finding.Is(err, finding.NotRunning, finding.QuorumLost, finding.ServerBusy, finding.NodeRemoved) {
			key, err = onDisk, nil
		}
		if err != nil {
			return err
		}
		return console.Report(cmd, key, func(out io.Writer) { fmt.Fprint(out, key.Text) })
	})
}
