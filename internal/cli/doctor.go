package cli

import (
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"muster/internal/cli/console"
	"muster/internal/config"
	"muster/internal/doctor"
	"muster/internal/finding"
	"muster/internal/offline"
	"muster/internal/state"
)

func doctorCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "doctor", Short: "Check this node, rehearse a join, or probe the whole cluster",
		Long: "Check this machine and its paths to the other nodes. With a token, walk through a join instead,\n" +
			"stage by stage. It changes nothing, and exits 1 if there is a finding of error severity.",
		Example: "  muster doctor\n  muster doctor --token muster1-agent-…\n  muster doctor --cluster --bundle support.tar.gz",
	}
	wholeCluster := cmd.Flags().Bool("cluster", false, "on a server: have the nodes probe one another")
	bundle := cmd.Flags().String("bundle", "", "also write a support archive, with no secret in it, to this `file`")
	console.AddOutputFlag(cmd)
	return withSettings(cmd, config.Doctor, func(cmd *cobra.Command, cfg *config.Config, _ []string) error {
		// A token in the config file or the environment of a node that has joined is only a leftover.
		typed := cmd.Flags().Changed("token") || cmd.Flags().Changed("token-file")
		waiting := (cfg.Given("token") || cfg.Given("server")) && !state.Exists(state.NewPaths(cfg.DataDir).Membership())
		var diagnosis offline.Diagnosis
		var err error
		switch {
		case typed && *wholeCluster:
			return finding.New(finding.ConfigInvalid, "--token rehearses a join, and --cluster probes nodes that have joined").WithFix("give one of them")
		case typed || (waiting && !*wholeCluster):
			diagnosis, err = offline.WalkJoin(cmd.Context(), cfg)
		default:
			diagnosis, err = offline.Diagnose(cmd.Context(), cfg, *wholeCluster)
		}
		if err != nil {
			return err
		}
		if *bundle != "" {
			if err := offline.WriteBundle(cmd.Context(), cfg, diagnosis, *bundle); err != nil {
				return err
			}
			defer fmt.Fprintln(cmd.ErrOrStderr(), "Wrote", finding.Printable(*bundle))
		}
		if err := console.Report(cmd, diagnosis, func(out io.Writer) { printDiagnosis(out, diagnosis) }); err != nil {
			return err
		}
		return verdict(diagnosis.Findings)
	})
}

func printDiagnosis(out io.Writer, diagnosis offline.Diagnosis) {
	var rows [][]string
	marks := map[string]string{doctor.Passed: "✓", doctor.Failed: "✗", doctor.NotReached: "·"}
	for _, stage := range diagnosis.Stages {
		rows = append(rows, []string{marks[stage.Result] + " " + stage.Name, stage.Detail})
	}
	console.Table(out, append(rows, matrixRows(diagnosis.Matrix)...))
	printVerdict(out, diagnosis.Findings)
}

// matrixRows has a row for each node that probed, and a column for each that was probed.
func matrixRows(matrix []doctor.Row) [][]string {
	var names []string
	for _, row := range matrix {
		names = append(names, row.Node)
		for _, path := range row.Paths {
			names = append(names, path.To.Name)
		}
	}
	slices.Sort(names)
	if names = slices.Compact(names); len(names) < 2 {
		return nil
	}
	rows := [][]string{slices.Concat([]string{"FROM \\ TO"}, names, []string{"CLOCK"})}
	for _, row := range matrix {
		cells := []string{row.Node}
		for _, name := range names {
			cells = append(cells, matrixCell(row, name))
		}
		offset := fmt.Sprintf("%+.2f s", row.ClockOffsetSeconds)
		if row.Offline {
			offset = "offline"
		}
		rows = append(rows, append(cells, offset))
	}
	return rows
}

// matrixCell shows the worst of the paths to a node, which has one in each family.
func matrixCell(row doctor.Row, to string) string {
	cell := "-"
	for _, path := range row.Paths {
		switch {
		case path.To.Name != to:
		case !path.Reachable && !path.TCP && !path.Overlay:
			return "✗ no answer"
		case path.To.OverlayAddress.IsValid() && !path.Overlay:
			return "✗ overlay"
		case path.Way != nil && !path.Blackhole:
			cell = "✓ " + path.Way.String()
		case path.Blackhole:
			return fmt.Sprintf("✗ MTU %d", path.PathMTU)
		case path.To.KubeletPort != 0 && !path.TCP:
			// The API server goes through the tunnel, so only a metrics scraper would mind.
			cell = fmt.Sprintf("✓ port %d shut", path.To.KubeletPort)
		default:
			cell = fmt.Sprintf("✓ %s, MTU %d", path.RoundTrip.Round(100*time.Microsecond), path.PathMTU)
		}
	}
	return cell
}
