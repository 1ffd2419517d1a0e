package kube

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"muster/internal/clock"
)

// Reference names one object, as Kubernetes' ObjectReference does.
type Reference struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Namespace  string `json:"namespace,omitempty"`
	Name       string `json:"name"`
	UID        string `json:"uid"`
}

// EventType says whether an Event is bad news.
type EventType string

// The types that Kubernetes has.
const (
	Normal  EventType = "Normal"
	Warning EventType = "Warning"
)

// Event is what `kubectl describe` shows below an object.
type Event struct {
	About           Reference
	Type            EventType
	Reason, Message string
	// Component says who speaks, if not Muster as a whole, and Host for which node.
	Component, Host string
}

// Record writes an Event. One about an object that has no namespace goes into the default one.
func (c *Client) Record(ctx context.Context, e Event) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	now := metav1.NewTime(clock.Now())
	body, err := json.Marshal(object{
		"apiVersion": "v1", "kind": "Event", "metadata": object{"generateName": e.About.Name + "."},
		"involvedObject": e.About, "source": object{"component": cmp.Or(e.Component, fieldManager), "host": e.Host},
		"type": e.Type, "reason": e.Reason, "message": e.Message,
		"count": 1, "firstTimestamp": now, "lastTimestamp": now,
	})
	if err == nil {
		err = c.raw.Post().AbsPath("/api/v1").Namespace(cmp.Or(e.About.Namespace, metav1.NamespaceDefault)).Resource("events").Body(body).Do(ctx).Error()
	}
	if err != nil {
		return fmt.Errorf("record an Event for %s %s: %w", e.About.Kind, e.About.Name, err)
	}
	return nil
}
