package charts

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"muster/contract"
	"muster/internal/addon/kept"
)

// mostKept bounds a HelmChart's status. More objects than this stay too, but are not reported.
const mostKept = 200

func keptSlot(uid types.UID) string { return "kept of " + slot(uid) }

// keptAfter returns the objects that a release has lost so far, and does not have again.
func keptAfter(before []contract.Object, answer contract.HelmReply) (after []contract.Object) {
	for _, o := range slices.Concat(before, answer.Spared) {
		if !slices.Contains(answer.Held, o) && !slices.Contains(after, o) && len(after) < mostKept {
			after = append(after, o)
		}
	}
	return after
}

func (c *Controller) setKept(ctx context.Context, h *helmChart, objects []contract.Object) error {
	if slices.Equal(objects, h.Status.Kept) {
		return nil
	}
	return c.patch(ctx, h, object{"metadata": object{"uid": h.Metadata.UID}, "status": object{"kept": objects}}, "status")
}

// reportKept reports what upgrades have spared, until it is deleted or marked to stay.
func (c *Controller) reportKept(ctx context.Context, h *helmChart) error {
	var left []contract.Object
	for _, o := range h.Status.Kept {
		live, err := kept.Find(ctx, c.Client.Metadata(), o)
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
