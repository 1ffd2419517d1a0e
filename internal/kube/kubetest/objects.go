package kubetest

import (
	"encoding/json"
	"fmt"
	"maps"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"muster/internal/testkit"
)

// Object is one in the API. It is never changed, only replaced.
type Object map[string]any

func parse(text string) (o Object) {
	err := json.Unmarshal([]byte(text), &o)
	return testkit.Must(o, err)
}

// Text returns a field such as status.conditions.0.reason, or nothing if it is missing.
func (o Object) Text(field string) string {
	if value := o.field(field); value != nil {
		return fmt.Sprint(value)
	}
	return ""
}

func (o Object) field(path string) any {
	var value any = map[string]any(o)
	for step := range strings.SplitSeq(path, ".") {
		list, _ := value.([]any)
		if i, err := strconv.Atoi(step); err == nil && i < len(list) {
			value = list[i]
		} else {
			fields, _ := value.(map[string]any)
			value = fields[step]
		}
	}
	return value
}

// matches knows field selectors of one equation.
func (o Object) matches(selector string) bool {
	field, value, _ := strings.Cut(selector, "=")
	return o.Text(field) == value
}

func merge(old, patch Object) Object {
	merged := Object{}
	maps.Copy(merged, old)
	for key, value := range patch {
		if fields, nested := value.(map[string]any); nested {
			below, _ := old[key].(map[string]any)
			value = map[string]any(merge(below, fields))
		}
		if merged[key] = value; value == nil {
			delete(merged, key)
		}
	}
	return merged
}

func deletion() Object {
	return Object{"metadata": map[string]any{"deletionTimestamp": time.Now().UTC().Format(time.RFC3339)}}
}

// uid sorts by age.
func uid(version int) string { return fmt.Sprintf("uid-%06d", version) }

// change is an event of a watch.
type change struct {
	at     place
	Type   string `json:"type"`
	Object Object `json:"object"`
}

// place is what a URL's path names. A subresource counts as its object.
type place struct{ group, resource, namespace, name string }

func placeOf(path string) (at place) {
	steps := strings.Split(strings.Trim(path, "/"), "/")
	if steps[0] == "apis" {
		at.group, steps = steps[1], steps[1:]
	}
	if steps = steps[2:]; len(steps) > 2 && steps[0] == "namespaces" {
		at.namespace, steps = steps[1], steps[2:]
	}
	steps = append(steps, "", "")
	at.resource, at.name = steps[0], steps[1]
	return at
}

func (p place) groupResource() schema.GroupResource {
	return schema.GroupResource{Group: p.group, Resource: p.resource}
}

func (p place) holds(object place) bool {
	return p.groupResource() == object.groupResource() && (p.namespace == "" || p.namespace == object.namespace)
}
