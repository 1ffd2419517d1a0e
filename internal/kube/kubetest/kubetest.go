// Package kubetest is an API server in memory, for tests under testing/synctest. It keeps, lists and watches
// objects of any resource, and honours finalizers, UIDs and versions. It validates nothing, and runs no controller.
package kubetest

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"muster/internal/kube"
	"muster/internal/latest"
	"muster/internal/testkit"
)

// coreKinds are all that discovery offers.
var coreKinds = []metav1.APIResource{
	{Name: "namespaces", Kind: "Namespace"},
	{Name: "configmaps", Kind: "ConfigMap", Namespaced: true},
	{Name: "persistentvolumeclaims", Kind: "PersistentVolumeClaim", Namespaced: true},
}

// API is the server. The zero value is an empty one.
type API struct {
	mu      sync.Mutex
	objects map[place]Object
	// history has every change, and a version is a length of it.
	history   latest.Value[[]change]
	intercept latest.Value[func(*http.Request) error]
	broken    latest.Value[struct{}]
}

// Client returns a client of it.
func (a *API) Client() *kube.Client { return testkit.Must(kube.NewClient("https://api.test", a)) }

// Intercept shows each later request to the function first, which may hold it up. An error of the API's own
// kind is the reply, and any other is a failure to connect. With nil, requests pass again.
func (a *API) Intercept(with func(*http.Request) error) { a.intercept.Set(with) }

// BreakWatches cuts the connection of each watch that is open.
func (a *API) BreakWatches() { a.broken.Set(struct{}{}) }

// RoundTrip implements http.RoundTripper.
func (a *API) RoundTrip(request *http.Request) (*http.Response, error) {
	err := request.Context().Err()
	if intercept := a.intercept.Get(); err == nil && intercept != nil {
		err = intercept(request)
	}
	response := &http.Response{StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {"application/json"}}}
	var reply any
	switch {
	case err != nil:
	case request.URL.Query().Has("watch"):
		response.Body = a.watch(request)
		return response, nil
	default:
		reply, err = a.serve(request)
	}
	if refusal, ok := errors.AsType[*apierrors.StatusError](err); ok {
		status := refusal.Status()
		status.APIVersion, status.Kind = "v1", "Status"
		reply, response.StatusCode = status, int(status.Code)
	} else if err != nil {
		return nil, err
	}
	response.Body = io.NopCloser(strings.NewReader(testkit.JSON(reply)))
	return response, nil
}

func (a *API) serve(request *http.Request) (any, error) {
	at := placeOf(request.URL.Path)
	var body Object
	if request.Body != nil {
		if text := bytes.TrimSpace(testkit.Must(io.ReadAll(request.Body))); len(text) > 0 {
			body = parse(string(text))
		}
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if request.Method == http.MethodPost {
		at.name = cmp.Or(body.Text("metadata.name"), body.Text("metadata.generateName")+a.version())
	}
	old, exists := a.objects[at]
	differs := func(given, own string) bool { return body.Text(given) != "" && body.Text(given) != old.Text(own) }
	switch applies := request.Header.Get("Content-Type") == "application/apply-patch+yaml"; {
	case request.URL.Path == "/api/v1":
		return metav1.APIResourceList{APIResources: coreKinds}, nil
	case at.resource == "":
		return nil, apierrors.NewNotFound(at.groupResource(), "")
	case at.name == "":
		items := a.list(at, request.URL.Query().Get("fieldSelector"))
		return Object{"apiVersion": "v1", "kind": "ObjectList", "metadata": Object{"resourceVersion": a.version()}, "items": items}, nil
	case request.Method == http.MethodPost && exists:
		return nil, apierrors.NewAlreadyExists(at.groupResource(), at.name)
	case !exists && request.Method != http.MethodPost && !applies:
		return nil, apierrors.NewNotFound(at.groupResource(), at.name)
	case request.Method == http.MethodGet:
		return old, nil
	case differs("metadata.uid", "metadata.uid"), differs("metadata.resourceVersion", "metadata.resourceVersion"),
		differs("preconditions.uid", "metadata.uid"), differs("preconditions.resourceVersion", "metadata.resourceVersion"):
		return nil, apierrors.NewConflict(at.groupResource(), at.name, errors.New("the object has changed"))
	case request.Method == http.MethodDelete:
		return a.write(at, deletion()), nil
	default:
		return a.write(at, body), nil
	}
}

func (a *API) watch(request *http.Request) io.ReadCloser {
	at, query, broken := placeOf(request.URL.Path), request.URL.Query(), a.broken.Changed()
	seen := testkit.Must(strconv.Atoi(query.Get("resourceVersion")))
	ctx, cancel := context.WithTimeout(request.Context(), time.Duration(testkit.Must(strconv.Atoi(query.Get("timeoutSeconds"))))*time.Second)
	reader, writer := io.Pipe()
	context.AfterFunc(ctx, func() { _ = writer.CloseWithError(request.Context().Err()) })
	go func() {
		defer cancel()
		for {
			changed, history := a.history.Changed(), a.history.Get()
			for _, c := range history[seen:] {
				if at.holds(c.at) && c.Object.matches(query.Get("fieldSelector")) {
					_ = json.NewEncoder(writer).Encode(c)
				}
			}
			seen = len(history)
			select {
			case <-changed:
			case <-broken:
				_ = writer.CloseWithError(io.ErrUnexpectedEOF)
				return
			case <-ctx.Done():
				return
			}
		}
	}()
	return reader
}

// Write makes the object at a path such as /api/v1/nodes/a1, or changes it, as a JSON merge patch does.
func (a *API) Write(at, patch string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.write(placeOf(at), parse(patch))
}

// Delete removes the object, once it has no finalizers.
func (a *API) Delete(at string) { a.Write(at, testkit.JSON(deletion())) }

// Get returns nil if there is no such object.
func (a *API) Get(at string) Object {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.objects[placeOf(at)]
}

// Fields returns one field of each object at a path such as /api/v1/events that the field selector picks, the oldest object first.
func (a *API) Fields(at, selector, field string) (texts []string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, o := range a.list(placeOf(at), selector) {
		texts = append(texts, o.Text(field))
	}
	return texts
}

func (a *API) list(in place, selector string) []Object {
	items := []Object{}
	for at, o := range a.objects {
		if in.holds(at) && o.matches(selector) {
			items = append(items, o)
		}
	}
	slices.SortFunc(items, func(a, b Object) int { return strings.Compare(a.Text("metadata.uid"), b.Text("metadata.uid")) })
	return items
}

func (a *API) version() string { return strconv.Itoa(len(a.history.Get())) }

// write takes every kind of write for a merge patch. One that changes nothing is no event.
func (a *API) write(at place, patch Object) Object {
	old, exists := a.objects[at]
	kind, version := "MODIFIED", len(a.history.Get())+1
	if !exists {
		kind, old = "ADDED", Object{"apiVersion": path.Join(at.group, "v1"), "kind": "Object", "metadata": map[string]any{"uid": uid(version)}}
	}
	next := merge(merge(old, patch), Object{"metadata": map[string]any{"name": at.name, "namespace": at.namespace}})
	if exists && testkit.JSON(next) == testkit.JSON(old) {
		return old
	}
	next = merge(next, Object{"metadata": map[string]any{"resourceVersion": strconv.Itoa(version)}})
	if a.objects == nil {
		a.objects = map[place]Object{}
	}
	a.objects[at] = next
	if finalizers, _ := next.field("metadata.finalizers").([]any); next.Text("metadata.deletionTimestamp") != "" && len(finalizers) == 0 {
		kind = "DELETED"
		delete(a.objects, at)
	}
	a.history.Set(append(a.history.Get(), change{at, kind, next}))
	return next
}
