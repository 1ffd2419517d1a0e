package manifests

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"muster/internal/addon/kept"
	"muster/internal/kube"
)

const (
	// fieldManager is the same for every file, so that an object can move between them.
	fieldManager = "muster-manifests"
	// requestTimeout is above the longest that an admission webhook may take.
	requestTimeout = 35 * time.Second
)

func call(ctx context.Context, request *rest.Request, reply any) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	result := request.SetHeader("Accept", "application/json").Do(ctx)
	if err := result.Error(); err != nil || reply == nil {
		return err
	}
	body, _ := result.Raw()
	return json.Unmarshal(body, reply)
}

// refused tells the API server's answer about one object from a failure to get any answer.
func refused(err error) bool {
	var status apierrors.APIStatus
	return errors.Is(err, errUnknownKind) || errors.As(err, &status) && !apierrors.IsUnauthorized(err) && !apierrors.IsTooManyRequests(err)
}

var errUnknownKind = errors.New("the cluster has no such kind")

// api is the cluster as one pass sees it.
type api struct {
	*kube.Client
	resources map[string][]metav1.APIResource
}

func groupPath(version schema.GroupVersion) string {
	if version.Group == "" {
		return path.Join("/api", version.Version)
	}
	return path.Join("/apis", version.Group, version.Version)
}

// resolve finds where the object lives.
func (a *api) resolve(ctx context.Context, o object) (item, error) {
	version, _ := schema.ParseGroupVersion(o.apiVersion)
	if _, asked := a.resources[o.apiVersion]; !asked {
		var list metav1.APIResourceList
		if err := call(ctx, a.Raw().Get().AbsPath(groupPath(version)), &list); err != nil && !apierrors.IsNotFound(err) {
			return item{}, err
		}
		a.resources[o.apiVersion] = list.APIResources
	}
	for _, resource := range a.resources[o.apiVersion] {
		if resource.Kind == o.kind && !strings.Contains(resource.Name, "/") {
			found := item{identity: identity{Group: version.Group, Kind: o.kind, Name: o.name}, Version: version.Version, Resource: resource.Name}
			if resource.Namespaced {
				found.Namespace = cmp.Or(o.namespace, metav1.NamespaceDefault)
			}
			return found, nil
		}
	}
	return item{}, fmt.Errorf("%w in %s", errUnknownKind, o.apiVersion)
}

var errTerminating = apierrors.NewBadRequest("its predecessor is still being deleted")

func (a *api) apply(ctx context.Context, i item, body []byte) (types.UID, error) {
	var applied struct{ Metadata metav1.ObjectMeta }
	err := call(ctx, a.Raw().Patch(types.ApplyPatchType).AbsPath(groupPath(schema.GroupVersion{Group: i.Group, Version: i.Version})).
		NamespaceIfScoped(i.Namespace, i.Namespace != "").Resource(i.Resource).Name(i.Name).
		Param("fieldManager", fieldManager).Param("force", "true").Param("fieldValidation", "Strict").Body(body), &applied)
	if err == nil && applied.Metadata.DeletionTimestamp != nil {
		err = errTerminating
	}
	return applied.Metadata.UID, err
}

// remove deletes the object, unless another has taken its name.
func (a *api) remove(ctx context.Context, i item, uid types.UID) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	err := kept.In(a.Metadata(), i.object()).Delete(ctx, i.Name, metav1.DeleteOptions{
		PropagationPolicy: new(metav1.DeletePropagationBackground), Preconditions: &metav1.Preconditions{UID: &uid},
	})
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

var (
	// quotedValue is how the API server repeats a value of the wrong type, which may be a chart's values.
	quotedValue = regexp.MustCompile(`(?m),? got &.*$`)
	// namedField is how it names a field in a message that has no causes.
	namedField = regexp.MustCompile(`\s\.(\S+): `)
	fieldStep  = regexp.MustCompile(`\[[^]]*]|[^.[]+`)
)

// explain turns a refusal into a mistake at the field that it names.
func (o object) explain(err error) mistake {
	message, field := quotedValue.ReplaceAllString(err.Error(), ""), ""
	if status, ok := errors.AsType[*apierrors.StatusError](err); ok && status.ErrStatus.Details != nil && len(status.ErrStatus.Details.Causes) > 0 {
		field = status.ErrStatus.Details.Causes[0].Field
	} else if match := namedField.FindStringSubmatch(message); match != nil {
		field = match[1]
	} else if errors.Is(err, errUnknownKind) {
		field = "kind"
	}
	var steps []string
	for _, step := range fieldStep.FindAllString(field, -1) {
		steps = append(steps, strings.Trim(step, "[]"))
	}
	// The longest go first, as one may hold another.
	for _, secret := range slices.SortedFunc(slices.Values(o.secrets), func(a, b string) int { return len(b) - len(a) }) {
		if secret = strings.TrimSpace(secret); secret != "" {
			escaped := fmt.Sprintf("%q", secret)
			message = strings.NewReplacer(secret, "…", escaped[1:len(escaped)-1], "…").Replace(message)
		}
	}
	return mistake{o.line(steps...), fmt.Sprintf("%s: %.600s", o, strings.Join(strings.Fields(message), " "))}
}
