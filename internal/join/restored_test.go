package join_test

import (
	"testing"
	"time"

	"muster/internal/address"
	"muster/internal/finding"
	"muster/internal/join"
	"muster/internal/join/jointest"
	"muster/internal/pki"
	"muster/internal/roster"
	"muster/internal/roster/rostertest"
	"muster/internal/testkit"
)

func TestOnlyAMemberOfTheClusterIsOfferedForReadmission(t *testing.T) {
	cluster, signers := jointest.New(), pki.NewSigners(rostertest.ClusterID, rostertest.Epoch)
	cluster.Authorities, cluster.Stragglers = pki.BundlesOf(signers), &join.Stragglers{}
	cluster.Cluster.Generation.Ancestors = []string{"earlier"}
	cluster.Change(t, func(s *roster.State) error {
		s.EditCluster(func(c *roster.Cluster) { c.Generation = cluster.Cluster.Generation })
		return nil
	})
	cluster.Listen(t)
	attach := func(machine, provedFor string, by *pki.Signers) error {
		key := jointest.Key(provedFor).PublicDER()
		proof := roster.Peer{ID: key.MemberID(), Key: key, Name: provedFor, Role: roster.Agent}.Proof()
		certificate := testkit.Must(by.Authorities[roster.ProofAuthority].Issue(proof, pki.NewKey().PublicDER(), rostertest.Epoch, time.Second))
		keeper := &join.Keeper{
			Client: jointest.Client(machine), Trust: trust(cluster), Seeds: []address.Endpoint{cluster.Endpoint}, Machine: rostertest.Agent(machine).Machine,
			Claim: func() *join.Claim { return &join.Claim{Certificate: string(pki.CertificatePEM(certificate))} },
		}
		defer testkit.Go(t, keeper.Run)()
		return testkit.Await(t, &keeper.Trouble, func(err error) bool { return err != nil })
	}
	testkit.Code(t, attach("thief", "later", signers), finding.NodeUnknown)
	testkit.Code(t, attach("forger", "forger", pki.NewSigners(rostertest.ClusterID, rostertest.Epoch)), finding.NodeUnknown)
	testkit.Equal(t, cluster.Stragglers.List(), nil)
	testkit.Code(t, attach("later", "later", signers), finding.ClusterRestored)
	testkit.Equal(t, cluster.Stragglers.List()[0].Application.Name, "later")
}

func TestNodeNeverAttachesToAnotherGeneration(t *testing.T) {
	cluster := jointest.Start(t)
	cluster.Join(t, "a")
	keeper := &join.Keeper{Client: jointest.Client("a"), Trust: trust(cluster), Seeds: []address.Endpoint{cluster.Endpoint}, Machine: rostertest.Agent("a").Machine}
	keeper.View.Set(join.View{Cluster: roster.Cluster{Generation: cluster.Cluster.Generation.Child("s2", false, rostertest.Epoch)}})
	diverged := keeper.Diverged.Changed()
	testkit.Go(t, keeper.Run)
	testkit.Receive(t, diverged)
	testkit.Code(t, testkit.Await(t, &keeper.Trouble, func(err error) bool { return err != nil }), finding.ClusterRestored)
	testkit.Equal(t, cluster.Presence.Attached(), nil)
}

func TestOnlyAServerOfTheClusterCanSupersedeIt(t *testing.T) {
	cluster := jointest.New()
	old := &join.Keeper{Trust: trust(cluster)}
	cluster.Peering = &join.Peering{Keeper: old}
	cluster.Listen(t)
	own, foreign := cluster.TLS.Certificates[0].Certificate, jointest.New().TLS.Certificates[0].Certificate
	announce := func(machine string, chain [][]byte) error {
		keeper := &join.Keeper{Client: jointest.Client(machine), Trust: trust(cluster)}
		return keeper.Supersede(testkit.Context(t), cluster.Endpoint, chain, []address.Endpoint{cluster.Endpoint})
	}
	testkit.Code(t, announce("stranger", own), finding.NotAllowed)
	testkit.Code(t, announce(rostertest.ServerName, foreign), finding.NotAllowed)
	testkit.Code(t, announce(rostertest.ServerName, nil), finding.NotAllowed)
	testkit.Equal(t, old.Hints.Get(), nil)
	testkit.OK(t, announce(rostertest.ServerName, own))
	testkit.Equal(t, old.Hints.Get(), []address.Endpoint{cluster.Endpoint})
}
