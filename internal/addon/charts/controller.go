package charts

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"regexp"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"muster/contract"
	"muster/internal/finding"
	"muster/internal/kube"
	"muster/internal/latest"
	"muster/internal/loop"
	"muster/internal/registries"
)

const (
	finalizer      = "helm.cattle.io/muster-uninstall"
	requestTimeout = 15 * time.Second
	// mostActions bounds the memory that Helm takes, and yet lets charts pass one whose hook hangs.
	mostActions  = 3
	firstRetry   = 2 * time.Second
	longestRetry = 5 * time.Minute
	// keptInterval is how soon the deletion of a spared object is noticed.
	keptInterval = 15 * time.Second
)

// Controller serves all HelmCharts. Only one in a cluster may run at a time.
type Controller struct {
	Client *kube.Client
	Board  *finding.Board
	Log    *slog.Logger
	Helm   Helm
	// Registries returns what the server pulls by, and what is wrong with its registries.yaml.
	Registries func() (registries.Config, error)
	// Changed is set when Sync has something new to do.
	Changed latest.Value[struct{}]

	defined bool
	work    map[types.UID]*work
}

// work is what is under way for one HelmChart.
type work struct {
	action *action
	// tried stands for the last request, credentials included. A different one starts without a pause.
	tried   string
	failure string
	// failures counts the actions that have failed for that request.
	failures int
	pause    time.Duration
	retryAt  time.Time
}

// action is one run of Helm. Its reply may be read once it is done.
type action struct {
	uninstall bool
	digest    string
	cancel    context.CancelFunc
	done      chan struct{}
	reply     contract.HelmReply
}

func (a *action) running() bool {
	if a == nil {
		return false
	}
	select {
	case <-a.done:
		return false
	default:
		return true
	}
}

func slot(uid types.UID) string { return "chart:" + string(uid) }

// Stop ends all actions, waits for them, and withdraws the findings.
func (c *Controller) Stop() {
	for uid := range c.work {
		c.drop(uid)
	}
	c.defined = false
}

func (c *Controller) drop(uid types.UID) {
	c.work[uid].interrupt()
	c.Board.Set(slot(uid), nil)
	c.Board.Set(keptSlot(uid), nil)
	delete(c.work, uid)
}

func (w *work) interrupt() {
	if w.action != nil {
		w.action.cancel()
		<-w.action.done
		w.action = nil
	}
}

// Watch sets Changed as objects change, until ctx or the watch ends.
func (c *Controller) Watch(ctx context.Context) error {
	// Whichever ends first takes the other along, and gives the reason.
	ctx, end := context.WithCancel(ctx)
	defer end()
	var group errgroup.Group
	for _, resource := range []schema.GroupVersionResource{chartsResource, configsResource} {
		group.Go(func() error {
			defer end()
			if err := c.Client.Notify(ctx, resource, func() { c.Changed.Set(struct{}{}) }); ctx.Err() == nil {
				return err
			}
			return nil
		})
	}
	return group.Wait()
}

// Sync takes the next step for each HelmChart. Actions that it starts last until ctx ends or Stop is
// called. It returns when it wants to be called again, or zero if not until Changed is set.
func (c *Controller) Sync(ctx context.Context) (due time.Time, err error) {
	if !c.defined {
		if err := define(ctx, c.Client); err != nil {
			return due, err
		}
	}
	var charts struct{ Items []*helmChart }
	var configs struct{ Items []helmChartConfig }
	// Overrides are read second, so that one which was made before its chart is never missed.
	err = errors.Join(
		call(ctx, c.Client.Raw().Get().AbsPath("/apis", groupVersion.String(), chartsResource.Resource), &charts),
		call(ctx, c.Client.Raw().Get().AbsPath("/apis", groupVersion.String(), configsResource.Resource), &configs))
	if c.defined = !apierrors.IsNotFound(err); err != nil {
		return due, fmt.Errorf("list HelmCharts: %w", err)
	}
	loop.Listed(ctx, len(charts.Items)+len(configs.Items))
	if c.work == nil {
		c.work = map[types.UID]*work{}
	}
	for uid := range c.work {
		if !slices.ContainsFunc(charts.Items, func(h *helmChart) bool { return h.Metadata.UID == uid }) {
			c.drop(uid)
		}
	}
	// Those that have waited longest get the free turns, so failing charts cannot hold them all.
	for _, h := range charts.Items {
		c.work[h.Metadata.UID] = cmp.Or(c.work[h.Metadata.UID], &work{})
	}
	slices.SortStableFunc(charts.Items, func(a, b *helmChart) int {
		return c.work[a.Metadata.UID].retryAt.Compare(c.work[b.Metadata.UID].retryAt)
	})
	for _, h := range charts.Items {
		var override values
		for _, config := range configs.Items {
			if config.Metadata.Namespace == h.Metadata.Namespace && config.Metadata.Name == h.Metadata.Name {
				override = config.Spec
			}
		}
		w := c.work[h.Metadata.UID]
		if stepErr := errors.Join(c.step(ctx, h, override, w), c.reportKept(ctx, h)); stepErr != nil {
			err = errors.Join(err, fmt.Errorf("HelmChart %s: %w", h, stepErr))
		}
		next := w.retryAt
		if soon := time.Now().Add(keptInterval); len(h.Status.Kept) > 0 && (next.After(soon) || next.Before(time.Now())) {
			next = soon
		}
		if time.Now().Before(next) && (due.IsZero() || next.Before(due)) {
			due = next
		}
	}
	return due, err
}

func (c *Controller) step(ctx context.Context, h *helmChart, override values, w *work) error {
	leaving := h.Metadata.DeletionTimestamp != nil
	if leaving && w.action != nil && !w.action.uninstall {
		w.interrupt()
	}
	if w.action.running() {
		return nil
	}
	if w.action != nil {
		if err := c.conclude(ctx, h, w); err != nil {
			return err
		}
		// The turn that has come free goes to whichever chart has waited longest.
		w.action = nil
		c.Changed.Set(struct{}{})
		return nil
	}
	if held := slices.Contains(h.Metadata.Finalizers, finalizer); !held && leaving {
		return nil
	} else if !held {
		if err := c.setFinalizers(ctx, h, append(h.Metadata.Finalizers, finalizer)); err != nil {
			return err
		}
	}

	r, err := c.prepare(ctx, h, override)
	if _, ok := errors.AsType[unanswered](err); ok {
		return err
	}
	if err == nil && !leaving && r.Digest == h.installedDigest(r.Digest) {
		*w = work{}
		c.Board.Set(slot(h.Metadata.UID), nil)
		now := h.Status
		now.Digest = r.Digest
		return c.show(ctx, h, now, deployed, "")
	}
	if tried := hash(r, h.Spec.BackOffLimit, fmt.Sprint(err)); tried != w.tried {
		*w = work{tried: tried}
	}
	switch {
	case time.Now().Before(w.retryAt), h.givesUp(w.failures):
		return nil
	case err != nil:
		return c.fail(ctx, h, w, h.Status, "is not usable", err.Error())
	case w.failure == "":
		if err := c.show(ctx, h, status{Revision: h.Status.Revision, Version: h.Status.Version}, progressing, ""); err != nil {
			return err
		}
	}
	c.start(ctx, w, r)
	return nil
}

// prepare leaves out the credentials if the release is up to date, so that it does not depend on them.
func (c *Controller) prepare(ctx context.Context, h *helmChart, override values) (request, error) {
	r, err := requestFor(h)
	if err != nil || r.Uninstall {
		return r, err
	}
	if err := r.setPolicies(h.Spec.values, override); err != nil {
		return r, err
	}
	named := references{c.Client.Raw(), h.Metadata.Namespace}
	own, err := named.values(ctx, "HelmChart", h.Spec.values)
	if err != nil {
		return r, err
	}
	overriding, err := named.values(ctx, "HelmChartConfig", override)
	if err != nil {
		return r, err
	}
	for _, file := range slices.Concat(own, overriding) {
		r.Values, r.stamps = append(r.Values, file.ValuesFile), append(r.stamps, file.stamp)
	}
	if r.Digest = r.digest(); r.Digest != h.installedDigest(r.Digest) {
		err = named.addAccess(ctx, &r, h.Spec, c.Registries)
	}
	return r, err
}

// start does nothing if no turn is free. The end of another action then leads here again.
func (c *Controller) start(ctx context.Context, w *work, r request) {
	running := 0
	for _, other := range c.work {
		if other.action.running() {
			running++
		}
	}
	if running >= mostActions {
		return
	}
	ctx, cancel := context.WithCancel(ctx)
	started := &action{uninstall: r.Uninstall, digest: r.Digest, cancel: cancel, done: make(chan struct{})}
	w.action = started
	go func() {
		defer c.Changed.Set(struct{}{})
		defer close(started.done)
		defer cancel()
		var err error
		if started.reply, err = c.Helm(ctx, r.HelmRequest); err != nil {
			started.reply.Error = err.Error()
		} else if started.reply.Error != "" {
			started.reply.Error += r.doubt
		}
	}()
}

var participles = map[string]string{"": "installed", "install": "installed", "upgrade": "upgraded", "uninstall": "uninstalled"}

// conclude records the outcome of the action that is done.
func (c *Controller) conclude(ctx context.Context, h *helmChart, w *work) error {
	answer := w.action.reply
	done := participles[answer.Action]
	if w.action.uninstall {
		done = participles["uninstall"]
	}
	if err := c.setKept(ctx, h, keptAfter(h.Status.Kept, answer)); err != nil {
		return err
	}
	if cause := answer.Error; cause != "" {
		if h.givesUp(w.failures + 1) {
			cause = "backOffLimit is reached, so it is not tried again until it changes: " + cause
		}
		err := c.fail(ctx, h, w, status{Revision: h.Status.Revision, Version: h.Status.Version}, "cannot be "+done, cause)
		if err == nil {
			w.failures++
		}
		return err
	}
	var err error
	message := done
	if w.action.uninstall {
		err = c.setFinalizers(ctx, h, slices.DeleteFunc(h.Metadata.Finalizers, func(name string) bool { return name == finalizer }))
	} else {
		message = fmt.Sprintf("%s: version %s, revision %d", done, answer.Version, answer.Revision)
		// The spec may have changed since. The next step finds that out, and sets the condition.
		err = c.show(ctx, h, status{Digest: w.action.digest, Revision: answer.Revision, Version: answer.Version}, progressing, "")
	}
	if err != nil {
		return err
	}
	c.Board.Set(slot(h.Metadata.UID), nil)
	if answer.Action != "" {
		c.Log.Info(fmt.Sprintf("the HelmChart %s has been %s", h, message))
		c.announce(ctx, h, kube.Normal, strings.ToUpper(done[:1])+done[1:], message)
	}
	return nil
}

// position matches where Helm says that a template is wrong.
var position = regexp.MustCompile(`([\w.+-]+/templates/[\w./+-]+)(?::(\d+)|: error converting YAML to JSON: yaml: line (\d+))`)

// failure describes what went wrong, for one line of a terminal.
func failure(h *helmChart, what, cause string) *finding.Finding {
	f := finding.New(finding.ChartFailed, "the HelmChart %s %s", h, what)
	if match := position.FindStringSubmatch(cause); match != nil && match[2] != "" {
		f = f.With("at", "%s:%s", match[1], match[2])
	} else if match != nil {
		f = f.With("at", "%s, line %s of what it renders", match[1], match[3])
	}
	if h.Metadata.DeletionTimestamp != nil {
		f = f.WithFix("it is tried again by itself; to leave the release as it is, run %s", finding.Command(
			"muster", "kubectl", "-n", h.Metadata.Namespace, "patch", "helmchart", h.Metadata.Name, "--type=merge", "-p", `{"metadata":{"finalizers":null}}`))
	}
	return f.With("cause", "%s", cause)
}

func (c *Controller) fail(ctx context.Context, h *helmChart, w *work, now status, what, cause string) error {
	cause = finding.WithoutTokens(fmt.Sprintf("%.1000s", strings.Join(strings.Fields(cause), " ")))
	if err := c.show(ctx, h, now, failed, cause); err != nil {
		return err
	}
	c.Board.Set(slot(h.Metadata.UID), failure(h, what, cause))
	if cause != w.failure {
		c.announce(ctx, h, kube.Warning, failed, cause)
	}
	w.failure, w.pause = cause, min(max(2*w.pause, firstRetry), longestRetry)
	w.retryAt = time.Now().Add(w.pause)
	return nil
}
