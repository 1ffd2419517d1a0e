package controlplane

import (
	"context"
	"crypto/tls"
	"net"
	"slices"

	"muster/internal/clock"
	"muster/internal/discovery"
	"muster/internal/finding"
	"muster/internal/join"
	"muster/internal/keys"
	"muster/internal/kube"
	"muster/internal/latest"
	"muster/internal/link"
	"muster/internal/loop"
	"muster/internal/plan"
	"muster/internal/protocol"
	"muster/internal/roster"
	"muster/internal/state"
	"muster/internal/wire"
)

// Door is the server's one port: joins, sessions and the peering come in by it, and so does the API.
type Door struct {
	Env       *loop.Env
	Node      *plan.Node
	Record    *state.Record
	Keeper    *join.Keeper
	Roster    *roster.Store
	Presence  *join.Presence
	Reach     *protocol.Reach
	Ring      *keys.Ring
	Registrar *Registrar
	Joins     *join.Server
	Handover  *link.Handover
	APIReady  latest.View[bool]
	// ForServers adds what the member with that ID may ask only if it is a server.
	ForServers func(requests wire.Router, id string)
	// Shelf and UpgradeFile answer the requests of those names.
	Shelf, UpgradeFile wire.Handler
	// Describe is kube.Nodes.Follow.
	Describe func(ctx context.Context, id string, wanted kube.Description) (kube.Described, error)
}

// Listen needs the ring to be loaded. serve returns when ctx ends.
func (d *Door) Listen(ctx context.Context) (serve func(context.Context), err error) {
	listener, err := link.ListenEarly(ctx, d.Node.Door)
	if err != nil {
		return nil, err
	}
	d.Joins.Authorities, d.Joins.Requests = d.Ring.Trust.Authorities(), d.requestsOf
	config := &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { return d.Ring.Signing().Get().Door, nil }}
	door := &link.Door{TLS: config, Muster: d.Joins.Serve, Detour: d.detour, API: func(ctx context.Context, conn *net.TCPConn) error {
		if _, err := d.APIReady.Await(ctx, latest.True); err != nil {
			return err
		}
		return d.Handover.Pass(ctx, conn)
	}}
	return func(ctx context.Context) { door.Serve(ctx, listener) }, nil
}

// detour sends this server's clients to another's API while its own is not fit for use.
func (d *Door) detour() func(context.Context, net.Conn) {
	if d.APIReady.Get() {
		return nil
	}
	others := slices.DeleteFunc(slices.Clone(d.Keeper.Routes.Get()), func(route link.Route) bool { return route.ServerID == d.Node.Self.ID })
	if len(others) == 0 {
		return nil
	}
	return func(ctx context.Context, client net.Conn) { d.Keeper.Balancer().Forward(ctx, client, others) }
}

// requestsOf is all that the member can ask of this server.
func (d *Door) requestsOf(id string) wire.Router {
	requests := wire.Router{}
	protocol.Secrets.Offer(requests, func() map[string][]byte { return d.Ring.Keyring().Get().Files() })
	d.ForServers(requests, id)
	if member := d.Roster.Latest.Get().Members[id]; member == nil || member.Role != roster.Server {
		for name := range requests {
			requests[name] = func(context.Context, wire.Conn, wire.Message) error {
				return finding.New(finding.NotAllowed, "only a server may ask for %q", name)
			}
		}
	}
	requests[protocol.Shelf], requests[protocol.UpgradeFile] = d.Shelf, d.UpgradeFile
	protocol.Sign.Handle(requests, func(ctx context.Context, wanted kube.Requests) (kube.Certificates, error) {
		return d.Registrar.Sign(ctx, id, wanted)
	})
	protocol.Describe.Handle(requests, func(ctx context.Context, wanted kube.Description) (kube.Described, error) {
		reply, err := d.Describe(ctx, id, wanted)
		return reply, loop.SymptomOf(err, finding.New(finding.APIFailing, "the Node cannot be given its labels and taints"))
	})
	protocol.Report.Handle(requests, func(_ context.Context, report protocol.ReportRequest) (protocol.ReportReply, error) {
		findings := report.Findings[:min(len(report.Findings), protocol.MostFindings)]
		d.Presence.SetFindings(id, slices.DeleteFunc(findings, func(f *finding.Finding) bool { return f == nil }))
		d.Presence.SetVitals(id, report.Vitals)
		return protocol.ReportReply{Time: clock.Now(), From: d.Presence.Source(id)}, nil
	})
	protocol.Moved.Handle(requests, func(ctx context.Context, backend string) (wire.None, error) {
		return wire.None{}, d.Roster.Change(ctx, func(members *roster.State) error {
			members.Moved(id, backend)
			return nil
		})
	})
	protocol.Online.Handle(requests, func(ctx context.Context, _ wire.None) (protocol.MemberList, error) {
		return protocol.MemberList{IDs: d.Reach.Online(ctx)}, nil
	})
	return requests
}

// Chain is the certificates, in DER, that the door presents. It is nil until the ring is loaded.
func (d *Door) Chain() [][]byte {
	if signing := d.Ring.Signing().Get(); signing != nil {
		return signing.Door.Certificates[0].Certificate
	}
	return nil
}

// AnswerOnLAN lets nodes that have lost the cluster find this door, until ctx ends.
func (d *Door) AnswerOnLAN(ctx context.Context) {
	if d.Node.Local.NoDiscovery {
		return
	}
	responder := discovery.Responder{ClusterID: d.Record.Get().Cluster.ID, Key: d.Node.Key, Endpoints: d.Node.Self.Endpoints(), Certificate: func() []byte { return d.Chain()[0] }}
	const name = "discovery"
	d.Env.Keep(ctx, loop.New(name, loop.LongestRetry, func(ctx context.Context) error {
		return responder.Run(ctx, d.Node.Local.BindAddress, func() { d.Env.Board.Set(name, nil) })
	}))
}
