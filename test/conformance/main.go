// Command conformance runs upstream's end-to-end tests against Muster on lab
// hosts. It keeps each test's result, and a later run goes on from there.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"

	"muster/internal/finding"
	"muster/internal/lab"
)

const maxProcs = 32

type settings struct {
	binary, inputs, results string
	suite, sig, focus       string
	rerun, family, router   string
	procs                   int
}

func main() {
	var s settings
	flag.StringVar(&s.binary, "binary", "bin/muster", "the Muster to test")
	flag.StringVar(&s.inputs, "inputs", "build/conformance", "the folder that `make conformance-inputs` filled")
	flag.StringVar(&s.results, "results", "build/conformance/results", "the folder for results and logs")
	flag.StringVar(&s.suite, "suite", "conformance", "conformance or network-policy")
	flag.StringVar(&s.sig, "sig", "", "run only the tests of these SIGs, such as network,apps")
	flag.StringVar(&s.focus, "focus", "", "run only the tests whose names match this regular expression")
	flag.StringVar(&s.rerun, "rerun", "none", "which of the tests that have a result run again: none, failed or all")
	flag.StringVar(&s.family, "ip-family", "ipv4", "ipv4, ipv6 or dual")
	flag.StringVar(&s.router, "nat", "", "put the agent behind a router of this kind")
	flag.IntVar(&s.procs, "procs", 6, fmt.Sprint("how many tests run at once, at most ", maxProcs))
	flag.Parse()
	if s.procs < 1 || s.procs > maxProcs || flag.NArg() > 0 {
		flag.Usage()
		os.Exit(2)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, s)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, describe(err))
		os.Exit(1)
	}
}

func run(ctx context.Context, s settings) error {
	family, err := lab.ParseFamily(s.family)
	if err != nil {
		return err
	}
	suite, known := suites[s.suite]
	if !known {
		return fmt.Errorf("there is no suite %q: choose conformance or network-policy", s.suite)
	}
	again, known := reruns[s.rerun]
	if !known {
		return fmt.Errorf("cannot rerun %q: choose none, failed or all", s.rerun)
	}
	all, err := list(ctx, s.inputs, suite)
	if err != nil {
		return err
	}
	chosen, err := choose(all, s.sig, s.focus)
	if err != nil {
		return err
	}
	kept, err := openResults(filepath.Join(s.results, strings.TrimSuffix(s.suite+"-"+string(family)+"-"+s.router, "-")))
	if err != nil {
		return err
	}
	due := kept.due(chosen, again)
	fmt.Printf("%d of %d tests to run\n", len(due), len(chosen))
	r := runner{binary: s.binary, inputs: s.inputs, family: family, router: lab.RouterKind(s.router), images: images, procs: s.procs, results: kept, progress: os.Stdout}
	err = r.run(ctx, due)
	return errors.Join(err, kept.summarize(os.Stdout, chosen))
}

// describe adds the evidence that a finding's Error leaves out.
func describe(err error) string {
	if f, ok := errors.AsType[*finding.Finding](err); ok {
		return err.Error() + "\n" + f.Text()
	}
	return err.Error()
}
