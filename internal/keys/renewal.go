package keys

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"time"

	"muster/internal/api"
	"muster/internal/clock"
	"muster/internal/host"
	"muster/internal/join"
	"muster/internal/kube"
	"muster/internal/latest"
	"muster/internal/loop"
	"muster/internal/pki"
	"muster/internal/plan"
	"muster/internal/protocol"
	"muster/internal/roster"
	"muster/internal/wire"
)

// Renewal keeps this node's certificates fresh, and does its part in a rotation.
type Renewal struct {
	Env   *loop.Env
	Node  *plan.Node
	Cache kube.Cache
	Trust *Trust
	View  latest.View[join.View]
	// Servers returns those in reach, the preferred one first, and Links signals when they change.
	Servers func() []wire.Caller
	Links   latest.Signal
	// RestartHolders restarts the components that hold credentials, and no pod.
	RestartHolders func(context.Context) error

	certified latest.Value[bool]
	applied   latest.Value[*int]
	// tokensFrom is the ID of the key that has signed the tokens of this node's pods.
	tokensFrom string
}

// Certified is set once the components' credentials are on disk.
func (r *Renewal) Certified() latest.View[bool] { return &r.certified }

// Applied is the serial of the newest state of the keys that this node has acted on.
func (r *Renewal) Applied() int { return *cmp.Or(r.applied.Get(), new(roster.NoSerial)) }

// Run returns when ctx ends.
func (r *Renewal) Run(ctx context.Context) {
	r.tokensFrom = r.Trust.Get().Signing.Everywhere()
	r.Env.Keep(ctx, loop.New("certificates", loop.CheckInterval, r.refill, r.Links, r.Trust))
}

func (r *Renewal) refill(ctx context.Context) error {
	keys := r.Trust.Get()
	err := r.Cache.Refill(ctx, r.Node.Self, r.View.Get().Cluster.Settings, r.credentials(), clock.Now(), r.askToSign)
	if !r.certified.Get() && r.Cache.Has(kube.PodCredentials) {
		r.certified.Set(true)
	}
	if errors.Is(err, protocol.ErrNoLink) {
		// The link has its own finding, and wakes this loop when it is back.
		return nil
	}
	if err != nil {
		return err
	}
	// A kubelet that starts fetches a new token for every pod.
	if signer := keys.Signing.Everywhere(); signer != r.tokensFrom {
		if err := r.RestartHolders(ctx); err != nil {
			return err
		}
		r.tokensFrom = signer
	}
	r.applied.Set(&keys.Serial)
	return nil
}

// Renew does so now, whatever time the certificates have left.
func (r *Renewal) Renew(ctx context.Context) error {
	return r.Cache.Renew(ctx, r.credentials(), r.askToSign)
}

func (r *Renewal) askToSign(ctx context.Context, requests kube.Requests) (kube.Certificates, error) {
	return protocol.Sign.AskFirst(ctx, r.Servers(), requests)
}

// FirstEnd is that of the first of the node's certificates to end.
func (r *Renewal) FirstEnd() (end time.Time) {
	for _, credential := range r.credentials() {
		if certificate := r.Cache.Certificate(credential); certificate != nil && (end.IsZero() || certificate.NotAfter.Before(end)) {
			end = certificate.NotAfter
		}
	}
	return end
}

func (r *Renewal) credentials() []kube.Credential {
	if r.Node.Self.NoPods {
		return []kube.Credential{kube.Membership}
	}
	return kube.NodeCredentials
}

// Claim is what this node shows to a restored cluster that does not know it.
func (r *Renewal) Claim() *join.Claim {
	certificate := r.Cache.Certificate(kube.Membership)
	if certificate == nil {
		return nil
	}
	return &join.Claim{
		Certificate: string(pki.CertificatePEM(certificate)), PodCIDRs: r.Node.Self.PodCIDRs,
		Labels: r.Node.Config.NodeLabels, Taints: r.Node.Config.NodeTaints, Hardware: host.Hardware(),
	}
}

// List describes this node's certificates.
func (r *Renewal) List() api.Certificates {
	list := api.Certificates{Certificates: []api.Certificate{}}
	authorities := r.Trust.Authorities()
	add := func(name string, certificate *x509.Certificate) {
		described := api.Certificate{
			Name: name, Holder: certificate.Subject.CommonName, Issuer: "retired", Serial: certificate.SerialNumber.Text(16), NotAfter: certificate.NotAfter, Authority: certificate.IsCA,
		}
		for _, purpose := range pki.Purposes {
			for _, issuer := range authorities.Certificates(purpose) {
				if certificate.CheckSignatureFrom(issuer) == nil {
					described.Issuer = fmt.Sprintf("%s %.15s", purpose, pki.PinOf(issuer))
				}
			}
		}
		list.Certificates = append(list.Certificates, described)
	}
	for _, credential := range slices.Concat(r.credentials(), kube.ServerCredentials) {
		if certificate := r.Cache.Certificate(credential); certificate != nil {
			add(string(credential), certificate)
		}
	}
	for _, purpose := range pki.Purposes {
		for _, certificate := range authorities.Certificates(purpose) {
			add(string(purpose), certificate)
		}
	}
	return list
}
