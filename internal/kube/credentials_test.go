package kube

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"testing"
	"time"

	"muster/internal/address"
	"muster/internal/finding"
	"muster/internal/pki"
	"muster/internal/roster"
	"muster/internal/roster/rostertest"
	"muster/internal/state"
	"muster/internal/testkit"
)

const day = 24 * time.Hour

var (
	secrets  = pki.NewSigners(rostertest.ClusterID, rostertest.Epoch)
	settings = rostertest.Settings("10.42.0.0/16", "fd42::/56")
)

// newMember returns an active agent with the pod ranges of the index.
func newMember(name string, index int) *roster.Member {
	member := roster.NewMember(pki.PublicKey(name), rostertest.Agent(name), rostertest.Epoch)
	member.Phase, member.PodCIDRs = roster.Active, settings.Block(index)
	return member
}

func signOne(member roster.Peer, allowed []Credential, credential Credential) (Certificates, error) {
	return Signer{Signers: secrets}.Sign(member, settings, allowed, Requests{credential: pki.NewKey().PublicDER()}, rostertest.Epoch)
}

func TestWhatEachCredentialSays(t *testing.T) {
	member, all := newMember("pi-4", 1).Peer, slices.Concat(NodeCredentials, ServerCredentials)
	want := map[Credential]string{
		KubeletClient:        "client-ca system:node:pi-4 [system:nodes] [] []",
		KubeletServing:       "kubelet-ca system:node:pi-4 [] [pi-4] [192.0.2.14 2001:db8::14 10.42.1.1]",
		ProxyClient:          "client-ca system:kube-proxy [] [] []",
		DNSClient:            "client-ca muster:coredns [] [] []",
		managerClient:        "client-ca system:kube-controller-manager [] [] []",
		schedulerClient:      "client-ca system:kube-scheduler [] [] []",
		SupervisorCredential: "client-ca muster:supervisor:pi-4 [muster:supervisors] [] []",
		apiToKubelet:         "client-ca muster:kube-apiserver [] [] []",
		MetricsClient:        "client-ca muster:metrics-server [] [] []",
		Membership:           "kubelet-ca pi-4 [role:agent key:" + member.Key.Pin().String() + "] [] []",
		frontProxyClient:     "front-proxy-ca muster:front-proxy [] [] []",
		apiServing: "server-ca kube-apiserver [] [kubernetes kubernetes.default kubernetes.default.svc kubernetes.default.svc.cluster.local localhost] " +
			"[192.0.2.14 2001:db8::14 127.0.0.1 ::1 10.43.0.1]",
	}
	for _, credential := range all {
		c := testkit.Must(pki.ParseCertificate([]byte(testkit.Must(signOne(member, all, credential))[credential])))
		issuer := pki.Purposes[slices.IndexFunc(pki.Purposes, func(p pki.Purpose) bool { return c.CheckSignatureFrom(secrets.Authorities[p].Certificate) == nil })]
		testkit.Equal(t, fmt.Sprintf("%s %s %v %v %v", issuer, c.Subject.CommonName, c.Subject.Organization, c.DNSNames, c.IPAddresses), want[credential])
		testkit.Equal(t, pki.HolderOf(c), "member:"+member.ID)
	}
}

func TestMemberMayAskOnlyForANodesCredentials(t *testing.T) {
	for _, credential := range slices.Concat(ServerCredentials, []Credential{"", "admin", "Kubelet", "../kubelet"}) {
		key := pki.NewKey().PublicDER()
		certificates, err := Signer{Signers: secrets}.Sign(newMember("pi-4", 1).Peer, settings, NodeCredentials, Requests{KubeletClient: key, credential: key}, rostertest.Epoch)
		testkit.Code(t, err, finding.NotAllowed)
		testkit.Equal(t, len(certificates), 0)
	}
}

// holder is a node with a full cache.
type holder struct {
	Cache
	member roster.Peer
	now    time.Time
	outage error
}

func newHolder(t *testing.T) *holder {
	h := &holder{Cache: Cache{state.Paths{Data: t.TempDir()}, func() pki.Bundles { return pki.BundlesOf(secrets) }}, member: newMember("pi-4", 1).Peer, now: rostertest.Epoch}
	testkit.Equal(t, h.Has(NodeCredentials), false)
	testkit.Equal(t, len(testkit.Must(h.refill(t))), len(NodeCredentials))
	return h
}

// refill returns what had to be asked for.
func (h *holder) refill(t *testing.T) (asked []Credential, err error) {
	err = h.Refill(t.Context(), h.member, settings, NodeCredentials, h.now, func(_ context.Context, requests Requests) (Certificates, error) {
		if asked = slices.Sorted(maps.Keys(requests)); h.outage != nil {
			return nil, h.outage
		}
		return Signer{Signers: secrets}.Sign(h.member, settings, NodeCredentials, requests, h.now)
	})
	return asked, err
}

func TestRefillAsksOnlyForWhatIsWrong(t *testing.T) {
	all := slices.Sorted(slices.Values(NodeCredentials))
	for name, c := range map[string]struct {
		spoil func(*holder) error
		want  []Credential
	}{
		"nine days on":       {func(h *holder) error { h.now = h.now.Add(9 * day); return nil }, nil},
		"a long sleep":       {func(h *holder) error { h.now = h.now.Add(400 * day); return nil }, all},
		"a clock set back":   {func(h *holder) error { h.now = h.now.Add(-day); return nil }, all},
		"renumbered":         {func(h *holder) error { h.member.Addresses = rostertest.Addresses("192.0.2.99"); return nil }, []Credential{KubeletServing}},
		"the folder deleted": {func(h *holder) error { return os.RemoveAll(h.Paths.Certs()) }, all},
		"an empty key":       {func(h *holder) error { return os.Truncate(h.keyFile(DNSClient), 0) }, []Credential{DNSClient}},
		"another key":        {func(h *holder) error { return state.WriteFile(h.keyFile(DNSClient), pki.NewKey().PEM()) }, []Credential{DNSClient}},
		"half a certificate": {func(h *holder) error { return os.Truncate(h.certificateFile(ProxyClient), 200) }, []Credential{ProxyClient}},
	} {
		t.Run(name, func(t *testing.T) {
			h := newHolder(t)
			testkit.OK(t, c.spoil(h))
			testkit.Equal(t, testkit.Must(h.refill(t)), c.want)
			testkit.Equal(t, testkit.Must(h.refill(t)), nil)
			testkit.Equal(t, h.Has(NodeCredentials), true)
		})
	}
}

func TestRenewalKeepsTheKeyAndSurvivesAnOutage(t *testing.T) {
	h := newHolder(t)
	key := testkit.Must(os.ReadFile(h.keyFile(KubeletClient)))
	h.now, h.outage = h.now.Add(11*day), errors.New("no server")
	testkit.Equal(t, testkit.Err(h.refill(t)), h.outage)
	testkit.Equal(t, h.Has(NodeCredentials), true)
	h.outage = nil
	testkit.Equal(t, len(testkit.Must(h.refill(t))), len(NodeCredentials))
	testkit.Equal(t, testkit.Must(os.ReadFile(h.keyFile(KubeletClient))), key)
}

func TestCertificateFromAnotherStepOfARotationIsNotStored(t *testing.T) {
	h := newHolder(t)
	before := h.Certificate(KubeletClient)
	rotated := pki.BundlesOf(pki.NewSigners(rostertest.ClusterID, h.now), secrets)
	h.Authorities = func() pki.Bundles { return rotated }
	testkit.Contains(t, fmt.Sprint(testkit.Err(h.refill(t))), "another authority")
	testkit.Equal(t, h.Certificate(KubeletClient).Raw, before.Raw)
}

func TestKubeconfigIsKnownAgainOnlyIfNothingHasChanged(t *testing.T) {
	server, trusted := testkit.Must(address.Parse("[2001:db8::10]:6443")), pki.BundlesOf(secrets)
	record := roster.Kubeconfig{ID: "abc", User: "ada", Created: rostertest.Epoch, Expires: rostertest.Epoch.Add(day)}
	data := testkit.Must(UserKubeconfig(secrets, trusted, record, server))
	testkit.Contains(t, string(data), "server: https://[2001:db8::10]:6443", "tls-server-name: kubernetes")
	testkit.Equal(t, KubeconfigID(data, trusted, server), "abc")
	testkit.Equal(t, KubeconfigID(data, trusted, server.WithPort(7443)), "")
	testkit.Equal(t, KubeconfigID(data, pki.BundlesOf(pki.NewSigners(rostertest.ClusterID, rostertest.Epoch)), server), "")
	testkit.Equal(t, KubeconfigID(nil, trusted, server), "")
}
