package kube

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"maps"
	"net/netip"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"muster/internal/clock"
	"muster/internal/finding"
	"muster/internal/roster"
)

// memberAnnotation ties a Node to the member for which it was made.
const memberAnnotation = "muster/member-id"

// Nodes that are made together are recorded in one commit to the roster.
const parallelNodes = 64

// Only a list shows that a Node was deleted before the roster had its UID.
const relistNodesAfter = 2 * time.Minute

// Nodes keeps Kubernetes' Nodes and the roster in step. Any number of servers may run it at once.
type Nodes struct {
	Client   *Client
	Roster   *roster.Store
	Presence roster.Presence
	// Self is the ID of this server.
	Self string
}

// Sync deletes the Nodes and pods of removed members, and makes a Node for each new one.
func (n Nodes) Sync(ctx context.Context) error {
	members := n.Roster.Latest.Get()
	var work errgroup.Group
	work.SetLimit(parallelNodes)
	for _, member := range ownShareFirst(members, n.Self) {
		switch {
		case member.Phase == roster.Removed && !member.Removal.Cleaned:
			work.Go(func() error { return n.blame(ctx, members.Named(member.Name, roster.Active), n.clean(ctx, member)) })
		case member.Phase == roster.Active && member.Relabel && member.NodeUID != "":
			work.Go(func() error { return n.relabel(ctx, member) })
		case wantsNode(member) && member.NodeUID == "" && members.Uncleaned(member.Name) == nil:
			work.Go(func() error {
				// In a long pass, another server has mostly been there first.
				if now := n.Roster.Latest.Get().Members[member.ID]; now == nil || now.NodeUID != "" {
					return nil
				}
				return n.blame(ctx, member, n.create(ctx, member))
			})
		}
	}
	return work.Wait()
}

// ownShareFirst orders the members so that servers which pass over them together each begin with different ones.
func ownShareFirst(members *roster.State, self string) []*roster.Member {
	servers := members.Servers()
	var own, others []*roster.Member
	for id, member := range members.Members {
		if len(servers) > 0 && servers[crc32.ChecksumIEEE([]byte(id))%uint32(len(servers))].ID == self {
			own = append(own, member)
		} else {
			others = append(others, member)
		}
	}
	return append(own, others...)
}

// wantsNode leaves out a server that runs no pods, as users of k3s expect.
func wantsNode(member *roster.Member) bool {
	return member.Phase == roster.Active && (member.Role == roster.Agent || !member.NoPods)
}

// blame puts a refusal by Kubernetes on the record of the member that it holds
// up, so that the node can say why it is waiting.
func (n Nodes) blame(ctx context.Context, waiting *roster.Member, err error) error {
	refusal, refused := errors.AsType[*apierrors.StatusError](err)
	if !refused || waiting == nil || apierrors.IsAlreadyExists(err) || apierrors.IsConflict(err) {
		return err
	}
	if waiting.Blocked == nil {
		blocked := finding.New(finding.NodeBlocked, "%q has joined, but Kubernetes will not let it have a Node", waiting.Name).
			With("refusal", "%.600s", refusal.Error())
		_ = n.edit(ctx, waiting.ID, func(m *roster.Member) {
			if m.NodeUID == "" {
				m.Blocked = blocked
			}
		})
	}
	return err
}

func (n Nodes) edit(ctx context.Context, id string, change func(*roster.Member)) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	return n.Roster.Update(ctx, func(state *roster.State) error {
		state.Edit(id, change)
		return nil
	})
}

func (n Nodes) create(ctx context.Context, member *roster.Member) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	nodes := n.Client.objects.Resource(nodesResource)
	node, err := nodes.Create(ctx, &unstructured.Unstructured{Object: nodeFor(member)}, metav1.CreateOptions{FieldManager: fieldManager})
	if apierrors.IsAlreadyExists(err) {
		// Another server was quicker, or this one crashed before it could record the UID.
		if node, err = nodes.Get(ctx, member.Name, metav1.GetOptions{}); err == nil && node.GetAnnotations()[memberAnnotation] != member.ID {
			stillWaiting := func(m *roster.Member) bool { return m.Phase == roster.Active && m.NodeUID == "" }
			return errors.Join(n.clear(ctx, member, stillWaiting), errors.New("a Node that no member owns had the name "+member.Name))
		}
	}
	if err != nil {
		return fmt.Errorf("create Node %s: %w", member.Name, err)
	}
	return n.edit(ctx, member.ID, func(m *roster.Member) {
		m.NodeUID, m.Blocked = string(node.GetUID()), nil
		if m.Phase == roster.Removed {
			m.Removal = &roster.Removal{At: m.Removal.At, Reason: m.Removal.Reason}
		}
	})
}

// relabel gives a Node the labels of its member's new role, and leaves all others.
func (n Nodes) relabel(ctx context.Context, member *roster.Member) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	labels := object{roster.RoleLabelPrefix + roster.EtcdDuty: nil, roster.RoleLabelPrefix + roster.ControlPlaneDuty: nil}
	for label, value := range roleLabels(member) {
		labels[label] = value
	}
	patch, _ := json.Marshal(object{"metadata": object{"labels": labels}})
	if _, err := n.Client.metadata.Resource(nodesResource).Patch(ctx, member.Name, types.MergePatchType, patch, metav1.PatchOptions{FieldManager: fieldManager}); err != nil {
		return fmt.Errorf("label Node %s: %w", member.Name, err)
	}
	return n.edit(ctx, member.ID, func(m *roster.Member) { m.Relabel = m.Role != member.Role })
}

func roleLabels(member *roster.Member) map[string]string {
	labels := map[string]string{}
	for _, duty := range member.Duties() {
		if duty != roster.WorkerDuty {
			labels[roster.RoleLabelPrefix+duty] = "true"
		}
	}
	return labels
}

// nodeFor returns the whole Node, since a kubelet adds no labels, taints or
// ranges to one that exists.
func nodeFor(member *roster.Member) object {
	labels := map[string]string{}
	maps.Copy(labels, member.Labels)
	labels["kubernetes.io/hostname"], labels["kubernetes.io/os"], labels["kubernetes.io/arch"] = member.Name, "linux", member.Arch
	maps.Copy(labels, roleLabels(member))
	var taints []roster.Taint
	for _, text := range member.Taints {
		taint, _ := roster.ParseTaint(text)
		taints = append(taints, taint)
	}
	return object{
		"apiVersion": "v1", "kind": "Node",
		"metadata": object{"name": member.Name, "labels": labels, "annotations": object{
			memberAnnotation: member.ID, "volumes.kubernetes.io/controller-managed-attach-detach": "true",
		}},
		"spec":   object{"podCIDR": member.PodCIDRs[0], "podCIDRs": member.PodCIDRs, "taints": taints},
		"status": object{"addresses": nodeAddresses(member)},
	}
}

// nodeAddresses lists them as a kubelet would, with the external ones added.
func nodeAddresses(member *roster.Member) []object {
	var listed []object
	add := func(kind string, addresses []netip.Addr) {
		for _, address := range addresses {
			if address.IsValid() && !address.IsUnspecified() {
				listed = append(listed, object{"type": kind, "address": address.Unmap().WithZone("")})
			}
		}
	}
	add("InternalIP", member.Addresses)
	add("ExternalIP", member.External)
	return append(listed, object{"type": "Hostname", "address": member.Name})
}

func (n Nodes) clean(ctx context.Context, removed *roster.Member) error {
	ctx, cancel := context.WithTimeout(ctx, 4*requestTimeout)
	defer cancel()
	if err := n.clear(ctx, removed, func(m *roster.Member) bool { return !m.Removal.Cleaned }); err != nil {
		return fmt.Errorf("delete Node %s and its pods: %w", removed.Name, err)
	}
	return n.edit(ctx, removed.ID, func(m *roster.Member) {
		m.Removal = &roster.Removal{At: m.Removal.At, Reason: m.Removal.Reason, Cleaned: true}
	})
}

// clear deletes the Node with the member's name, then its pods, which would
// otherwise pass to the name's next holder. Each is listed first and deleted by
// UID, and only if the work is still due after the listing: a slow server must
// not delete what a quick one has since made for a successor.
func (n Nodes) clear(ctx context.Context, member *roster.Member, stillDue func(*roster.Member) bool) error {
	for _, step := range []struct {
		resource schema.GroupVersionResource
		field    string
	}{{nodesResource, "metadata.name"}, {podsResource, "spec.nodeName"}} {
		client := n.Client.metadata.Resource(step.resource)
		list, err := client.List(ctx, metav1.ListOptions{FieldSelector: step.field + "=" + member.Name})
		if err != nil {
			return err
		}
		state, err := n.Roster.Current(ctx)
		if err != nil || state.Members[member.ID] == nil || !stillDue(state.Members[member.ID]) {
			return err
		}
		for _, item := range list.Items {
			if owner := state.Members[item.Annotations[memberAnnotation]]; step.resource == nodesResource && owner != nil && owner.Phase == roster.Active && owner.Name == member.Name {
				return nil
			}
			options := metav1.DeleteOptions{GracePeriodSeconds: new(int64(0)), Preconditions: &metav1.Preconditions{UID: &item.UID}}
			if err := client.Namespace(item.Namespace).Delete(ctx, item.Name, options); err != nil && !apierrors.IsNotFound(err) {
				return err
			}
		}
	}
	return nil
}

// nodeIdentity tells a Node from another of the same name.
type nodeIdentity struct {
	Metadata struct {
		UID         string
		Annotations map[string]string
	}
}

// WatchDeletions removes the member of each Node that is deleted, or was while
// nobody watched. It returns when its watch ends.
func (n Nodes) WatchDeletions(ctx context.Context) error {
	// The roster is read first, so that every UID in it is older than the list.
	members := n.Roster.Latest.Get()
	return watch[nodeIdentity]{
		path: nodesPath, metadataOnly: true, span: relistNodesAfter,
		listed: func(nodes []nodeIdentity) error {
			exists := map[string]bool{}
			for _, node := range nodes {
				exists[node.Metadata.UID] = true
			}
			for _, member := range members.In(roster.Active) {
				if member.NodeUID != "" && !exists[member.NodeUID] {
					if err := n.deleted(ctx, member.ID, member.NodeUID); err != nil {
						return err
					}
				}
			}
			return nil
		},
		changed: func(node nodeIdentity, deleted bool) error {
			if !deleted {
				return nil
			}
			return n.deleted(ctx, node.Metadata.Annotations[memberAnnotation], node.Metadata.UID)
		},
	}.run(ctx, n.Client)
}

func (n Nodes) deleted(ctx context.Context, id, uid string) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	return n.Roster.Update(ctx, func(state *roster.State) error {
		state.NodeDeleted(id, uid, clock.Now(), n.Presence)
		return nil
	})
}
