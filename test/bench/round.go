package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"syscall"
	"time"

	"muster/internal/lab"
	"muster/internal/lab/cluster"
)

const (
	// pollInterval bounds both the error of a timing and the cost of observing it.
	pollInterval = 50 * time.Millisecond
	waitLimit    = 3 * time.Minute
	podsPath     = "/api/v1/namespaces/default/pods"
)

// round is one subject's turn at one scenario, in a lab of its own.
type round struct {
	*run
	number  int
	lab     *lab.Lab
	subject subject
	// hostOptions are for each of its hosts.
	hostOptions []lab.HostOption
}

func (r *round) addHost(name string) (*lab.Host, error) {
	return r.subject.addHost(r.lab, name, r.archive, r.hostOptions...)
}

func (b *run) newRound(number int, who subject) (*round, error) {
	fmt.Fprintf(os.Stderr, "  round %d of %s\n", number+1, who.name())
	b.labs++
	l, err := lab.Create(lab.Options{Name: fmt.Sprint("bench-", os.Getpid(), "-", b.labs), Family: lab.Family(b.family), Binary: b.binary, Transient: true})
	return &round{run: b, number: number, lab: l, subject: who}, err
}

// story is what one round does.
type story func(context.Context, *round) error

func (b *run) play(ctx context.Context, tell story, rounds int, subjects []subject) error {
	for number := range rounds {
		for _, who := range subjects {
			r, err := b.newRound(number, who)
			if err != nil {
				return err
			}
			if err := errors.Join(tell(ctx, r), r.lab.Down()); err != nil {
				return err
			}
		}
	}
	return nil
}

// inTurns lets the subjects alternate, so that a busy spell on the machine touches them alike.
func inTurns(tell story) func(context.Context, *run) error {
	return func(ctx context.Context, b *run) error { return b.play(ctx, tell, b.rounds, b.subjects) }
}

// ofMuster is for figures that the peer does not have.
func ofMuster(tell story) func(context.Context, *run) error {
	return func(ctx context.Context, b *run) error { return b.play(ctx, tell, b.rounds, b.subjects[:1]) }
}

// once is ofMuster for figures that are far from their limits, or take minutes.
func once(tell story) func(context.Context, *run) error {
	return func(ctx context.Context, b *run) error { return b.play(ctx, tell, 1, b.subjects[:1]) }
}

// elapsed returns how long it takes from start until each condition has held in turn.
func (r *round) elapsed(ctx context.Context, what string, host *lab.Host, start func() error, conditions ...func() error) (time.Duration, error) {
	// Writing out the benchmark's own files is not the subject's work.
	syscall.Sync()
	began := time.Now()
	if err := start(); err != nil {
		return 0, err
	}
	limit := time.After(waitLimit)
	for _, condition := range conditions {
		for err := condition(); err != nil; err = condition() {
			// A node that exits on purpose may have met the condition just before.
			if failure := r.subject.failure(host); failure != nil && condition() != nil {
				return 0, failure
			}
			select {
			case <-ctx.Done():
				return 0, ctx.Err()
			case <-limit:
				return 0, fmt.Errorf("%s took more than %v: %w", what, waitLimit, err)
			case <-time.After(pollInterval):
			}
		}
	}
	return time.Since(began), nil
}

// timed records elapsed as a sample of the figure.
func (r *round) timed(ctx context.Context, figure string, host *lab.Host, start func() error, conditions ...func() error) error {
	took, err := r.elapsed(ctx, figure, host, start, conditions...)
	if err == nil {
		r.results.add(figure, "s", r.subject.name(), took.Seconds())
	}
	return err
}

func podRunning(ctx context.Context, api *cluster.API, name string) error {
	var pod struct{ Status struct{ Phase string } }
	if err := api.Call(ctx, http.MethodGet, podsPath+"/"+name, nil, &pod); err != nil {
		return err
	}
	if pod.Status.Phase != "Running" {
		return fmt.Errorf("the pod is %s", pod.Status.Phase)
	}
	return nil
}

func nothing() error { return nil }
