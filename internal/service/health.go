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

func awaitHealth(ctx context.Context, p plan, patience time.Duration, progress func(string)) (api.Status, error) {
	began, said := time.Now(), map[finding.Code]bool{}
	unrefused := began
	for {
		status, notRunning := api.GetStatus.Call(ctx, state.NewPaths(p.config.DataDir), wire.None{})
		if notRunning == nil && Healthy(status) {
			return status, nil
		}
		if notRunning != nil {
			if ended := p.manager.ended(ctx); ended != nil {
				return status, ended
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
				return status, notReady(status, patience)
			}
			return status, finding.Join(reasons)
		}
		if !latest.Sleep(ctx, pollInterval) {
			return status, ctx.Err()
		}
	}
}

func notReady(status api.Status, patience time.Duration) error {
	late := finding.New(finding.ComponentFailing, "the node is not ready after %v", patience).WithFix("run %s on it", finding.Command("muster", "status"))
	for _, component := range status.Components {
		if !component.Ready {
			late = late.With("not up", "%s", component.Name)
		}
	}
	return late
}
