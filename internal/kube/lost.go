package kube

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"path"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/metadata"

	"muster/internal/clock"
	"muster/internal/latest"
)

// lostReason is on the conditions that LostNodes writes.
const lostReason = "NodeLost"

// Sighting is what the servers know of a machine.
type Sighting struct {
	// Lost is set if no server hears it, and it answers no echo. Heard is set if one does hear it.
	Lost, Heard bool
	// Instance tells one run of Muster there from the next.
	Instance string
}

// LostNodes takes a lost node's pods out of Services, and moves those that can run elsewhere. Kubernetes
// alone is slow at both, as it cannot tell a machine that is gone from a kubelet that is restarting.
type LostNodes struct {
	Client *Client
	Log    *slog.Logger
	Nodes  latest.Value[map[string]watchedNode]

	// due has, for each Node that is gone, when its pods are next looked at.
	due map[nodeState]time.Time
}

type nodeState struct {
	uid               string
	lost, unreachable bool
}

// Watch returns when its watch ends.
func (l *LostNodes) Watch(ctx context.Context) error {
	return follow(ctx, l.Client, nodesPath, &l.Nodes)
}

// Sync takes the sightings by Node name, and returns when it is next due.
func (l *LostNodes) Sync(ctx context.Context, sightings map[string]Sighting) (next time.Time, err error) {
	nodes, due := l.Nodes.Get(), map[nodeState]time.Time{}
	for name, node := range nodes {
		switch seen, lost := sightings[name], node.lost(); {
		case seen.Lost && lost == nil:
			err = errors.Join(err, l.markLost(ctx, node, seen))
		case seen.Heard && lost != nil:
			err = errors.Join(err, l.markBack(ctx, node, seen.Instance != "" && seen.Instance == lost.Value))
		case !node.goneSince().IsZero():
			state := nodeState{node.Metadata.UID, lost != nil, !node.unreachableSince().IsZero()}
			at := l.due[state]
			if !time.Now().Before(at) {
				var podsErr error
				if at, podsErr = l.tendPods(ctx, node, !seen.Heard && !isOneOfMany(node, nodes)); podsErr != nil {
					at, err = time.Time{}, errors.Join(err, podsErr)
				}
			}
			if due[state] = at; next.IsZero() || at.Before(next) {
				next = at
			}
		}
	}
	l.due = due
	return next, err
}

func (l *LostNodes) setTaints(ctx context.Context, node watchedNode, add ...Taint) error {
	taints := append(slices.DeleteFunc(slices.Clone(node.Spec.Taints), func(t Taint) bool { return t.Key == LostTaint }), add...)
	patch, _ := json.Marshal(object{"metadata": object{"resourceVersion": node.Metadata.ResourceVersion}, "spec": object{"taints": taints}})
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	_, err := l.Client.metadata.Resource(nodesResource).Patch(ctx, node.key(), types.MergePatchType, patch, metav1.PatchOptions{FieldManager: fieldManager})
	return err
}

// unlessChanged drops an error that the watch is about to explain.
func unlessChanged(err error) error {
	if apierrors.IsConflict(err) {
		return nil
	}
	return unlessGone(err)
}

// markLost leaves the pods to the round that the taint brings.
func (l *LostNodes) markLost(ctx context.Context, node watchedNode, seen Sighting) error {
	err := l.setTaints(ctx, node, Taint{Key: LostTaint, Value: seen.Instance, Effect: "NoSchedule", TimeAdded: new(metav1.NewTime(clock.Now()))})
	if err == nil {
		l.Log.Info(node.key() + " is out of every server's reach; its pods leave their Services")
	}
	return unlessChanged(err)
}

// markBack puts the pods back into their Services at once if the machine has run all along. After a restart only its kubelet knows how they are.
func (l *LostNodes) markBack(ctx context.Context, node watchedNode, ranAllAlong bool) error {
	if ranAllAlong && node.unreachableSince().IsZero() {
		pods, err := l.podsOn(ctx, node)
		for _, pod := range pods {
			if status, reason := pod.readiness(); status == "False" && reason == lostReason {
				err = errors.Join(err, l.setCondition(ctx, pod, "Ready", "True", ""))
			}
		}
		if err != nil {
			return err
		}
	}
	return unlessChanged(l.setTaints(ctx, node))
}

func (c *Client) read(ctx context.Context, path, fields string, into any) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	body, err := c.raw.Get().AbsPath(path).Param("fieldSelector", fields).DoRaw(ctx)
	if err != nil {
		return fmt.Errorf("list %s: %w", path, err)
	}
	return json.Unmarshal(body, into)
}

func (l *LostNodes) podsOn(ctx context.Context, node watchedNode) ([]nodesPod, error) {
	var list struct{ Items []nodesPod }
	err := l.Client.read(ctx, "/api/v1/pods", "spec.nodeName="+node.key(), &list)
	return list.Items, err
}

func (l *LostNodes) setCondition(ctx context.Context, pod nodesPod, kind, status, reason string) error {
	patch, _ := json.Marshal(object{"metadata": object{"uid": pod.Metadata.UID}, "status": object{"conditions": []object{
		{"type": kind, "status": status, "reason": reason, "lastTransitionTime": metav1.NewTime(clock.Now())},
	}}})
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	_, err := l.pods(pod).Patch(ctx, pod.Metadata.Name, types.StrategicMergePatchType, patch, metav1.PatchOptions{}, "status")
	return unlessChanged(err)
}

func (l *LostNodes) pods(of nodesPod) metadata.ResourceInterface {
	return l.Client.metadata.Resource(podsResource).Namespace(of.Metadata.Namespace)
}

// tiedClaims returns NAMESPACE/NAME of those whose volumes are on one machine's own disk.
func (l *LostNodes) tiedClaims(ctx context.Context) (map[string]bool, error) {
	var list struct {
		Items []struct {
			Spec struct {
				ClaimRef        Reference
				Local, HostPath *struct{}
				NodeAffinity    struct {
					Required struct {
						NodeSelectorTerms []struct{ MatchExpressions []struct{ Key string } }
					}
				}
			}
		}
	}
	err := l.Client.read(ctx, "/api/v1/persistentvolumes", "", &list)
	tied := map[string]bool{}
	for _, volume := range list.Items {
		onOne := volume.Spec.Local != nil || volume.Spec.HostPath != nil
		for _, term := range volume.Spec.NodeAffinity.Required.NodeSelectorTerms {
			// Drivers that keep volumes on a node name it by a label of their own, which ends like this.
			onOne = onOne || slices.ContainsFunc(term.MatchExpressions, func(e struct{ Key string }) bool {
				return slices.Contains([]string{"hostname", "node", "nodename"}, path.Base(e.Key))
			})
		}
		tied[volume.Spec.ClaimRef.Namespace+"/"+volume.Spec.ClaimRef.Name] = onOne
	}
	return tied, err
}

// tendPods returns when to look again.
func (l *LostNodes) tendPods(ctx context.Context, node watchedNode, mayEvict bool) (next time.Time, _ error) {
	const recheck = time.Minute
	pods, err := l.podsOn(ctx, node)
	for _, pod := range pods {
		if status, _ := pod.readiness(); status == "True" && node.lost() != nil {
			err = errors.Join(err, l.setCondition(ctx, pod, "Ready", "False", lostReason))
		}
	}
	if next = time.Now().Add(recheck); err != nil || len(pods) == 0 {
		return next, err
	}
	tied, err := l.tiedClaims(ctx)
	if err != nil {
		return next, err
	}
	for _, pod := range pods {
		var isTied bool
		for _, volume := range pod.Spec.Volumes {
			isTied = isTied || volume.PersistentVolumeClaim.ClaimName != "" && tied[pod.Metadata.Namespace+"/"+volume.PersistentVolumeClaim.ClaimName]
		}
		switch at := pod.leavesAt(node, isTied); {
		case at.IsZero():
		case at.After(clock.Now()):
			next = time.Now().Add(min(time.Until(next), at.Sub(clock.Now())))
		case mayEvict:
			err = errors.Join(err, l.evict(ctx, pod, node))
		}
	}
	return next, err
}

func (l *LostNodes) evict(ctx context.Context, pod nodesPod, node watchedNode) error {
	// A Job's failure policy goes by this, as it does after Kubernetes' own evictions.
	if err := l.setCondition(ctx, pod, "DisruptionTarget", "True", lostReason); err != nil {
		return err
	}
	l.Log.Info(fmt.Sprintf("evicting the pod %s/%s from %s, which is gone", pod.Metadata.Namespace, pod.Metadata.Name, node.key()))
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	return unlessChanged(l.pods(pod).Delete(ctx, pod.Metadata.Name, metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(pod.Metadata.UID)}))
}
