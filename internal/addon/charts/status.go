package charts

import (
	"context"
	"encoding/json"
	"reflect"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"muster/contract"
	"muster/internal/clock"
	"muster/internal/kube"
)

// The reasons of the condition Ready.
const (
	deployed    = "Deployed"
	progressing = "Progressing"
	failed      = "Failed"
)

type status struct {
	// Digest is of the request that the release is known to match. It is empty from the start of an action until its success.
	Digest     string             `json:"digest"`
	Revision   int                `json:"revision"`
	Version    string             `json:"version"`
	Conditions []metav1.Condition `json:"conditions"`
	// Kept are the objects that upgrades have spared. Only setKept changes them.
	Kept []contract.Object `json:"kept,omitempty"`
}

// show writes the status, with the condition Ready, if that changes anything.
func (c *Controller) show(ctx context.Context, h *helmChart, next status, reason, message string) error {
	ready := metav1.Condition{
		Type: "Ready", Status: metav1.ConditionFalse, Reason: reason, Message: message,
		ObservedGeneration: h.Metadata.Generation, LastTransitionTime: metav1.NewTime(clock.Now()),
	}
	if reason == deployed {
		ready.Status = metav1.ConditionTrue
	}
	if past := h.Status.Conditions; len(past) > 0 && past[0].Status == ready.Status {
		ready.LastTransitionTime = past[0].LastTransitionTime
	}
	if next.Conditions, next.Kept = []metav1.Condition{ready}, h.Status.Kept; reflect.DeepEqual(next, h.Status) {
		return nil
	}
	return c.patch(ctx, h, object{"metadata": object{"uid": h.Metadata.UID}, "status": next}, "status")
}

func (c *Controller) setFinalizers(ctx context.Context, h *helmChart, finalizers []string) error {
	return c.patch(ctx, h, object{"metadata": object{"resourceVersion": h.Metadata.ResourceVersion, "finalizers": finalizers}})
}

// patch also brings h up to date, but for its spec.
func (c *Controller) patch(ctx context.Context, h *helmChart, change object, subresource ...string) error {
	body, err := json.Marshal(change)
	if err != nil {
		return err
	}
	var patched helmChart
	err = call(ctx, c.Client.Raw().Patch(types.MergePatchType).AbsPath("/apis", groupVersion.String()).Param("fieldManager", "muster").
		Namespace(h.Metadata.Namespace).Resource(chartsResource.Resource).Name(h.Metadata.Name).SubResource(subresource...).Body(body), &patched)
	if err == nil {
		h.Metadata.ResourceVersion, h.Metadata.Finalizers, h.Status = patched.Metadata.ResourceVersion, patched.Metadata.Finalizers, patched.Status
	}
	return err
}

// announce records an Event. The status says the same, so a lost one is not tried again.
func (c *Controller) announce(ctx context.Context, h *helmChart, eventType kube.EventType, reason, message string) {
	about := kube.Reference{APIVersion: groupVersion.String(), Kind: "HelmChart", Namespace: h.Metadata.Namespace, Name: h.Metadata.Name, UID: string(h.Metadata.UID)}
	if err := c.Client.Record(ctx, kube.Event{About: about, Type: eventType, Reason: reason, Message: message}); err != nil {
		c.Log.Debug(err.Error())
	}
}
