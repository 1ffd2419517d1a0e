package kube

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"muster/internal/latest"
)

// followFor is how long one watch lasts, and so how long a silently broken one can go unnoticed.
const followFor = 5 * time.Minute

type keyed interface{ key() string }

// follow keeps into as the objects at path stand, until its watch ends. Each is
// decoded straight into a T, so a field that T lacks costs no memory.
func follow[T keyed](ctx context.Context, c *Client, path string, into *latest.Value[map[string]T]) error {
	ctx, cancel := context.WithTimeout(ctx, followFor+requestTimeout)
	defer cancel()
	var list struct {
		Metadata metav1.ListMeta
		Items    []T
	}
	body, err := c.raw.Get().AbsPath(path).Stream(ctx)
	if err == nil {
		err = errors.Join(json.NewDecoder(body).Decode(&list), body.Close())
	}
	if err != nil {
		return fmt.Errorf("list %s: %w", path, err)
	}
	objects := map[string]T{}
	for _, item := range list.Items {
		objects[item.key()] = item
	}
	into.Set(objects)

	body, err = c.raw.Get().AbsPath(path).Param("watch", "true").Param("resourceVersion", list.Metadata.ResourceVersion).
		Param("timeoutSeconds", fmt.Sprint(followFor.Seconds())).Stream(ctx)
	if err != nil {
		return fmt.Errorf("watch %s: %w", path, err)
	}
	defer body.Close()
	for events := json.NewDecoder(body); ; {
		var event struct {
			Type   string
			Object json.RawMessage
		}
		var item T
		if err := events.Decode(&event); errors.Is(err, io.EOF) || event.Type == "ERROR" {
			return nil
		} else if err := errors.Join(err, json.Unmarshal(event.Object, &item)); err != nil {
			return fmt.Errorf("watch %s: %w", path, err)
		}
		objects = maps.Clone(objects)
		if objects[item.key()] = item; event.Type == "DELETED" {
			delete(objects, item.key())
		}
		into.Set(objects)
	}
}
