package kube

import (
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	// LostTaint is on the Node of a machine that no server hears, and that answers no echo. Its value tells which run of Muster was lost.
	LostTaint        = "muster/lost"
	unreachableTaint = "node.kubernetes.io/unreachable"
	// unsaidToleration is what the API server gives a pod that says nothing of unreachable nodes, in seconds. It is ten years, so
	// Kubernetes never evicts such a pod, and Muster knows it from one that has a toleration of its own.
	unsaidToleration = 315_360_000

	// A Deployment's pod leaves a lost node after lostPatience. Others leave, as in any Kubernetes, once it has been unreachable for stockPatience.
	lostPatience, stockPatience = 40 * time.Second, 5 * time.Minute
	// together is how close in time nodes must vanish to count as vanishing at once.
	together = 2 * time.Minute
)

// watchedNode is what matters here of a Node.
type watchedNode struct {
	Metadata struct{ Name, UID, ResourceVersion string }
	Spec     struct{ Taints []Taint }
	Status   struct {
		Conditions []struct {
			Type, Status       string
			LastTransitionTime metav1.Time
		}
	}
}

func (n watchedNode) key() string { return n.Metadata.Name }

func (n watchedNode) lost() *Taint {
	if i := slices.IndexFunc(n.Spec.Taints, func(t Taint) bool { return t.Key == LostTaint && t.TimeAdded != nil }); i >= 0 {
		return &n.Spec.Taints[i]
	}
	return nil
}

// unreachableSince is zero while the kubelet reports.
func (n watchedNode) unreachableSince() time.Time {
	for _, condition := range n.Status.Conditions {
		if condition.Type == "Ready" && condition.Status == "Unknown" {
			return condition.LastTransitionTime.Time
		}
	}
	return time.Time{}
}

func (n watchedNode) goneSince() time.Time {
	if lost := n.lost(); lost != nil {
		return lost.TimeAdded.Time
	}
	return n.unreachableSince()
}

// isOneOfMany reports whether it looks as if the network, or the servers, had failed and not the node: several went together, and over a third of those that there were.
func isOneOfMany(node watchedNode, nodes map[string]watchedNode) bool {
	var with, there int
	for _, other := range nodes {
		since := other.goneSince()
		switch earlier := node.goneSince().Sub(since); {
		case since.IsZero() || earlier < -together:
			there++
		case earlier <= together:
			with, there = with+1, there+1
		}
	}
	return with > 1 && 3*with > there
}

// nodesPod is what matters here of a pod.
type nodesPod struct {
	Metadata struct {
		Namespace, Name, UID string
		DeletionTimestamp    *metav1.Time
		OwnerReferences      []metav1.OwnerReference
	}
	Spec struct {
		Tolerations []Toleration
		Volumes     []struct {
			PersistentVolumeClaim struct{ ClaimName string }
		}
	}
	Status struct {
		Phase      string
		Conditions []struct{ Type, Status, Reason string }
	}
}

func (p nodesPod) readiness() (status, reason string) {
	for _, condition := range p.Status.Conditions {
		if condition.Type == "Ready" {
			return condition.Status, condition.Reason
		}
	}
	return "", ""
}

// leavesAt is when the pod is to be evicted, or zero for never. tied says that one of its volumes exists on this node alone.
func (p nodesPod) leavesAt(node watchedNode, tied bool) time.Time {
	var unsaid, own bool
	for _, toleration := range p.Spec.Tolerations {
		if (Taint{Key: unreachableTaint, Effect: "NoExecute"}).IsToleratedBy(toleration) {
			isUnsaid := toleration.Seconds != nil && *toleration.Seconds == unsaidToleration
			unsaid, own = unsaid || isUnsaid, own || !isUnsaid
		}
	}
	replicated := slices.ContainsFunc(p.Metadata.OwnerReferences, func(owner metav1.OwnerReference) bool { return owner.Kind == "ReplicaSet" })
	switch {
	case own || !unsaid || tied || p.Metadata.DeletionTimestamp != nil || p.Status.Phase == "Succeeded" || p.Status.Phase == "Failed":
	case node.lost() != nil && replicated:
		return node.goneSince().Add(lostPatience)
	case !node.unreachableSince().IsZero():
		return node.unreachableSince().Add(stockPatience)
	}
	return time.Time{}
}
