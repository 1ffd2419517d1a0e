// Package controller runs what keeps Kubernetes in step with the roster and with the servers' files. How
// each object is made is in kube and addon. This package says when: on every server, or only on etcd's leader.
package controller

import (
	"context"
	"slices"
	"sync"
	"time"

	"muster/internal/addon/charts"
	"muster/internal/addon/volumes"
	"muster/internal/backup"
	"muster/internal/finding"
	"muster/internal/join"
	"muster/internal/keys"
	"muster/internal/kube"
	"muster/internal/latest"
	"muster/internal/link"
	"muster/internal/loop"
	"muster/internal/plan"
	"muster/internal/roster"
	"muster/internal/upgrade"
)

// Controllers is all of them, on one server.
type Controllers struct {
	Env      *loop.Env
	Node     *plan.Node
	Roster   *roster.Store
	Lead     latest.View[roster.Lead]
	Presence *join.Presence
	Attempts *join.Attempts
	Trust    *keys.Trust
	Ready    latest.View[bool]
	// Client goes to whichever API the balancer picks, and Routes are the balancer's.
	Client    *kube.Client
	Routes    latest.View[[]link.Route]
	Manifests *Manifests
	Helm      charts.Helm
	// Ask makes a request of a member, and Sign issues certificates to one.
	Ask  func(ctx context.Context, id, messageType string, request, reply any) error
	Sign func(ctx context.Context, id string, requests kube.Requests) (kube.Certificates, error)
	// Places and BackupPlan are for volumes' backups.
	Places     *volumes.Places
	BackupPlan func() backup.Plan
	Senses     Senses
	Conductor  *upgrade.Conductor

	steward latest.Value[*volumes.Steward]
}

// Steward is nil unless this server leads.
func (c *Controllers) Steward() latest.View[*volumes.Steward] { return &c.steward }

// Run returns when ctx ends.
func (c *Controllers) Run(ctx context.Context) {
	var folder sync.WaitGroup
	defer folder.Wait()
	folder.Go(func() { c.Env.Keep(ctx, loop.New(folderLoop, time.Minute, c.Manifests.watch)) })
	c.keepKubernetes(ctx)
}

// keepKubernetes is all that uses the API. Every server keeps the Nodes, and the leader the rest.
func (c *Controllers) keepKubernetes(ctx context.Context) {
	var leading sync.WaitGroup
	defer leading.Wait()
	leading.Go(func() { loop.WhileLeading(ctx, c.Lead, c.lead) })
	nodes := c.nodes()
	c.Env.Keep(ctx, c.withAPI("Nodes", nodes.Sync, &c.Roster.Latest), c.watch("deleted Nodes", nodes.WatchDeletions))
}

// lead is what only one server may do at a time: servers can disagree about who is well, and Helm
// takes no lock. Each time it starts with no memory, since another server has been at work meanwhile.
func (c *Controllers) lead(ctx context.Context) {
	var addons sync.WaitGroup
	defer addons.Wait()
	addons.Go(func() { c.keepAddons(ctx) })
	steward := &volumes.Steward{Client: c.Client, Members: c.Roster.Latest.Get, Places: c.Places, Plan: c.BackupPlan, Log: c.Env.Log}
	defer steward.Lead(ctx)()
	c.steward.Set(steward)
	defer c.steward.Set(nil)
	c.Env.Keep(ctx, slices.Concat(c.objects(), c.network(), c.stockKubelets(), c.volumes(steward), c.lostNodes(), []loop.Loop{c.upgrade()})...)
}

// withAPI makes a loop that needs the API. While none is up that is the finding, and the loop has nothing to add.
func (c *Controllers) withAPI(name string, step loop.Step, on ...latest.Signal) loop.Loop {
	return loop.New(name, time.Minute, c.onceAPIIsUp(step), on...)
}

// watch makes a loop that keeps a watch open.
func (c *Controllers) watch(name string, watch loop.Step) loop.Loop {
	watching := c.Env.Watch(name, watch)
	watching.Step = c.onceAPIIsUp(watching.Step)
	return watching
}

func (c *Controllers) onceAPIIsUp(step loop.Step) loop.Step {
	return c.afterAPI(func(ctx context.Context) error { return loop.SymptomOf(step(ctx), apiFailing) })
}

// afterAPI is onceAPIIsUp for a step that tells its own symptoms from its findings.
func (c *Controllers) afterAPI(step loop.Step) loop.Step {
	return func(ctx context.Context) error {
		if _, err := c.Routes.Await(ctx, func(routes []link.Route) bool { return len(routes) > 0 }); err != nil {
			return err
		}
		return step(ctx)
	}
}

var apiFailing = finding.New(finding.APIFailing, "the Kubernetes API keeps failing this server's requests")

func (c *Controllers) runs(addon string) bool {
	return c.Roster.Latest.Get().Cluster.Settings.Runs(addon)
}

// awaitAddon returns once it is switched on.
func (c *Controllers) awaitAddon(ctx context.Context, addon string) error {
	_, err := c.Roster.Latest.Await(ctx, func(members *roster.State) bool { return members.Cluster.Settings.Runs(addon) })
	return err
}
