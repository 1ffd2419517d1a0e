package keys

import (
	"context"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"muster/internal/finding"
	"muster/internal/join"
	"muster/internal/kube"
	"muster/internal/latest"
	"muster/internal/loop/looptest"
	"muster/internal/pki"
	"muster/internal/plan/plantest"
	"muster/internal/protocol"
	"muster/internal/roster"
	"muster/internal/testkit"
	"muster/internal/wire"
)

// fakeCluster is the members, who apply each step at once unless they are stuck, and an API with no pods.
type fakeCluster struct {
	roster   *roster.Store
	stuck    atomic.Bool
	rewrites atomic.Int64
}

func (*fakeCluster) Online(context.Context) []string                       { return nil }
func (*fakeCluster) ReissueStoredTokens(context.Context) error             { return nil }
func (*fakeCluster) HasPods(context.Context) (bool, error)                 { return false, nil }
func (*fakeCluster) PublishAuthorities(context.Context, pki.Bundles) error { return nil }

func (c *fakeCluster) RewriteSecrets(context.Context) error {
	c.rewrites.Add(1)
	return nil
}

func (c *fakeCluster) Ask(_ context.Context, _, _ string, _, reply any) error {
	if !c.stuck.Load() {
		reply.(*protocol.KeysReply).Serial = c.roster.Latest.Get().Cluster.Keys.Serial
	}
	return nil
}

func startRing(t *testing.T, m plantest.Member) *Ring {
	env, ctx := looptest.Env(t)
	trust := NewTrust(m.Record)
	ring := &Ring{
		Env: env, Node: m.Node, Record: m.Record, Cache: kube.Cache{Paths: m.Node.Paths, Authorities: trust.Authorities},
		Keeper: m.Keeper, Roster: m.Roster, Trust: trust, Others: looptest.Callers(),
	}
	testkit.OK(t, ring.Load(ctx))
	testkit.Go(t, ring.Run)
	synctest.Wait()
	return ring
}

func startRotation(t *testing.T, m plantest.Member) (*Rotation, *fakeCluster, *latest.Value[roster.Lead]) {
	ring, cluster, lead := startRing(t, m), &fakeCluster{roster: m.Roster}, &latest.Value[roster.Lead]{}
	rotation := &Rotation{
		Env: ring.Env, Node: m.Node, Roster: m.Roster, Lead: lead, Presence: join.NewPresence(), Ring: ring, Reach: cluster, API: cluster,
		SecretsByKey: func(context.Context) (map[string]int, error) { return nil, nil },
	}
	testkit.Go(t, rotation.Run)
	return rotation, cluster, lead
}

func TestRotationGoesOnOnlyWithTheLeadAndEveryMember(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := plantest.First(t, "a")
		rotation, cluster, lead := startRotation(t, m)
		encryption := func() roster.Rotation {
			looptest.Pass(2 * stalledAfter)
			return m.Roster.Latest.Get().Cluster.Keys.Encryption
		}
		testkit.Must(rotation.RotateEncryption(t.Context(), wire.None{}))
		testkit.Equal(t, encryption().Step, roster.Trust)

		cluster.stuck.Store(true)
		lead.Set(roster.Lead{Own: true})
		testkit.Equal(t, encryption().Step, roster.Trust)
		testkit.Equal(t, looptest.Codes(rotation.Env), []finding.Code{finding.RotationStalled})

		cluster.stuck.Store(false)
		done := encryption()
		testkit.Equal(t, []any{done.Step, cluster.rewrites.Load(), looptest.Codes(rotation.Env) == nil}, []any{roster.Settled, int64(1), true})
		onDisk, _ := pki.ParseKeyring(pki.ReadFolder(m.Node.Paths.PKI()), pki.Wanted{})
		testkit.Equal(t, slices.Collect(maps.Keys(onDisk.Encryption)), []string{done.InUse()})
	})
}

func TestRotationAfterAnExposureAlsoEndsTheOtherWaysIn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := plantest.First(t, "a stolen:removed")
		m.Change(t, func(s *roster.State) {
			s.EditCluster(func(c *roster.Cluster) { c.Keys.Signing.Exposed = []string{"stolen"} })
			testkit.OK(t, s.AddToken(roster.Token{ID: roster.SharedForAll}))
		})
		rotation, _, lead := startRotation(t, m)
		replaced := 0
		rotation.ReplaceRecoveryKey = func(context.Context, string) error {
			replaced++
			return nil
		}
		lead.Set(roster.Lead{Own: true})
		for range 2 {
			testkit.Must(rotation.RotateAuthorities(t.Context(), time.Second))
			looptest.Pass(time.Minute)
		}
		testkit.Equal(t, replaced, 1)
		testkit.Equal(t, m.Roster.Latest.Get().Tokens[roster.SharedForAll].Revoked.IsZero(), false)
		testkit.Equal(t, looptest.Codes(rotation.Env), nil)
	})
}

func TestCertificatesAreRenewedLongBeforeTheyEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, server := plantest.First(t, "a"), wire.Router{}
		env, _ := looptest.Env(t)
		m.Node.Settings.CertLifetime = 30 * time.Minute
		m.Keeper.View.Set(join.View{Cluster: roster.Cluster{Settings: m.Node.Settings}})
		protocol.Sign.Handle(server, func(_ context.Context, requests kube.Requests) (kube.Certificates, error) {
			return kube.Signer{Signers: m.Keyring.Signers[pki.FirstID]}.Sign(m.Node.Self, m.Node.Settings, kube.NodeCredentials, requests, time.Now())
		})
		trust, servers := NewTrust(m.Record), &latest.Value[[]wire.Caller]{}
		r := &Renewal{Env: env, Node: m.Node, Cache: kube.Cache{Paths: m.Node.Paths, Authorities: trust.Authorities}, Trust: trust, View: &m.Keeper.View, Servers: servers.Get, Links: servers}
		testkit.Go(t, r.Run)
		looptest.Pass(time.Minute)
		testkit.Equal(t, []any{r.Certified().Get(), r.Applied(), looptest.Codes(env) == nil}, []any{false, roster.NoSerial, true})

		servers.Set(looptest.Callers(server)())
		synctest.Wait()
		testkit.Equal(t, []any{r.Certified().Get(), r.Applied()}, []any{true, 0})
		for range 8 {
			looptest.Pass(5 * time.Minute)
			testkit.Equal(t, time.Until(r.FirstEnd()) > 15*time.Minute, true)
		}
	})
}

func TestOwnKubeconfigIsWrittenAgainWhenItIsRevokedAndOthersAreKept(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := plantest.First(t, "a")
		ring, path := startRing(t, m), m.Node.Config.WriteKubeconfig
		testkit.OK(t, os.WriteFile(path, []byte("another cluster's"), 0o600))
		testkit.Go(t, (&Kubeconfigs{Env: ring.Env, Node: m.Node, Roster: m.Roster, Signing: ring.Signing()}).Run)
		looptest.Pass(5 * time.Minute)
		first := string(testkit.Must(os.ReadFile(path)))
		m.Change(t, func(s *roster.State) {
			testkit.Equal(t, len(testkit.Must(s.RevokeKubeconfigs(adminUser, time.Now()))), 1)
		})
		looptest.Pass(time.Minute)
		testkit.Equal(t, string(testkit.Must(os.ReadFile(path))) != first, true)
		kept := testkit.Must(filepath.Glob(path + ".*"))
		testkit.Equal(t, len(kept), 1)
		testkit.Equal(t, string(testkit.Must(os.ReadFile(kept[0]))), "another cluster's")
	})
}
