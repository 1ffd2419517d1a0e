package volumes

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"muster/internal/finding"
	"muster/internal/latest"
)

const (
	// settleTime is how long a command waits for the hold that an earlier one has left.
	settleTime = 5 * time.Second
	settlePoll = time.Second
)

// Settle releases the holds of jobs that have been cut short, and has nodes set aside their copies of volumes that are elsewhere now.
func (s *Steward) Settle(ctx context.Context) error {
	held, err := s.releaseAbandoned(ctx, "")
	for _, claim := range slices.Sorted(maps.Keys(held)) {
		err = errors.Join(err, held[claim])
	}
	if errors.Is(err, errPodLingers) {
		time.AfterFunc(settlePoll, func() { s.Relocated.Set(struct{}{}) })
	}
	if err != nil {
		err = finding.New(finding.VolumeStuck, "a move or a restore that was cut short cannot be tidied up yet").With("cause", "%.600v", err)
	}
	return errors.Join(err, s.setStaleAside(ctx))
}

// settleFor lets a command that is run again find the volume back. Planned without it, a restore would take the volume for lost.
func (s *Steward) settleFor(ctx context.Context, request Request) error {
	target, restoring := cmp.Or(request.As, request.Claim), ""
	if request.Kind == Restore {
		restoring = target
	}
	for deadline := time.Now().Add(settleTime); ; {
		held, err := s.releaseAbandoned(ctx, restoring)
		if err != nil {
			return finding.New(finding.APIFailing, "the holds on volumes cannot be listed").With("error", "%.600v", err)
		}
		cause, isHeld := held[target]
		if !isHeld {
			return nil
		}
		if time.Now().After(deadline) || !latest.Sleep(ctx, settlePoll) {
			busy := finding.New(finding.ServerBusy, "an earlier move or restore of %s has not let go of the volume yet", target).WithFix("run the command again in a moment")
			if errors.Is(cause, errNodeAway) {
				busy = busy.WithFix("bring that node back, or restore the volume on another")
			}
			if cause != nil {
				busy = busy.With("cause", "%.600v", cause)
			}
			return busy
		}
	}
}

// tidy does the work as a job, unless one has the claim, or has ended since the work was decided on.
func (s *Steward) tidy(ctx context.Context, claim string, ended <-chan struct{}, work func(context.Context) error) error {
	var failure error
	j, err := s.launch(Request{Kind: "tidying", Claim: claim}, plan{claims: []string{claim}, run: func(ctx context.Context, _ *job) error {
		ctx, cancel := context.WithTimeout(ctx, taskTimeout)
		defer cancel()
		failure = work(ctx)
		return nil
	}}, true, ended)
	if err != nil {
		return nil
	}
	if _, err := j.Await(ctx, isDone); err != nil {
		return err
	}
	return failure
}

func readHold(item unstructured.Unstructured) (h hold, ok bool) {
	text, _, _ := unstructured.NestedString(item.Object, "data", holdKey)
	return h, json.Unmarshal([]byte(text), &h) == nil && h.Format == holdFormat
}

// releaseAbandoned returns the claims that are still held, each with its cause, or with nil if a job has it.
// For the one that is about to be restored, it waits for no node that is away.
func (s *Steward) releaseAbandoned(ctx context.Context, restoring string) (map[string]error, error) {
	holds := s.Client.Objects().Resource(configMapsResource).Namespace(metav1.NamespaceSystem)
	found, err := holds.List(ctx, metav1.ListOptions{LabelSelector: holdLabel + "=true"})
	if err != nil {
		return nil, err
	}
	held := map[string]error{}
	for _, item := range found.Items {
		listed, _ := readHold(item)
		tried := false
		failure := s.tidy(ctx, listed.Claim, nil, func(ctx context.Context) error {
			tried = true
			// Its own job may have released it since the listing.
			now, err := holds.Get(ctx, item.GetName(), metav1.GetOptions{})
			if err != nil {
				return unlessOvertaken(err)
			}
			if h, ok := readHold(*now); ok {
				return s.release(ctx, h, h.Claim == restoring)
			}
			return fmt.Errorf("the ConfigMap %s of kube-system is damaged, or was written by a newer Muster", item.GetName())
		})
		if failure != nil || !tried {
			held[listed.Claim] = errors.Join(held[listed.Claim], failure)
		}
	}
	return held, nil
}

func (s *Steward) setStaleAside(ctx context.Context) error {
	volumes, err := list[volume](ctx, s.Client, volumesResource)
	isOnline := func(string) bool { return false }
	if volumes = slices.DeleteFunc(volumes, func(v volume) bool { return !v.ours() || len(v.staleCopies()) == 0 }); len(volumes) > 0 {
		isOnline = s.Places.isOnline(ctx)
	}
	for _, listed := range volumes {
		if !slices.ContainsFunc(listed.staleCopies(), func(c staleCopy) bool { return isOnline(c.Node) }) {
			continue
		}
		err = errors.Join(err, s.tidy(ctx, listed.Spec.ClaimRef.Namespace+"/"+listed.Spec.ClaimRef.Name, nil, func(ctx context.Context) (failure error) {
			v, _, err := s.getVolume(ctx, listed.Name)
			node, dir, placeErr := v.place()
			if err != nil || placeErr != nil {
				return unlessOvertaken(err)
			}
			var left any
			if copies := slices.DeleteFunc(v.staleCopies(), func(c staleCopy) bool {
				if c.volume() != v.Name || c.Node == node && c.Directory == dir {
					return true
				}
				if !isOnline(c.Node) {
					return false
				}
				err := s.Places.call(ctx, c.Node, typeSetAside, c.setAsideRequest, nil)
				failure = cmp.Or(failure, err)
				return err == nil
			}); len(copies) > 0 {
				left = copies
			}
			return cmp.Or(annotate(ctx, s.Client, v, staleAnnotation, left), failure)
		}))
	}
	return err
}
