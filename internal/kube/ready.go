package kube

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"muster/internal/latest"
)

const (
	// awaitSpan is short, since a node's start waits on that watch, and rewatchAfter is the pause between two.
	awaitSpan    = 10 * time.Second
	rewatchAfter = 100 * time.Millisecond
)

// nodeHealth is what a kubelet says of itself.
type nodeHealth struct {
	Status struct{ Conditions []condition }
}

func (n nodeHealth) ready() bool {
	return slices.ContainsFunc(n.Status.Conditions, func(c condition) bool { return c.Type == "Ready" && c.Status == "True" })
}

func (n nodeHealth) awaitsNetwork() bool {
	return slices.ContainsFunc(n.Status.Conditions, func(c condition) bool {
		return c.Type == "Ready" && strings.Contains(c.Message, "container runtime network not ready")
	})
}

// AwaitNode returns once the named Node is Ready. With networkLater, it may also say that it has no CNI.
// It fails only if ctx ends first.
func (c *Client) AwaitNode(ctx context.Context, name string, networkLater bool) error {
	arrived := errors.New("the Node is ready")
	judge := func(node nodeHealth, deleted bool) error {
		if !deleted && (node.ready() || networkLater && node.awaitsNetwork()) {
			return arrived
		}
		return nil
	}
	one := watch[nodeHealth]{path: nodesPath, name: name, span: awaitSpan, changed: judge, listed: func(nodes []nodeHealth) error {
		if len(nodes) == 0 {
			return nil
		}
		return judge(nodes[0], false)
	}}
	for !errors.Is(one.run(ctx, c), arrived) {
		if !latest.Sleep(ctx, rewatchAfter) {
			return ctx.Err()
		}
	}
	return nil
}
