package cli

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"muster/internal/api"
	"muster/internal/cli/console"
	"muster/internal/clock"
	"muster/internal/config"
	"muster/internal/finding"
	"muster/internal/roster"
	"muster/internal/wire"
)

const progressInterval = 300 * time.Millisecond

func certsCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "certs", Aliases: []string{"certificate", "certificates"}, Short: "List and renew certificates, and rotate the authorities", Example: "  muster certs list"}
	cmd.AddCommand(
		reporting(&cobra.Command{Use: "list", Aliases: []string{"ls"}, Short: "List this node's certificates, and the authorities that it trusts", Example: "  muster certs list"},
			api.ListCertificates, printCertificates),
		reporting(&cobra.Command{Use: "renew", Short: "Renew this node's certificates now; nothing restarts", Example: "  muster certs renew"},
			api.RenewCertificates, printCertificates),
		rotateAuthoritiesCommand(),
	)
	return cmd
}

func printCertificates(out io.Writer, list api.Certificates) {
	rows := [][]string{{"NAME", "HOLDER", "ISSUER", "ENDS"}}
	for _, certificate := range list.Certificates {
		rows = append(rows, []string{certificate.Name, certificate.Holder, certificate.Issuer, clock.Stamp(certificate.NotAfter)})
	}
	console.Table(out, rows)
}

func rotateAuthoritiesCommand() *cobra.Command {
	const consequence = "This replaces the cluster's authorities and the key that signs pods' tokens. No pod restarts, and join tokens\n" +
		"keep working. Every kubeconfig made before ends, copies of the admin's too, as do copies of service accounts' tokens."
	cmd := &cobra.Command{
		Use: "rotate-ca", Short: "Replace the cluster's authorities and its service-account key", Example: "  muster certs rotate-ca",
		Long: consequence + "\nThe servers carry it on by themselves: run the command again to follow one that is under way.",
	}
	grace := cmd.Flags().Duration("grace", 70*time.Second, "how long pods get to read their new tokens before the old ones end")
	return rotating(cmd, api.AuthoritiesProgress, map[roster.Step]string{
		roster.Trust: "trusting the new authorities beside the old", roster.Use: "reissuing every certificate",
		roster.Refresh: "giving pods new tokens, and time to read them", roster.Retire: "dropping the old authorities",
		roster.Settled: "The authorities are rotated. Hand out new kubeconfigs: earlier ones are refused.",
	}, func(underWay bool) (api.Progress, error) {
		if *grace < 0 || *grace > 30*24*time.Hour {
			return api.Progress{}, finding.New(finding.ConfigInvalid, "--grace must be from 0s to 720h")
		}
		if !underWay {
			if err := console.Confirm(cmd, consequence); err != nil {
				return api.Progress{}, err
			}
		}
		return ask(cmd, api.RotateAuthorities, *grace)
	})
}

func secretsCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "secrets", Aliases: []string{"secrets-encrypt"}, Short: "Show and rotate the key that encrypts Secrets", Example: "  muster secrets status"}
	rotate := &cobra.Command{
		Use: "rotate", Aliases: []string{"rotate-keys"}, Short: "Encrypt every Secret with a new key, and retire the old", Example: "  muster secrets rotate",
		Long: "Encrypt every Secret with a new key, and retire the old. Earlier backups hold their own key, and still open.\n" +
			"The servers carry it on by themselves: run the command again to follow one that is under way.",
	}
	steps := map[roster.Step]string{
		roster.Trust: "giving every server the new key", roster.Use: "encrypting with the new key",
		roster.Refresh: "rewriting every Secret", roster.Retire: "dropping the old key", roster.Settled: "Every Secret is under the new key.",
	}
	cmd.AddCommand(
		reporting(&cobra.Command{Use: "status", Short: "Show which key each Secret is stored under", Example: "  muster secrets status"},
			api.EncryptionStatus, func(out io.Writer, status api.Encryption) {
				rows := [][]string{{"Encryption", "on, with key " + status.Key}}
				if status.Step != roster.Settled {
					rows = append(rows, []string{"Rotation", describeStep(status.Progress, steps)})
				} else if !status.Since.IsZero() {
					rows = append(rows, []string{"Rotated", clock.Stamp(status.Since)})
				}
				for _, id := range slices.Sorted(maps.Keys(status.Secrets)) {
					rows = append(rows, []string{"Secrets", fmt.Sprintf("%d under key %s", status.Secrets[id], id)})
				}
				console.Table(out, rows)
				printFindings(out, status.Findings)
			}),
		rotating(rotate, api.EncryptionProgress, steps, func(bool) (api.Progress, error) { return ask(rotate, api.RotateEncryption, wire.None{}) }),
	)
	return cmd
}

// rotating makes a command that begins or resumes a rotation, and shows its steps until it ends.
func rotating(cmd *cobra.Command, report api.Operation[wire.None, api.Progress], steps map[roster.Step]string, begin func(underWay bool) (api.Progress, error)) *cobra.Command {
	noWait := cmd.Flags().Bool("no-wait", false, "return once it has begun")
	console.AddYesFlag(cmd)
	console.AddOutputFlag(cmd)
	config.AddFlags(cmd.Flags(), config.Local)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		progress, err := ask(cmd, report, wire.None{})
		if err == nil {
			progress, err = begin(progress.Step != roster.Settled)
		}
		for shown := ""; err == nil && progress.Step != roster.Settled && !*noWait; progress, err = ask(cmd, report, wire.None{}) {
			line := describeStep(progress, steps) + "\n"
			for _, f := range progress.Findings {
				line += f.Text()
			}
			if line != shown {
				fmt.Fprint(cmd.ErrOrStderr(), line)
			}
			shown = line
			time.Sleep(progressInterval)
		}
		if err != nil {
			return err
		}
		return console.Report(cmd, progress, func(out io.Writer) {
			fmt.Fprintln(out, describeStep(progress, steps))
			printFindings(cmd.ErrOrStderr(), progress.Findings)
		})
	}
	return cmd
}

func describeStep(progress api.Progress, steps map[roster.Step]string) string {
	if progress.Step == roster.Settled {
		return steps[roster.Settled]
	}
	text := fmt.Sprintf("step %d of %d: %s", slices.Index(roster.Steps, progress.Step)+1, len(roster.Steps), steps[progress.Step])
	const mostNamed = 5
	if waiting := progress.Waiting; len(waiting) > mostNamed {
		text += fmt.Sprintf("; waiting for %d nodes", len(waiting))
	} else if len(waiting) > 0 {
		text += "; waiting for " + finding.Printable(strings.Join(waiting, ", "))
	}
	return text
}
