package charts

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"muster/internal/addon/kept"
)

// mostKept bounds a HelmChart's status. More objects than this stay too, but are not reported.
const mostKept = 200

func keptSlot(uid types.UID) string { return "kept of " + slot(uid) }

// keptAfter returns the objects that a release has lost so far, and does not have again.
func keptAfter(before []kept.Object, answer reply) (after []kept.Object) {
	for _, o := range slices.Concat(before, answer.Spared) {
		if !slices.Contains(answer.Held, o) && !slices.Contains(after, o) && len(after) < mostKept {
			after = append(after, o)
		}
	}
	return after
}

func (c *Controller) setKept(ctx context.Context, h *helmChart, objects []kept.Object) error {
	if slices.Equal(objects, h.Status.Kept) {
		return nil
	}
	return c.patch(ctx, h, object{"metadata": object{"uid": h.Metadata.UID}, "status": object{"kept": objects}}, "status")
}

// reportKept reports what upgrades have spared, until it is deleted or marked to stay.
func (c *Controller) reportKept(ctx context.Context, h *helmChart) error {
	var left []kept.Object
	for _, o := range h.Status.Kept {
		live, err := o.Find(ctx, c.Client.Metadata())
		if err != nil {
			return err
		}
		if live != nil && !kept.OnPurpose(live) {
			left = append(left, o)
		}
	}
	c.Board.Set(keptSlot(h.Metadata.UID), kept.Finding("the HelmChart "+h.String(), left).OrNil())
	return c.setKept(ctx, h, left)
}
