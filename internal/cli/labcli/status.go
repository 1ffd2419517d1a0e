package labcli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"muster/internal/cli/console"
	"muster/internal/lab"
	"muster/internal/lab/cluster"
)

type report struct {
	lab.Status
	Kubeconfig string `json:"kubeconfig,omitempty"`
}

func describe(l *lab.Lab) (report, error) {
	status, err := l.Status()
	described := report{Status: status}
	if _, missing := os.Stat(cluster.Kubeconfig(l)); missing == nil {
		described.Kubeconfig = cluster.Kubeconfig(l)
	}
	return described, err
}

func either(condition bool, yes, no string) string {
	if condition {
		return yes
	}
	return no
}

func listCommand(selected *selection) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "list",
		Short:   "List the labs on this machine",
		Example: "  muster lab list -o json",
		Args:    wantArgs(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			labs, err := lab.List(selected.root)
			if err != nil {
				return err
			}
			reports, rows := []report{}, [][]string{{"NAME", "STATE", "FAMILY", "HOSTS", "KUBECONFIG"}}
			var unreadable []error
			for _, l := range labs {
				r, err := describe(l)
				reports, unreadable = append(reports, r), append(unreadable, err)
				rows = append(rows, []string{r.Name, either(r.Up, "up", "stopped"), cmp.Or(string(r.Family), "-"), strconv.Itoa(len(r.Hosts)), cmp.Or(r.Kubeconfig, "-")})
			}
			err = console.Report(cmd, map[string]any{"labs": reports}, func(out io.Writer) { console.Table(out, rows) })
			return errors.Join(append(unreadable, err)...)
		},
	}
	console.AddOutputFlag(cmd)
	return cmd
}

func statusCommand(selected *selection) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "status",
		Short:   "Show a lab's hosts",
		Example: "  muster lab status\n  muster lab status --name six -o json",
		Args:    wantArgs(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			l, err := selected.open()
			if err != nil {
				return err
			}
			r, err := describe(l)
			if err != nil {
				return err
			}
			return console.Report(cmd, r, func(out io.Writer) {
				rows := [][]string{{"HOST", "POWER", "NETWORK", "ADDRESSES"}}
				for _, host := range r.Hosts {
					addresses := strings.Trim(fmt.Sprint(host.Addresses), "[]")
					rows = append(rows, []string{host.Name, either(host.On, "on", "off"), either(host.Cut, "cut", string(host.Segment)), addresses})
				}
				console.Table(out, rows)
				if !r.Up {
					say(cmd, "\nThe lab has stopped. %s removes what is left.", l.CommandLine("down"))
				} else if r.Kubeconfig != "" {
					say(cmd, "\nKubeconfig: %s", r.Kubeconfig)
				}
			})
		},
	}
	console.AddOutputFlag(cmd)
	return cmd
}
