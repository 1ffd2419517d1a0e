package cli

import (
	"encoding/json"
	"fmt"
	"io"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"muster/internal/api"
	"muster/internal/cli/console"
	"muster/internal/config"
	"muster/internal/finding"
	"muster/internal/podnet"
	"muster/internal/roster"
	"muster/internal/supervise"
	"muster/internal/wire"
)

func statusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "status", Short: "Show this node, its cluster and what is wrong",
		Long:    "Show this node, its cluster and what is wrong. A server also shows what the other nodes report.\nIt exits 1 if there is a finding of error severity.",
		Example: "  muster status\n  muster status --watch\n  muster status -o json",
	}
	console.AddOutputFlag(cmd)
	config.AddFlags(cmd.Flags(), config.Local)
	watch := cmd.Flags().BoolP("watch", "w", false, "keep showing it, with the members, until Ctrl-C")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if *watch {
			return console.Watch(cmd, func(out io.Writer) { drawStatus(cmd, out) })
		}
		status, err := ask(cmd, api.GetStatus, wire.None{})
		if err != nil {
			return err
		}
		if err := console.Report(cmd, status, func(out io.Writer) { printStatus(out, status) }); err != nil {
			return err
		}
		return verdict(status.Findings)
	}
	return cmd
}

// drawStatus is one frame of a watch. A node that does not answer is a finding, and the watch goes on.
func drawStatus(cmd *cobra.Command, out io.Writer) {
	status, err := ask(cmd, api.GetStatus, wire.None{})
	if err != nil {
		status.Findings = finding.All(err)
	}
	switch {
	case console.WantsJSON(cmd):
		_ = json.NewEncoder(out).Encode(status)
	case err != nil:
		printFindings(out, status.Findings)
	default:
		printStatus(out, status)
		if status.Cluster.ServersInReach > 0 {
			members, _ := ask(cmd, api.ListMembers, wire.None{})
			fmt.Fprintln(out)
			printMembers(out, members)
		}
	}
}

func printStatus(out io.Writer, status api.Status) {
	self, cluster := status.Node, status.Cluster
	condition := "not ready"
	if status.Ready {
		condition = "ready"
	}
	rows := [][]string{{"Node", self.Role.WithArticle() + " that has not joined yet"}}
	if finding.Is(finding.Join(status.Findings), finding.DataMissing, finding.DiskFull) {
		rows[0][1] = self.Role.WithArticle() + " that waits for its disk"
	}
	if cluster.ID != "" {
		rows = [][]string{
			{"Node", fmt.Sprintf("%s, %s, %s", self.Name, self.Role.WithArticle(), condition)},
			{"Addresses", fmt.Sprintf("%s, pods in %s", spaced(self.Addresses), spaced(self.PodCIDRs))},
			{"Cluster", fmt.Sprintf("%s, members: %d, servers in reach: %d of %d", cluster.ID, cluster.Members, cluster.ServersInReach, cluster.Servers)},
			{"Versions", fmt.Sprintf("Muster %s, Kubernetes %s", self.Muster, self.Kubernetes)},
			{"Pod network", describeBackend(cluster)},
			{"Components", orDash(describeComponents(status.Components))},
		}
	}
	if tolerated := cluster.FailuresTolerated; tolerated != nil {
		quorum := fmt.Sprintf("server failures that the cluster can still take: %d", *tolerated)
		if len(cluster.VotersDown) > 0 {
			quorum += "; no working etcd on " + strings.Join(cluster.VotersDown, ", ")
		}
		rows = append(rows, []string{"Quorum", quorum})
	}
	console.Table(out, append(rows, leftoverRows(status)...))
	printVerdict(out, status.Findings)
}

func describeBackend(cluster api.ClusterStatus) string {
	const mostNamed = 5
	switch backend := cluster.Settings.Backend(); {
	case len(cluster.Unmoved) > mostNamed:
		return fmt.Sprintf("moving to %s; yet to follow: %d nodes", backend, len(cluster.Unmoved))
	case len(cluster.Unmoved) > 0:
		return "moving to " + backend + "; yet to follow: " + strings.Join(cluster.Unmoved, ", ")
	case cluster.Settings.FlannelBackend == "":
		// Nobody has chosen this one.
		return backend + "; to encrypt it and cross NAT, " + podnet.MoveToMesh
	case backend == roster.NoBackend:
		return "another CNI"
	default:
		return backend
	}
}

func leftoverRows(status api.Status) (rows [][]string) {
	describe := func(leftover api.Leftover) string {
		return leftover.Path + ", " + humanize.Bytes(uint64(leftover.Bytes))
	}
	for _, log := range status.Logs {
		rows = append(rows, []string{"Log", describe(log)})
	}
	for _, aside := range status.SetAside {
		rows = append(rows,
			[]string{"Set aside", describe(aside) + ": " + orDash(strings.Join(aside.Holds, ", "))},
			[]string{"", "once you are sure that you do not need it: " + aside.Delete})
	}
	return rows
}

func describeComponents(components []supervise.Status) string {
	var described []string
	for _, component := range components {
		switch {
		case component.Hung:
			described = append(described, component.Name+" (hung)")
		case !component.Ready:
			described = append(described, component.Name+" (starting)")
		case component.Restarts > 0:
			described = append(described, fmt.Sprintf("%s (restarts: %d)", component.Name, component.Restarts))
		default:
			described = append(described, component.Name)
		}
	}
	return strings.Join(described, ", ")
}

func printVerdict(out io.Writer, findings []*finding.Finding) {
	fmt.Fprintln(out)
	if len(findings) == 0 {
		fmt.Fprintln(out, "✓ no findings")
	}
	printFindings(out, findings)
}
