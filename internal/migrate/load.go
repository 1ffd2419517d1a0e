package migrate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"muster/internal/addon/volumes"
	"muster/internal/finding"
)

// tier is when an object is made. No pod can start before the tier of webhooks, so an operator never sees half of its objects.
type tier int

const (
	tierNamespaces tier = iota
	// Services come before any can be given another's address, and accounts before their tokens, which would be deleted.
	tierDefinitions
	tierData
	// A controller adopts the revisions that are there, and would otherwise make its own.
	tierRevisions
	tierWorkloads
	// Rules would refuse objects that were let in before there were such rules.
	tierRules
	tierWebhooks
	tierPods
)

func tierOf(o object) tier {
	switch {
	case o.is("Namespace"):
		return tierNamespaces
	case o.is("CustomResourceDefinition", "Service", "ServiceAccount", "PriorityClass", "StorageClass", "RuntimeClass", "PersistentVolume"):
		return tierDefinitions
	case o.is("ReplicaSet", "ControllerRevision", "Job"):
		return tierRevisions
	case o.is(controllers...), o.is(helmChart):
		return tierWorkloads
	case o.is(webhookKinds...), o.is("APIService"):
		return tierWebhooks
	case o.is("ResourceQuota", "LimitRange", "HorizontalPodAutoscaler"), o.Group == "admissionregistration.k8s.io":
		return tierRules
	case o.is("Pod"):
		return tierPods
	}
	return tierData
}

// loader makes a plan's objects in the new cluster. Each of its steps may be repeated.
type loader struct {
	plan     *Plan
	to       *cluster
	progress func(string)
	arrivals []arrival

	mu sync.Mutex
	// uids has each object's new one by its old.
	uids     map[types.UID]types.UID
	refusals []*finding.Finding
	warnings []*finding.Finding
}

func newLoader(p *Plan, to *cluster, progress func(string)) *loader {
	l := &loader{plan: p, to: to, progress: progress, uids: map[types.UID]types.UID{}}
	for _, o := range p.byFate[moves] {
		l.arrivals = append(l.arrivals, p.rewrite(o))
	}
	return l
}

func (l *loader) in(first, last tier) []arrival {
	return only(l.arrivals, func(a arrival) bool { return first <= tierOf(a.object) && tierOf(a.object) <= last })
}

func (l *loader) namespacesWithPods() []string {
	return namespacesOf(only(l.plan.byFate[moves], func(o object) bool { return o.podSpec() != nil }))
}

// load makes all that runs nothing, and returns with the namespaces held.
func (l *loader) load(ctx context.Context) error {
	if err := l.make(ctx, l.in(tierNamespaces, tierNamespaces)); err != nil {
		return err
	}
	if err := cmp.Or(l.to.hold(ctx, l.namespacesWithPods()), inParallel(ctx, l.plan.byFate[merges], l.merge)); err != nil {
		return err
	}
	total, done, said := len(l.in(tierDefinitions, tierRules)), 0, time.Now()
	l.progress(fmt.Sprintf("loading %d objects", len(l.arrivals)))
	for t := tierDefinitions; t <= tierRules; t++ {
		if t == tierRules {
			if err := l.mend(ctx, l.in(tierNamespaces, tierWorkloads)); err != nil {
				return err
			}
		}
		for batch := range slices.Chunk(l.in(t, t), listPage) {
			if err := l.make(ctx, batch); err != nil {
				return err
			}
			if done += len(batch); time.Since(said) > 5*time.Second {
				l.progress(fmt.Sprintf("  %d of %d", done, total))
				said = time.Now()
			}
		}
	}
	return cmp.Or(l.mend(ctx, l.in(tierRules, tierRules)), l.refused())
}

func (l *loader) refused() error {
	const mostShown = 10
	slices.SortFunc(l.refusals, func(a, b *finding.Finding) int { return cmp.Compare(a.Summary, b.Summary) })
	return finding.Join(l.refusals[:min(len(l.refusals), mostShown)])
}

// soleManager returns the one manager that has written an object, if making it under that name gives it the same fields again.
func (a arrival) soleManager() string {
	if len(a.managers) != 1 || a.managers[0].(fields)["operation"] != "Update" {
		return ""
	}
	return text(a.managers[0].(fields), "manager")
}

// make goes on past an object that is refused, so that one run names them all.
func (l *loader) make(ctx context.Context, all []arrival) error {
	return inParallel(ctx, all, func(ctx context.Context, a arrival) error {
		made, err := l.to.create(ctx, a.object, cmp.Or(a.soleManager(), fieldManager))
		if apierrors.IsAlreadyExists(err) || a.is("Service") && apierrors.IsInvalid(err) {
			// A Service's address is found taken before its name is. Once pods run, an operator may have made its own object first.
			if theirs, absent := l.to.get(ctx, a.object); absent == nil && theirs.note(movedNote) == l.plan.id {
				made, err = theirs.Unstructured, nil
			} else if absent == nil && (isShared(a.object, theirs) || tierOf(a.object) >= tierWebhooks) {
				return l.merge(ctx, a.was)
			}
		}
		var status apierrors.APIStatus
		if err != nil && !errors.As(err, &status) {
			return l.to.explain("make "+a.id(), err)
		}
		l.mu.Lock()
		defer l.mu.Unlock()
		if err == nil {
			l.uids[a.was.GetUID()] = made.GetUID()
		} else {
			l.refusals = append(l.refusals, refusal(a, status))
		}
		return nil
	})
}

func refusal(a arrival, status apierrors.APIStatus) *finding.Finding {
	reason := status.Status().Message
	if details := status.Status().Details; a.is("Secret") && details != nil && len(details.Causes) > 0 {
		// The message may quote a value.
		reason = fmt.Sprintf("%s: %s", details.Causes[0].Field, details.Causes[0].Type)
	}
	return finding.New(finding.MigrationBlocked, "the new cluster refuses %s", a.was.id()).With("reason", "%.400s", reason).
		WithFix("run the command again with %s, and make the object by hand afterwards; or undo the migration", skipping(a.was.id()))
}

// merge gives an object that the new cluster has too what people have added to the old one.
func (l *loader) merge(ctx context.Context, was object) error {
	if !was.is("Namespace", "ServiceAccount") {
		return nil
	}
	a := l.plan.rewrite(was)
	drop(a.Object, "metadata", "annotations", movedNote)
	delete(a.Object, "spec")
	made, err := l.to.create(ctx, a.object, fieldManager)
	if apierrors.IsAlreadyExists(err) {
		var theirs object
		theirs, err = l.to.get(ctx, a.object)
		made, err = theirs.Unstructured, cmp.Or(err, l.to.patch(ctx, a.object, a.Object))
	}
	if err != nil {
		return l.to.explain("change "+a.id(), err)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.uids[was.GetUID()] = made.GetUID()
	return nil
}

// mend gives objects their owners, who have other UIDs now; their fields' managers, without which the next helm upgrade
// or server-side apply would conflict; and their status.
func (l *loader) mend(ctx context.Context, all []arrival) error {
	return inParallel(ctx, all, func(ctx context.Context, a arrival) error {
		if l.uids[a.was.GetUID()] == "" {
			return nil
		}
		change, metadata := fields{}, fields{}
		if len(a.status) > 0 {
			err := l.to.patch(ctx, a.object, fields{"status": a.status}, "status")
			if apierrors.IsInvalid(err) {
				l.warn(finding.New(finding.LeftBehind, "%s has moved without its status", a.id()).With("reason", "%.300v", err).WithFix("look whether its controller writes one anew; a Job stays suspended"))
			} else if err != nil {
				return l.to.explain("write the status of "+a.id(), err)
			} else if a.is("Job") {
				change["spec"] = fields{"suspend": field(a.was.Object, "spec", "suspend") == true}
			}
		}
		var owners []metav1.OwnerReference
		for _, owner := range a.owners {
			// An owner that has stayed behind would have the object collected as garbage.
			if owner.UID = l.uids[owner.UID]; owner.UID != "" {
				owners = append(owners, owner)
			}
		}
		if len(owners) > 0 {
			metadata["ownerReferences"] = owners
		}
		if len(a.managers) == 0 {
			metadata["managedFields"] = []fields{{}}
		} else if a.soleManager() == "" {
			metadata["managedFields"] = a.managers
		}
		if change["metadata"] = metadata; len(metadata) == 0 && len(change) == 1 {
			return nil
		}
		return l.to.explain("mend "+a.id(), l.to.patch(ctx, a.object, change))
	})
}

func (l *loader) warn(f *finding.Finding) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.warnings = append(l.warnings, f)
}

// webhookPatience is how long the other pods wait for those that admit them. One of those may be waiting for them in turn.
const webhookPatience = time.Minute

// release lets pods start: first in the namespaces that serve webhooks, which are registered once their pods are admitted, and then in all.
func (l *loader) release(ctx context.Context) error {
	if err := l.recall(ctx); err != nil {
		return err
	}
	backends := only(backendsOf(l.plan.old, func(fields) bool { return true }), func(service object) bool {
		return l.plan.judge.fateOf(service) == moves && slices.ContainsFunc(l.plan.old.byKind["Pod"], func(pod object) bool { return selects(service, pod) && pod.has("Ready") })
	})
	first := namespacesOf(backends)
	awaitBackends := func(is func(pod object) bool) error {
		_, err := await(ctx, webhookPatience, func() ([]string, error) {
			running, err := l.to.listIn(ctx, first, pods)
			return ids(only(backends, func(service object) bool {
				return !slices.ContainsFunc(running, func(pod object) bool { return selects(service, pod) && is(pod) })
			})), err
		})
		return err
	}
	start := func(names []string) error {
		bare := only(l.in(tierPods, tierPods), func(a arrival) bool { return slices.Contains(names, a.GetNamespace()) })
		if err := l.to.lift(ctx, names); err != nil {
			return err
		}
		return cmp.Or(l.make(ctx, bare), l.mend(ctx, bare))
	}
	var steps []func() error
	if len(first) > 0 {
		l.progress("starting what serves webhooks, in " + some(first))
		steps = append(steps, func() error { return start(first) }, func() error { return awaitBackends(func(object) bool { return true }) })
	}
	webhooks := l.in(tierWebhooks, tierWebhooks)
	steps = append(steps,
		func() error { return cmp.Or(l.make(ctx, webhooks), l.mend(ctx, webhooks)) },
		func() error { return awaitBackends(func(pod object) bool { return pod.has("Ready") }) },
		func() error {
			l.progress("starting the applications")
			held, err := l.to.held(ctx)
			return cmp.Or(err, start(only(append(held, l.namespacesWithPods()...), func(name string) bool { return !slices.Contains(first, name) })))
		}, l.refused,
		func() error {
			// The comparison names those that stay without.
			_, err := l.to.keepWaking(ctx, l.plan.old, webhookPatience)
			return err
		})
	for _, step := range steps {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

// recall finds the owners of the last tiers again, in a run that has not loaded them itself.
func (l *loader) recall(ctx context.Context) error {
	for _, a := range l.in(tierWebhooks, tierPods) {
		for _, reference := range a.owners {
			if owner := l.plan.old.byUID[reference.UID]; owner.Unstructured != nil && l.uids[reference.UID] == "" {
				theirs, err := l.to.get(ctx, owner)
				if unlessGone(err) != nil {
					return l.to.explain("read "+owner.id(), err)
				} else if err == nil {
					l.uids[reference.UID] = theirs.GetUID()
				}
			}
		}
	}
	return nil
}

// endWaitForNodes lets the new cluster warn of a volume whose node has not followed.
func (l *loader) endWaitForNodes(ctx context.Context) error {
	return inParallel(ctx, only(l.arrivals, func(a arrival) bool { return a.note(volumes.AwaitedAnnotation) != "" }), func(ctx context.Context, a arrival) error {
		return l.to.explain("mend "+a.id(), unlessGone(l.to.patch(ctx, a.object, fields{"metadata": fields{"annotations": fields{volumes.AwaitedAnnotation: nil}}})))
	})
}

// describeNodes gives each new node the labels and taints that people gave the old ones.
func (l *loader) describeNodes(ctx context.Context) error {
	for _, move := range l.plan.Nodes {
		old, _ := l.plan.old.get("Node", "", move.From)
		alone := len(only(l.plan.Nodes, func(other NodeMove) bool { return other.To == move.To })) == 1
		err := persist(ctx, apierrors.IsConflict, func(ctx context.Context) error {
			node, err := l.to.get(ctx, newObject(nodes, "", move.To))
			if err != nil {
				return err
			}
			return l.to.patch(ctx, node, nodeChange(old, node, alone))
		})
		if unlessGone(err) != nil {
			return l.to.explain("label the node "+move.To, err)
		}
	}
	return nil
}

// machinesOwn are the starts of the labels and taints that a kubelet, a controller or a distribution sets.
var machinesOwn = []string{
	"kubernetes.io/hostname", "kubernetes.io/os", "kubernetes.io/arch", "beta.kubernetes.io/", "node.kubernetes.io/", "node.cloudprovider.kubernetes.io/",
	"node-role.kubernetes.io/etcd", "k3s.io/", "egress.k3s.io/", "p2p.k3s.cattle.io/", "node.cilium.io/",
}

// nodeChange carries taints only to a node that takes the place of one alone. Another could be left with nowhere for pods to go.
func nodeChange(old, node object, alone bool) fields {
	carries := func(key string) bool {
		isRole := key == "node-role.kubernetes.io/control-plane" || key == "node-role.kubernetes.io/master"
		return !slices.ContainsFunc(machinesOwn, func(prefix string) bool { return strings.HasPrefix(key, prefix) }) && (!isRole || node.isControlPlane())
	}
	labels, spec, taints := fields{}, fields{}, parts(node.Object, "spec", "taints")
	for key, value := range old.GetLabels() {
		if carries(key) {
			labels[key] = value
		}
	}
	for _, taint := range parts(old.Object, "spec", "taints") {
		has := slices.ContainsFunc(taints, func(other fields) bool { return other["key"] == taint["key"] && other["effect"] == taint["effect"] })
		if alone && !has && carries(text(taint, "key")) {
			taints = append(taints, taint)
			spec["taints"] = taints
		}
	}
	if alone && field(old.Object, "spec", "unschedulable") == true {
		spec["unschedulable"] = true
	}
	return fields{"metadata": fields{"resourceVersion": node.GetResourceVersion(), "labels": labels}, "spec": spec}
}
