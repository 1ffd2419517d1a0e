package node

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"muster/internal/clock"
	"muster/internal/finding"
	"muster/internal/kube"
	"muster/internal/pki"
	"muster/internal/roster"
	"muster/internal/wire"
)

// The operations that rotate keys. Each of the first two begins a rotation unless one is under way.
const (
	RotateAuthorities Operation[time.Duration, Progress] = "rotate-ca"
	RotateEncryption  Operation[wire.None, Progress]     = "rotate-secrets"
	// The others only report.
	AuthoritiesProgress Operation[wire.None, Progress]   = "rotate-ca-progress"
	EncryptionProgress  Operation[wire.None, Progress]   = "rotate-secrets-progress"
	EncryptionStatus    Operation[wire.None, Encryption] = "secrets-status"
)

// Progress is how far a rotation has come.
type Progress struct {
	// Step is empty between rotations.
	Step roster.Step `json:"step"`
	// Key is the ID of the one in use.
	Key   string    `json:"key"`
	Since time.Time `json:"since,omitzero"`
	// Waiting names the members that have yet to apply the step.
	Waiting  []string           `json:"waiting"`
	Findings []*finding.Finding `json:"findings"`
}

// Encryption is the state of Secrets at rest.
type Encryption struct {
	Progress
	// Secrets counts them by the ID of the key that each is stored under.
	Secrets map[string]int `json:"secrets"`
}

func (s *server) rotateAuthorities(ctx context.Context, grace time.Duration) (Progress, error) {
	id := pki.NewID()
	fresh := pki.Keyring{Signers: map[string]*pki.Signers{id: pki.NewSigners(s.remembered().Cluster.ID, clock.Now())}}
	if err := s.beginRotation(ctx, fresh, signingOf, func(keys roster.Keys) roster.Keys {
		next := keys.Signing.Begin(id, clock.Now())
		next.Grace = grace
		return keys.WithSigning(next, s.keyring.Get())
	}); err != nil {
		return Progress{}, err
	}
	return s.authoritiesProgress(ctx, wire.None{})
}

func (s *server) rotateEncryption(ctx context.Context, _ wire.None) (Progress, error) {
	id := pki.NewID()
	fresh := pki.Keyring{Encryption: map[string][]byte{id: pki.NewEncryptionKey()}}
	if err := s.beginRotation(ctx, fresh, encryptionOf, func(keys roster.Keys) roster.Keys {
		return keys.WithEncryption(keys.Encryption.Begin(id, clock.Now()))
	}); err != nil {
		return Progress{}, err
	}
	return s.encryptionProgress(ctx, wire.None{})
}

// kindOfKey picks one of the two rotations, and the keys that it accepts.
type kindOfKey func(roster.Keys) (roster.Rotation, pki.Wanted)

func signingOf(keys roster.Keys) (roster.Rotation, pki.Wanted) {
	return keys.Signing, pki.Wanted{Signers: keys.Signing.Accepted()}
}

func encryptionOf(keys roster.Keys) (roster.Rotation, pki.Wanted) {
	return keys.Encryption, pki.Wanted{Encryption: keys.Encryption.Accepted()}
}

// beginRotation has the new key on disk before the roster names it. A rotation
// under way is left to go on, unless its new key is lost before anything used it.
func (s *server) beginRotation(ctx context.Context, fresh pki.Keyring, kind kindOfKey, begin func(roster.Keys) roster.Keys) error {
	members, err := s.roster.Current(ctx)
	if err != nil {
		return err
	}
	keys := members.Cluster.Keys
	rotation, accepted := kind(keys)
	if rotation.Step != roster.Settled && (rotation.Step != roster.Trust || s.fetchKeys(ctx, accepted) == nil) {
		return nil
	}
	if err := cmp.Or(s.fetchKeys(ctx, keys.Needed()), s.addKeys(fresh)); err != nil {
		return err
	}
	if rotation.Compromised() {
		// Whoever has the old keys could get the new ones from a later backup, or by joining.
		if err := s.newRecoveryKey(ctx, members.Cluster.Backups.Recipient); err != nil {
			return err
		}
	}
	return s.update(ctx, func(members *roster.State) error {
		if rotation.Compromised() {
			members.EndServerTokens(clock.Now())
		}
		if now, _ := kind(members.Cluster.Keys); slices.Equal(now.Accepted(), rotation.Accepted()) && now.Step == rotation.Step {
			members.EditCluster(func(c *roster.Cluster) { c.Keys = begin(c.Keys) })
		}
		return nil
	})
}

func (s *server) authoritiesProgress(ctx context.Context, _ wire.None) (Progress, error) {
	return s.rotationProgress(ctx, signingOf), nil
}

func (s *server) encryptionProgress(ctx context.Context, _ wire.None) (Progress, error) {
	return s.rotationProgress(ctx, encryptionOf), nil
}

func (s *server) rotationProgress(ctx context.Context, kind kindOfKey) Progress {
	members := s.roster.Latest.Get()
	rotation, _ := kind(members.Cluster.Keys)
	progress := Progress{Step: rotation.Step, Key: rotation.InUse(), Since: rotation.Since, Waiting: []string{}, Findings: []*finding.Finding{}}
	if rotation.Step == roster.Settled {
		progress.Findings = append(progress.Findings, finding.All(unsavedRecoveryKey(members.Cluster))...)
		return progress
	}
	progress.Waiting = append(progress.Waiting, s.behind(ctx, members)...)
	for _, f := range slices.Concat(s.board.Current(), s.presence.Findings(s.leader.Get())) {
		if len(progress.Findings) == 0 && finding.Is(f, finding.RotationStalled, finding.QuorumLost) {
			progress.Findings = append(progress.Findings, f)
		}
	}
	return progress
}

func (s *server) encryptionStatus(ctx context.Context, _ wire.None) (Encryption, error) {
	byName, err := s.etcdClient.SecretsByKey(ctx)
	if err != nil {
		return Encryption{}, finding.New(finding.QuorumLost, "the server cannot read the Secrets in etcd").With("error", "%v", err)
	}
	status := Encryption{s.rotationProgress(ctx, encryptionOf), map[string]int{}}
	for name, count := range byName {
		status.Secrets[cmp.Or(strings.TrimPrefix(name, kube.EncryptionKeyName("")), "none")] = count
	}
	return status, nil
}

// behind names the members that have not applied the roster's keys. Every server
// counts. An agent that is off does not: it follows the succession when it returns.
func (s *server) behind(ctx context.Context, members *roster.State) []string {
	online, active := s.online(ctx), members.In(roster.Active)
	names := make([]string, len(active))
	var asking errgroup.Group
	asking.SetLimit(parallelProbes)
	for i, member := range active {
		if member.Role == roster.Agent && !s.presence.Online(member.ID) && !slices.Contains(online, member.ID) {
			continue
		}
		asking.Go(func() error {
			ctx, cancel := context.WithTimeout(ctx, peerTimeout)
			defer cancel()
			var reply keysReply
			if s.askMember(ctx, member.ID, typeKeys, nil, &reply) != nil || reply.Serial < members.Cluster.Keys.Serial {
				names[i] = member.Name
			}
			return nil
		})
	}
	_ = asking.Wait()
	return slices.DeleteFunc(names, func(name string) bool { return name == "" })
}
