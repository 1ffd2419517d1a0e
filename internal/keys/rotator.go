package keys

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
	"muster/internal/loop"
	"muster/internal/roster"
)

const (
	rotationInterval = 300 * time.Millisecond
	// stalledAfter allows for each server's restart in turn, on slow machines.
	stalledAfter = 3 * time.Minute
)

// Run returns when ctx ends.
func (r *Rotation) Run(ctx context.Context) {
	loop.WhileLeading(ctx, r.Lead, func(leading context.Context) {
		r.Env.Keep(leading, loop.New("rotation", time.Hour, (&rotator{of: r}).run, &r.Roster.Latest))
	})
}

// rotator takes rotations from step to step. It runs on etcd's leader and keeps
// nothing that matters in memory, so any server can carry on for another.
type rotator struct {
	of *Rotation
	// tokensReplaced is when every node had fetched new tokens for its pods.
	tokensReplaced time.Time
}

func (r *rotator) run(ctx context.Context) error {
	defer r.of.Env.Board.Set("rotation's progress", nil)
	serial, since := roster.NoSerial, time.Now()
	for {
		members := r.of.Roster.Latest.Get()
		keys := members.Cluster.Keys
		if keys.Signing.Step == roster.Settled && keys.Encryption.Step == roster.Settled {
			break
		}
		if keys.Serial != serial {
			serial, since = keys.Serial, time.Now()
			r.of.Env.Board.Set("rotation's progress", nil)
		}
		stalled := finding.New(finding.RotationStalled, "the rotation of the cluster's keys cannot go on")
		if waiting := r.of.behind(ctx, members); len(waiting) > 0 {
			serverAway := slices.ContainsFunc(members.Servers(), func(server *roster.Member) bool { return !r.of.Presence.Online(server.ID) })
			if time.Since(since) > stalledAfter || (serverAway && time.Since(since) > loop.Patience) {
				r.of.Env.Board.Set("rotation's progress", stalled.With("waiting for", "%.400s", strings.Join(waiting, ", ")))
			}
		} else if err := r.advance(ctx, keys); err != nil && time.Since(since) > loop.Patience {
			r.of.Env.Board.Set("rotation's progress", stalled.With("error", "%.600v", err).WithFix("remove the cause; the rotation then goes on by itself"))
			latest.Sleep(ctx, loop.LongestRetry)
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
		next = next.WithSigning(keys.Signing.Next(clock.Now()), r.of.Ring.Keyring().Get())
	}
	encryptionDone, encryptionErr := r.finishEncryption(ctx, keys.Encryption)
	if encryptionDone {
		next = next.WithEncryption(keys.Encryption.Next(clock.Now()))
	}
	if next.Serial == keys.Serial {
		return errors.Join(signingErr, encryptionErr)
	}
	complete := signingDone && next.Signing.Step == roster.Settled
	return r.of.Roster.Change(ctx, func(members *roster.State) error {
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
			if err := r.of.API.ReissueStoredTokens(ctx); err != nil {
				return false, err
			}
			r.tokensReplaced = time.Now()
		}
		if time.Since(r.tokensReplaced) >= keys.Signing.Grace {
			return true, nil
		}
		hasPods, err := r.of.API.HasPods(ctx)
		return err == nil && !hasPods, err
	case roster.Retire:
		err := r.of.API.PublishAuthorities(ctx, keys.Authorities)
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
	if err := r.of.API.RewriteSecrets(ctx); err != nil {
		return false, err
	}
	// A Secret left under the old key would be lost with it, so etcd has the last word.
	counts, err := r.of.SecretsByKey(ctx)
	if left := counts[kube.EncryptionKeyName(rotation.Other)]; left > 0 {
		err = fmt.Errorf("%d Secrets are still stored under the old key", left)
	}
	return err == nil, err
}
