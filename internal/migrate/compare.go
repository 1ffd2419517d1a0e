package migrate

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"muster/internal/finding"
)

// Comparison is both sides, once the applications have started.
type Comparison struct {
	Kinds     []Compared `json:"kinds"`
	Volumes   []Compared `json:"volumes"`
	Workloads []Compared `json:"workloads"`
	// Findings name what differs, and what has not moved.
	Findings []*finding.Finding `json:"findings"`
	// Next has sentences for a person.
	Next []string `json:"next"`
}

// Compared is a count on each side: of a kind's objects, of the bytes in a volume's files as it was copied, or of a workload's ready pods.
type Compared struct {
	Name string `json:"name"`
	Old  int64  `json:"old"`
	New  int64  `json:"new"`
}

// differs returns the path of the first field that theirs lacks, or has otherwise. What a newer version adds by default does not count.
func differs(wanted, theirs any) (path string, _ bool) {
	switch wanted := wanted.(type) {
	case fields:
		theirs, _ := theirs.(fields)
		for _, name := range slices.Sorted(maps.Keys(wanted)) {
			if path, found := differs(wanted[name], theirs[name]); found {
				return "." + name + path, true
			}
		}
	case []any:
		theirs, _ := theirs.([]any)
		for i, item := range wanted {
			if i >= len(theirs) {
				return fmt.Sprintf("[%d]", i), true
			} else if path, found := differs(item, theirs[i]); found {
				return fmt.Sprintf("[%d]%s", i, path), true
			}
		}
	case nil:
	default:
		return "", wanted != theirs
	}
	return "", false
}

func (l *loader) readBack(ctx context.Context) (*index, error) {
	var kinds []resource
	for _, a := range l.arrivals {
		if !slices.Contains(kinds, a.resource) {
			kinds = append(kinds, a.resource)
		}
	}
	all, err := l.to.list(ctx, kinds...)
	return indexOf(all), err
}

// verify compares content while no pod runs yet, and so no operator has changed any.
func (l *loader) verify(ctx context.Context) error {
	theirs, err := l.readBack(ctx)
	var changed []string
	for _, a := range l.in(tierDefinitions, tierRules) {
		content := maps.Clone(a.Object)
		delete(content, "metadata")
		other, exists := theirs.byID[a.id()]
		// A finished Job is let go, and the rules of an aggregated role are a controller's.
		if !exists || a.was.isFinished() || content["aggregationRule"] != nil || isShared(a.object, other) {
			continue
		}
		if path, found := differs(content, other.Object); found {
			changed = append(changed, a.id()+" in "+path)
		}
	}
	if len(changed) > 0 {
		l.warn(finding.New(finding.LeftBehind, "the new cluster has stored these otherwise: %s", some(changed)).WithFix("look at each: this Kubernetes may have dropped a field, or its feature gate may be off"))
	}
	return err
}

func readyPods(o object) (ready, wanted int64) {
	if o.is("DaemonSet") {
		return number(o.Object, "status", "numberReady"), max(1, number(o.Object, "status", "desiredNumberScheduled"))
	}
	return number(o.Object, "status", "readyReplicas"), number(o.Object, "spec", "replicas")
}

// compare waits until each workload has as many ready pods as it had.
func (l *loader) compare(ctx context.Context, patience time.Duration) (c Comparison, _ error) {
	had := map[string]int64{}
	for _, pod := range only(l.plan.old.byKind["Pod"], func(pod object) bool { return pod.has("Ready") }) {
		for _, owner := range l.plan.old.lineage(pod) {
			had[owner.id()]++
		}
	}
	workloads := l.plan.moving("Deployment", "StatefulSet", "DaemonSet")
	late, err := await(ctx, patience, func() (late []string, _ error) {
		all, err := l.to.list(ctx, builtIn("apps", "deployments", "Deployment"), podMakers[1], podMakers[2])
		theirs := indexOf(all)
		c.Workloads = []Compared{}
		for _, o := range workloads {
			var ready, wanted int64
			if other, exists := theirs.byID[o.id()]; exists {
				ready, wanted = readyPods(other)
			}
			if c.Workloads = append(c.Workloads, Compared{o.id(), had[o.id()], ready}); ready < min(had[o.id()], wanted) {
				late = append(late, o.id())
			}
		}
		return late, err
	})
	if err != nil {
		return c, err
	}
	if len(late) > 0 {
		c.Findings = append(c.Findings, finding.New(finding.MigrationBlocked, "%s have fewer ready pods than they had, after %v", some(late), patience).
			WithFix("see why with kubectl describe; this command compares again whenever it is run, and undo gives the old cluster back"))
	}
	theirs, err := l.readBack(ctx)
	arrived, missing := map[string]int64{}, []string{}
	for _, a := range l.arrivals {
		if _, exists := theirs.byID[a.id()]; exists {
			arrived[a.kind()]++
		} else if !a.was.isFinished() && tierOf(a.object) != tierRevisions {
			// Kubernetes deletes old Jobs and revisions by itself.
			missing = append(missing, a.id())
		}
	}
	c.Kinds = []Compared{}
	for _, count := range l.plan.Moves {
		c.Kinds = append(c.Kinds, Compared{count.Kind, int64(count.Count), arrived[count.Kind]})
	}
	if len(missing) > 0 {
		c.Findings = append(c.Findings, finding.New(finding.LeftBehind, "%s were loaded, and have since been deleted", some(missing)).WithFix("nothing, if you or an operator did that"))
	}
	return c, err
}
