package kube

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"

	"muster/internal/latest"
)

// watchFor is how long one watch lasts, and so how long a silently broken one can go unnoticed.
const watchFor = 5 * time.Minute

// watch lists objects, and then hears of each change to them. Each is decoded
// straight into a T, so a field that T lacks costs no memory.
type watch[T any] struct {
	path string
	// name, unless it is empty, is that of the one object to watch.
	name string
	// metadataOnly has the API server leave out the rest.
	metadataOnly bool
	// span replaces watchFor.
	span time.Duration
	// listed gets the objects as they stand at the start, or with firstOnly at most one of them.
	listed    func([]T) error
	firstOnly bool
	changed   func(item T, deleted bool) error
}

// run returns nil when the watch ends, and otherwise the first error, a callback's included.
func (w watch[T]) run(ctx context.Context, c *Client) error {
	span := cmp.Or(w.span, watchFor)
	ctx, cancel := context.WithTimeout(ctx, span+requestTimeout)
	defer cancel()
	version, err := w.list(ctx, c)
	if err != nil {
		return err
	}
	body, err := w.request(c, "PartialObjectMetadata").Param("watch", "true").Param("resourceVersion", version).
		Param("timeoutSeconds", fmt.Sprint(span.Seconds())).Stream(ctx)
	if err != nil {
		return fmt.Errorf("watch %s: %w", w.path, err)
	}
	defer body.Close()
	for events := json.NewDecoder(body); ; {
		var event struct {
			Type   string
			Object json.RawMessage
		}
		var item T
		err := events.Decode(&event)
		// A stream that breaks, as when its API server restarts, has only ended. The next list shows whether the API works.
		if _, garbled := errors.AsType[*json.SyntaxError](err); err != nil && !garbled || event.Type == "ERROR" {
			return nil
		} else if err := cmp.Or(err, json.Unmarshal(event.Object, &item)); err != nil {
			return fmt.Errorf("watch %s: %w", w.path, err)
		}
		if err := w.changed(item, event.Type == "DELETED"); err != nil {
			return err
		}
	}
}

// list returns the version from which to watch.
func (w watch[T]) list(ctx context.Context, c *Client) (string, error) {
	var list struct {
		Metadata metav1.ListMeta
		Items    []T
	}
	request := w.request(c, "PartialObjectMetadataList")
	if w.firstOnly {
		request.Param("limit", "1")
	}
	body, err := request.Stream(ctx)
	if err == nil {
		err = errors.Join(json.NewDecoder(body).Decode(&list), body.Close())
	}
	if err != nil {
		return "", fmt.Errorf("list %s: %w", w.path, err)
	}
	return list.Metadata.ResourceVersion, w.listed(list.Items)
}

func (w watch[T]) request(c *Client, metadataKind string) *rest.Request {
	// An API server that is filling its caches asks for a pause of a second. Callers try again sooner.
	request := c.raw.Get().AbsPath(w.path).MaxRetries(0)
	if w.name != "" {
		request.Param("fieldSelector", "metadata.name="+w.name)
	}
	if w.metadataOnly {
		request.SetHeader("Accept", "application/json;as="+metadataKind+";g=meta.k8s.io;v=v1,application/json")
	}
	return request
}

// Notify calls changed once it has begun, and then whenever an object of the resource changes. It
// returns when its watch ends. The first call stands for all that happened while nobody watched.
func (c *Client) Notify(ctx context.Context, resource schema.GroupVersionResource, changed func()) error {
	root := "/apis"
	if resource.Group == "" {
		root = "/api"
	}
	return watch[struct{}]{
		path: path.Join(root, resource.Group, resource.Version, resource.Resource), metadataOnly: true, firstOnly: true,
		listed:  func([]struct{}) error { changed(); return nil },
		changed: func(struct{}, bool) error { changed(); return nil },
	}.run(ctx, c)
}

type keyed interface{ key() string }

// follow keeps into as the objects at path stand, until its watch ends.
func follow[T keyed](ctx context.Context, c *Client, path string, into *latest.Value[map[string]T]) error {
	objects := map[string]T{}
	return watch[T]{
		path: path,
		listed: func(items []T) error {
			for _, item := range items {
				objects[item.key()] = item
			}
			into.Set(objects)
			return nil
		},
		changed: func(item T, deleted bool) error {
			objects = maps.Clone(objects)
			if objects[item.key()] = item; deleted {
				delete(objects, item.key())
			}
			into.Set(objects)
			return nil
		},
	}.run(ctx, c)
}
