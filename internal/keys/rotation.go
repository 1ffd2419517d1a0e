package keys

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"muster/internal/api"
	"muster/internal/backup"
	"muster/internal/clock"
	"muster/internal/finding"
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

// Rotation replaces the cluster's keys. Any server begins one, and the one that leads etcd takes it from step to step.
type Rotation struct {
	Env      *loop.Env
	Node     *plan.Node
	Roster   *roster.Store
	Lead     latest.View[roster.Lead]
	Presence *join.Presence
	Ring     *Ring
	Reach    Members
	API      Kubernetes
	// SecretsByKey counts those in etcd, by the name of the key that each is stored under.
	SecretsByKey func(context.Context) (map[string]int, error)
	// ReplaceRecoveryKey does so, unless the one with that public half has been replaced already.
	ReplaceRecoveryKey func(ctx context.Context, old string) error
}

// Members is a protocol.Reach.
type Members interface {
	Online(ctx context.Context) []string
	Ask(ctx context.Context, id, messageType string, request, reply any) error
}

// Kubernetes is what a rotation needs of a kube.Client.
type Kubernetes interface {
	ReissueStoredTokens(context.Context) error
	HasPods(context.Context) (bool, error)
	PublishAuthorities(context.Context, pki.Bundles) error
	RewriteSecrets(context.Context) error
}

// RotateAuthorities begins a rotation of the signing keys, unless one is under way.
func (r *Rotation) RotateAuthorities(ctx context.Context, grace time.Duration) (api.Progress, error) {
	id := pki.NewID()
	fresh := pki.Keyring{Signers: map[string]*pki.Signers{id: pki.NewSigners(r.Roster.Latest.Get().Cluster.ID, clock.Now())}}
	if err := r.begin(ctx, fresh, signingOf, func(keys roster.Keys) roster.Keys {
		next := keys.Signing.Begin(id, clock.Now())
		next.Grace = grace
		return keys.WithSigning(next, r.Ring.Keyring().Get())
	}); err != nil {
		return api.Progress{}, err
	}
	return r.AuthoritiesProgress(ctx, wire.None{})
}

// RotateEncryption does the same for the key of Secrets.
func (r *Rotation) RotateEncryption(ctx context.Context, _ wire.None) (api.Progress, error) {
	id := pki.NewID()
	fresh := pki.Keyring{Encryption: map[string][]byte{id: pki.NewEncryptionKey()}}
	if err := r.begin(ctx, fresh, encryptionOf, func(keys roster.Keys) roster.Keys {
		return keys.WithEncryption(keys.Encryption.Begin(id, clock.Now()))
	}); err != nil {
		return api.Progress{}, err
	}
	return r.EncryptionProgress(ctx, wire.None{})
}

// kindOfKey picks one of the two rotations, and the keys that it accepts.
type kindOfKey func(roster.Keys) (roster.Rotation, pki.Wanted)

func signingOf(keys roster.Keys) (roster.Rotation, pki.Wanted) {
	return keys.Signing, pki.Wanted{Signers: keys.Signing.Accepted()}
}

func encryptionOf(keys roster.Keys) (roster.Rotation, pki.Wanted) {
	return keys.Encryption, pki.Wanted{Encryption: keys.Encryption.Accepted()}
}

// begin has the new key on disk before the roster names it. A rotation
// under way is left to go on, unless its new key is lost before anything used it.
func (r *Rotation) begin(ctx context.Context, fresh pki.Keyring, kind kindOfKey, begin func(roster.Keys) roster.Keys) error {
	members, err := r.Roster.Current(ctx)
	if err != nil {
		return err
	}
	keys := members.Cluster.Keys
	rotation, accepted := kind(keys)
	if rotation.Step != roster.Settled && (rotation.Step != roster.Trust || r.Ring.Fetch(ctx, accepted) == nil) {
		return nil
	}
	if err := cmp.Or(r.Ring.Fetch(ctx, keys.Needed()), r.Ring.Add(fresh)); err != nil {
		return err
	}
	if rotation.Compromised() {
		// Whoever has the old keys could get the new ones from a later backup, or by joining.
		if err := r.ReplaceRecoveryKey(ctx, members.Cluster.Backups.Recipient); err != nil {
			return err
		}
	}
	return r.Roster.Change(ctx, func(members *roster.State) error {
		if rotation.Compromised() {
			members.EndServerTokens(clock.Now())
		}
		if now, _ := kind(members.Cluster.Keys); slices.Equal(now.Accepted(), rotation.Accepted()) && now.Step == rotation.Step {
			members.EditCluster(func(c *roster.Cluster) { c.Keys = begin(c.Keys) })
		}
		return nil
	})
}

// AuthoritiesProgress only reports.
func (r *Rotation) AuthoritiesProgress(ctx context.Context, _ wire.None) (api.Progress, error) {
	return r.progress(ctx, signingOf), nil
}

// EncryptionProgress only reports.
func (r *Rotation) EncryptionProgress(ctx context.Context, _ wire.None) (api.Progress, error) {
	return r.progress(ctx, encryptionOf), nil
}

func (r *Rotation) progress(ctx context.Context, kind kindOfKey) api.Progress {
	members := r.Roster.Latest.Get()
	rotation, _ := kind(members.Cluster.Keys)
	progress := api.Progress{Step: rotation.Step, Key: rotation.InUse(), Since: rotation.Since, Waiting: []string{}, Findings: []*finding.Finding{}}
	if rotation.Step == roster.Settled {
		progress.Findings = append(progress.Findings, finding.All(backup.UnsavedKey(members.Cluster))...)
		return progress
	}
	progress.Waiting = append(progress.Waiting, r.behind(ctx, members)...)
	for _, f := range slices.Concat(r.Env.Board.Current(), r.Presence.Findings(r.Lead.Get().Leader)) {
		if len(progress.Findings) == 0 && finding.Is(f, finding.RotationStalled, finding.QuorumLost) {
			progress.Findings = append(progress.Findings, f)
		}
	}
	return progress
}

// EncryptionStatus adds which key each Secret is under.
func (r *Rotation) EncryptionStatus(ctx context.Context, _ wire.None) (api.Encryption, error) {
	byName, err := r.SecretsByKey(ctx)
	if err != nil {
		return api.Encryption{}, finding.New(finding.QuorumLost, "the server cannot read the Secrets in etcd").With("error", "%v", err)
	}
	status := api.Encryption{Progress: r.progress(ctx, encryptionOf), Secrets: map[string]int{}}
	for name, count := range byName {
		status.Secrets[cmp.Or(strings.TrimPrefix(name, kube.EncryptionKeyName("")), "none")] = count
	}
	return status, nil
}

// behind names the members that have not applied the roster's keys. Every server
// counts. An agent that is off does not: it follows the succession when it returns.
func (r *Rotation) behind(ctx context.Context, members *roster.State) []string {
	online, active := r.Reach.Online(ctx), members.In(roster.Active)
	names := make([]string, len(active))
	var asking errgroup.Group
	asking.SetLimit(protocol.ParallelRequests)
	for i, member := range active {
		if member.Role == roster.Agent && !r.Presence.Online(member.ID) && !slices.Contains(online, member.ID) {
			continue
		}
		asking.Go(func() error {
			ctx, cancel := context.WithTimeout(ctx, protocol.PeerTimeout)
			defer cancel()
			var reply protocol.KeysReply
			if r.Reach.Ask(ctx, member.ID, string(protocol.Keys), nil, &reply) != nil || reply.Serial < members.Cluster.Keys.Serial {
				names[i] = member.Name
			}
			return nil
		})
	}
	_ = asking.Wait()
	return slices.DeleteFunc(names, func(name string) bool { return name == "" })
}
