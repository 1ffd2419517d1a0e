package cli

import (
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"muster/internal/cli/console"
	"muster/internal/config"
	"muster/internal/finding"
	"muster/internal/version"
)

func explainCommand() *cobra.Command {
	var codes []string
	for _, declared := range finding.Catalog {
		codes = append(codes, string(declared.Code))
	}
	cmd := &cobra.Command{
		Use: "explain [CODE]", Short: "Say what a finding's code means, or list the codes",
		Example: "  muster explain name-in-use", Args: cobra.MaximumNArgs(1), ValidArgs: codes,
	}
	console.AddOutputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 {
			return console.Report(cmd, map[string]any{"codes": finding.Catalog}, func(out io.Writer) {
				rows := [][]string{{"CODE", "KIND", "SEVERITY"}}
				for _, declared := range finding.Catalog {
					rows = append(rows, []string{string(declared.Code), declared.Kind, string(declared.Severity)})
				}
				console.Table(out, rows)
			})
		}
		code := strings.ToLower(strings.TrimSpace(args[0]))
		declared, known := finding.Lookup(finding.Code(code))
		if !known {
			return notFound(finding.New(finding.NotFound, "no finding has the code %.40q", code), config.Suggest(code, codes))
		}
		return console.Report(cmd, declared, func(out io.Writer) {
			fmt.Fprintf(out, "%s (%s, %s)\n\n%s\n", declared.Code, declared.Kind, declared.Severity, declared.Meaning)
			if declared.Fix != "" {
				fmt.Fprintf(out, "\nFix: %s\n", declared.Fix)
			}
		})
	}
	return cmd
}

func versionCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "version", Short: "Print the versions of Muster and of what is packed in it", Example: "  muster version -o json"}
	console.AddOutputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		v := version.Current()
		return console.Report(cmd, v, func(out io.Writer) {
			console.Table(out, [][]string{
				{"Muster", v.Muster + " (" + v.Go + ", " + v.Platform + ")"},
				{"Kubernetes", v.Kubernetes}, {"etcd", v.Etcd}, {"containerd", v.Containerd},
			})
		})
	}
	return cmd
}

func completionCommand() *cobra.Command {
	return &cobra.Command{
		Use: "completion bash|zsh|fish", Short: "Print a shell's completion script",
		Example:   "  muster completion bash > /etc/bash_completion.d/muster",
		ValidArgs: []string{"bash", "zsh", "fish"}, Args: cobra.MatchAll(cobra.ExactArgs(1), cobra.OnlyValidArgs),
		RunE: func(cmd *cobra.Command, args []string) error {
			switch root, out := cmd.Root(), cmd.OutOrStdout(); args[0] {
			case "zsh":
				return root.GenZshCompletion(out)
			case "fish":
				return root.GenFishCompletion(out, true)
			default:
				return root.GenBashCompletionV2(out, true)
			}
		},
	}
}
