package node

import (
	"bytes"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"time"

	"muster/internal/address"
	"muster/internal/config"
	"muster/internal/discovery"
	"muster/internal/finding"
	"muster/internal/host"
	"muster/internal/join"
	"muster/internal/latest"
	"muster/internal/pki"
	"muster/internal/roster"
	"muster/internal/state"
	"muster/internal/wire"
)

const discoveryInterval = 2 * time.Second

// addSeed gives a running node one more address to try.
const addSeed Operation[address.Endpoint, wire.None] = "repoint"

// lookOnLAN asks the LAN for the cluster's servers whenever the node is lost.
func (m *member) lookOnLAN(ctx context.Context, own *server) {
	if !m.plan.usesLAN() {
		return
	}
	for {
		troubled := m.keeper.Trouble.Changed()
		lost := m.keeper.Trouble.Get() != nil && !m.excluded.Get()
		pause := time.Hour
		if own != nil {
			// A server is always in reach of itself.
			lost, pause = lost || own.quorum().Lost(), discoveryInterval
		}
		if !lost {
			if !latest.Sleep(ctx, pause, troubled) {
				return
			}
			continue
		}
		known, _ := m.keeper.View.Get().Endpoints(slices.Concat(m.keeper.Hints.Get(), m.self.Endpoints()), m.self.ID)
		found := m.findOnLAN(ctx)
		if found = slices.DeleteFunc(found, func(e address.Endpoint) bool { return slices.Contains(known, e) }); len(found) > 0 {
			m.log.Info(fmt.Sprintf("found this cluster's servers on the LAN, at %v", found))
			m.keeper.Hint(found...)
		}
		if !latest.Sleep(ctx, discoveryInterval) {
			return
		}
	}
}

func (p *plan) usesLAN() bool { return !p.local.NoDiscovery && p.local.ClusterProxy == "" }

func (m *member) findOnLAN(ctx context.Context) []address.Endpoint {
	if !m.plan.usesLAN() {
		return nil
	}
	view, authorities := m.keeper.View.Get(), m.authorities()
	return discovery.Find(ctx, view.Cluster.ID, func(certificate *x509.Certificate) bool {
		// An answer has no room for the succession, so a node that slept through a rotation goes by the server's key.
		known := func(server roster.Peer) bool { return bytes.Equal(server.Key, certificate.RawSubjectPublicKeyInfo) }
		return authorities.Signed(pki.ServerCA, certificate) || slices.ContainsFunc(view.Servers(""), known)
	}, interfaceNames())
}

func interfaceNames() (names []string) {
	interfaces, _ := host.Interfaces()
	for _, candidate := range interfaces {
		names = append(names, candidate.Name)
	}
	return names
}

// hintsForToken looks on the LAN for the cluster of a token whose own addresses
// lead nowhere, as when it is older than today's servers. The token's pin still
// decides who is trusted.
func (p *plan) hintsForToken(ctx context.Context, failure error) []address.Endpoint {
	generated := p.token.Generated
	if generated == nil || len(p.config.Servers) > 0 || !p.usesLAN() ||
		!finding.Is(failure, finding.NoRoute, finding.PortFiltered, finding.ConnectionRefused) {
		return nil
	}
	return discovery.Find(ctx, generated.Cluster.ClusterID, nil, interfaceNames())
}

// answerOnLAN is the server's side of lookOnLAN.
func (s *server) answerOnLAN(ctx context.Context) {
	if s.plan.local.NoDiscovery {
		return
	}
	responder := discovery.Responder{ClusterID: s.remembered().Cluster.ID, Key: s.key, Endpoints: s.self.Endpoints(), Certificate: func() []byte {
		return s.signing.Get().door.Certificates[0].Certificate[0]
	}}
	const name = "discovery"
	s.repair(ctx, name, discoveryInterval, func(ctx context.Context) error {
		return responder.Run(ctx, s.plan.local.BindAddress, func() { s.board.Set(name, nil) })
	})
}

// reportMissing names the servers that this node cannot reach while it reaches others.
func (m *member) reportMissing(own *server) func(context.Context) error {
	var shown []string
	return func(context.Context) error {
		missing, view := m.keeper.Missing.Get(), m.keeper.View.Get()
		var showing []string
		for id, cause := range missing {
			if server, _ := view.Peer(id); cause != nil && server.Voter && (own == nil || !own.mesh.Reaches(id)) {
				showing = append(showing, id)
				m.board.Set("server:"+id, unreachable(server.Name, finding.From(cause)))
			}
		}
		for _, id := range shown {
			if !slices.Contains(showing, id) {
				m.board.Set("server:"+id, nil)
			}
		}
		shown = showing
		return nil
	}
}

func unreachable(name string, cause *finding.Finding) *finding.Finding {
	remove := finding.Command("muster", "node", "remove", name)
	if cause.Code == finding.StateOtherCluster {
		return cause.AsWarning().WithFix("that machine was %q, and has founded a cluster of its own: enrol it afresh with a server token, or run %s on a server of this cluster", name, remove)
	}
	if cause.Code == finding.VersionSkew {
		return cause.With("server", "%q; this node uses the others", name).AsWarning()
	}
	return finding.New(finding.PeerUnreachable, "the server %q does not answer", name).With("cause", "%s", cause.Error()).
		WithFix("start it, or open the path to it; if it is gone for good, run %s on a server", remove)
}

// Repoint checks that a server of this node's cluster answers at the address, and has the node keep it.
func Repoint(ctx context.Context, cfg *config.Config, endpoint address.Endpoint) (running bool, err error) {
	p, err := planOfMember(cfg, "repoint a node")
	if err != nil {
		return false, err
	}
	membership := p.identity.Membership
	keeper := join.Keeper{Client: p.client(), Trust: trust(p.paths, membership)}
	if err := keeper.Reach(ctx, endpoint); err != nil {
		return false, err
	}
	lock, err := p.paths.Lock()
	if finding.Is(err, finding.AlreadyRunning) {
		_, err := addSeed.Call(ctx, p.paths, endpoint)
		return true, err
	}
	if err != nil {
		return false, err
	}
	defer lock.Release()
	membership.Seeds = join.NewestFirst([]address.Endpoint{endpoint}, membership.Seeds)
	return false, p.paths.SaveMembership(membership)
}

func (n *node) addSeed(ctx context.Context, endpoint address.Endpoint) (wire.None, error) {
	m, err := n.member.Await(ctx, func(m *member) bool { return m != nil })
	if err != nil {
		return wire.None{}, errors.New("this node has not joined yet")
	}
	m.keeper.Hint(endpoint)
	return wire.None{}, m.remember(func(saved *state.Membership) {
		saved.Seeds = join.NewestFirst([]address.Endpoint{endpoint}, saved.Seeds)
	})
}
