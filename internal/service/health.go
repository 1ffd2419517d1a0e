package service

import (
	"context"
	"slices"
	"time"

	"muster/internal/api"
	"muster/internal/finding"
	"muster/internal/latest"
	"muster/internal/roster"
	"muster/internal/state"
	"muster/internal/wire"
)

const (
	// DefaultPatience allows for a slow card in a small machine.
	DefaultPatience = 5 * time.Minute
	// refusalPatience is how long a reason not to join must stand before it is the outcome. The service goes on trying.
	refusalPatience = 10 * time.Second
	pollInterval    = 200 * time.Millisecond
)

// Healthy reports whether a node does all that it can. One of a split cluster may have to wait for the others.
func Healthy(status api.Status) bool {
	return status.Ready || status.Node.Online && len(finding.Errors(ownFindings(status))) == 0 && status.Cluster.Awaits == roster.ControlPlaneDuty
}

// ownFindings leaves out what a server reports of other members.
func ownFindings(status api.Status) []*finding.Finding {
	return slices.DeleteFunc(append([]*finding.Finding{}, status.Findings...), func(f *finding.Finding) bool {
		return status.Cluster.Quorum && f.ObservedBy != status.Node.Name
	})
}

// Restart has the running node begin another run, and waits until that is healthy.
func Restart(ctx context.Context, progress func(string)) error {
	paths := state.NewPaths(state.DefaultDataDir)
	before, err := api.GetStatus.Call(ctx, paths, wire.None{})
	if err == nil {
		_, err = api.Restart.Call(ctx, paths, wire.None{})
	}
	if err != nil {
		return err
	}
	// A run that is stopping has no socket. Each child may use up its grace.
	const longestGap = 2 * time.Minute
	asked := time.Now()
	_, err = awaitHealth(ctx, before.Instance, func(context.Context) error {
		if time.Since(asked) > longestGap {
			return finding.New(finding.NotRunning, "Muster has stopped, and has not started again").WithFix("%s gives the reason", finding.Command("muster", "doctor"))
		}
		return nil
	}, DefaultPatience, progress)
	return err
}

// awaitHealth takes no notice of the run whose instance is former. ended says why the node is not running, if it has ended.
func awaitHealth(ctx context.Context, former string, ended func(context.Context) error, patience time.Duration, progress func(string)) (api.Status, error) {
	began, said := time.Now(), map[finding.Code]bool{}
	unrefused := began
	for {
		status, notRunning := api.GetStatus.Call(ctx, state.NewPaths(state.DefaultDataDir), wire.None{})
		if notRunning == nil && status.Instance != former && Healthy(status) {
			return status, nil
		}
		if notRunning != nil {
			if err := ended(ctx); err != nil {
				return status, err
			}
		}
		reasons := finding.Errors(ownFindings(status))
		for _, reason := range reasons {
			if !said[reason.Code] {
				said[reason.Code] = true
				progress("waiting: " + reason.Error())
			}
		}
		if len(reasons) == 0 || status.Cluster.ID != "" && !finding.Is(reasons[0], finding.NodeRemoved) {
			unrefused = time.Now()
		}
		if time.Since(began) > patience || time.Since(unrefused) > refusalPatience {
			if len(reasons) == 0 {
				return status, notReady(status, "after "+patience.String())
			}
			return status, finding.Join(reasons)
		}
		if !latest.Sleep(ctx, pollInterval) {
			return status, ctx.Err()
		}
	}
}

func notReady(status api.Status, when string) error {
	late := finding.New(finding.ComponentFailing, "the node is not ready %s", when).WithFix("run %s on it", finding.Command("muster", "status"))
	for _, component := range status.Components {
		if !component.Ready {
			late = late.With("not up", "%s", component.Name)
		}
	}
	return late
}
