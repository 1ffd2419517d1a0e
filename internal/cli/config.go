package cli

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"muster/internal/api"
	"muster/internal/cli/console"
	"muster/internal/config"
	"muster/internal/finding"
	"muster/internal/offline"
	"muster/internal/roster"
)

func configCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "config", Short: "Check, show and change settings", Example: "  muster config show"}
	set := requesting(&cobra.Command{
		Use: "set KEY VALUE", Args: cobra.ExactArgs(2), Short: "Change a setting of the whole cluster",
		Long:    "Change a setting of the whole cluster. With - as the value, it is read from standard input, which suits a secret.",
		Example: "  muster config set cert-lifetime 90d\n  muster config set enable traefik\n  muster config set etcd-s3-secret-key - < secret.txt",
	}, api.SetSetting, func(out io.Writer, _ roster.Settings) {
		fmt.Fprintln(out, "The cluster has the setting, and its nodes take it up by themselves.")
	}, func(args []string) (api.SettingRequest, error) {
		if args[1] != "-" {
			return api.SettingRequest{Key: args[0], Value: args[1]}, nil
		}
		const longestValue = 8 << 10
		value, err := io.ReadAll(io.LimitReader(cmd.InOrStdin(), longestValue+1))
		if len(value) > longestValue {
			err = finding.New(finding.ConfigInvalid, "the value is longer than %d bytes", longestValue)
		}
		return api.SettingRequest{Key: args[0], Value: strings.TrimSpace(strings.TrimPrefix(string(value), "\ufeff"))}, err
	})
	cmd.AddCommand(configCheckCommand(), configShowCommand(), set)
	return cmd
}

func configCheckCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "check [FILE]", Args: cobra.MaximumNArgs(1), Short: "Say what Muster makes of a config file, its own or that of k3s",
		Example: "  muster config check\n  muster config check /etc/rancher/k3s/config.yaml",
	}
	console.AddOutputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		verdicts, problems := offline.CheckConfig(cmd.Context(), append(args, config.DefaultFile)[0])
		hostname, _ := os.Hostname()
		var outcome error
		if len(problems) > 0 {
			outcome = console.ExitError(exitUsage)
		}
		return cmp.Or(console.Report(cmd, struct {
			Settings []config.Verdict   `json:"settings"`
			Findings []*finding.Finding `json:"findings"`
		}{append([]config.Verdict{}, verdicts...), api.ObservedBy(hostname, problems)}, func(out io.Writer) {
			rows := [][]string{{"SETTING", "RESULT", "WHERE"}}
			for _, verdict := range verdicts {
				rows = append(rows, []string{verdict.Key, verdict.Result, verdict.Origin})
			}
			console.Table(out, rows)
			printFindings(cmd.ErrOrStderr(), problems)
		}), outcome)
	}
	return cmd
}

func configShowCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "show", Short: "List the settings in force, and where each comes from", Example: "  muster config show"}
	console.AddOutputFlag(cmd)
	return withSettings(cmd, config.Local, func(cmd *cobra.Command, cfg *config.Config, _ []string) error {
		shown, err := offline.ShowSettings(cmd.Context(), cfg)
		if err != nil {
			return err
		}
		slices.SortFunc(shown, func(a, b config.Shown) int { return cmp.Compare(a.Key, b.Key) })
		return console.Report(cmd, map[string]any{"settings": shown}, func(out io.Writer) {
			rows := [][]string{{"SETTING", "VALUE", "FROM"}}
			for _, setting := range shown {
				rows = append(rows, []string{setting.Key, strings.Join(setting.Values, ", "), setting.Origin})
			}
			console.Table(out, rows)
		})
	})
}
