package volumes

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"muster/internal/finding"
	"muster/internal/latest"
)

// Kubernetes lets neither the node nor the path of a volume change, so it is made anew under the same name, for the same claim:
//
//  1. A hold is recorded, with the volume as it is.
//  2. The volume is deleted. No pod can start with the claim from here on.
//  3. Its pods are stopped, and the copy is completed and put in its place.
//  4. The volume is made again, there. This one step decides which copy counts.
//  5. The hold is released: if there is no volume, the old one is made again, once the pods that were asked to stop have.
const (
	holdLabel  = "muster/holds-volume"
	holdKey    = "hold.json"
	holdFormat = 1
	// staleAnnotation, on a volume, lists the copies of it that nodes are yet to set aside.
	staleAnnotation = "muster/stale-copies"
	podPoll         = 100 * time.Millisecond
	rebindTime      = 2 * time.Second
)

var configMapsResource = schema.GroupVersionResource{Version: "v1", Resource: "configmaps"}

// hold is kept in a ConfigMap of kube-system, where a claim's owner cannot write.
type hold struct {
	Format int `json:"format"`
	// Claim is NAMESPACE/NAME, and Volume the manifest that undoes the hold.
	Claim  string `json:"claim"`
	Volume object `json:"volume"`
	// Pods are those that nothing else would make again.
	Pods []object `json:"pods,omitempty"`
}

type staleCopy struct {
	Node string `json:"node"`
	setAsideRequest
}

func (v volume) staleCopies() (copies []staleCopy) {
	_ = json.Unmarshal([]byte(v.Annotations[staleAnnotation]), &copies)
	return copies
}

// placedAt is the volume's manifest, with all that people have added, for a directory on a node. Its copy at stale is to be set aside.
func placedAt(whole object, v volume, node string, dir Directory, stale staleCopy) object {
	annotations := map[string]string{}
	maps.Copy(annotations, v.Annotations)
	copies := slices.DeleteFunc(append(v.staleCopies(), stale), func(c staleCopy) bool { return c.Node == node && c.Directory == dir })
	text, _ := json.Marshal(copies)
	if annotations[staleAnnotation] = string(text); len(copies) == 0 {
		delete(annotations, staleAnnotation)
	}
	spec := runtime.DeepCopyJSON(whole["spec"].(object))
	spec["local"], spec["nodeAffinity"] = object{"path": dir.Path()}, affinityFor(node)
	return object{"apiVersion": "v1", "kind": "PersistentVolume", "spec": spec, "metadata": object{
		"name": v.Name, "labels": v.Labels, "annotations": annotations, "finalizers": []string{Finalizer},
	}}
}

func holdName(volume string) string { return "muster-hold-" + volume }

func (s *Steward) create(ctx context.Context, resource schema.GroupVersionResource, manifest object) error {
	content := &unstructured.Unstructured{Object: manifest}
	_, err := s.Client.Objects().Resource(resource).Namespace(content.GetNamespace()).Create(ctx, content, metav1.CreateOptions{FieldManager: fieldManager})
	return err
}

func (s *Steward) getVolume(ctx context.Context, name string) (v volume, whole object, _ error) {
	found, err := s.Client.Objects().Resource(volumesResource).Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return v, nil, err
	}
	return v, found.Object, runtime.DefaultUnstructuredConverter.FromUnstructured(found.Object, &v)
}

// leg is one volume of a move or a restore, whose copy is on its way.
type leg struct {
	bound
	to     string
	place  Directory
	target *talk
	// finish completes the copy, once no pod writes.
	finish func() error
	// unseen is set if the volume's own node could not be asked, so that its copy may be newer than the one that replaces it.
	unseen bool
	hold   hold
	// moved is the manifest of step 4.
	moved object
}

func (s *Steward) record(ctx context.Context, l *leg) error {
	text, err := json.Marshal(l.hold)
	if err != nil {
		return err
	}
	return s.Client.Apply(ctx, configMapsResource.Resource, object{
		"apiVersion": "v1", "kind": "ConfigMap", "data": object{holdKey: string(text)},
		"metadata": object{"namespace": metav1.NamespaceSystem, "name": holdName(l.volume.Name), "labels": object{holdLabel: "true"}},
	})
}

// take is steps 1 and 2.
func (s *Steward) take(ctx context.Context, l *leg) error {
	v, whole, err := s.getVolume(ctx, l.volume.Name)
	if err != nil {
		return err
	}
	if v.UID != l.volume.UID || v.DeletionTimestamp != nil || v.Status.Phase != "Bound" {
		return finding.New(finding.NotAllowed, "the claim %s or its volume has been deleted meanwhile", l.claim.key()).WithFix("run the command again")
	}
	l.hold = hold{Format: holdFormat, Claim: l.claim.key(), Volume: placedAt(whole, v, l.node, l.dir, staleCopy{l.to, setAsideRequest{Directory: l.place, origin: l.origin()}})}
	l.moved = placedAt(whole, v, l.to, l.place, staleCopy{l.node, setAsideRequest{l.dir, l.origin(), l.unseen}})
	if err := s.record(ctx, l); err != nil {
		return err
	}
	if err := remove(ctx, s.Client, volumesResource, v.ObjectMeta); err != nil {
		return err
	}
	return s.letGo(ctx, v)
}

// letGo returns once a volume that has been deleted is gone.
func (s *Steward) letGo(ctx context.Context, v volume) error {
	err := patch(ctx, s.Client, volumesResource, v.ObjectMeta, object{"metadata": object{"uid": v.UID, "finalizers": nil}})
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// stopPods is for legs that have been taken. It waits for no node that is away.
func (s *Steward) stopPods(ctx context.Context, legs []*leg) error {
	var claims []claim
	for _, l := range legs {
		claims = append(claims, l.claim)
	}
	for first, asked := legs[0], map[string]bool{}; ; {
		pods, err := podsOf(ctx, s.Client, claims...)
		// A pod that waits for a node is left to wait.
		if pods = slices.DeleteFunc(pods, func(p pod) bool {
			return p.Spec.NodeName == "" || len(asked) > 0 && !asked[string(p.UID)] && p.Status.Phase == "Pending"
		}); err != nil || len(pods) == 0 {
			return err
		}
		if slices.ContainsFunc(pods, func(p pod) bool { return p.Status.Phase == "Pending" }) {
			s.keepCapacity(ctx, claims...)
		}
		for _, p := range pods {
			if !asked[string(p.UID)] && p.isBare() {
				first.hold.Pods = append(first.hold.Pods, p.again())
				err = cmp.Or(err, s.record(ctx, first))
			}
			options := metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: &p.UID}}
			if first.unseen {
				options.GracePeriodSeconds = new(int64(0))
			}
			if !asked[string(p.UID)] && err == nil {
				asked[string(p.UID)], err = true, unlessOvertaken(s.Client.Metadata().Resource(podsResource).Namespace(p.Namespace).Delete(ctx, p.Name, options))
			}
		}
		if err != nil || !latest.Sleep(ctx, podPoll) {
			return cmp.Or(err, ctx.Err())
		}
		// If the node goes now, its pods would never be seen to end.
		if !first.unseen && !s.Places.isOnline(ctx)(first.node) {
			return offline(first.node)
		}
	}
}

// keepCapacity is for a kubelet that was about to mount a volume as it was deleted. It takes a Lost claim's lack of a capacity for a
// resize, which panics each time, and until the mount has gone through it cannot end the pod. Kubernetes clears the capacity only once.
func (s *Steward) keepCapacity(ctx context.Context, held ...claim) {
	for _, c := range held {
		claims := s.Client.Objects().Resource(claimsResource).Namespace(c.Namespace)
		found, err := claims.Get(ctx, c.Name, metav1.GetOptions{})
		if err != nil {
			continue
		}
		phase, _, _ := unstructured.NestedString(found.Object, "status", "phase")
		size, _, _ := unstructured.NestedString(found.Object, "spec", "resources", "requests", "storage")
		if _, has, _ := unstructured.NestedMap(found.Object, "status", "capacity"); phase == "Lost" && !has {
			change := fmt.Sprintf(`{"metadata": {"resourceVersion": %q}, "status": {"capacity": {"storage": %q}}}`, found.GetResourceVersion(), size)
			_, _ = claims.Patch(ctx, c.Name, types.MergePatchType, []byte(change), metav1.PatchOptions{FieldManager: fieldManager}, "status")
		}
	}
}

// changeOver takes all five steps for volumes that share pods.
func (s *Steward) changeOver(ctx context.Context, j *job, legs []*leg) (err error) {
	began := time.Now()
	defer func() {
		// This server may no longer lead, and then the next one does it.
		releasing, cancel := context.WithTimeout(context.WithoutCancel(ctx), taskTimeout)
		defer cancel()
		for _, l := range slices.Backward(legs) {
			if l.hold.Volume == nil || !s.isLeading() {
				continue
			}
			if left := s.release(releasing, l.hold, false); errors.Is(left, errPodLingers) {
				j.note("The rest follows by itself: %v.", left)
			} else {
				err = cmp.Or(err, left)
			}
		}
		j.edit(func(now *Job) { now.Pause = time.Since(began).Seconds() })
	}()
	j.stage("stopping the pods")
	for _, l := range legs {
		if err := s.take(ctx, l); err != nil {
			return err
		}
	}
	if err := s.stopPods(ctx, legs); err != nil {
		return err
	}
	j.stage("completing the copy on %s", legs[0].to)
	for _, l := range legs {
		if err := l.finish(); err != nil {
			return err
		}
	}
	for _, l := range legs {
		if err := l.target.explain(l.target.Call(ctx, typeCommit, l.origin(), nil)); err != nil {
			return err
		}
	}
	// Volumes that share a pod must not be parted by a Ctrl-C.
	deciding, cancel := context.WithTimeout(context.WithoutCancel(ctx), taskTimeout)
	defer cancel()
	for _, l := range legs {
		if err := s.create(deciding, volumesResource, l.moved); err != nil {
			return fmt.Errorf("make the volume anew: %w", err)
		}
	}
	return nil
}

func (s *Steward) isLeading() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.leading != nil && s.leading.Err() == nil
}

// release is step 5. It can be repeated.
func (s *Steward) release(ctx context.Context, h hold, despiteAway bool) error {
	name := (&unstructured.Unstructured{Object: h.Volume}).GetName()
	v, _, err := s.getVolume(ctx, name)
	switch {
	case err == nil && v.DeletionTimestamp != nil:
		err = cmp.Or(s.letGo(ctx, v), s.create(ctx, volumesResource, h.Volume))
	case apierrors.IsNotFound(err):
		if err = s.checkStopped(ctx, h.Claim, despiteAway); err == nil {
			err = s.create(ctx, volumesResource, h.Volume)
		}
	case err == nil:
		// A deletion that a former leader still has on its way names the version that it saw, and so fails.
		err = annotate(ctx, s.Client, v, "muster/released", time.Now())
	}
	if err != nil {
		return fmt.Errorf("give the claim %s its volume back: %w", h.Claim, err)
	}
	s.rebind(ctx, name)
	for _, manifest := range h.Pods {
		if err := s.makeAgain(ctx, manifest); err != nil {
			return err
		}
	}
	return unlessOvertaken(s.Client.Metadata().Resource(configMapsResource).Namespace(metav1.NamespaceSystem).Delete(ctx, holdName(name), metav1.DeleteOptions{}))
}

var (
	errPodLingers = errors.New("has yet to end")
	errNodeAway   = errors.New("is out of reach")
)

// checkStopped keeps a pod's replacement from starting beside it: on one node, Kubernetes would let both write to the volume.
func (s *Steward) checkStopped(ctx context.Context, key string, despiteAway bool) error {
	c, err := claimNamed(key)
	if err != nil {
		return err
	}
	pods, err := podsOf(ctx, s.Client, c)
	for _, p := range pods {
		switch {
		case p.DeletionTimestamp == nil || p.Spec.NodeName == "":
		case s.Places.isOnline(ctx)(p.Spec.NodeName):
			s.keepCapacity(ctx, c)
			return fmt.Errorf("the pod %s %w", p.Name, errPodLingers)
		case !despiteAway:
			return fmt.Errorf("the pod %s may still run on %s, which %w", p.Name, p.Spec.NodeName, errNodeAway)
		}
	}
	return err
}

// rebind spares the pods a wait. Kubernetes looks at a Lost claim only every 15 s, but a change makes it look at once.
func (s *Steward) rebind(ctx context.Context, name string) {
	ctx, cancel := context.WithTimeout(ctx, rebindTime)
	defer cancel()
	v, _, err := s.getVolume(ctx, name)
	// Until then the controller does not know the volume.
	for err == nil && v.Status.Phase != "Bound" && latest.Sleep(ctx, podPoll/2) {
		v, _, err = s.getVolume(ctx, name)
	}
	if err != nil || v.Status.Phase != "Bound" {
		return
	}
	claims := s.Client.Objects().Resource(claimsResource).Namespace(v.Spec.ClaimRef.Namespace)
	found, err := claims.Get(ctx, v.Spec.ClaimRef.Name, metav1.GetOptions{})
	if err != nil {
		return
	}
	// The step to Bound is left to the controller: only with it does a claim get its capacity back, without which no kubelet mounts it.
	if phase, _, _ := unstructured.NestedString(found.Object, "status", "phase"); phase == "Lost" {
		change := fmt.Sprintf(`{"metadata": {"resourceVersion": %q}, "status": {"phase": "Pending"}}`, found.GetResourceVersion())
		_, _ = claims.Patch(ctx, found.GetName(), types.MergePatchType, []byte(change), metav1.PatchOptions{FieldManager: fieldManager}, "status")
	}
}

func (s *Steward) makeAgain(ctx context.Context, manifest object) error {
	wanted := unstructured.Unstructured{Object: manifest}
	pods, name := s.Client.Objects().Resource(podsResource).Namespace(wanted.GetNamespace()), wanted.GetName()
	there, err := pods.Get(ctx, name, metav1.GetOptions{})
	if err == nil && there.GetDeletionTimestamp() != nil {
		// Its kubelet would take another second to let go of one whose containers have ended.
		phase, _, _ := unstructured.NestedString(there.Object, "status", "phase")
		if !hasEnded(phase) || len(there.GetFinalizers()) > 0 {
			return fmt.Errorf("the pod %s %w", name, errPodLingers)
		}
		if err := unlessOvertaken(pods.Delete(ctx, name, metav1.DeleteOptions{GracePeriodSeconds: new(int64(0)), Preconditions: metav1.NewUIDPreconditions(string(there.GetUID()))})); err != nil {
			return err
		}
	}
	if err := s.create(ctx, podsResource, manifest); err != nil && !apierrors.IsAlreadyExists(err) && !apierrors.IsNotFound(err) {
		return fmt.Errorf("make the pod %s again: %w", name, err)
	}
	return nil
}
