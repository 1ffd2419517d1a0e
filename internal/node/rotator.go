package node

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	"muster/internal/clock"
	"muster/internal/finding"
	"muster/internal/kube"
	"muster/internal/latest"
	"muster/internal/roster"
)

const (
	rotationInterval = 300 * time.Millisecond
	// stalledAfter allows for each server's restart in turn, on slow machines.
	stalledAfter = 3 * time.Minute
)

// rotator takes rotations from step to step. It runs on etcd's leader and keeps
// nothing that matters in memory, so any server can carry on for another.
type rotator struct {
	*server
	// tokensReplaced is when every node had fetched new tokens for its pods.
	tokensReplaced time.Time
}

func (r *rotator) run(ctx context.Context) error {
	defer r.board.Set("rotation's progress", nil)
	serial, since := noSerial, time.Now()
	for r.leader.Get() == r.self.ID {
		members := r.roster.Latest.Get()
		keys := members.Cluster.Keys
		if keys.Signing.Step == roster.Settled && keys.Encryption.Step == roster.Settled {
			break
		}
		if keys.Serial != serial {
			serial, since = keys.Serial, time.Now()
			r.board.Set("rotation's progress", nil)
		}
		stalled := finding.New(finding.RotationStalled, "the rotation of the cluster's keys cannot go on")
		if waiting := r.behind(ctx, members); len(waiting) > 0 {
			serverAway := slices.ContainsFunc(members.Servers(), func(server *roster.Member) bool { return !r.presence.Online(server.ID) })
			if time.Since(since) > stalledAfter || (serverAway && time.Since(since) > patience) {
				r.board.Set("rotation's progress", stalled.With("waiting for", "%.400s", strings.Join(waiting, ", ")))
			}
		} else if err := r.advance(ctx, keys); err != nil && time.Since(since) > patience {
			r.board.Set("rotation's progress", stalled.With("error", "%.600v", err).WithFix("remove the cause; the rotation then goes on by itself"))
			latest.Sleep(ctx, longestRepairRetry)
		}
		if !latest.Sleep(ctx, rotationInterval) {
			break
		}
	}
	r.tokensReplaced = time.Time{}
	return nil
}

// advance ends a step that every member has applied.
func (r *rotator) advance(ctx context.Context, keys roster.Keys) error {
	signingDone, signingErr := r.finishSigning(ctx, keys)
	next := keys
	if signingDone {
		next = next.WithSigning(keys.Signing.Next(clock.Now()), r.keyring.Get())
	}
	encryptionDone, encryptionErr := r.finishEncryption(ctx, keys.Encryption)
	if encryptionDone {
		next = next.WithEncryption(keys.Encryption.Next(clock.Now()))
	}
	if next.Serial == keys.Serial {
		return errors.Join(signingErr, encryptionErr)
	}
	complete := signingDone && next.Signing.Step == roster.Settled
	return r.update(ctx, func(members *roster.State) error {
		// A removal meanwhile changes who knows the keys, and not the serial.
		if !reflect.DeepEqual(members.Cluster.Keys, keys) {
			return nil
		}
		if complete && keys.Signing.Compromised() {
			// Until now, the old keys could pass for an administrator, and make more.
			members.EndServerTokens(clock.Now())
		}
		members.EditCluster(func(c *roster.Cluster) {
			// Nodes no longer trust the keys that earlier backups hold, so one is due out of turn.
			if c.Keys = next; complete {
				c.Backups.Slot, c.Backups.Owed = clock.Now(), true
			}
		})
		return nil
	})
}

func (r *rotator) finishSigning(ctx context.Context, keys roster.Keys) (bool, error) {
	switch keys.Signing.Step {
	case roster.Settled:
		return false, nil
	case roster.Refresh:
		if r.tokensReplaced.IsZero() {
			if err := r.anyAPI.ReissueStoredTokens(ctx); err != nil {
				return false, err
			}
			r.tokensReplaced = time.Now()
		}
		if time.Since(r.tokensReplaced) >= keys.Signing.Grace {
			return true, nil
		}
		hasPods, err := r.anyAPI.HasPods(ctx)
		return err == nil && !hasPods, err
	case roster.Retire:
		err := r.anyAPI.PublishAuthorities(ctx, keys.Authorities)
		return err == nil, err
	default:
		r.tokensReplaced = time.Time{}
		return true, nil
	}
}

func (r *rotator) finishEncryption(ctx context.Context, rotation roster.Rotation) (bool, error) {
	if rotation.Step != roster.Refresh {
		return rotation.Step != roster.Settled, nil
	}
	if err := r.anyAPI.RewriteSecrets(ctx); err != nil {
		return false, err
	}
	// A Secret left under the old key would be lost with it, so etcd has the last word.
	counts, err := r.etcdClient.SecretsByKey(ctx)
	if left := counts[kube.EncryptionKeyName(rotation.Other)]; left > 0 {
		err = fmt.Errorf("%d Secrets are still stored under the old key", left)
	}
	return err == nil, err
}
