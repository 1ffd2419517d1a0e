package controller

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"muster/internal/addon/metrics"
	"muster/internal/addon/monitoring"
	"muster/internal/addon/volumes"
	"muster/internal/address"
	"muster/internal/finding"
	"muster/internal/kube"
	"muster/internal/link"
	"muster/internal/loop"
	"muster/internal/pki"
	"muster/internal/protocol"
	"muster/internal/roster"
)

func (c *Controllers) nodes() kube.Nodes {
	return kube.Nodes{Client: c.Client, Roster: c.Roster, Presence: c.Presence, Self: c.Node.Self.ID}
}

// objects writes the cluster's own: rights, endpoints, the metrics API, and each Node's findings.
func (c *Controllers) objects() []loop.Loop {
	objects := &kube.Objects{Client: c.Client, Serving: func(id string) bool {
		return slices.ContainsFunc(c.Routes.Get(), func(route link.Route) bool { return route.ServerID == id })
	}}
	reporter, scraped := &kube.Reporter{Client: c.Client}, &monitoring.Services{Client: c.Client}
	return []loop.Loop{
		c.withAPI("objects", func(ctx context.Context) error {
			objects.Authority = c.Trust.Authorities()[pki.ServerCA]
			if c.runs(roster.Kubeadm) {
				// kubeadm has one file for both: the kubelet checks the API server by it, as a server and as a client.
				objects.Authority += c.Trust.Authorities()[pki.ClientCA]
			}
			return objects.Apply(ctx, c.Roster.Latest.Get())
		}, &c.Roster.Latest, c.Routes, c.Trust),
		c.withAPI("Node conditions", func(ctx context.Context) error {
			return reporter.Show(ctx, c.Roster.Latest.Get(), func(id string) ([]*finding.Finding, bool) {
				findings := c.Presence.Findings(id)
				return findings, len(findings) > 0 || c.Presence.Session(id) != nil
			})
		}, &c.Roster.Latest, &c.Presence.Changed),
		c.withAPI("components' metrics", func(ctx context.Context) error { return scraped.Sync(ctx, c.Roster.Latest.Get()) }, &c.Roster.Latest),
		c.withAPI("metrics API", func(ctx context.Context) error { return metrics.Register(ctx, c.Client, c.Node.Settings) }),
	}
}

// network is the servers' side of NetworkPolicy and of Services of type LoadBalancer.
func (c *Controllers) network() []loop.Loop {
	rights, balancers := &kube.PolicyRights{Client: c.Client}, &kube.LoadBalancers{Client: c.Client, Probe: c.probeAddress}
	return []loop.Loop{
		c.watch("NetworkPolicies", rights.Watch),
		c.withAPI("rights for NetworkPolicy", func(ctx context.Context) error { return rights.Apply(ctx, c.runs(roster.NetworkPolicy)) }, &c.Roster.Latest, &rights.Policies),
		c.withAPI("other CNIs' DNS policies", func(ctx context.Context) error {
			if c.Node.Settings.Backend() != roster.NoBackend || !c.runs(roster.CoreDNS) {
				return nil
			}
			return c.Client.CheckDNSPolicies(ctx)
		}, &rights.Policies),
		c.watch("Services", balancers.WatchServices),
		c.watch("load balancers' Nodes", balancers.WatchNodes),
		c.withAPI("load balancers", func(ctx context.Context) error { return balancers.Sync(ctx, c.Roster.Latest.Get()) }, &c.Roster.Latest, &balancers.Services, &balancers.Nodes),
	}
}

func (c *Controllers) announcers() []*roster.Member {
	return slices.DeleteFunc(c.Roster.Latest.Get().In(roster.Active), func(m *roster.Member) bool { return m.NoPods || m.Kubeadm })
}

// CheckPool refuses one that would leave every Service without an address. With no node to ask, any will do.
func (c *Controllers) CheckPool(ctx context.Context, pool []address.Span) error {
	isUsable := func(span address.Span) bool {
		return !errors.Is(c.probeAddress(ctx, span.First), kube.ErrOnNoLAN) || !errors.Is(c.probeAddress(ctx, span.Last), kube.ErrOnNoLAN)
	}
	if len(pool) == 0 || len(c.announcers()) == 0 || slices.ContainsFunc(pool, isUsable) {
		return nil
	}
	return finding.New(finding.ConfigInvalid, "that pool is %v, so no Service would have an address", kube.ErrOnNoLAN).
		WithFix("choose addresses of the nodes' LAN; or first bring up a node on that one")
}

// probeAddress asks the members, some at a time, until one is on the address's LAN.
func (c *Controllers) probeAddress(ctx context.Context, addr netip.Addr) error {
	for some := range slices.Chunk(c.announcers(), protocol.ParallelRequests) {
		replies := make(chan protocol.AddressOwner, len(some))
		asking, cancel := context.WithTimeout(ctx, protocol.PeerTimeout)
		defer cancel()
		for _, member := range some {
			go func() {
				var reply protocol.AddressOwner
				if c.Ask(asking, member.ID, string(protocol.WhoHas), addr, &reply) != nil {
					reply = protocol.AddressOwner{}
				}
				replies <- reply
			}()
		}
		var onLAN bool
		for range some {
			reply := <-replies
			if onLAN = onLAN || reply.OnLAN; reply.MAC != "" {
				return fmt.Errorf("%s is in use by the machine with the MAC %.32s", addr, reply.MAC)
			}
		}
		if onLAN {
			return nil
		}
	}
	return fmt.Errorf("%s is %w", addr, kube.ErrOnNoLAN)
}

// Provisioner returns one with no memory.
func (c *Controllers) Provisioner() *volumes.Provisioner {
	return &volumes.Provisioner{Client: c.Client, Members: c.Roster.Latest.Get, Ask: c.Ask}
}

func (c *Controllers) volumes(steward *volumes.Steward) []loop.Loop {
	provisioner := c.Provisioner()
	return []loop.Loop{
		c.watch("watch of claims", provisioner.WatchClaims),
		c.watch("watch of volumes", provisioner.WatchVolumes),
		c.withAPI("claims", provisioner.SyncClaims, &provisioner.ClaimsChanged, &c.Roster.Latest),
		c.withAPI("reclaiming volumes", provisioner.SyncVolumes, &provisioner.VolumesChanged, &c.Roster.Latest, &c.Presence.Changed),
		loop.New("volumes' backups", time.Minute, c.afterAPI(steward.KeepSchedule), &steward.Ended, &c.Roster.Latest),
		c.withAPI("moved volumes", steward.Settle, &steward.Relocated, &c.Presence.Changed),
	}
}
