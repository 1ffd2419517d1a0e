package gate

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/registry/generic"
	"k8s.io/apiserver/pkg/storage"
	"k8s.io/kubernetes/pkg/apis/core"
)

// OutlinePods shows a node only the outline of other nodes' pods, whatever RBAC allows it. It works
// where pods are read from storage, so every verb, content type, table and metadata form is covered.
func (g *Gate) OutlinePods(stock generic.RESTOptionsGetter) generic.RESTOptionsGetter {
	return wrappedStorage{stock, core.Resource("pods"), func(pods storage.Interface) storage.Interface { return outlinedPods{pods, g} }}
}

// viewer is the name of the node that asks. It is empty for a node's credential that names none.
type viewer string

func (g *Gate) viewerOf(ctx context.Context) (v viewer, isNode bool) {
	who, known := request.UserFrom(ctx)
	if !known {
		return "", false
	}
	if name, ok := strings.CutPrefix(who.GetName(), "system:node:"); ok && slices.Contains(who.GetGroups(), user.NodesGroup) {
		return viewer(name), true
	}
	if who.GetName() == user.KubeProxy {
		return viewer(g.current.Load().Names[holderOf(who).member]), true
	}
	return "", false
}

func (v viewer) runs(nodeName string) bool { return v != "" && nodeName == string(v) }

// foreign returns nil for a pod of the viewer's, and for the blank that stands for a missing one.
func (v viewer) foreign(object runtime.Object) *core.Pod {
	if pod := object.(*core.Pod); pod.Name != "" && !v.runs(pod.Spec.NodeName) {
		return pod
	}
	return nil
}

// selectsOwn reports whether the selector admits only the viewer's pods, as a kubelet's does.
func (v viewer) selectsOwn(selector fields.Selector) bool {
	name, exact := selector.RequiresExactMatch("spec.nodeName")
	return exact && v.runs(name)
}

type outlinedPods struct {
	storage.Interface
	gate *Gate
}

// screen says whether the pods that a list or a watch selects must be cut down, and for whom.
func (p outlinedPods) screen(ctx context.Context, selector fields.Selector) (v viewer, cut bool, err error) {
	if selector == nil {
		selector = fields.Everything()
	}
	v, isNode := p.gate.viewerOf(ctx)
	if !isNode || v.selectsOwn(selector) {
		return v, false, nil
	}
	for _, requirement := range selector.Requirements() {
		if !slices.Contains(outlinedFields, requirement.Field) {
			return v, true, apierrors.NewForbidden(core.Resource("pods"), "", fmt.Errorf("a node may not select other nodes' pods by %s", requirement.Field))
		}
	}
	return v, true, nil
}

func (p outlinedPods) GetList(ctx context.Context, key string, options storage.ListOptions, into runtime.Object) error {
	v, cut, err := p.screen(ctx, options.Predicate.Field)
	if err != nil {
		return err
	}
	if err := p.Interface.GetList(ctx, key, options, into); err != nil || !cut {
		return err
	}
	items := into.(*core.PodList).Items
	for i := range items {
		if pod := v.foreign(&items[i]); pod != nil {
			items[i] = outline(pod)
		}
	}
	return nil
}

func (p outlinedPods) Watch(ctx context.Context, key string, options storage.ListOptions) (watch.Interface, error) {
	v, cut, err := p.screen(ctx, options.Predicate.Field)
	if err != nil {
		return nil, err
	}
	whole, err := p.Interface.Watch(ctx, key, options)
	if err != nil || !cut {
		return whole, err
	}
	// watch.Filter would leave its goroutine behind if the client went while an event waited.
	events := make(chan watch.Event)
	outlined := watch.NewProxyWatcher(events)
	go func() {
		defer close(events)
		defer whole.Stop()
		for {
			select {
			case event, open := <-whole.ResultChan():
				if !open {
					return
				}
				select {
				case events <- v.sees(event):
				case <-outlined.StopChan():
					return
				}
			case <-outlined.StopChan():
				return
			}
		}
	}()
	return outlined, nil
}

func (v viewer) sees(event watch.Event) watch.Event {
	if event.Type == watch.Bookmark || event.Type == watch.Error {
		return event
	}
	// The watch cache shares one object, and its encodings, among all who watch.
	if shared, ok := event.Object.(runtime.CacheableObject); ok {
		event.Object = shared.GetObject()
	}
	if pod := v.foreign(event.Object); pod != nil {
		event.Object = new(outline(pod))
	}
	return event
}

// Get refuses all but a plain read of another node's pod. A deletion, for one, begins with a Get,
// and returns a pod that is already terminating before any admission plugin has been asked.
func (p outlinedPods) Get(ctx context.Context, key string, options storage.GetOptions, into runtime.Object) error {
	err := p.Interface.Get(ctx, key, options, into)
	v, isNode := p.gate.viewerOf(ctx)
	if err != nil || !isNode {
		return err
	}
	pod := v.foreign(into)
	if pod == nil {
		return nil
	}
	*pod = outline(pod)
	if info, ok := request.RequestInfoFrom(ctx); !ok || info.Verb != "get" || info.Subresource != "" {
		return notOwn(pod)
	}
	return nil
}

// GuaranteedUpdate refuses before a patch is tried on another node's pod. Admission comes only
// after that, by when a JSON patch's "test" or an error's text has told what the pod holds.
func (p outlinedPods) GuaranteedUpdate(ctx context.Context, key string, into runtime.Object, ignoreNotFound bool,
	preconditions *storage.Preconditions, update storage.UpdateFunc, cached runtime.Object) error {
	v, isNode := p.gate.viewerOf(ctx)
	guarded := func(current runtime.Object, meta storage.ResponseMeta) (runtime.Object, *uint64, error) {
		if pod := v.foreign(current); isNode && pod != nil {
			return nil, nil, notOwn(pod)
		}
		return update(current, meta)
	}
	return p.Interface.GuaranteedUpdate(ctx, key, into, ignoreNotFound, preconditions, guarded, cached)
}

func notOwn(pod *core.Pod) error {
	return apierrors.NewForbidden(core.Resource("pods"), pod.Name, errors.New("a node may act only on its own pods"))
}
