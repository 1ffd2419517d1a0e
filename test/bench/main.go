// Command bench measures Muster on lab hosts, and kubeadm beside it. It prints a
// table, and writes the medians to a JSON file as {"FIGURE": {"SUBJECT": median}}.
// A figure that has a limit also has the key "limit".
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"muster/internal/finding"
	"muster/internal/lab"
	"muster/test/workload/image"
)

// run is one call of the command.
type run struct {
	binary, archive, output, chart string
	family                         string
	rounds                         int
	idle                           time.Duration
	agents                         []int
	busy                           bool

	subjects []subject
	results  *results
	labs     int
}

// scenario measures some figures.
type scenario struct {
	name    string
	measure func(context.Context, *run) error
}

var scenarios = []scenario{
	{"speed", inTurns(speed)}, {"idle", idle}, {"one-core", inTurns(oneCore)}, {"power-on", inTurns(powerOn)}, {"wear", wear}, {"download", download},
	{"servers", ofMuster(threeServers)}, {"refusals", once(refusals)}, {"membership", once(membership)},
	{"addons", once(addons)}, {"backups", once(backups)}, {"apply", once(apply)}, {"scale", scale}, {"counts", counts},
	{"mesh-speed", once(meshSpeed)}, {"mesh-paths", once(meshPaths)},
	{"volumes", once(volumesOf(oneGigabyte, smallFiles))}, {"large-volume", once(volumesOf(tenGigabytes))}, {"lost-node", once(lostNode)},
	{"migrate", migration}, {"upgrade", once(upgrade)},
}

func main() {
	var names []string
	for _, s := range scenarios {
		names = append(names, s.name)
	}
	b := &run{archive: "build/workload.tar", results: &results{}, agents: []int{100, 1000}}
	flag.StringVar(&b.binary, "binary", "bin/muster", "the Muster to measure")
	flag.StringVar(&b.output, "o", "build/bench.json", "the file for the medians")
	flag.StringVar(&b.chart, "chart", "build/bench.svg", "the file for a chart of the ratios")
	flag.StringVar(&b.family, "ip-family", "ipv4", "ipv4, ipv6 or dual; kubeadm and scale need ipv4")
	flag.IntVar(&b.rounds, "rounds", 5, "how many times to measure speed, idle, one-core, power-on and servers, at most 10")
	flag.DurationVar(&b.idle, "idle", 2*time.Minute, "how long a cluster idles before its memory is measured")
	agents := flag.Int("agents", 0, "simulate this many agents in the scenario scale, at most 4000, and not 100 and 1000")
	flag.BoolVar(&b.busy, "busy", false, "have a busy loop take one whole core while those agents join")
	peer := flag.String("peer", "", "the folder of kubeadm's programs; without it, Muster is measured alone")
	only := flag.String("only", strings.Join(names, ","), "the scenarios to measure")
	flag.Parse()
	chosen := strings.Split(*only, ",")
	unknown := slices.ContainsFunc(chosen, func(name string) bool { return !slices.Contains(names, name) })
	if unknown || b.rounds < 1 || b.rounds > 10 || b.idle < 0 || *agents < 0 || *agents > 4000 || flag.NArg() > 0 {
		flag.Usage()
		os.Exit(2)
	}
	if *agents > 0 {
		b.agents = []int{*agents}
	}
	if b.subjects = []subject{muster{b.binary}}; *peer != "" {
		b.subjects = append(b.subjects, newKubeadm(*peer))
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := b.measure(ctx, chosen)
	stop()
	if err != nil {
		for _, f := range finding.All(err) {
			fmt.Fprint(os.Stderr, f.Text())
		}
		os.Exit(1)
	}
}

// measure reports what it has, even if a scenario fails.
func (b *run) measure(ctx context.Context, chosen []string) error {
	err := errors.Join(lab.Sweep(""), image.Build(b.archive, image.Name))
	for _, s := range scenarios {
		if err == nil && slices.Contains(chosen, s.name) {
			fmt.Fprintln(os.Stderr, "measuring", s.name)
			err = s.measure(ctx, b)
		}
	}
	b.results.print(os.Stdout)
	compared := b.results.compare()
	printComparisons(os.Stdout, compared)
	return errors.Join(err, b.results.write(b.output), writeChart(b.chart, compared))
}
