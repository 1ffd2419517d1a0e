package migrate

import (
	"cmp"
	"context"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/version"

	"muster/internal/finding"
)

// A snapshot is held in memory.
const mostObjects, mostBytes = 250_000, 512 << 20

// snapshot is all that a cluster stores, as its API gives it.
type snapshot struct {
	Server     string  `json:"server"`
	Kubernetes string  `json:"kubernetes"`
	Lists      []*list `json:"lists"`
}

type list struct {
	Resource resource                     `json:"resource"`
	Items    []*unstructured.Unstructured `json:"items"`
}

func (s *snapshot) index() *index {
	var all []object
	for _, l := range s.Lists {
		for _, item := range l.Items {
			all = append(all, object{l.Resource, item})
		}
	}
	return indexOf(all)
}

func (s *snapshot) itemsOf(r resource) (items []*unstructured.Unstructured, found bool) {
	if s != nil {
		for _, l := range s.Lists {
			if l.Resource.address() == r.address() {
				return l.Items, true
			}
		}
	}
	return nil, false
}

// passing are the built-in kinds that say what is going on, and that the new cluster makes for itself.
var passing = []string{
	"Event", "Lease", "LeaseCandidate", "ComponentStatus", "CSINode", "CSIStorageCapacity", "VolumeAttachment", "CertificateSigningRequest", "PodCertificateRequest",
	"ClusterTrustBundle", "IPAddress", "StorageVersion", "StorageVersionMigration", "ResourceSlice",
}

var stableVersion = regexp.MustCompile(`^v[0-9]+$`)

// resources leaves out aggregated APIs, which keep their objects elsewhere and may be down.
func (c *cluster) resources(ctx context.Context) ([]resource, error) {
	registered, err := c.list(ctx, definitions, apiServices)
	if err != nil {
		return nil, err
	}
	// The aggregator does not register itself.
	found, custom := map[string]resource{apiServices.Name: apiServices}, map[string]bool{}
	for _, o := range registered {
		if group := text(o.Object, "spec", "group"); o.resource == definitions {
			if r, served := definedBy(o); served {
				found[o.GetName()] = r
			}
			custom[group] = true
		} else if !custom[group] && field(o.Object, "spec", "service") == nil {
			if err := c.discover(ctx, group, text(o.Object, "spec", "version"), found); err != nil {
				return nil, err
			}
		}
	}
	return slices.SortedFunc(maps.Values(found), func(a, b resource) int { return cmp.Or(cmp.Compare(a.Group, b.Group), cmp.Compare(a.Name, b.Name)) }), nil
}

// definedBy prefers the version in which objects are stored, since that needs no conversion webhook on either side.
func definedBy(definition object) (r resource, served bool) {
	spec := part(definition.Object, "spec")
	for _, v := range parts(spec, "versions") {
		if v["served"] == true && (!served || v["storage"] == true) {
			served, r = definition.has("Established"), resource{
				Group: text(spec, "group"), Version: text(v, "name"), Name: text(spec, "names", "plural"), Kind: text(spec, "names", "kind"),
				Custom: true, HasStatus: field(v, "subresources", "status") != nil,
			}
		}
	}
	return r, served
}

// discover keeps the most stable version of each resource.
func (c *cluster) discover(ctx context.Context, group, groupVersion string, found map[string]resource) error {
	at := path.Join("/apis", group, groupVersion)
	if group == "" {
		at = path.Join("/api", groupVersion)
	}
	var offered metav1.APIResourceList
	if err := c.fetch(ctx, at, &offered); err != nil {
		return err
	}
	for _, r := range offered.APIResources {
		key := r.Name + "." + group
		stored := !strings.Contains(r.Name, "/") && slices.Contains(r.Verbs, "list") && slices.Contains(r.Verbs, "create")
		if old, known := found[key]; stored && !slices.Contains(passing, r.Kind) && (!known || version.CompareKubeAwareVersionStrings(groupVersion, old.Version) > 0) {
			found[key] = resource{Group: group, Version: groupVersion, Name: r.Name, Kind: r.Kind}
		}
	}
	return nil
}

// read takes a snapshot. earlier, if there is one, is from before the applications were stopped: it has their pods, and
// whatever cannot be read without their conversion webhooks.
func (c *cluster) read(ctx context.Context, earlier *snapshot) (*snapshot, error) {
	var about version.Info
	if err := c.fetch(ctx, "/version", &about); err != nil {
		return nil, err
	}
	kinds, err := c.resources(ctx)
	if err != nil {
		return nil, err
	}
	s := &snapshot{Server: c.server, Kubernetes: about.GitVersion}
	for _, r := range kinds {
		s.Lists = append(s.Lists, &list{Resource: r})
	}
	var objects, bytes atomic.Int64
	return s, inParallel(ctx, s.Lists, func(ctx context.Context, l *list) error {
		before, known := earlier.itemsOf(l.Resource)
		seen := map[string]bool{}
		if l.Resource == pods {
			l.Items = slices.Clone(before)
			for _, pod := range before {
				seen[object{pods, pod}.id()] = true
			}
		}
		err := c.each(ctx, l.Resource, "", func(o object) error {
			if objects.Add(1) > mostObjects || bytes.Add(sizeOf(o.Object)) > mostBytes {
				return finding.New(finding.MigrationBlocked, "%s has over %d objects, or over %d MiB of them", c.title, mostObjects, mostBytes>>20).
					WithFix("delete what need not move, such as old reports and finished Jobs")
			}
			if !seen[o.id()] {
				l.Items = append(l.Items, asBeforeHold(o).Unstructured)
			}
			return nil
		})
		if err != nil && known && l.Resource.Custom && ctx.Err() == nil {
			l.Items, err = before, nil
		}
		return err
	})
}

// sizeOf is near the length of a value's JSON.
func sizeOf(value any) (size int64) {
	const overhead = 4
	switch value := value.(type) {
	case string:
		size = int64(len(value))
	case []any:
		for _, item := range value {
			size += sizeOf(item)
		}
	case fields:
		for name, item := range value {
			size += int64(len(name)) + sizeOf(item)
		}
	}
	return size + overhead
}
