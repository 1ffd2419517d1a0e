package node

import (
	"context"
	"slices"
	"time"

	"muster/internal/finding"
	"muster/internal/kube"
	"muster/internal/link"
	"muster/internal/pki"
	"muster/internal/roster"
)

// reconcile starts the loops that keep Kubernetes in step with the roster.
func (s *server) reconcile(ctx context.Context) {
	nodes := kube.Nodes{Client: s.anyAPI, Roster: s.roster, Presence: s.presence, Self: s.self.ID}
	s.withAPI(ctx, "Nodes", time.Minute, nodes.Sync, &s.roster.Latest)
	s.watchAPI(ctx, "deleted Nodes", nodes.WatchDeletions)

	// Servers can disagree about who is well, so only etcd's leader writes that down.
	objects := &kube.Objects{Client: s.anyAPI, Serving: func(id string) bool {
		return slices.ContainsFunc(s.keeper.Routes.Get(), func(route link.Route) bool { return route.ServerID == id })
	}}
	s.withAPI(ctx, "objects", time.Minute, s.asLeader(objects.Forget, func(ctx context.Context) error {
		objects.Authority = s.authorities()[pki.ServerCA]
		members := s.roster.Latest.Get()
		if members.Cluster.Settings.Runs(roster.Kubeadm) {
			// kubeadm has one file for both: the kubelet checks the API server by it, as a server and as a client.
			objects.Authority += s.authorities()[pki.ClientCA]
		}
		return objects.Apply(ctx, members)
	}), &s.roster.Latest, &s.leader, &s.keeper.Routes, &s.keys)

	reporter := &kube.Reporter{Client: s.anyAPI}
	s.withAPI(ctx, "Node conditions", time.Minute, s.asLeader(reporter.Forget, func(ctx context.Context) error {
		return reporter.Show(ctx, s.roster.Latest.Get(), func(id string) ([]*finding.Finding, bool) {
			findings := s.presence.Findings(id)
			return findings, len(findings) > 0 || s.presence.Session(id) != nil
		})
	}), &s.roster.Latest, &s.leader, &s.presence.Changed)
	s.keepNetworkObjects(ctx)
	s.keepStockKubelets(ctx, nodes)
	s.keepVolumes(ctx)
	s.keepMetricsAPI(ctx)
	s.keepManifests(ctx)
}

// withAPI is repair for a loop that needs the API. While none is up that is the finding, and the loop has nothing to add.
func (s *server) withAPI(ctx context.Context, name string, interval time.Duration, step func(context.Context) error, signals ...signal) {
	s.repair(ctx, name, interval, func(ctx context.Context) error {
		if _, err := s.keeper.Routes.Await(ctx, func(routes []link.Route) bool { return len(routes) > 0 }); err != nil {
			return err
		}
		return passing(step(ctx))
	}, signals...)
}

// watchAPI keeps a watch open.
func (s *server) watchAPI(ctx context.Context, name string, watch func(context.Context) error) {
	s.withAPI(ctx, name, firstRepairRetry, s.lasting(name, watch))
}

// asLeader runs step on the server that leads etcd, and forget on the others. Its loop must wake on s.leader.
func (s *server) asLeader(forget func(), step func(context.Context) error) func(context.Context) error {
	return func(ctx context.Context) error {
		if s.leader.Get() == s.self.ID {
			return step(ctx)
		}
		forget()
		return nil
	}
}
