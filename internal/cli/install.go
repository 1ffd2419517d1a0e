package cli

import (
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"muster/internal/cli/console"
	"muster/internal/config"
	"muster/internal/finding"
	"muster/internal/migrate"
	"muster/internal/offline"
	"muster/internal/roster"
	"muster/internal/service"
	"muster/internal/state"
)

var errOtherConfig = finding.New(finding.ConfigInvalid, "the service reads only %s and its drop-ins", config.DefaultFile).WithFix("copy the file there, and leave out --config")

func installCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "install [server|agent]", Args: cobra.MaximumNArgs(1), Short: "Set this machine up as a node that starts at boot",
		Long: "Copy this binary into place, write the flags to a config file, and start a systemd service. It ends\n" +
			"when the node has joined, or with the reason why it cannot. Run again, it keeps the role and the\n" +
			"settings that are not given anew, so with a newer binary and no flags it upgrades the node.\n" +
			"Given the other role, it asks, and then makes an agent a server or a server an agent.",
		Example: "  muster install server\n  muster install agent --token muster1-agent-…\n  ./muster install",
	}
	config.AddFlags(cmd.Flags(), config.Server)
	// -o belongs to write-kubeconfig here, as in k3s.
	console.AddLongOutputFlag(cmd)
	console.AddYesFlag(cmd)
	patience := cmd.Flags().Duration("timeout", service.DefaultPatience, "how long to wait for the node")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		cfg, err := loadSettings(cmd, config.Server)
		if err != nil {
			return err
		}
		if err := finding.Join(cfg.BackupMistakes); err != nil {
			return err
		}
		if cfg.Given("config") {
			return errOtherConfig
		}
		role, err := roleToInstall(cfg, args)
		if err != nil {
			return err
		}
		earlier, err := service.EarlierSettings()
		if err != nil {
			return err
		}
		typed := config.Typed(cmd.Flags(), offline.ScopeOf(role), os.Environ())
		settings := earlier.For(offline.ScopeOf(role)).With(typed)
		if err := changeRole(cmd, cfg, role, settings); err != nil {
			return err
		}
		var old migrate.Installation
		if !state.NewPaths(cfg.DataDir).HasJoined() {
			if old = migrate.Detect(); migrate.InProgress() {
				return finding.New(finding.MigrationBlocked, "this machine is in the middle of a migration").WithFix("go on with migrate run, or go back with migrate undo")
			}
		}
		outcome, err := service.Installation{
			Role: role, DropIn: service.InstallDropIn, Patience: *patience,
			Settings: settings, Proxies: service.ProxiesIn(os.Environ()),
		}.Install(cmd.Context(), progressTo(cmd))
		if finding.Is(err, finding.PortInUse, finding.CIDROverlap) && old.Name != "" {
			return offerMigration(cmd, cfg, old, err)
		} else if err != nil {
			return err
		}
		return console.Report(cmd, outcome, func(out io.Writer) {
			printFindings(cmd.ErrOrStderr(), outcome.Findings)
			fmt.Fprintf(out, "✓ %s has joined cluster %s as %s\n", outcome.Name, outcome.ClusterID, outcome.Role.WithArticle())
		})
	}
	return cmd
}

var roleConsequences = map[roster.Role]string{
	roster.Server: "This makes the agent %s a server, with a vote in etcd and a copy of the cluster's keys.",
	roster.Agent:  "This makes the server %s an agent. It leaves etcd, hands its backups to another server, and deletes its copy of the cluster's data and keys.",
}

// changeRole does nothing unless this machine is a member in another role. typed are the settings with their token files read.
func changeRole(cmd *cobra.Command, typed *config.Config, role roster.Role, settings config.Values) error {
	if !offline.HasOtherRole(typed, role) {
		return nil
	}
	cfg, err := config.LoadWith(offline.ScopeOf(role), service.InstallDropIn, settings)
	if err != nil {
		return err
	}
	cfg.Token = typed.Token
	departure, err := offline.ChangeRole(cmd.Context(), cfg, role, func(name string) error {
		return console.Confirm(cmd, fmt.Sprintf(roleConsequences[role], name)+" It keeps its name, labels, volumes and pods.")
	})
	printDeparture(cmd.ErrOrStderr(), cmd.ErrOrStderr(), departure, false)
	return err
}

// roleToInstall takes the word that was typed, or else what the machine is, what its token admits, or k3s's rule.
func roleToInstall(cfg *config.Config, args []string) (roster.Role, error) {
	if len(args) > 0 {
		role, err := roster.ParseRole(args[0])
		if err != nil {
			return "", finding.New(finding.ConfigInvalid, "install takes server or agent").WithFix("choose one; a token goes after --token")
		}
		return role, nil
	}
	if role, installed := service.InstalledRole(cfg); installed {
		return role, nil
	}
	if len(cfg.Servers) > 0 {
		return offline.RoleFor(cfg, roster.Agent), nil
	}
	return offline.RoleFor(cfg, roster.Server), nil
}

func stopCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "stop", Short: "Stop this node; its pods keep running unless --pods is given", Example: "  muster stop --pods"}
	pods := cmd.Flags().Bool("pods", false, "also stop the pods, each within its grace period, and unmount their volumes")
	return withSettings(cmd, config.Local, func(cmd *cobra.Command, cfg *config.Config, _ []string) error {
		if err := offline.Stop(cmd.Context(), cfg, *pods); err != nil {
			return err
		}
		fmt.Fprintln(cmd.OutOrStdout(), map[bool]string{false: "Muster is stopped. Its pods keep running.", true: "Muster and its pods are stopped."}[*pods])
		return nil
	})
}

func uninstallCommand() *cobra.Command {
	return wiping{
		consequence: "This takes the node out of its cluster, stops its pods, and deletes Muster's service, binary and state in %s. On the only server, that ends the cluster.",
		force:       "go on without leaving first, as when the cluster is gone, and even if no backup can be taken",
		leaves:      offline.CanLeave,
		before: func(cmd *cobra.Command, cfg *config.Config) error {
			// Volumes outlive the node, so their pods get to close them. What this cannot stop, the wipe kills.
			_ = offline.Stop(cmd.Context(), cfg, true)
			return service.Retire(cmd.Context())
		},
		last: func(cmd *cobra.Command) error {
			kept, err := service.Uninstall(cmd.Context())
			if printKept(cmd, kept); err == nil {
				fmt.Fprintln(cmd.OutOrStdout(), "Muster is uninstalled.")
			}
			return err
		},
	}.command(&cobra.Command{Use: "uninstall", Short: "Leave the cluster, and remove Muster from this machine", Example: "  muster uninstall --yes"})
}

// beforeUpgradeCommand is what a package runs before it restarts the node.
func beforeUpgradeCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "before-upgrade", Hidden: true, Short: "Check that this binary may take over the node, and back it up"}
	return withSettings(cmd, config.Local, func(cmd *cobra.Command, cfg *config.Config, _ []string) error {
		return service.BeforeUpgrade(cmd.Context(), cfg, progressTo(cmd))
	})
}
