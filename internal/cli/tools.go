package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"muster/contract"
	"muster/internal/api"
	"muster/internal/cli/console"
	"muster/internal/config"
	"muster/internal/containers"
	"muster/internal/finding"
	"muster/internal/payload"
	"muster/internal/state"
	"muster/internal/supervise"
	"muster/internal/wire"
)

func kubectlCommand() *cobra.Command {
	return toolCommand(payload.Kubectl, "Run the packed kubectl; on a server, as the administrator", "  muster kubectl get nodes",
		func(cfg *config.Config) (string, string) {
			if !state.Exists(cfg.WriteKubeconfig) {
				return "KUBECONFIG", ""
			}
			return "KUBECONFIG", cfg.WriteKubeconfig
		})
}

func crictlCommand() *cobra.Command {
	return toolCommand(payload.Crictl, "Run the packed crictl against this node's container runtime", "  muster crictl ps",
		func(cfg *config.Config) (string, string) {
			paths := state.NewPaths(cfg.DataDir)
			return "CONTAINER_RUNTIME_ENDPOINT", containers.Runtime{Paths: paths, Outside: cmp.Or(containers.Outside(paths), cfg.RuntimeEndpoint)}.Endpoint()
		})
}

// toolCommand becomes a packed program, with one variable set unless the user has set it.
func toolCommand(name, short, example string, variable func(*config.Config) (name, value string)) *cobra.Command {
	return &cobra.Command{
		Use: name + " [ARGUMENTS]", Short: short, Example: example, DisableFlagParsing: true, Args: cobra.ArbitraryArgs,
		RunE: func(cmd *cobra.Command, args []string) error {
			if slices.Equal(args, []string{"--help"}) || slices.Equal(args, []string{"-h"}) {
				fmt.Fprintf(cmd.OutOrStdout(), "%s.\n\nExamples:\n%s\n\n", short, example)
			}
			// The tool is needed most when something is wrong, so a bad config file does not stop it.
			cfg, err := config.Load(pflag.NewFlagSet(name, pflag.ContinueOnError), config.Local, os.Environ())
			if err != nil {
				cfg = &config.Config{DataDir: state.DefaultDataDir, WriteKubeconfig: state.AdminKubeconfig}
			}
			programs, err := unpackTool(cfg, name)
			if err != nil {
				return err
			}
			environ := os.Environ()
			if key, value := variable(cfg); value != "" && os.Getenv(key) == "" {
				environ = append(slices.DeleteFunc(environ, func(pair string) bool { return pair == key+"=" }), key+"="+value)
			}
			return syscall.Exec(programs.Path(name), append([]string{name}, args...), environ)
		},
	}
}

// unpackTool uses the node's folder where there is one that the user may write to, and otherwise the user's cache.
func unpackTool(cfg *config.Config, name string) (payload.Programs, error) {
	root := state.NewPaths(cfg.DataDir).Programs()
	if os.Geteuid() != 0 || !state.Exists(root) || !state.NewPaths(cfg.DataDir).Stamped() {
		cache, err := os.UserCacheDir()
		if err != nil {
			return payload.Programs{}, finding.New(finding.HostUnsupported, "there is nowhere to unpack %s: %v", name, err).WithFix("set HOME")
		}
		root = filepath.Join(cache, "muster")
	}
	return payload.Unpack(root, name)
}

func imagesCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "images", Short: "Import and list this node's container images", Example: "  muster images import app.tar.gz"}
	importing := withRuntime(&cobra.Command{
		Use: "import FILE...", Short: "Import OCI or Docker archives, and keep their images for good", Args: cobra.MinimumNArgs(1),
		Example: "  muster images import app.tar.gz\n  docker save app:1 | muster images import -",
	}, func(cmd *cobra.Command, runtime containers.Runtime, files []string) (failures error) {
		imported := []string{}
		for _, file := range files {
			names, err := runtime.Import(cmd.Context(), file)
			imported, failures = append(imported, names...), errors.Join(failures, err)
		}
		if failures != nil && console.WantsJSON(cmd) {
			return failures
		}
		return errors.Join(failures, console.Report(cmd, map[string]any{"imported": imported}, func(out io.Writer) {
			for _, name := range imported {
				fmt.Fprintln(out, "Imported", finding.Printable(name))
			}
		}))
	})
	listing := withRuntime(&cobra.Command{
		Use: "list", Aliases: []string{"ls"}, Short: "List this node's images", Example: "  muster images list",
	}, func(cmd *cobra.Command, runtime containers.Runtime, _ []string) error {
		images, err := runtime.List(cmd.Context())
		if err != nil {
			return err
		}
		return console.Report(cmd, map[string]any{"images": images}, func(out io.Writer) { printImages(out, images) })
	})
	cmd.AddCommand(importing, listing)
	return cmd
}

func withRuntime(cmd *cobra.Command, run func(*cobra.Command, containers.Runtime, []string) error) *cobra.Command {
	console.AddOutputFlag(cmd)
	return withSettings(cmd, config.Local, func(cmd *cobra.Command, cfg *config.Config, args []string) error {
		status, err := ask(cmd, api.GetStatus, wire.None{})
		if err != nil {
			return err
		}
		if outside := containers.Outside(state.NewPaths(status.DataDir)); outside != "" {
			return containers.Runtime{Outside: outside}.NotMusters("this command is for the built-in containerd")
		}
		if !slices.ContainsFunc(status.Components, func(c supervise.Status) bool { return c.Name == "containerd" }) {
			return finding.New(finding.NotRunning, "this node is not running containerd").
				WithFix("wait until it has joined; or put archives into %s, and they are imported then", state.NewPaths(status.DataDir).Images())
		}
		runtime := containers.Runtime{Paths: state.NewPaths(status.DataDir), Snapshotter: cfg.Snapshotter}
		if membership, _ := runtime.Paths.LoadMembership(); membership != nil {
			runtime.Snapshotter = membership.Remembered.Snapshotter
		}
		if runtime.Programs, err = payload.Unpack(runtime.Paths.Programs(), payload.Node); err != nil {
			return err
		}
		return run(cmd, runtime, args)
	})
}

func printImages(out io.Writer, images []contract.Image) {
	rows := [][]string{{"NAME", "SIZE", "PINNED", "DIGEST"}}
	for _, image := range images {
		digest := fmt.Sprintf("%.12s", strings.TrimPrefix(image.Digest, "sha256:"))
		rows = append(rows, []string{image.Name, byteSize(image.Size), fmt.Sprint(image.Pinned), digest})
	}
	console.Table(out, rows)
}
