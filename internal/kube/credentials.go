// Package kube is how Muster configures Kubernetes' components, and keeps
// Kubernetes' objects in step with the roster.
package kube

import (
	"fmt"
	"slices"
	"time"

	"muster/internal/finding"
	"muster/internal/pki"
	"muster/internal/podnet"
	"muster/internal/roster"
)

// Credential names one component's key and certificate.
type Credential string

// The credentials. Each has a key of its own, and the least rights that will do.
const (
	KubeletClient  Credential = "kubelet"
	KubeletServing Credential = "kubelet-serving"
	ProxyClient    Credential = "kube-proxy"
	DNSClient      Credential = "coredns"
	// Membership is no component's: see roster.Peer.Proof.
	Membership Credential = "membership"

	apiServing       Credential = "kube-apiserver"
	apiToKubelet     Credential = "kube-apiserver-kubelet-client"
	frontProxyClient Credential = "front-proxy-client"
	managerClient    Credential = "kube-controller-manager"
	schedulerClient  Credential = "kube-scheduler"

	// SupervisorCredential has full rights.
	SupervisorCredential Credential = "supervisor"
	// MetricsClient is metrics-server, towards the API and kubelets.
	MetricsClient Credential = "metrics-server"
)

var (
	// PodCredentials are the ones that a node cannot run pods without.
	PodCredentials = []Credential{KubeletClient, KubeletServing, ProxyClient, DNSClient}
	// NodeCredentials are the ones that a member may ask a server for.
	NodeCredentials = append(slices.Clip(PodCredentials), Membership)
	// ServerCredentials never cross the wire: a server signs its own.
	ServerCredentials = []Credential{apiServing, apiToKubelet, frontProxyClient, managerClient, schedulerClient, SupervisorCredential, MetricsClient}
)

const (
	// apiServerName is in every server's certificate, so a client that asks for
	// it verifies the cluster, whatever address it dials.
	apiServerName    = "kubernetes"
	kubeletAPIUser   = "muster:kube-apiserver"
	dnsUser          = "muster:coredns"
	frontProxyUser   = "muster:front-proxy"
	supervisorsGroup = "muster:supervisors"
	// MetricsUser is the name that MetricsClient goes by.
	MetricsUser = "muster:metrics-server"
)

// subject decides what a credential says. It takes everything from the roster,
// and nothing from the request.
func (c Credential) subject(member roster.Peer, settings roster.Settings) (pki.Purpose, pki.Subject) {
	subject := pki.Subject{Holder: pki.MemberHolder(member.ID)}
	purpose := pki.ClientCA
	var addresses []string
	for _, addr := range member.Addresses {
		addresses = append(addresses, addr.String())
	}
	switch c {
	case Membership:
		return roster.ProofAuthority, member.Proof()
	case KubeletClient:
		subject.Name, subject.Groups = "system:node:"+member.Name, []string{"system:nodes"}
	case KubeletServing:
		// The API server comes by the pods' gateway to a node whose own address another has too.
		if len(member.PodCIDRs) > 0 && !slices.Contains(member.Addresses, podnet.Gateway(member.PodCIDRs[0])) {
			addresses = append(addresses, podnet.Gateway(member.PodCIDRs[0]).String())
		}
		purpose, subject.Name, subject.Hosts = pki.KubeletCA, "system:node:"+member.Name, append(addresses, member.Name)
	case ProxyClient, managerClient, schedulerClient:
		subject.Name = "system:" + string(c)
	case DNSClient:
		subject.Name = dnsUser
	case apiServing:
		// The member's name is left out: anyone who connects can read this certificate.
		purpose, subject.Name = pki.ServerCA, "kube-apiserver"
		subject.Hosts = slices.Concat(addresses, settings.TLSSANs, []string{
			apiServerName, "kubernetes.default", "kubernetes.default.svc", "kubernetes.default.svc." + settings.ClusterDomain,
			"localhost", "127.0.0.1", "::1", settings.APIServiceIP().String(),
		})
	case MetricsClient:
		subject.Name = MetricsUser
	case apiToKubelet:
		subject.Name = kubeletAPIUser
	case frontProxyClient:
		purpose, subject.Name = pki.FrontProxyCA, frontProxyUser
	case SupervisorCredential:
		subject.Name, subject.Groups = "muster:supervisor:"+member.Name, []string{supervisorsGroup}
	}
	return purpose, subject
}

type (
	// Requests holds the public key of each credential that is wanted.
	Requests map[Credential]pki.PublicKey
	// Certificates answers Requests, in PEM.
	Certificates map[Credential]string
)

// Signer is what a server signs with.
type Signer struct {
	*pki.Signers
	Succession string
}

// Sign answers a member's requests, which must all be among allowed.
func (s Signer) Sign(member roster.Peer, settings roster.Settings, allowed []Credential, requests Requests, now time.Time) (Certificates, error) {
	certificates := Certificates{}
	for credential, key := range requests {
		if !slices.Contains(allowed, credential) {
			return nil, finding.New(finding.NotAllowed, "a member may not ask for the credential %.40q", credential)
		}
		purpose, subject := credential.subject(member, settings)
		certificate, err := s.Authorities[purpose].Issue(subject, key, now, settings.LeafLifetime())
		if err != nil {
			return nil, fmt.Errorf("sign %s: %w", credential, err)
		}
		certificates[credential] = string(pki.CertificatePEM(certificate))
		// With these, a pod that read an earlier CA at its start still verifies the API.
		if chain := s.Authorities[purpose].Chain(s.Succession); purpose == pki.ServerCA {
			for _, voucher := range chain[:len(chain)-1] {
				certificates[credential] += string(pki.CertificatePEM(voucher))
			}
		}
	}
	return certificates, nil
}
