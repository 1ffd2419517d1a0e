package migrate

import (
	"context"
	"maps"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"muster/internal/finding"
)

// A hold keeps a namespace from having pods. It is a quota of none, which every version of Kubernetes enforces, and which
// leaves workloads as they are for operators and Helm. Jobs are suspended too, or they would count failures and pile up.
const (
	holdName = "muster-migration"
	heldNote = "muster/held"
)

var (
	jobs       = []resource{builtIn("batch", "jobs", "Job"), builtIn("batch", "cronjobs", "CronJob")}
	podKeepers = []resource{
		builtIn("apps", "replicasets", "ReplicaSet"), builtIn("apps", "statefulsets", "StatefulSet"), builtIn("apps", "daemonsets", "DaemonSet"),
		builtIn("", "replicationcontrollers", "ReplicationController"),
	}
	podMakers = append(slices.Clip(podKeepers), jobs[0])
)

// asBeforeHold takes a hold's traces out of an object that has been read.
func asBeforeHold(o object) object {
	if o.note(heldNote) == "suspended" {
		set(o.Object, false, "spec", "suspend")
	}
	drop(o.Object, "metadata", "annotations", heldNote)
	return o
}

func (c *cluster) hold(ctx context.Context, names []string) error {
	return inParallel(ctx, names, func(ctx context.Context, namespace string) error {
		quota, none := newObject(quotas, namespace, holdName), fields{"pods": "0"}
		quota.Object["spec"] = fields{"hard": none}
		quota.setNote("kubernetes.io/description", "Keeps pods from running in two clusters. muster migrate removes it.")
		_, err := c.create(ctx, quota, fieldManager)
		if err == nil || apierrors.IsAlreadyExists(err) {
			// Admission goes by the status, which a controller would write only a moment later.
			err = c.patch(ctx, quota, fields{"status": fields{"hard": none, "used": none}}, "status")
		}
		return c.explain("stop new pods in "+namespace, unlessGone(err))
	})
}

// listIn returns those of the kinds that the cluster serves.
func (c *cluster) listIn(ctx context.Context, names []string, kinds ...resource) (found []object, _ error) {
	in := map[string]bool{}
	for _, name := range names {
		in[name] = true
	}
	all, err := c.list(ctx, kinds...)
	return only(all, func(o object) bool { return in[o.GetNamespace()] }), err
}

// stop holds the namespaces, and returns once no pod in them runs that is to stop. Those that others may need go last.
func (c *cluster) stop(ctx context.Context, names []string, x *index, stops func(object) bool, patience time.Duration) error {
	err := c.hold(ctx, names)
	due := only(slices.Concat(x.byKind["Job"], x.byKind["CronJob"]), func(o object) bool {
		return stops(o) && !o.isFinished() && field(o.Object, "spec", "suspend") != true && stableVersion.MatchString(o.Version)
	})
	if err == nil {
		err = inParallel(ctx, due, func(ctx context.Context, o object) error {
			return c.explain("suspend "+o.id(), c.patch(ctx, o, fields{"metadata": fields{"annotations": fields{heldNote: "suspended"}}, "spec": fields{"suspend": true}}))
		})
	}
	guards := backendsOf(x, judgesDeletedPods)
	for _, lastWave := range []bool{false, true} {
		if err != nil {
			return err
		}
		err = c.stopPods(ctx, names, patience, func(pod object) bool {
			line := x.lineage(pod)
			return stops(pod) && !pod.isFinished() && (lastWave || !line[len(line)-1].is("DaemonSet") && !slices.ContainsFunc(guards, func(service object) bool { return selects(service, pod) }))
		})
	}
	return err
}

func (c *cluster) stopPods(ctx context.Context, names []string, patience time.Duration, stops func(object) bool) error {
	left, err := await(ctx, patience, func() ([]string, error) {
		all, err := c.listIn(ctx, names, pods)
		if all = only(all, stops); err != nil {
			return nil, err
		}
		return ids(all), inParallel(ctx, only(all, func(pod object) bool { return pod.GetDeletionTimestamp() == nil }), c.remove)
	})
	if err == nil && len(left) > 0 {
		return finding.New(finding.MigrationBlocked, "%s of %s have not stopped within %v", some(left), c.title, patience).
			WithFix("see why with kubectl describe: bring their node back if it is down, or raise --timeout; and run the command again")
	}
	return err
}

// lift ends the hold on the namespaces.
func (c *cluster) lift(ctx context.Context, names []string) error {
	if err := inParallel(ctx, names, func(ctx context.Context, namespace string) error {
		return c.remove(ctx, newObject(quotas, namespace, holdName))
	}); err != nil {
		return err
	}
	all, err := c.listIn(ctx, names, podMakers...)
	if err != nil {
		return err
	}
	// A cluster that is too old for this version of them has had none suspended.
	schedules, _ := c.listIn(ctx, names, jobs[1])
	return inParallel(ctx, append(all, schedules...), func(ctx context.Context, o object) error {
		switch {
		case o.note(heldNote) == "suspended":
			return c.explain("resume "+o.id(), c.patch(ctx, o, fields{"metadata": fields{"annotations": fields{heldNote: nil}}, "spec": fields{"suspend": false}}))
		case o.is("CronJob") || o.isFinished() || field(o.Object, "spec", "replicas") == int64(0):
			return nil
		}
		return c.wake(ctx, o)
	})
}

// wake is for a controller that has been refused so often that it would next try in a quarter of an hour. Any change has it try now.
func (c *cluster) wake(ctx context.Context, maker object) error {
	err := c.patch(ctx, maker, fields{"metadata": fields{"annotations": fields{heldNote: "waking"}}})
	if err == nil {
		err = c.patch(ctx, maker, fields{"metadata": fields{"annotations": fields{heldNote: nil}}})
	}
	return c.explain("wake "+maker.id(), err)
}

// keepWaking follows a lift. A controller's one try may have come before its webhook was up, or before admission had heard that the
// hold is gone. It returns those that had pods before, and still have none when its patience ends.
func (c *cluster) keepWaking(ctx context.Context, before *index, patience time.Duration) ([]string, error) {
	const wakeEvery = 2 * time.Second
	woken := time.Now()
	return await(ctx, patience, func() ([]string, error) {
		all, err := c.list(ctx, podKeepers...)
		idle := idleMakers(all, before)
		if err == nil && time.Since(woken) > wakeEvery {
			err, woken = inParallel(ctx, idle, c.wake), time.Now()
		}
		return ids(idle), err
	})
}

// idleMakers returns those that had a pod before, are to have one, and have none. One that has made any has forgotten its refusals.
func idleMakers(makers []object, before *index) []object {
	had := map[string]bool{}
	for _, pod := range before.byKind["Pod"] {
		if line := before.lineage(pod); len(line) > 1 && !pod.isFinished() {
			had[line[1].id()] = true
		}
	}
	return only(makers, func(o object) bool {
		wanted, made := field(o.Object, "spec", "replicas"), field(o.Object, "status", "replicas")
		if o.is("DaemonSet") {
			wanted, made = field(o.Object, "status", "desiredNumberScheduled"), field(o.Object, "status", "currentNumberScheduled")
		}
		return had[o.id()] && wanted != int64(0) && (made == nil || made == int64(0))
	})
}

// held returns the namespaces that have a hold.
func (c *cluster) held(ctx context.Context) ([]string, error) {
	all, err := c.list(ctx, quotas)
	return namespacesOf(only(all, func(o object) bool { return o.GetName() == holdName })), err
}

func namespacesOf(all []object) []string {
	names := map[string]bool{}
	for _, o := range all {
		names[o.GetNamespace()] = true
	}
	delete(names, "")
	return slices.Sorted(maps.Keys(names))
}

var webhookKinds = []string{"MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"}

// backendsOf returns the Services that the API server calls. For a conversion webhook or an aggregated API, counts is given nil.
func backendsOf(x *index, counts func(webhook fields) bool) (services []object) {
	add := func(webhook, reference fields) {
		if service, found := x.get("Service", text(reference, "namespace"), text(reference, "name")); found && counts(webhook) {
			services = append(services, service)
		}
	}
	for _, o := range x.all {
		switch {
		case o.is(webhookKinds...):
			for _, webhook := range parts(o.Object, "webhooks") {
				add(webhook, part(webhook, "clientConfig", "service"))
			}
		case o.is("CustomResourceDefinition"):
			add(nil, part(o.Object, "spec", "conversion", "webhook", "clientConfig", "service"))
		case o.is("APIService"):
			add(nil, part(o.Object, "spec", "service"))
		}
	}
	return services
}

func judgesDeletedPods(webhook fields) bool {
	return slices.ContainsFunc(parts(webhook, "rules"), func(rule fields) bool {
		has := func(list string, words ...string) bool {
			return slices.ContainsFunc(texts(rule, list), func(word string) bool { return slices.Contains(words, word) })
		}
		return has("operations", "*", "DELETE") && has("resources", "*", "*/*", "pods")
	})
}

func selects(service, pod object) bool {
	selector := part(service.Object, "spec", "selector")
	for key, value := range selector {
		if pod.label(key) != value {
			return false
		}
	}
	return len(selector) > 0 && service.GetNamespace() == pod.GetNamespace()
}
