package gate

import (
	"context"
	"reflect"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/storage"
	"k8s.io/kubernetes/pkg/apis/core"

	"muster/contract"
)

func wholePod() *core.Pod {
	return &core.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: "shop", Name: "db", UID: "u1", ResourceVersion: "7", Labels: map[string]string{"app": "db"},
			Annotations: map[string]string{core.MirrorPodAnnotationKey: "a hash of the manifest"}, OwnerReferences: []metav1.OwnerReference{{Name: "owner"}},
		},
		Spec: core.PodSpec{
			NodeName: "n2", ServiceAccountName: "admin",
			InitContainers: []core.Container{{Name: "sidecar", Ports: []core.ContainerPort{{Name: "stats", Protocol: "UDP", ContainerPort: 9}}}},
			Containers: []core.Container{{
				Name: "db", Image: "db:1", Env: []core.EnvVar{{Name: "PASSWORD", Value: "hunter2"}},
				Ports: []core.ContainerPort{{Name: "sql", Protocol: "TCP", ContainerPort: 5432, HostPort: 15432}, {ContainerPort: 22}},
			}},
		},
		Status: core.PodStatus{Phase: core.PodRunning, Message: "private", PodIPs: []core.PodIP{{IP: "10.42.2.2"}, {IP: "fd42::2"}}},
	}
}

func outlinedPod() *core.Pod {
	return &core.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "db", UID: "u1", ResourceVersion: "7", Labels: map[string]string{"app": "db"}},
		Spec: core.PodSpec{NodeName: "n2", Containers: []core.Container{{
			Ports: []core.ContainerPort{{Name: "sql", Protocol: "TCP", ContainerPort: 5432}, {Name: "stats", Protocol: "UDP", ContainerPort: 9}},
		}}},
		Status: core.PodStatus{PodIPs: []core.PodIP{{IP: "10.42.2.2"}, {IP: "fd42::2"}}},
	}
}

// onePod stores wholePod.
type onePod struct{ storage.Interface }

func (onePod) Get(_ context.Context, _ string, _ storage.GetOptions, into runtime.Object) error {
	wholePod().DeepCopyInto(into.(*core.Pod))
	return nil
}

func (onePod) GetList(_ context.Context, _ string, _ storage.ListOptions, into runtime.Object) error {
	into.(*core.PodList).Items = []core.Pod{*wholePod()}
	return nil
}

func bookmark() *core.Pod {
	return &core.Pod{ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{metav1.InitialEventsAnnotationKey: "true"}}}
}

func (onePod) Watch(context.Context, string, storage.ListOptions) (watch.Interface, error) {
	events := watch.NewRaceFreeFake()
	events.Delete(wholePod())
	events.Action(watch.Bookmark, bookmark())
	return events, nil
}

func (onePod) GuaranteedUpdate(_ context.Context, _ string, _ runtime.Object, _ bool, _ *storage.Preconditions, update storage.UpdateFunc, _ runtime.Object) error {
	_, _, err := update(wholePod(), storage.ResponseMeta{})
	return err
}

func kubeletOf(name string) user.Info {
	return &user.DefaultInfo{Name: "system:node:" + name, Groups: []string{user.NodesGroup}}
}

func proxyOf(id string) user.Info {
	return &user.DefaultInfo{Name: user.KubeProxy, UID: contract.MemberHolder + id}
}

func asking(who user.Info, verb string) context.Context {
	return request.WithRequestInfo(request.WithUser(context.Background(), who), &request.RequestInfo{Verb: verb})
}

func selecting(selector string) storage.ListOptions {
	return storage.ListOptions{Predicate: storage.SelectionPredicate{Field: fields.ParseSelectorOrDie(selector)}}
}

const twoNodes = `{"names": {"one": "n1", "two": "n2"}}`

func TestANodeGetsOnlyTheOutlineOfAnotherNodesPod(t *testing.T) {
	pods := outlinedPods{onePod{}, watching(t, twoNodes)}
	for name, c := range map[string]struct {
		who   user.Info
		whole bool
	}{
		"another node's proxy": {proxyOf("one"), false}, "another node's kubelet": {kubeletOf("n1"), false}, "a proxy of no node": {proxyOf(""), false},
		"its node's proxy": {proxyOf("two"), true}, "its node's kubelet": {kubeletOf("n2"), true}, "a person": {&user.DefaultInfo{Name: "ada"}, true},
	} {
		want := outlinedPod()
		if c.whole {
			want = wholePod()
		}
		var got core.Pod
		var list core.PodList
		check(t, pods.Get(asking(c.who, "get"), "", storage.GetOptions{}, &got))
		check(t, pods.GetList(asking(c.who, "list"), "", selecting("spec.hostNetwork=false"), &list))
		events, err := pods.Watch(asking(c.who, "watch"), "", selecting("metadata.name=db"))
		check(t, err)
		for verb, seen := range map[string]runtime.Object{"get": &got, "list": &list.Items[0], "watch": (<-events.ResultChan()).Object} {
			if !reflect.DeepEqual(seen, want) {
				t.Errorf("%s, by %s, sees %+v", name, verb, seen)
			}
		}
		if mark := (<-events.ResultChan()).Object; !reflect.DeepEqual(mark, bookmark()) {
			t.Errorf("%s gets the bookmark %+v", name, mark)
		}
		events.Stop()
		for range events.ResultChan() {
			t.Errorf("%s gets an event after the end", name)
		}

		patched := false
		for verb, err := range map[string]error{
			"delete": pods.Get(asking(c.who, "delete"), "", storage.GetOptions{}, &got),
			"patch": pods.GuaranteedUpdate(asking(c.who, "patch"), "", &got, false, nil, func(pod runtime.Object, _ storage.ResponseMeta) (runtime.Object, *uint64, error) {
				patched = true
				return pod, nil, nil
			}, nil),
		} {
			if apierrors.IsForbidden(err) == c.whole || patched != c.whole {
				t.Errorf("%s, by %s, gets %v; patch tried: %v", name, verb, err, patched)
			}
		}
	}
}

func TestANodeCannotSelectByWhatIsHiddenFromIt(t *testing.T) {
	pods := outlinedPods{onePod{}, watching(t, twoNodes)}
	for selector, refused := range map[string]bool{
		"": false, "metadata.namespace=shop,spec.hostNetwork=false": false, "spec.nodeName=n1,status.phase!=Failed": false,
		"spec.serviceAccountName=admin": true, "spec.nodeName=n2,status.phase=Running": true, "spec.nodeName!=n1,status.phase=Running": true,
	} {
		if _, _, err := pods.screen(asking(proxyOf("one"), "list"), fields.ParseSelectorOrDie(selector)); apierrors.IsForbidden(err) != refused {
			t.Errorf("%q: got %v", selector, err)
		}
	}
}

func TestAPodThatHasEndedHasNoAddressInItsOutline(t *testing.T) {
	for _, phase := range []core.PodPhase{core.PodSucceeded, core.PodFailed} {
		pod := wholePod()
		pod.Status.Phase = phase
		if got := outline(pod).Status; !reflect.DeepEqual(got, core.PodStatus{}) {
			t.Errorf("%s: got %+v", phase, got)
		}
	}
}
