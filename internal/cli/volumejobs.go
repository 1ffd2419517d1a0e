package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"muster/internal/addon/volumes"
	"muster/internal/api"
	"muster/internal/cli/console"
	"muster/internal/clock"
	"muster/internal/config"
	"muster/internal/finding"
	"muster/internal/host"
)

func byteSize(bytes int64) string { return humanize.Bytes(uint64(max(bytes, 0))) }

func markOffline(node string, offline bool) string {
	if offline {
		return node + " (offline)"
	}
	return node
}

func printVolumes(out io.Writer, list volumes.Listing) {
	rows := [][]string{{"CLAIM", "NODE", "SIZE", "LAST BACKUP", "KEPT ON"}}
	for _, v := range list.Volumes {
		age := "none"
		if !v.LastBackup.IsZero() {
			age = clock.Span(max(0, clock.Now().Sub(v.LastBackup))) + " ago"
		}
		if !v.Scheduled {
			age += ", not scheduled"
		}
		var places []string
		for _, place := range v.Places {
			places = append(places, markOffline(place, slices.Contains(v.PlacesOffline, place)))
		}
		rows = append(rows, []string{v.Claim, markOffline(v.Node, !v.Online), byteSize(v.Bytes), age, orDash(strings.Join(places, ", "))})
	}
	console.Table(out, rows)
	for _, v := range list.Reserved {
		fmt.Fprintln(out, finding.Printable(fmt.Sprintf("\nThe next claim named %s gets the volume %s, which waits on %s with its data.", v.Claim, v.Volume, v.Node)))
	}
	for _, job := range list.Jobs {
		fmt.Fprintln(out, "\n"+finding.Printable(fmt.Sprintf("A %s of %s is under way: %s", job.Kind, job.Claim, progressOf(job))))
	}
}

func progressOf(job volumes.Job) string {
	if job.Sent == 0 {
		return job.Stage
	}
	return fmt.Sprintf("%s; %s sent", job.Stage, byteSize(job.Sent))
}

func volumeBackupCommand() *cobra.Command {
	var request volumes.Request
	cmd := &cobra.Command{
		Use: "backup NAMESPACE/CLAIM", Short: "Back a volume up now, to another machine and to S3",
		Example: "  muster volume backup shop/data",
	}
	cmd.Flags().BoolVar(&request.Full, "full", false, "send all of it, and rely on no earlier backup")
	return volumeJob(cmd, volumes.Backup, &request)
}

func addTimeFlag(cmd *cobra.Command, at *time.Time) {
	cmd.Flags().Var(&moment{at}, "at", "take the newest backup that is no later than this `time`: as the list of backups shows one, or an age such as 6h")
}

// moment is a flag that takes a time.
type moment struct{ at *time.Time }

func (moment) String() string { return "" }
func (moment) Type() string   { return "time" }

func (m moment) Set(text string) (err error) {
	*m.at, err = clock.ParseMoment(text, clock.Now())
	return err
}

func volumeRestoreCommand() *cobra.Command {
	var request volumes.Request
	cmd := &cobra.Command{
		Use: "restore NAMESPACE/CLAIM", Short: "Fill a claim from its backup, also when its node is gone",
		Long: "Fill a claim from its backup, also when its node is gone. Its pods stop only once the copy is whole,\n" +
			"and start again on it. What the volume held is set aside, as a deleted volume is.",
		Example: "  muster volume restore shop/data --to pi-5\n  muster volume restore shop/data --at 6h --as shop/old-data",
	}
	cmd.Flags().StringVar(&request.To, "to", "", "put it on this `node`, rather than its own or one that Muster picks")
	cmd.Flags().StringVar(&request.As, "as", "", "fill the claim `NAMESPACE/NAME` instead, which is made if need be")
	addTimeFlag(cmd, &request.At)
	console.AddYesFlag(cmd)
	return volumeJob(cmd, volumes.Restore, &request)
}

func volumeMoveCommand() *cobra.Command {
	var request volumes.Request
	cmd := &cobra.Command{
		Use: "move NAMESPACE/CLAIM --to NODE", Aliases: []string{"mv"}, Short: "Move a volume, and its pods, to another node",
		Long:    "Copy a volume to another node while its pods run, stop them for the last changes, and let them start there.",
		Example: "  muster volume move shop/data --to pi-5",
	}
	cmd.Flags().StringVar(&request.To, "to", "", "the `node` that is to have it")
	console.AddYesFlag(cmd)
	return volumeJob(cmd, volumes.Move, &request)
}

func volumeJob(cmd *cobra.Command, kind volumes.Kind, request *volumes.Request) *cobra.Command {
	cmd.Args = cobra.ExactArgs(1)
	console.AddOutputFlag(cmd)
	config.AddFlags(cmd.Flags(), config.Local)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		request.Kind, request.Claim = kind, args[0]
		if kind != volumes.Backup {
			weighed, err := ask(cmd, api.WeighVolumeJob, *request)
			said := make([]string, len(weighed.Consequences))
			for i, line := range weighed.Consequences {
				said[i] = finding.Printable(line)
			}
			if err == nil && len(said) > 0 {
				err = console.Confirm(cmd, strings.Join(said, "\n"))
			}
			if err != nil {
				return err
			}
		}
		job, err := runVolumeJob(cmd, *request)
		if err != nil {
			return err
		}
		return console.Report(cmd, job, func(out io.Writer) { printJob(out, job) })
	}
	return cmd
}

// runVolumeJob shows how it goes. An interrupt calls it off; if this command dies in another way, the job goes on.
func runVolumeJob(cmd *cobra.Command, request volumes.Request) (volumes.Job, error) {
	interrupted, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	job, err := ask(cmd, api.StartVolumeJob[request.Kind], request)
	var shown volumes.Job
	for shownAt := time.Now(); err == nil && !job.Done; {
		const repeatEvery = 5 * time.Second
		if job.Stage != shown.Stage && job.Stage != "starting" || job.Sent != shown.Sent && time.Since(shownAt) > repeatEvery {
			fmt.Fprintln(cmd.ErrOrStderr(), finding.Printable("  "+progressOf(job)))
			shown, shownAt = job, time.Now()
		}
		operation := api.FollowVolumeJob
		if interrupted.Err() != nil {
			stop()
			operation = api.CancelVolumeJob
		}
		job, err = ask(cmd, operation, job.ID)
	}
	if failure := job.Failure; failure != nil && !job.Taken.IsZero() && job.Kind == volumes.Backup {
		return job, failure.With("all the same", "the backup is on %s", strings.Join(job.Places, " and "))
	}
	return job, cmp.Or(err, job.Failure.OrNil())
}

func printJob(out io.Writer, job volumes.Job) {
	said := map[volumes.Kind]string{
		volumes.Backup: fmt.Sprintf("%s is backed up to %s: it holds %s, %s were sent, and its pods stood still for %.2f s",
			job.Claim, strings.Join(job.Places, " and "), byteSize(job.Bytes), byteSize(job.Sent), job.Pause),
		volumes.Restore: fmt.Sprintf("%s is on %s, as of %s", cmp.Or(job.As, job.Claim), job.Node, clock.Stamp(job.Taken)),
		volumes.Move:    fmt.Sprintf("%s is on %s", job.Claim, job.Node),
	}[job.Kind]
	for _, line := range append([]string{"✓ " + said}, job.Notes...) {
		fmt.Fprintln(out, finding.Printable(line))
	}
}

func thawCommand() *cobra.Command {
	return &cobra.Command{
		Use: host.ThawCommand + " LIMIT CGROUP...", Hidden: true, Args: cobra.MinimumNArgs(2), Short: "Thaw pods once the input ends, or the time is up",
		RunE: func(cmd *cobra.Command, args []string) error {
			limit, err := time.ParseDuration(args[0])
			if err == nil {
				host.ThawLater(cmd.InOrStdin(), cmd.OutOrStdout(), limit, args[1:])
			}
			return err
		},
	}
}
