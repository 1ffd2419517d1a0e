package join_test

import (
	"context"
	"errors"
	"slices"
	"testing"

	"muster/internal/address"
	"muster/internal/finding"
	"muster/internal/join"
	"muster/internal/join/jointest"
	"muster/internal/link"
	"muster/internal/roster"
	"muster/internal/roster/rostertest"
	"muster/internal/testkit"
	"muster/internal/wire"
)

// joined returns a cluster that the machine pi-4 has joined, and that machine's keeper, which does not run yet.
func joined(t *testing.T) (*jointest.Cluster, *join.Keeper) {
	cluster := jointest.Start(t)
	cluster.Join(t, "pi-4")
	return cluster, newKeeper(cluster, "pi-4", "first run")
}

func awaitPeers(t *testing.T, keeper *join.Keeper, names ...string) {
	t.Helper()
	testkit.Await(t, &keeper.View, func(view join.View) bool {
		return slices.EqualFunc(view.Peers, names, func(peer roster.Peer, name string) bool { return peer.Name == name })
	})
}

func TestViewFollowsTheRoster(t *testing.T) {
	cluster, keeper := joined(t)
	keeper.Machine.Addresses = rostertest.Addresses("192.0.2.99")
	attach(t, keeper)
	self, _ := keeper.View.Get().Peer(jointest.ID("pi-4"))
	testkit.Equal(t, self.Addresses, keeper.Machine.Addresses)
	cluster.Join(t, "pi-5")
	awaitPeers(t, keeper, rostertest.ServerName, "pi-4", "pi-5")
	remove(t, cluster, "pi-5")
	awaitPeers(t, keeper, rostertest.ServerName, "pi-4")
	testkit.Equal(t, keeper.View.Get().Cluster, cluster.Cluster)
}

func TestViewOfManyMembers(t *testing.T) {
	cluster, keeper := joined(t)
	names := []string{rostertest.ServerName, "pi-4"}
	for letter := 'a'; letter <= 'z'; letter++ {
		name := "pi-" + string(letter)
		names = append(names, name)
		cluster.Change(t, func(s *roster.State) error {
			s.Members[name] = &roster.Member{Peer: roster.Peer{ID: name, Name: name, Role: roster.Agent}, Phase: roster.Active}
			return nil
		})
	}
	_, stop := attach(t, keeper)
	awaitPeers(t, keeper, names...)

	// One that comes back is sent only a part of them, and must end with the same.
	stop()
	cluster.Change(t, func(s *roster.State) error {
		delete(s.Members, "pi-a")
		s.Edit("pi-z", func(m *roster.Member) { m.Name = "pi-zz" })
		return nil
	})
	returned := newKeeper(cluster, "pi-4", "first run")
	returned.View.Set(keeper.View.Get())
	attach(t, returned)
	awaitPeers(t, returned, slices.Concat(names[:2], names[3:len(names)-1], []string{"pi-zz"})...)
}

func TestRouteLastsWhileTheAPIIsReady(t *testing.T) {
	cluster, keeper := joined(t)
	attach(t, keeper)
	testkit.Equal(t, len(keeper.Routes.Get()), 0)
	cluster.API.Set(true)
	route := testkit.Await(t, &keeper.Routes, func(routes []link.Route) bool { return len(routes) == 1 })[0]
	testkit.Equal(t, route.Endpoint, cluster.Endpoint)
	testkit.OK(t, route.Alive.Err())
	cluster.API.Set(false)
	testkit.Receive(t, route.Alive.Done())
}

func TestRequestsGoBothWaysAndNameTheirSender(t *testing.T) {
	answering := func(text string) wire.Router {
		return wire.Router{"who": wire.Unary(func(context.Context, wire.None) (string, error) { return text, nil })}
	}
	cluster := jointest.New()
	cluster.Requests = answering
	cluster.Listen(t).Join(t, "pi-4")
	keeper := newKeeper(cluster, "pi-4", "first run")
	keeper.Requests = answering("the node")
	current, _ := attach(t, keeper)
	for want, session := range map[string]*link.Session{jointest.ID("pi-4"): current.Session, "the node": cluster.Presence.Session(jointest.ID("pi-4"))} {
		var got string
		testkit.OK(t, session.Call(testkit.Context(t), "who", nil, &got))
		testkit.Equal(t, got, want)
		testkit.Code(t, session.Call(testkit.Context(t), "from-the-future", nil, nil), finding.VersionSkew)
	}
}

func TestRemovalEndsTheSessionAndSaysWhy(t *testing.T) {
	cluster, keeper := joined(t)
	current, _ := attach(t, keeper)
	remove(t, cluster, "pi-4")
	testkit.Receive(t, current.Session.CloseChan())
	testkit.Contains(t, awaitTrouble(t, keeper, finding.NodeRemoved).Text(), "it was retired")
	testkit.Equal(t, len(keeper.Links.Get()), 0)
}

func TestLostSessionComesBackEvenWithoutQuorum(t *testing.T) {
	cluster, keeper := joined(t)
	keeper.Machine = member(cluster, "pi-4").Machine
	lost, _ := attach(t, keeper)
	cluster.Backend.SetOutage(errors.New("no leader"))
	testkit.OK(t, cluster.Presence.Session(jointest.ID("pi-4")).Close())
	testkit.Await(t, &keeper.Links, func(links []join.Link) bool { return len(links) == 1 && links[0].Session != lost.Session })
}

func TestAttachIsRefused(t *testing.T) {
	for code, spoil := range map[finding.Code]func(*testing.T, *join.Keeper){
		finding.NodeUnknown:          func(_ *testing.T, k *join.Keeper) { k.Client = jointest.Client("stranger") },
		finding.VersionSkew:          func(_ *testing.T, k *join.Keeper) { k.Machine.Kubernetes = "v1.33.0" },
		finding.AddressFamilyMissing: func(_ *testing.T, k *join.Keeper) { k.Machine.Addresses = nil },
		finding.StateOtherCluster: func(t *testing.T, k *join.Keeper) {
			// This one knows the node's key too, and would have it.
			captor, _ := joined(t)
			k.Seeds = []address.Endpoint{captor.Endpoint}
		},
	} {
		t.Run(string(code), func(t *testing.T) {
			_, keeper := joined(t)
			spoil(t, keeper)
			testkit.Go(t, keeper.Run)
			testkit.Code(t, awaitTrouble(t, keeper, code), code)
			testkit.Equal(t, len(keeper.Links.Get()), 0)
		})
	}
}

func TestCloneIsRefusedAndTheOriginalStays(t *testing.T) {
	cluster, original := joined(t)
	current, stop := attach(t, original)
	attachClone := func() error {
		return greeted(t, cluster, "pi-4", 2).Call(t.Context(), "attach", object{"instance": "a copy", "machine": original.Machine}, nil)
	}
	testkit.Code(t, attachClone(), finding.NodeCloned)
	testkit.Code(t, original.Client.Leave(t.Context(), original.Seeds, original.Trust, "a copy"), finding.NodeCloned)
	testkit.OK(t, testkit.Err(current.Session.Ping()))

	// While the original restarts, the copy must not slip in.
	stop()
	awaitOffline(t, cluster, "pi-4")
	testkit.Code(t, attachClone(), finding.NodeCloned)
	attach(t, newKeeper(cluster, "pi-4", "second run"))
}

func TestNamePassesToAReimagedMachineButNotToATwin(t *testing.T) {
	cluster := jointest.Start(t)
	application := rostertest.Agent("pi-4")
	application.Hardware = "the same serial number"
	enrolment := cluster.Enrolment(cluster.Token(t, roster.Token{}), application)
	testkit.OK(t, enrol(t, "original", enrolment))
	_, stop := attach(t, newKeeper(cluster, "original", "first run"))
	testkit.Code(t, enrol(t, "twin", enrolment), finding.NameInUse)
	stop()
	awaitOffline(t, cluster, "original")
	testkit.Code(t, enrol(t, "twin", enrolment), finding.NameInUse)
	testkit.OK(t, enrol(t, "reimaged", enrolment))
	testkit.Equal(t, member(cluster, "original").Phase, roster.Removed)
}

func TestServerThatHasJustStartedDoesNotCallAHolderOnline(t *testing.T) {
	cluster := jointest.Start(t)
	enrolment := cluster.Enrolment(cluster.Token(t, roster.Token{}), rostertest.Agent("pi-4"))
	testkit.OK(t, enrol(t, "original", enrolment))
	cluster.Presence.Retain(func(string) bool { return false })
	testkit.Code(t, enrol(t, "reimaged", enrolment), finding.ServerBusy)
}

func TestLeave(t *testing.T) {
	cluster, keeper := joined(t)
	attach(t, keeper)
	testkit.OK(t, keeper.Client.Leave(t.Context(), keeper.Seeds, keeper.Trust, keeper.Instance))
	testkit.Equal(t, member(cluster, "pi-4").Phase, roster.Removed)
	testkit.Contains(t, awaitTrouble(t, keeper, finding.NodeRemoved).Text(), "it left the cluster")
}

func TestEndpointsKeepTheUsersAddressFirst(t *testing.T) {
	agent := roster.Peer{Role: roster.Agent, Machine: rostertest.Agent("").Machine}
	server := agent
	server.Role, server.Port = roster.Server, 7443
	seeds := []address.Endpoint{testkit.Must(address.Parse("kube.example.com")), testkit.Must(address.Parse("192.0.2.14:7443"))}
	all, _ := join.View{Peers: []roster.Peer{agent, server}}.Endpoints(seeds, "self")
	testkit.Equal(t, testkit.JSON(all), `["kube.example.com:6443","192.0.2.14:7443","[2001:db8::14]:7443"]`)
}
