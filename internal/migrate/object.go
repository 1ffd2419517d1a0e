// Package migrate moves another distribution's cluster into Muster, and back. It works through that cluster's API and
// its nodes' folders, and never reads its datastore. What moves, and how it is changed, is decided by functions of a snapshot.
package migrate

import (
	"path"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
)

type fields = map[string]any

// resource is one kind, in the version in which it is read and written.
type resource struct {
	Group   string `json:"group"`
	Version string `json:"version"`
	Name    string `json:"name"`
	Kind    string `json:"kind"`
	// Custom is set for one that a CRD defines, and HasStatus if its status is written apart.
	Custom    bool `json:"custom,omitempty"`
	HasStatus bool `json:"hasStatus,omitempty"`
}

func builtIn(group, name, kind string) resource {
	return resource{Group: group, Version: "v1", Name: name, Kind: kind}
}

var (
	namespaces  = builtIn("", "namespaces", "Namespace")
	pods        = builtIn("", "pods", "Pod")
	nodes       = builtIn("", "nodes", "Node")
	quotas      = builtIn("", "resourcequotas", "ResourceQuota")
	definitions = builtIn("apiextensions.k8s.io", "customresourcedefinitions", "CustomResourceDefinition")
	apiServices = builtIn("apiregistration.k8s.io", "apiservices", "APIService")
)

func (r resource) address() schema.GroupVersionResource {
	return schema.GroupVersionResource{Group: r.Group, Version: r.Version, Resource: r.Name}
}

// kind is the name by which this package knows it. That of a custom one has its group, since it may be any word.
func (r resource) kind() string {
	if r.Custom {
		return r.Kind + "." + r.Group
	}
	return r.Kind
}

const (
	helmChart       = "HelmChart.helm.cattle.io"
	helmChartConfig = "HelmChartConfig.helm.cattle.io"
	hostnameLabel   = "kubernetes.io/hostname"
	system          = metav1.NamespaceSystem
)

type object struct {
	resource
	*unstructured.Unstructured
}

func (o object) is(kinds ...string) bool { return slices.Contains(kinds, o.kind()) }

// id is how a person names it, as to --skip.
func (o object) id() string {
	return path.Join(strings.ToLower(o.kind()), o.GetNamespace(), o.GetName())
}

func (o object) clone() object { return object{o.resource, o.DeepCopy()} }

func (o object) label(key string) string { return text(o.Object, "metadata", "labels", key) }
func (o object) note(key string) string  { return text(o.Object, "metadata", "annotations", key) }

func (o object) setNote(key, value string) { set(o.Object, value, "metadata", "annotations", key) }

func field(in fields, names ...string) any {
	found, _, _ := unstructured.NestedFieldNoCopy(in, names...)
	return found
}

func text(in fields, names ...string) string {
	found, _ := field(in, names...).(string)
	return found
}

func number(in fields, names ...string) int64 {
	found, _ := field(in, names...).(int64)
	return found
}

// part and parts return what is in the object itself, so that it can be changed.
func part(in fields, names ...string) fields {
	found, _ := field(in, names...).(fields)
	return found
}

func parts(in fields, names ...string) []fields { return listOf[fields](in, names...) }
func texts(in fields, names ...string) []string { return listOf[string](in, names...) }

func listOf[T any](in fields, names ...string) (found []T) {
	items, _ := field(in, names...).([]any)
	for _, item := range items {
		if one, ok := item.(T); ok {
			found = append(found, one)
		}
	}
	return found
}

func set(in fields, value any, names ...string) {
	for _, name := range names[:len(names)-1] {
		if part(in, name) == nil {
			in[name] = fields{}
		}
		in = part(in, name)
	}
	in[names[len(names)-1]] = value
}

func drop(in fields, names ...string) { unstructured.RemoveNestedField(in, names...) }

// controllers are the kinds that make pods, themselves or through another.
var controllers = []string{"Deployment", "ReplicaSet", "ReplicationController", "StatefulSet", "DaemonSet", "Job", "CronJob"}

// podSpec is nil unless the object is a pod, or one of the controllers.
func (o object) podSpec() fields {
	switch {
	case o.is("Pod"):
		return part(o.Object, "spec")
	case o.is("CronJob"):
		return part(o.Object, "spec", "jobTemplate", "spec", "template", "spec")
	case o.is(controllers...):
		return part(o.Object, "spec", "template", "spec")
	}
	return nil
}

func (o object) containers() []fields {
	return slices.Concat(parts(o.podSpec(), "initContainers"), parts(o.podSpec(), "containers"))
}

func (o object) has(condition string) bool {
	return slices.ContainsFunc(parts(o.Object, "status", "conditions"), func(c fields) bool { return c["type"] == condition && c["status"] == "True" })
}

func (o object) isFinished() bool {
	phase := text(o.Object, "status", "phase")
	return o.is("Job") && (o.has("Complete") || o.has("Failed")) || o.is("Pod") && (phase == "Succeeded" || phase == "Failed")
}

func (o object) isControlPlane() bool {
	labels := o.GetLabels()
	_, now := labels["node-role.kubernetes.io/control-plane"]
	_, formerly := labels["node-role.kubernetes.io/master"]
	return now || formerly
}

// index finds the objects of a cluster.
type index struct {
	all    []object
	byKind map[string][]object
	byID   map[string]object
	byUID  map[types.UID]object
}

func indexOf(all []object) *index {
	x := &index{all, map[string][]object{}, map[string]object{}, map[types.UID]object{}}
	for _, o := range all {
		x.byKind[o.kind()], x.byID[o.id()], x.byUID[o.GetUID()] = append(x.byKind[o.kind()], o), o, o
	}
	return x
}

// get returns an empty object if there is none.
func (x *index) get(kind, namespace, name string) (_ object, found bool) {
	if o, found := x.byID[path.Join(strings.ToLower(kind), namespace, name)]; found {
		return o, true
	}
	return object{Unstructured: &unstructured.Unstructured{}}, false
}

// lineage returns the object, its controller, and so on.
func (x *index) lineage(o object) []object {
	const deepest = 16
	line := []object{o}
	for len(line) < deepest {
		reference := metav1.GetControllerOfNoCopy(line[len(line)-1])
		if reference == nil || x.byUID[reference.UID].Unstructured == nil {
			break
		}
		line = append(line, x.byUID[reference.UID])
	}
	return line
}

func only[T any](all []T, keep func(T) bool) (kept []T) {
	for _, one := range all {
		if keep(one) {
			kept = append(kept, one)
		}
	}
	return kept
}
