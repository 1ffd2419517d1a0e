package labcli

import (
	"github.com/spf13/cobra"

	"muster/internal/cli/console"
	"muster/internal/lab"
	"muster/internal/lab/cluster"
)

// hostCommand makes a command that does one thing to one host, and then says outcome of it.
func hostCommand(selected *selection, verb, short, outcome string, act func(*cobra.Command, *lab.Host) error) *cobra.Command {
	return &cobra.Command{
		Use:     verb + " HOST",
		Short:   short,
		Example: "  muster lab " + verb + " a1",
		Args:    wantArgs("HOST"),
		RunE: func(cmd *cobra.Command, args []string) error {
			host, err := selected.host(args[0])
			if err != nil {
				return err
			}
			if err := act(cmd, host); err != nil {
				return err
			}
			say(cmd, "%s %s.", host.Name(), outcome)
			return nil
		},
	}
}

func cutCommand(selected *selection) *cobra.Command {
	return hostCommand(selected, "cut", "Silently drop all of a host's packets, until it is healed", "is cut off",
		func(_ *cobra.Command, host *lab.Host) error { return host.Cut() })
}

func healCommand(selected *selection) *cobra.Command {
	return hostCommand(selected, "heal", "Reconnect a host that was cut off", "is connected",
		func(_ *cobra.Command, host *lab.Host) error { return host.Heal() })
}

func rebootCommand(selected *selection) *cobra.Command {
	return hostCommand(selected, "reboot", "Cut a host's power and boot it; Muster starts with no flags", "has booted, and Muster is starting",
		func(_ *cobra.Command, host *lab.Host) error { return host.Reboot() })
}

func reimageCommand(selected *selection) *cobra.Command {
	cmd := hostCommand(selected, "reimage", "Empty a host's disk, and join it again on the same hardware", "has joined again with an empty disk",
		func(cmd *cobra.Command, host *lab.Host) error {
			if err := confirm(cmd, "This erases the disk of "+host.Name()+"."); err != nil {
				return err
			}
			return cluster.Reimage(cmd.Context(), host)
		})
	console.AddYesFlag(cmd)
	return cmd
}
