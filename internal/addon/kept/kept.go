// Package kept says which objects are never deleted merely because a manifest or
// a chart no longer has them, and reports those that stay for that reason.
package kept

import (
	"context"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/metadata"

	"muster/contract"
	"muster/internal/finding"
)

const (
	// Annotation says that an object is meant to outlast its manifest or chart.
	Annotation = "muster/keep"
	// mostShown bounds one finding. The others are named as these go.
	mostShown      = 6
	requestTimeout = 15 * time.Second
)

// Kinds are those whose deletion takes data along that no definition brings back.
var Kinds = []contract.Object{
	{Version: "v1", Resource: "persistentvolumeclaims", Kind: "PersistentVolumeClaim"},
	{Version: "v1", Resource: "persistentvolumes", Kind: "PersistentVolume"},
	{Version: "v1", Resource: "namespaces", Kind: "Namespace"},
	{Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions", Kind: "CustomResourceDefinition"},
	{Group: "helm.cattle.io", Version: "v1", Resource: "helmcharts", Kind: "HelmChart"},
}

// HoldsData reports whether the kind is one of Kinds.
func HoldsData(group, kind string) bool {
	return slices.ContainsFunc(Kinds, func(o contract.Object) bool { return o.Group == group && o.Kind == kind })
}

// In returns where the API has objects of o's kind and namespace.
func In(api metadata.Interface, o contract.Object) metadata.ResourceInterface {
	return api.Resource(schema.GroupVersionResource{Group: o.Group, Version: o.Version, Resource: o.Resource}).Namespace(o.Namespace)
}

// Find returns nil if the object is gone, or on its way out.
func Find(ctx context.Context, api metadata.Interface, o contract.Object) (*metav1.ObjectMeta, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	found, err := In(api, o).Get(ctx, o.Name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err), err == nil && found.DeletionTimestamp != nil:
		return nil, nil
	case err != nil:
		return nil, err
	}
	return &found.ObjectMeta, nil
}

// OnPurpose reports whether the object is marked to stay, in Muster's way or in Helm's.
func OnPurpose(live *metav1.ObjectMeta) bool {
	says := func(key, value string) bool {
		return strings.EqualFold(strings.TrimSpace(live.Annotations[key]), value)
	}
	return says(Annotation, "true") || says("helm.sh/resource-policy", "keep")
}

// Finding reports objects that have left source, such as "app.yaml". It is nil if there are none.
func Finding(source string, objects []contract.Object) *finding.Finding {
	if len(objects) == 0 {
		return nil
	}
	// What has a namespace comes first, so that no command finds its object gone with the namespace.
	objects = slices.SortedStableFunc(slices.Values(objects), func(a, b contract.Object) int { return strings.Compare(b.Namespace, a.Namespace) })
	shown, them := objects[:min(len(objects), mostShown)], "it"
	f := finding.New(finding.ObjectKept, "%s no longer calls for %s, which stays because data may depend on it", source, objects[0])
	if len(objects) > 1 {
		f, them = finding.New(finding.ObjectKept, "%s no longer calls for %d objects, which stay because data may depend on them", source, len(objects)), "them"
		for _, o := range shown {
			f = f.With("kept", "%s", o)
		}
	}
	if len(objects) > len(shown) {
		f = f.With("kept", "%d more", len(objects)-len(shown))
	}
	return f.WithFix("put %s back, or annotate %[1]s with %s=true; to delete %[1]s and the data, run %[3]s", them, Annotation, strings.Join(deletions(shown), " and "))
}

// deletions returns one command for each run of objects in the same namespace.
func deletions(objects []contract.Object) (commands []string) {
	for len(objects) > 0 {
		namespace, words := objects[0].Namespace, []string{"muster", "kubectl", "delete"}
		if namespace != "" {
			words = append(words, "-n", namespace)
		}
		for ; len(objects) > 0 && objects[0].Namespace == namespace; objects = objects[1:] {
			o := objects[0]
			words = append(words, schema.GroupResource{Group: o.Group, Resource: o.Resource}.String()+"/"+o.Name)
		}
		commands = append(commands, finding.Command(words...))
	}
	return commands
}
