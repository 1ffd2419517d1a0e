package upgrade

import (
	"context"
	"strings"
	"time"

	"muster/internal/finding"
)

// drainedLabel marks a Node that Muster has cordoned, as opposed to one that a person has.
const drainedLabel = "muster/drained-by-apply"

// Kubectl runs that as an administrator, and returns its output. Its own failure is an unknown finding.
type Kubectl func(ctx context.Context, args ...string) (string, error)

// Drain evicts a Node's pods, as far as their disruption budgets allow.
func (kubectl Kubectl) Drain(ctx context.Context, name string, patience time.Duration) error {
	cordoned, err := kubectl(ctx, "get", "node", name, "--output", "jsonpath={.spec.unschedulable}")
	if err == nil && !strings.HasSuffix(cordoned, "true") {
		_, err = kubectl(ctx, "patch", "node", name, "--patch", `{"metadata": {"labels": {"`+drainedLabel+`": "true"}}, "spec": {"unschedulable": true}}`)
	}
	if err == nil {
		_, err = kubectl(ctx, "drain", name, "--ignore-daemonsets", "--delete-emptydir-data", "--timeout", patience.String())
	}
	if !finding.Is(err, finding.Unknown) {
		return err
	}
	failure := finding.New(finding.UpgradeFailed, "%s could not be drained, and was left as it is", name).
		WithFix("make room under the disruption budget, delete pods that no controller owns, or raise the upgrade's timeout")
	failure.Evidence = finding.From(err).Evidence
	return failure
}

// Undrain uncordons those that Drain has cordoned: the named one, or all.
func (kubectl Kubectl) Undrain(ctx context.Context, name ...string) error {
	list := []string{"get", "nodes", "--selector", drainedLabel, "--output", "name"}
	if len(name) > 0 {
		list = append(list, "--field-selector", "metadata.name="+name[0])
	}
	nodes, err := kubectl(ctx, list...)
	for node := range strings.FieldsSeq(nodes) {
		if err == nil && strings.HasPrefix(node, "node/") {
			_, err = kubectl(ctx, "patch", node, "--patch", `{"metadata": {"labels": {"`+drainedLabel+`": null}}, "spec": {"unschedulable": null}}`)
		}
	}
	return err
}
