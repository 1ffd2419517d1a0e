package cli

import (
	"context"
	"fmt"
	"io"
	"maps"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"muster/internal/cli/console"
	"muster/internal/config"
	"muster/internal/finding"
	"muster/internal/migrate"
	"muster/internal/service"
)

func migrateCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "migrate", Short: "Move a k3s, kubeadm or other cluster into Muster, and back", Example: "  muster migrate plan\n  muster migrate run"}
	plan := withMigration(&cobra.Command{
		Use: "plan", Short: "Say what would move, and what would not; change nothing",
		Example: "  muster migrate plan\n  muster migrate plan --from old.kubeconfig",
	}, func(cmd *cobra.Command, request migrate.Request) error {
		plan, err := migrate.Survey(cmd.Context(), request)
		if err != nil {
			return err
		}
		if err := console.Report(cmd, plan, func(out io.Writer) { printMigration(out, plan); fmt.Fprintln(out, "Nothing was changed.") }); err != nil {
			return err
		}
		return verdict(plan.Findings)
	})
	run := withMigration(&cobra.Command{
		Use: "run", Short: "Move the applications and their data; run again, it resumes",
		Long: "On a server of k3s or kubeadm, take that machine over; each other node then follows with the command that this\n" +
			"prints. On any other machine, move the cluster that --from names into this one, which is created if need be.\n" +
			"Applications stop in the old cluster before they start in the new. It takes the settings of install, too.",
		Example: "  muster migrate run\n  muster migrate run --from old.kubeconfig --node pi-1=box-1\n  muster migrate run --token muster1-agent-…",
	}, runMigration)
	console.AddYesFlag(run)
	undo := &cobra.Command{Use: "undo", Short: "Give the old cluster back, as it was when its applications stopped", Example: "  muster migrate undo"}
	console.AddYesFlag(undo)
	patience := undo.Flags().Duration("timeout", service.DefaultPatience, "how long pods may take to stop, and the old cluster to start")
	from := undo.Flags().String("from", "", "the old cluster's `kubeconfig`, if it has moved")
	givenUp := undo.Flags().StringArray("skip", nil, "give up a pod that has no controller, and cannot be made again: `pod/NAMESPACE/NAME`")
	force := undo.Flags().Bool("force", false, "go back even if Muster's cluster cannot be backed up first")
	withSettings(undo, config.Local, func(cmd *cobra.Command, cfg *config.Config, _ []string) error {
		request := migrate.Request{Config: cfg, Patience: *patience, Progress: progressTo(cmd), Consent: func(consequence string) error { return console.Confirm(cmd, consequence) }}
		request.From, request.Skip, request.Force = *from, *givenUp, *force
		said, err := migrate.Undo(cmd.Context(), request)
		for _, sentence := range said {
			fmt.Fprintln(cmd.OutOrStdout(), finding.Printable(sentence))
		}
		return err
	})
	cmd.AddCommand(plan, run, undo)
	return cmd
}

func progressTo(cmd *cobra.Command) func(string) {
	return func(step string) { fmt.Fprintln(cmd.ErrOrStderr(), finding.Printable(step)) }
}

func withMigration(cmd *cobra.Command, run func(*cobra.Command, migrate.Request) error) *cobra.Command {
	var request migrate.Request
	cmd.Flags().StringVar(&request.From, "from", "", "the old cluster's `kubeconfig`; by default that of this machine's k3s or kubeadm")
	cmd.Flags().StringToStringVar(&request.Nodes, "node", nil, "give a new machine an old node's volumes and labels: `OLD=NEW`")
	cmd.Flags().StringArrayVar(&request.Skip, "skip", nil, "leave this behind: `KIND/NAMESPACE/NAME`, KIND/NAME, or a volume's path")
	cmd.Flags().BoolVar(&request.NewServiceAddresses, "new-service-addresses", false, "let Services get other ClusterIPs, as in a cluster with another service-cidr")
	cmd.Flags().DurationVar(&request.Patience, "timeout", service.DefaultPatience, "how long pods may take to stop, and to become ready")
	// -o belongs to write-kubeconfig here, as in install.
	console.AddLongOutputFlag(cmd)
	return withSettings(cmd, config.Server, func(cmd *cobra.Command, cfg *config.Config, _ []string) error {
		if cfg.Given("config") {
			return errOtherConfig
		}
		for i, word := range request.Skip {
			if request.Skip[i] = strings.TrimSpace(word); !strings.HasPrefix(request.Skip[i], "/") {
				kind, rest, _ := strings.Cut(request.Skip[i], "/")
				request.Skip[i] = strings.ToLower(kind) + "/" + rest
			}
		}
		return run(cmd, completeMigration(cmd, request, cfg))
	})
}

// completeMigration leaves out k3s's variables, which on such a machine are about the old cluster.
func completeMigration(cmd *cobra.Command, request migrate.Request, cfg *config.Config) migrate.Request {
	environ := slices.DeleteFunc(os.Environ(), func(variable string) bool { return strings.HasPrefix(variable, "K3S_") })
	request.Config, request.Typed, request.Proxies, request.Progress = cfg, config.Typed(cmd.Flags(), config.Server, environ), service.ProxiesIn(environ), progressTo(cmd)
	return request
}

func runMigration(cmd *cobra.Command, request migrate.Request) error {
	ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	// The applications are stopped meanwhile, so it goes on when its terminal is gone. Ignoring the signals would pass that on to the node.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE, syscall.SIGHUP)
	request.Planned = func(plan *migrate.Plan) error {
		if refusals := finding.Errors(plan.Findings); len(refusals) > 0 {
			return finding.Join(refusals)
		}
		printMigration(cmd.ErrOrStderr(), plan)
		answer := make(chan error, 1)
		go func() {
			answer <- console.Confirm(cmd, "This stops the applications in the old cluster, and starts them in Muster. They are down meanwhile.")
		}()
		select {
		case err := <-answer:
			return err
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	compared, err := migrate.Run(ctx, request)
	if err != nil && context.Cause(ctx) != nil {
		return finding.New(finding.MigrationBlocked, "the migration was interrupted").WithFix("run the command again, and it goes on from there")
	} else if err != nil {
		return err
	}
	if err := console.Report(cmd, compared, func(out io.Writer) { printComparison(out, compared) }); err != nil {
		return err
	}
	return verdict(compared.Findings)
}

// offerMigration is for an install that has found its ports taken by the distribution on this machine.
func offerMigration(cmd *cobra.Command, cfg *config.Config, old migrate.Installation, refusal error) error {
	offer := finding.New(finding.PortInUse, "%s runs on this machine, and has the ports that Muster needs", old.Name).With("cause", "%v", finding.From(refusal)).
		WithFix("to see how its applications would move into Muster, run %s; then migrate run moves them", finding.Command("muster", "migrate", "plan"))
	if yes, _ := cmd.Flags().GetBool("yes"); yes || !console.Interactive() || console.WantsJSON(cmd) {
		return offer
	}
	fmt.Fprintf(cmd.ErrOrStderr(), "%s runs on this machine. Muster can take its place, with its applications and their data.\n\n", old.Name)
	return runMigration(cmd, completeMigration(cmd, migrate.Request{Patience: service.DefaultPatience}, cfg))
}

func printMigration(out io.Writer, plan *migrate.Plan) {
	say := func(format string, args ...any) { fmt.Fprintln(out, finding.Printable(fmt.Sprintf(format, args...))) }
	section := func(title string, rows [][]string) {
		if len(rows) > 0 {
			fmt.Fprintln(out, "\n"+title)
			for i := range rows {
				rows[i][0] = "  " + rows[i][0]
			}
			console.Table(out, rows)
		}
	}
	if plan.InPlace {
		say("The cluster at %s, with Kubernetes %s, is taken over in place, beginning with %s.", plan.Server, plan.Kubernetes, plan.Self)
	} else {
		say("The cluster at %s, with Kubernetes %s, moves to new machines.", plan.Server, plan.Kubernetes)
	}
	var nodes, moves, replaced, volumes, images, settings [][]string
	for _, node := range plan.Nodes {
		nodes = append(nodes, []string{node.From, "to " + node.To})
	}
	for _, count := range plan.Moves {
		moves = append(moves, []string{count.Kind, fmt.Sprint(count.Count)})
	}
	for _, component := range slices.Sorted(maps.Keys(plan.Replaced)) {
		objects := plan.Replaced[component]
		// A workload says more than its account does.
		named := objects[max(0, slices.IndexFunc(objects, func(id string) bool {
			return strings.HasPrefix(id, "deployment/") || strings.HasPrefix(id, "daemonset/")
		}))]
		if len(objects) > 1 {
			named += fmt.Sprintf(", and %d more", len(objects)-1)
		}
		replaced = append(replaced, []string{component, named})
	}
	for _, v := range plan.Volumes {
		size := byteSize(v.Bytes)
		switch {
		case !v.Copied:
			size = "stays where it is"
		case !v.Measured && v.Bytes > 0:
			size += " asked for"
		case !v.Measured:
			size = "measured by run"
		}
		volumes = append(volumes, []string{orDash(v.Claim), v.Node + ":" + v.Path, size})
	}
	for _, image := range plan.Images {
		images = append(images, []string{image.Name, image.Node, byteSize(image.Bytes)})
	}
	for _, setting := range plan.Settings {
		settings = append(settings, []string{setting.Key + ":", strings.Join(setting.Values, ", ")})
	}
	section("Nodes", nodes)
	section("What moves", moves)
	section("What Muster replaces", replaced)
	section("Volumes, with about "+byteSize(plan.Bytes)+" to copy", volumes)
	section("Images that no registry may have", images)
	section("The new cluster's settings", settings)
	fmt.Fprintln(out)
	printFindings(out, plan.Findings)
}

func printComparison(out io.Writer, compared migrate.Comparison) {
	for _, table := range []struct {
		title string
		rows  []migrate.Compared
	}{{"OBJECTS", compared.Kinds}, {"BYTES IN VOLUMES", compared.Volumes}, {"READY PODS", compared.Workloads}} {
		rows := [][]string{{table.title, "OLD", "NEW"}}
		for _, row := range table.rows {
			rows = append(rows, []string{row.Name, fmt.Sprint(row.Old), fmt.Sprint(row.New)})
		}
		if len(table.rows) > 0 {
			console.Table(out, rows)
			fmt.Fprintln(out)
		}
	}
	if printFindings(out, compared.Findings); len(finding.Errors(compared.Findings)) == 0 && len(compared.Kinds) > 0 {
		fmt.Fprintln(out, "✓ the applications run in Muster")
	}
	for _, sentence := range compared.Next {
		fmt.Fprintln(out, finding.Printable(sentence))
	}
}
