package keys

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"slices"
	"time"

	"muster/internal/backup"
	"muster/internal/clock"
	"muster/internal/finding"
	"muster/internal/join"
	"muster/internal/kube"
	"muster/internal/latest"
	"muster/internal/link"
	"muster/internal/loop"
	"muster/internal/pki"
	"muster/internal/plan"
	"muster/internal/protocol"
	"muster/internal/roster"
	"muster/internal/state"
	"muster/internal/wire"
)

// Signing is what a server signs with, and presents at its front door.
type Signing struct {
	kube.Signer
	Keys roster.Keys
	Door *tls.Config
}

// Layout is the keys that a control plane is started with.
type Layout struct {
	Keys    roster.Keys
	Keyring pki.Keyring
}

// Held returns the accepted keys that this server has.
func (l Layout) Held() (signers, encryption []string) {
	return slices.DeleteFunc(l.Keys.Signing.Accepted(), func(id string) bool { return l.Keyring.Signers[id] == nil }),
		slices.DeleteFunc(l.Keys.Encryption.Accepted(), func(id string) bool { return l.Keyring.Encryption[id] == nil })
}

// Ring is a server's copy of the cluster's keys, and its own certificates.
type Ring struct {
	Env    *loop.Env
	Node   *plan.Node
	Record *state.Record
	Cache  kube.Cache
	Keeper *join.Keeper
	Roster *roster.Store
	Trust  *Trust
	// Others returns the other servers in reach.
	Others func() []wire.Caller

	keyring  latest.Value[pki.Keyring]
	signing  latest.Value[*Signing]
	prepared latest.Value[*roster.Keys]
}

// Keyring is the PKI folder as it is now.
func (r *Ring) Keyring() latest.View[pki.Keyring] { return &r.keyring }

// Signing is nil until Load has returned.
func (r *Ring) Signing() latest.View[*Signing] { return &r.signing }

// Prepared is the newest state of the keys that this server has certificates for, or nil.
func (r *Ring) Prepared() latest.View[*roster.Keys] { return &r.prepared }

// Layout is for when the ring is Prepared.
func (r *Ring) Layout() Layout { return Layout{*r.prepared.Get(), r.keyring.Get()} }

// Run needs the roster to be open, and returns when ctx ends.
func (r *Ring) Run(ctx context.Context) {
	r.Env.Keep(ctx,
		loop.New("keys", loop.CheckInterval, r.warn, &r.Roster.Latest, r.Trust),
		loop.New("server certificates", loop.CheckInterval, r.prepare, &r.Roster.Latest, r.Trust, &r.Keeper.Links),
	)
}

// Load gets the cluster's keys from the disk or, failing that, from another server.
func (r *Ring) Load(ctx context.Context) error {
	keyring, damage := pki.ParseKeyring(pki.ReadFolder(r.Node.Paths.PKI()), r.Trust.Get().Needed())
	r.keyring.Set(keyring)
	if damage != nil && !r.Record.Get().Joining && len(r.Keeper.View.Get().Servers(r.Node.Self.ID)) == 0 {
		return backup.WithRestoreFix(r.Node.Config, r.Record.Get().Cluster.ID, state.Damaged(r.Node.Paths.PKI(), damage))
	}
	for {
		linksChanged, keysChanged := r.Keeper.Links.Changed(), r.Trust.Changed()
		keys := r.Trust.Get()
		err := r.Fetch(ctx, keys.Needed())
		if err == nil {
			return r.signWith(keys)
		}
		if finding.Is(err, finding.DiskFull, finding.HostUnsupported) {
			return err
		}
		if !latest.Sleep(ctx, time.Second, linksChanged, keysChanged) {
			return context.Cause(ctx)
		}
	}
}

var errKeysMissing = loop.Symptom(finding.New(finding.ConnectionLost, "no server in reach has the cluster's newest keys").
	WithFix("start the other servers, or open the path to them"))

// Fetch asks the other servers for those of the keys that this one lacks.
func (r *Ring) Fetch(ctx context.Context, wanted pki.Wanted) error {
	for _, server := range r.Others() {
		if r.keyring.Get().Has(wanted) {
			break
		}
		files, _ := protocol.Secrets.Ask(ctx, server, wire.None{})
		theirs, _ := pki.ParseKeyring(files, pki.Wanted{})
		if err := r.Add(theirs); err != nil {
			return err
		}
	}
	if !r.keyring.Get().Has(wanted) {
		return errKeysMissing
	}
	return nil
}

// With is Fetch, and returns the keyring.
func (r *Ring) With(ctx context.Context, wanted pki.Wanted) (pki.Keyring, error) {
	err := r.Fetch(ctx, wanted)
	return r.keyring.Get(), err
}

// Renew gives the control plane new certificates now, if it has any yet.
func (r *Ring) Renew(ctx context.Context) error {
	if r.prepared.Get() == nil {
		return nil
	}
	return r.Cache.Renew(ctx, kube.ServerCredentials, r.signOwn)
}

// Add puts more keys on disk, and then in the ring.
func (r *Ring) Add(more pki.Keyring) error {
	err := r.Node.Paths.SaveKeyring(more)
	if err == nil {
		r.keyring.Update(func(old pki.Keyring) pki.Keyring { return old.With(more) })
	}
	return err
}

func (r *Ring) signWith(keys roster.Keys) error {
	if now := r.signing.Get(); now != nil && now.Keys.Serial == keys.Serial {
		return nil
	}
	signer := kube.Signer{Signers: r.keyring.Get().Signers[keys.Signing.InUse()], Succession: keys.Succession}
	door, err := link.ServerTLS(r.Node.Key, signer.Authorities[pki.ServerCA], signer.Succession)
	if err == nil {
		r.signing.Set(&Signing{signer, keys, door})
	}
	return err
}

// prepare brings the keyring and this server's own certificates in line with the roster.
func (r *Ring) prepare(ctx context.Context) error {
	if err := r.Trust.Take(*r.Roster.Latest.Get().Cluster); err != nil {
		return err
	}
	keys := r.Trust.Get()
	// A server can run without a key that nobody uses yet. The rotation waits for it.
	incomplete := r.Fetch(ctx, keys.Accepted())
	if !r.keyring.Get().Has(keys.Needed()) {
		return incomplete
	}
	if err := cmp.Or(r.signWith(keys), r.Cache.Refill(ctx, r.Node.Self, r.ownSettings(), kube.ServerCredentials, clock.Now(), r.signOwn)); err != nil {
		return err
	}
	r.prepared.Set(&keys)
	if err := r.Node.Paths.DeleteKeys(keys.Signing.Retired, keys.Encryption.Retired); err != nil {
		return err
	}
	r.keyring.Update(func(old pki.Keyring) pki.Keyring { return old.Without(keys.Signing.Retired, keys.Encryption.Retired) })
	if errors.Is(incomplete, errKeysMissing) {
		return nil
	}
	return incomplete
}

func (r *Ring) ownSettings() roster.Settings {
	cluster := r.Roster.Latest.Get().Cluster
	settings := cluster.Settings
	settings.TLSSANs = cluster.Hosts()
	return settings
}

func (r *Ring) signOwn(_ context.Context, requests kube.Requests) (kube.Certificates, error) {
	return r.signing.Get().Sign(r.Node.Self, r.ownSettings(), kube.ServerCredentials, requests, clock.Now())
}
