package identity

import (
	"bytes"
	"context"
	"crypto/x509"
	"fmt"
	"slices"
	"time"

	"muster/internal/address"
	"muster/internal/discovery"
	"muster/internal/host"
	"muster/internal/join"
	"muster/internal/latest"
	"muster/internal/loop"
	"muster/internal/pki"
	"muster/internal/plan"
	"muster/internal/roster"
)

const discoveryInterval = 2 * time.Second

// Lookout asks the LAN for the cluster's servers whenever the node is lost.
type Lookout struct {
	Env      *loop.Env
	Node     *plan.Node
	Keeper   *join.Keeper
	Excluded latest.View[bool]
	// QuorumLost is nil on an agent.
	QuorumLost func() bool
	// Find asks the LAN once.
	Find func(context.Context) []address.Endpoint
}

// Run returns when ctx ends.
func (l *Lookout) Run(ctx context.Context) {
	if !l.Node.Local.UsesLAN() {
		return
	}
	for {
		troubled := l.Keeper.Trouble.Changed()
		lost := l.Keeper.Trouble.Get() != nil && !l.Excluded.Get()
		pause := time.Hour
		if l.QuorumLost != nil {
			// A server is always in reach of itself.
			lost, pause = lost || l.QuorumLost(), discoveryInterval
		}
		if !lost {
			if !latest.Sleep(ctx, pause, troubled) {
				return
			}
			continue
		}
		known, _ := l.Keeper.View.Get().Endpoints(slices.Concat(l.Keeper.Hints.Get(), l.Node.Self.Endpoints()), l.Node.Self.ID)
		found := l.Find(ctx)
		if found = slices.DeleteFunc(found, func(e address.Endpoint) bool { return slices.Contains(known, e) }); len(found) > 0 {
			l.Env.Log.Info(fmt.Sprintf("found this cluster's servers on the LAN, at %v", found))
			l.Keeper.Hint(found...)
		}
		if !latest.Sleep(ctx, discoveryInterval) {
			return
		}
	}
}

// FindOnLAN returns the servers that answer there for the cluster.
func FindOnLAN(ctx context.Context, node *plan.Node, view join.View, authorities pki.Bundles) []address.Endpoint {
	if !node.Local.UsesLAN() {
		return nil
	}
	return discovery.Find(ctx, view.Cluster.ID, func(certificate *x509.Certificate) bool {
		// An answer has no room for the succession, so a node that slept through a rotation goes by the server's key.
		known := func(server roster.Peer) bool { return bytes.Equal(server.Key, certificate.RawSubjectPublicKeyInfo) }
		return authorities.Signed(pki.ServerCA, certificate) || slices.ContainsFunc(view.Servers(""), known)
	}, host.InterfaceNames())
}
