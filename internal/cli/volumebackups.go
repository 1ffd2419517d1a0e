package cli

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/google/renameio/v2"
	"github.com/spf13/cobra"
	"golang.org/x/term"

	"muster/internal/addon/volumes"
	"muster/internal/api"
	"muster/internal/cli/console"
	"muster/internal/clock"
	"muster/internal/config"
	"muster/internal/finding"
	"muster/internal/offline"
	"muster/internal/state"
	"muster/internal/vault"
)

func addFromFlag(cmd *cobra.Command, from *string) {
	cmd.Flags().StringVar(from, "from", "", "read volumes' backups from this `folder` or s3://BUCKET/FOLDER, and ask no cluster")
}

func volumeBackupsCommand() *cobra.Command {
	var source offline.VolumeBackups
	cmd := &cobra.Command{
		Use: "backups [NAMESPACE/CLAIM]", Args: cobra.MaximumNArgs(1), Short: "List volumes' backups, and where each is",
		Example: "  muster volume backups shop/data",
	}
	addFromFlag(cmd, &source.From)
	console.AddOutputFlag(cmd)
	return withSettings(cmd, config.Backup, func(cmd *cobra.Command, cfg *config.Config, args []string) error {
		source.Config = cfg
		catalog, err := source.List(cmd.Context(), strings.Join(args, ""))
		if err != nil {
			return err
		}
		return console.Report(cmd, catalog, func(out io.Writer) { printVolumeBackups(out, catalog) })
	})
}

func printVolumeBackups(out io.Writer, catalog volumes.Catalog) {
	rows := [][]string{{"CLAIM", "TAKEN", "KEPT ON", "VOLUME"}}
	for _, c := range catalog.Copies {
		rows = append(rows, []string{c.Claim, clock.Stamp(c.Taken), c.Place, c.Volume})
	}
	console.Table(out, rows)
	if len(catalog.Unlisted) > 0 {
		fmt.Fprintf(out, "\n! there may be more on %s, which did not answer\n", finding.Printable(strings.Join(catalog.Unlisted, ", ")))
	}
}

func volumeExportCommand() *cobra.Command {
	var source offline.VolumeBackups
	var at time.Time
	cmd := &cobra.Command{
		Use: "export NAMESPACE/CLAIM", Args: cobra.ExactArgs(1), Short: "Write a volume's backup as a plain tar archive",
		Example: "  muster volume export shop/data --file data.tar\n  muster volume export shop/data --from /mnt/backups --key-file recovery.key | tar -x -C data",
	}
	file := cmd.Flags().String("file", "-", "write it to this new `file`; - is standard output")
	addTimeFlag(cmd, &at)
	addFromFlag(cmd, &source.From)
	addKeyFileFlag(cmd, &source.KeyFile)
	console.AddOutputFlag(cmd)
	return withSettings(cmd, config.Backup, func(cmd *cobra.Command, cfg *config.Config, args []string) error {
		ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
		defer stop()
		source.Config = cfg
		var exported offline.Exported
		write := func(out io.Writer) (err error) {
			buffered := bufio.NewWriterSize(out, 1<<20)
			if exported, err = source.Export(ctx, args[0], at, buffered); err != nil {
				return err
			}
			return buffered.Flush()
		}
		describe := func(out io.Writer) {
			fmt.Fprintln(out, finding.Printable(fmt.Sprintf("✓ this is %s as of %s: %s in %d files and folders", exported.Claim, clock.Stamp(exported.Taken), byteSize(exported.Bytes), exported.Files)))
			if len(exported.Unlisted) > 0 {
				fmt.Fprintf(out, "! there may be a newer backup on %s, which did not answer\n", finding.Printable(strings.Join(exported.Unlisted, ", ")))
			}
		}
		if *file != "-" {
			if err := writeNewFile(*file, write); err != nil {
				return err
			}
			return console.Report(cmd, exported, describe)
		}
		if out, isFile := cmd.OutOrStdout().(*os.File); console.WantsJSON(cmd) || isFile && term.IsTerminal(int(out.Fd())) {
			return finding.New(finding.ConfigInvalid, "the archive has nowhere to go").WithFix("give --file, or send the output to a pipe or a file")
		}
		err := console.KeepOutputPrivate(cmd, nil)
		if err == nil {
			err = write(cmd.OutOrStdout())
		}
		if err == nil {
			describe(cmd.ErrOrStderr())
		}
		return err
	})
}

// writeNewFile leaves no file unless it is whole.
func writeNewFile(path string, write func(io.Writer) error) error {
	if info, err := os.Lstat(path); path == "" || err == nil && (info.Size() > 0 || !info.Mode().IsRegular()) {
		return finding.New(finding.ConfigInvalid, "%q is not the name of a new file", path).WithFix("name another, or move that away")
	}
	pending, err := renameio.NewPendingFile(path, renameio.WithTempDir(filepath.Dir(path)), renameio.WithStaticPermissions(0o600))
	if err != nil {
		return finding.New(finding.ConfigInvalid, "no file can be made in %s", filepath.Dir(path)).With("error", "%v", err).WithFix("name a file in a folder that exists, and may be written")
	}
	defer func() { _ = pending.Cleanup() }()
	if err = write(pending); err == nil {
		err = pending.CloseAtomicallyReplace()
	}
	return state.ExplainWrite(path, err)
}

// volumesToVerify tells, by the word after `backup verify`, whether that is about volumes.
func volumesToVerify(source *offline.VolumeBackups, all bool, word string) (claim string, isAboutVolumes bool) {
	info, absent := os.Stat(word)
	if absent == nil && info.IsDir() && source.From == "" {
		source.From = word
		return "", true
	}
	_, notAClaim := volumes.ParseClaim(word)
	return word, all || source.From != "" || absent != nil && notAClaim == nil && strings.Contains(word, "/") && !strings.HasSuffix(word, ".backup")
}

func verifyVolumes(cmd *cobra.Command, source offline.VolumeBackups, claim string) error {
	verified, err := source.Verify(cmd.Context(), claim, func(c vault.Copy) {
		fmt.Fprintln(cmd.ErrOrStderr(), finding.Printable(fmt.Sprintf("  reading %s of %s, on %s", c.Claim, clock.Stamp(c.Taken), c.Place)))
	})
	if err != nil {
		return err
	}
	hostname, _ := os.Hostname()
	verified.Findings = api.ObservedBy(hostname, verified.Findings)
	return cmp.Or(console.Report(cmd, verified, func(out io.Writer) {
		printFindings(cmd.ErrOrStderr(), verified.Findings)
		if len(verified.Whole) > 0 {
			fmt.Fprintf(out, "✓ backups that are whole, and open: %d\n", len(verified.Whole))
		}
	}), verdict(verified.Findings))
}
