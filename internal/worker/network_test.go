package worker

import (
	"context"
	"net/netip"
	"testing"
	"testing/synctest"
	"time"

	"muster/internal/finding"
	"muster/internal/host"
	"muster/internal/latest"
	"muster/internal/loop"
	"muster/internal/loop/looptest"
	"muster/internal/plan/plantest"
	"muster/internal/podnet"
	"muster/internal/probe"
	"muster/internal/protocol"
	"muster/internal/roster"
	"muster/internal/roster/rostertest"
	"muster/internal/testkit"
	"muster/internal/wire"
)

// fakeNetwork fails as it is told to, and counts the peers that it was last given.
type fakeNetwork struct {
	applying, routing latest.Value[error]
	peers, names      latest.Value[int]
	routed            latest.Value[[]netip.Prefix]
}

func (n *fakeNetwork) Apply(peers []podnet.Peer, settings roster.Settings, _ podnet.Backend) (podnet.Applied, error) {
	n.peers.Set(len(peers))
	n.routed.Set(settings.RoutedNetworks)
	return podnet.Applied{Backend: podnet.Backend(settings.Backend())}, n.applying.Get()
}

func (n *fakeNetwork) PublishNodeNames(members []roster.Peer) error {
	n.names.Set(len(members))
	return nil
}

func (n *fakeNetwork) CheckRoutes() error                   { return n.routing.Get() }
func (n *fakeNetwork) CustomDNSProblems() *finding.Finding  { return nil }
func (n *fakeNetwork) CheckVXLAN() error                    { return nil }
func (n *fakeNetwork) RefusedRules() error                  { return nil }
func (n *fakeNetwork) KeepLeaseOrder(context.Context) error { return nil }

func (n *fakeNetwork) Resolvers() (string, *finding.Finding, error) { return "resolv.conf", nil, nil }

func TestPodsWaitForTheNetworkWhichThenFollowsTheMembers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, network := plantest.First(t, "a b c"), &fakeNetwork{}
		env, _ := looptest.Env(t)
		w := &Worker{Env: env, Node: m.Node, View: &m.Keeper.View}
		network.applying.Set(finding.New(finding.OverlayBlocked, "no tunnel"))
		var resolvConf latest.Value[string]
		testkit.Go(t, func(ctx context.Context) {
			defer w.tasks.Wait()
			resolvConf.Set(testkit.Must(w.startNetwork(ctx, network, &latest.Value[bool]{})))
		})
		looptest.Pass(time.Hour)
		testkit.Equal(t, resolvConf.Get(), "")
		testkit.Equal(t, looptest.Codes(env), []finding.Code{finding.OverlayBlocked})

		network.applying.Set(nil)
		looptest.Pass(loop.LongestRetry)
		testkit.Equal(t, resolvConf.Get(), "resolv.conf")
		testkit.Equal(t, []int{network.peers.Get(), network.names.Get()}, []int{2, 3})

		view := m.Keeper.View.Get()
		view.Peers, view.Cluster.Settings.RoutedNetworks = view.Servers("c"), rostertest.Prefixes("198.51.100.0/24")
		m.Keeper.View.Set(view)
		looptest.Pass(0)
		testkit.Equal(t, []int{network.peers.Get(), network.names.Get()}, []int{1, 2})
		testkit.Equal(t, network.routed.Get(), view.Cluster.Settings.RoutedNetworks)

		network.routing.Set(finding.New(finding.RouteDiverted, "a rule takes the pods' range"))
		looptest.Pass(loop.CheckInterval)
		testkit.Equal(t, looptest.Codes(env), []finding.Code{finding.RouteDiverted})
		network.routing.Set(nil)
		looptest.Pass(loop.CheckInterval)
		testkit.Equal(t, looptest.Codes(env), nil)
	})
}

func TestFirewallIsAskedForWhatThisNodeNeedsUntilItOpens(t *testing.T) {
	for _, noPods := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			m := plantest.First(t, "a b")
			env, _ := looptest.Env(t)
			m.Node.Self.NoPods = noPods
			own := netip.PrefixFrom(m.Node.Self.Addresses[0], 24)
			var asked latest.Value[podnet.Openings]
			var verdict latest.Value[*finding.Finding]
			verdict.Set(finding.New(finding.FirewallClosed, "closed"))
			testkit.Go(t, (&Firewall{
				Env: env, Node: m.Node, View: &m.Keeper.View, Ready: &latest.Value[bool]{},
				Interfaces: func() []host.Interface {
					return []host.Interface{{Name: "eth0", Prefixes: []netip.Prefix{own}}, {Name: "eth1", Prefixes: rostertest.Prefixes("172.30.0.1/24")}}
				},
				Check: func(needed podnet.Openings) (*finding.Finding, error) {
					asked.Set(needed)
					return verdict.Get(), nil
				},
			}).Run)
			looptest.Pass(0)
			testkit.Equal(t, []int{int(asked.Get().Door), int(asked.Get().Overlay), len(asked.Get().Peers)}, []int{6443, 8472, len(m.Keeper.View.Get().Peers[1].Addresses)})
			testkit.Equal(t, asked.Get().Networks, []netip.Prefix{own})
			testkit.Equal(t, asked.Get().Pods == nil, noPods)
			testkit.Equal(t, looptest.Codes(env), []finding.Code{finding.FirewallClosed})
			verdict.Set(nil)
			looptest.Pass(networkInterval)
			testkit.Equal(t, looptest.Codes(env), nil)
		})
	}
}

func TestANodeBehindNATSaysSoOnlyIfItsEchoesGoUnanswered(t *testing.T) {
	for _, c := range []struct {
		backend, seenFrom string
		echo              error
		want              []finding.Code
	}{
		{roster.VXLAN, "203.0.113.9", probe.ErrNoReply, []finding.Code{finding.OverlayBlocked}},
		{roster.HostGW, "203.0.113.9", probe.ErrNoReply, []finding.Code{finding.OverlayBlocked}},
		{roster.VXLAN, "203.0.113.9", nil, nil},
		{roster.VXLAN, "127.0.0.1", probe.ErrNoReply, nil},
		{roster.Mesh, "203.0.113.9", probe.ErrNoReply, nil},
	} {
		synctest.Test(t, func(t *testing.T) {
			m := plantest.First(t, "a b")
			env, _ := looptest.Env(t)
			view := m.Keeper.View.Get()
			view.Cluster.Settings.FlannelBackend, view.Peers[1].PodCIDRs = c.backend, view.Cluster.Settings.Block(1)
			m.Keeper.View.Set(view)
			var seenFrom latest.Value[netip.Addr]
			var ready latest.Value[bool]
			seenFrom.Set(netip.MustParseAddr(c.seenFrom))
			ready.Set(true)
			testkit.Go(t, (&NAT{
				Env: env, Self: m.Node.Self, View: &m.Keeper.View, SeenFrom: &seenFrom, Ready: &ready, Servers: func() []wire.Caller { return []wire.Caller{onlineServer{view.Peers[1].ID}} },
				Echo: func(context.Context, netip.Addr, int) (time.Duration, error) { return 0, c.echo },
			}).Run)
			looptest.Pass(time.Minute)
			testkit.Equal(t, looptest.Codes(env), c.want)
		})
	}
}

// onlineServer says that these are online.
type onlineServer []string

func (s onlineServer) Call(_ context.Context, _ string, _, reply any) error {
	reply.(*protocol.MemberList).IDs = s
	return nil
}
