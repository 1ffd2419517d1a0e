package cli

import (
	"fmt"
	"io"
	"slices"

	"github.com/spf13/cobra"

	"muster/internal/addon/volumes"
	"muster/internal/api"
	"muster/internal/backup"
	"muster/internal/cli/console"
	"muster/internal/config"
	"muster/internal/finding"
	"muster/internal/offline"
	"muster/internal/roster"
	"muster/internal/state"
	"muster/internal/wire"
)

// wiping describes a command that asks, leaves the cluster, and wipes the node.
type wiping struct {
	// consequence has a %s for the data directory.
	consequence string
	// force is the help of that flag, if the command has it.
	force string
	// leaves says whether the node is to leave first, unless it is forced.
	leaves func(*config.Config) bool
	// before, if set, and last run on either side of the wipe.
	before func(*cobra.Command, *config.Config) error
	last   func(*cobra.Command) error
}

func (w wiping) command(cmd *cobra.Command) *cobra.Command {
	console.AddYesFlag(cmd)
	var force, purge bool
	cmd.Flags().BoolVar(&purge, "purge", false, "also delete the data directory's backups, recovery keys, volumes, drop folders and data that was set aside")
	if w.force != "" {
		cmd.Flags().BoolVar(&force, "force", false, w.force)
	}
	return withSettings(cmd, config.Local, func(cmd *cobra.Command, cfg *config.Config, _ []string) error {
		if err := offline.CheckWipe(cmd.Context(), cfg); err != nil {
			return err
		}
		leaves := !force && w.leaves(cfg)
		if err := mindVolumes(cmd, cfg); err != nil {
			return err
		}
		if !leaves && offline.HoldsData(cfg) {
			if err := saveLastCopy(cmd, cfg, force, purge); err != nil {
				return err
			}
		}
		paths := state.NewPaths(cfg.DataDir)
		if missing := paths.CheckState(); missing != nil {
			printFindings(cmd.ErrOrStderr(), []*finding.Finding{finding.From(missing).AsWarning().
				With(cmd.Name(), "can neither back up nor delete what is on that disk, a server's keys included").WithFix("if the disk still exists, put it back first")})
		}
		if err := console.Confirm(cmd, fmt.Sprintf(w.consequence, finding.Printable(cfg.DataDir))+map[bool]string{true: purgeConsequence}[purge]); err != nil {
			return err
		}
		departure, err := w.leave(cmd, cfg, leaves)
		if err == nil && w.before != nil {
			err = w.before(cmd, cfg)
		}
		if err != nil {
			return err
		}
		kept, err := offline.Wipe(cmd.Context(), cfg, purge, departure)
		printDeparture(cmd.OutOrStdout(), cmd.ErrOrStderr(), departure, purge)
		if printKept(cmd, kept); err != nil {
			return err
		}
		if paths.HoldsKeys("") || len(backup.AllKeys(paths)) > 0 {
			fmt.Fprintln(cmd.OutOrStdout(), "What was kept holds a cluster's keys. Delete it before this machine changes hands, as --purge does.")
		}
		return w.last(cmd)
	})
}

// mindVolumes names those that a cluster which goes on would lose. Only a server can move them, since an agent may not put data on other nodes.
func mindVolumes(cmd *cobra.Command, cfg *config.Config) error {
	membership, _ := state.NewPaths(cfg.DataDir).LoadMembership()
	if !offline.CanLeave(cfg) || membership.Removed != nil {
		return nil
	}
	name, claims := membership.Self.Name, offline.ClaimsHere(cfg)
	if to := cmd.Flags().Lookup("move-to"); to != nil && membership.Self.Role == roster.Server {
		if err := offerMove(cmd, name); err != nil {
			return err
		}
		if err := handOverBackups(cmd, name); err != nil {
			return err
		}
		if list, err := ask(cmd, api.ListVolumes, wire.None{}); err == nil {
			claims = slices.DeleteFunc(claims, func(claim string) bool {
				return !slices.ContainsFunc(list.Volumes, func(v volumes.Listed) bool { return v.Claim == claim && v.Node == name })
			})
		}
	} else if to != nil && to.Changed {
		return finding.New(finding.NotAllowed, "this machine is an agent, and only servers can move volumes").
			WithFix("on a server, run %s; then run this command with no --move-to", finding.Command("muster", "node", "remove", name, "--move-to", to.Value.String()))
	}
	if len(claims) > 0 {
		fmt.Fprintln(cmd.ErrOrStderr(), finding.Printable(volumes.Stranded(name, claims)))
	}
	return nil
}

const purgeConsequence = "\nWith --purge, the backups, recovery keys, volumes and set-aside data in that folder are deleted too, for good."

// saveLastCopy is for a server that goes without leaving, and whose data may therefore be all that the cluster has.
func saveLastCopy(cmd *cobra.Command, cfg *config.Config, force, purge bool) error {
	if purge {
		fmt.Fprintln(cmd.ErrOrStderr(), "No backup is taken, since --purge deletes backups and their keys.")
		return nil
	}
	err := backUpFirst(cmd, cfg)
	if err == nil {
		return nil
	}
	failure := finding.From(err).With(cmd.Name(), "no backup of the cluster could be taken first")
	if force {
		printFindings(cmd.ErrOrStderr(), []*finding.Finding{failure.AsWarning()})
		return nil
	}
	return failure.WithFix("%s; or, to wipe this server with no backup, add --force", failure.Fix)
}

func backUpFirst(cmd *cobra.Command, cfg *config.Config) error {
	path, err := offline.BackUp(cmd.Context(), cfg)
	if err == nil {
		fmt.Fprintf(cmd.ErrOrStderr(), "The cluster is backed up in %s\nThe key to that is in %s. Both stay.\n",
			finding.Printable(path), finding.Printable(offline.KeyFile(cfg)))
	}
	return err
}

func (w wiping) leave(cmd *cobra.Command, cfg *config.Config, leaves bool) (*offline.Departure, error) {
	if !leaves {
		return nil, nil
	}
	departure, err := offline.Leave(cmd.Context(), cfg)
	if err == nil {
		fmt.Fprintln(cmd.OutOrStdout(), "This node has left the cluster.")
	} else if refusal := finding.From(err); w.force != "" {
		err = refusal.With(cmd.Name(), "this node could not leave first, so nothing was changed").
			WithFix("%s; or, to wipe it whatever that does to the cluster, add --force", refusal.Fix)
	}
	return departure, err
}

func printDeparture(out, warnings io.Writer, departure *offline.Departure, purged bool) {
	switch {
	case departure == nil:
	case departure.Failure == nil:
		fmt.Fprintf(out, "%s now has this server's recovery keys, and its %d backups.\n", finding.Printable(departure.Heir), len(departure.Backups))
	case !purged:
		printFindings(warnings, []*finding.Finding{
			finding.New(finding.KeysExposed, "no other server took this one's backups and recovery keys, so they stay here, and the cluster's keys with them").
				With("cause", "%v", departure.Failure),
		})
	}
}

func printKept(cmd *cobra.Command, kept []string) {
	for _, path := range kept {
		fmt.Fprintln(cmd.OutOrStdout(), "Kept", finding.Printable(path))
	}
}
