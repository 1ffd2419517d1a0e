package worker

import (
	"context"
	"errors"
	"reflect"
	"strings"

	"muster/internal/finding"
	"muster/internal/kube"
	"muster/internal/latest"
	"muster/internal/loop"
	"muster/internal/plan"
	"muster/internal/protocol"
	"muster/internal/supervise"
	"muster/internal/wire"
)

// Describer keeps the Node's labels and taints in step with the settings, and the RuntimeClasses with the machine.
type Describer struct {
	Env     *loop.Env
	Node    *plan.Node
	Servers func() []wire.Caller
	Ready   latest.View[bool]
	// Runtimes returns the names of those that this machine has.
	Runtimes func() []string

	// settled is the last description that was taken whole.
	settled *kube.Description
}

// Run returns when ctx ends.
func (d *Describer) Run(ctx context.Context) {
	d.Env.Keep(ctx, loop.New("labels and taints", loop.CheckInterval, d.describe, d.Ready))
}

func (d *Describer) describe(ctx context.Context) error {
	cfg := d.Node.Config
	wanted := kube.Description{Labels: cfg.NodeLabels, Taints: cfg.NodeTaints}
	if wanted.ProviderID, _ = supervise.Value(cfg.KubeletArgs, "provider-id"); d.Node.Local.RuntimeEndpoint == "" {
		wanted.Runtimes = d.Runtimes()
	}
	if !d.Ready.Get() || reflect.DeepEqual(d.settled, &wanted) {
		return nil
	}
	reply, err := protocol.Describe.AskAny(ctx, d.Servers(), wanted)
	switch {
	case finding.Is(err, finding.VersionSkew), errors.Is(err, protocol.ErrNoLink):
		// A server of an older release cannot do it, and the lack of any is reported elsewhere.
		return nil
	case finding.Is(err, finding.ConfigInvalid):
		return finding.From(err).AsWarning()
	case err != nil:
		return loop.Symptom(err)
	case len(reply.Reserved)+len(reply.Others) == 0:
		d.settled = &wanted
	}
	var warnings []*finding.Finding
	if len(reply.Reserved) > 0 {
		warnings = append(warnings, finding.New(finding.NotAllowed, "an agent may not give itself the labels %s", strings.Join(reply.Reserved, ", ")).
			WithFix("to consent to them, run %s on a server; or take them out of node-label",
				finding.Command(append([]string{"muster", "kubectl", "label", "--overwrite", "node", d.Node.Self.Name}, reply.Reserved...)...)).AsWarning())
	}
	if len(reply.Others) > 0 {
		warnings = append(warnings, finding.New(finding.SettingConflict, "somebody else has given this Node other values than %s, and those stay", strings.Join(reply.Others, ", ")).
			WithFix("take them off the Node, and this node sets its own; or take them out of node-label and node-taint").AsWarning())
	}
	d.Env.Board.SetAll("what the Node lacks", finding.Join(warnings))
	return nil
}
