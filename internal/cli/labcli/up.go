package labcli

import (
	"fmt"
	"net"
	"os"
	"strings"

	"al.essio.dev/pkg/shellescape"
	"github.com/spf13/cobra"

	"muster/internal/cli/console"
	"muster/internal/finding"
	"muster/internal/lab"
	"muster/internal/lab/cluster"
)

func upCommand(selected *selection) *cobra.Command {
	var plan cluster.Plan
	var family string
	var uplink bool
	var routers []string
	cmd := &cobra.Command{
		Use:     "up",
		Short:   "Make a lab, and bring up a cluster in it",
		Example: "  muster lab up --agents 2 --image app.tar\n  muster lab up --name six --ip-family ipv6\n  muster lab up --agents 3 --nat\n  muster lab up --nat=ports-kept",
		Args:    wantArgs(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			for _, kind := range routers {
				plan.Routers = append(plan.Routers, lab.RouterKind(strings.ToLower(strings.TrimSpace(kind))))
			}
			if err := plan.Check(); err != nil {
				return err
			}
			self, err := os.Executable()
			if err != nil {
				return err
			}
			l, err := lab.Create(lab.Options{Root: selected.root, Name: selected.name, Family: lab.Family(family), Binary: self, Uplink: uplink})
			if err != nil {
				return err
			}
			forwarder := append([]string{self, "lab", "forward"}, l.Flags()...)
			if err := cluster.Up(cmd.Context(), l, plan, forwarder, cmd.OutOrStdout()); err != nil {
				return finding.From(err).With("lab", "left as it is, to be looked at; %s removes it", l.CommandLine("down"))
			}
			say(cmd, "\nThe cluster is up. To use it:\n")
			say(cmd, "    export KUBECONFIG=%s", shellescape.Quote(cluster.Kubeconfig(l)))
			say(cmd, "    muster kubectl get nodes\n")
			say(cmd, "%s enters a host, and %s removes everything.", l.CommandLine("shell", "s1"), l.CommandLine("down"))
			return nil
		},
	}
	flags := cmd.Flags()
	flags.IntVar(&plan.Servers, "servers", 1, fmt.Sprintf("how many servers, at most %d", cluster.MaxServers))
	flags.IntVar(&plan.Agents, "agents", 2, fmt.Sprintf("how many agents, at most %d", cluster.MaxAgents))
	flags.StringVar(&family, "ip-family", string(lab.IPv4), "ipv4, ipv6 or dual")
	flags.BoolVar(&uplink, "uplink", false, "let hosts reach what this machine can, over IPv4; changes its firewall until the lab is down")
	flags.StringSliceVar(&routers, "nat", nil, "put each agent behind a home router of its own, of these `kinds` in turn")
	flags.Lookup("nat").NoOptDefVal = "ports-kept,ports-scrambled,udp-blocked"
	flags.StringArrayVar(&plan.Images, "image", nil, "an image `archive` to import on every host; may be repeated")
	return cmd
}

// forwardCommand is what `up` leaves running behind the kubeconfig's loopback port.
func forwardCommand(selected *selection) *cobra.Command {
	return &cobra.Command{
		Use:    "forward",
		Hidden: true,
		Args:   wantArgs(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			l, err := selected.open()
			if err != nil {
				return err
			}
			const inherited = 3
			listener, err := net.FileListener(os.NewFile(inherited, "listener"))
			if err != nil {
				return usageError(cmd, "only `muster lab up` can start the forwarder")
			}
			return cluster.Forward(cmd.Context(), l, listener)
		},
	}
}

func downCommand(selected *selection) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "down",
		Short:   "Remove a lab, with all its hosts and their disks",
		Example: "  muster lab down --yes",
		Args:    wantArgs(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			l, err := selected.open()
			if finding.Is(err, finding.NotFound) {
				say(cmd, "There is no lab named %s, so there is nothing to remove.", selected.name)
				return nil
			} else if err != nil {
				return err
			}
			if err := confirm(cmd, "This removes the lab "+l.Name()+", with all its hosts and their disks."); err != nil {
				return err
			}
			if err := l.Down(); err != nil {
				return err
			}
			say(cmd, "The lab %s is gone.", l.Name())
			return nil
		},
	}
	console.AddYesFlag(cmd)
	return cmd
}
