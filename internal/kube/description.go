package kube

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"muster/internal/containers"
	"muster/internal/finding"
	"muster/internal/roster"
)

// Description is what a node's settings and its machine say of its Node.
type Description struct {
	Labels     map[string]string `json:"labels,omitempty"`
	Taints     []string          `json:"taints,omitempty"`
	ProviderID string            `json:"providerID,omitempty"`
	// Runtimes are those that it has found, besides runc.
	Runtimes []string `json:"runtimes,omitempty"`
}

// Described names what a Node has not been given, each as key=value or key=value:Effect.
type Described struct {
	// Reserved labels are not an agent's to set, and Others' labels and taints have a value that somebody else has set.
	Reserved []string `json:"reserved,omitempty"`
	Others   []string `json:"others,omitempty"`
}

const longestProviderID = 512

// Follow brings a member's Node in line with what it asks for. The roster has what it was last given in that way, and only the
// difference is applied: what somebody else has set, changed or removed since stays so.
func (n Nodes) Follow(ctx context.Context, id string, wanted Description) (reply Described, err error) {
	members := n.Roster.Latest.Get()
	member := members.Members[id]
	if member == nil || !wantsNode(member) {
		return reply, nil
	}
	if len(wanted.ProviderID) > longestProviderID {
		return reply, finding.New(finding.ConfigInvalid, "provider-id is over %d bytes", longestProviderID)
	}
	if err := roster.CheckLabels(roster.Server, wanted.Labels, wanted.Taints); err != nil {
		return reply, err
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	if members.Cluster.Settings.Runs(roster.Runtimes) {
		err = n.addRuntimeClasses(ctx, wanted.Runtimes)
	}
	unchanged := maps.Equal(member.Labels, wanted.Labels) && slices.Equal(member.Taints, wanted.Taints)
	if unchanged && wanted.ProviderID == "" && (member.Described || len(member.Labels)+len(member.Taints) == 0) {
		return reply, err
	}
	reply, markErr := n.mark(ctx, member, wanted)
	return reply, errors.Join(err, markErr)
}

type markedNode struct {
	Metadata metav1.ObjectMeta
	Spec     struct {
		ProviderID string
		Taints     []object
	}
}

func (n Nodes) mark(ctx context.Context, member *roster.Member, wanted Description) (Described, error) {
	var node markedNode
	text, err := n.Client.raw.Get().AbsPath(nodesPath, member.Name).DoRaw(ctx)
	if err == nil {
		err = json.Unmarshal(text, &node)
	}
	if err != nil || node.Metadata.Annotations[memberAnnotation] != member.ID {
		return Described{}, errors.Join(errors.New("the node has no Node yet"), err)
	}
	patch, labels, taints, reply := planMarks(member, node, wanted)
	body, _ := json.Marshal(patch)
	if _, err := n.Client.metadata.Resource(nodesResource).Patch(ctx, member.Name, types.MergePatchType, body, metav1.PatchOptions{FieldManager: fieldManager}); err != nil {
		return reply, fmt.Errorf("label Node %s: %w", member.Name, err)
	}
	if member.Described && maps.Equal(member.Labels, labels) && slices.Equal(member.Taints, taints) {
		return reply, nil
	}
	return reply, n.edit(ctx, member.ID, func(m *roster.Member) { m.Labels, m.Taints, m.Described = labels, taints, true })
}

// planMarks returns the patch, and the labels and taints that are the member's own once it is applied.
func planMarks(member *roster.Member, node markedNode, wanted Description) (patch object, labels map[string]string, taints []string, reply Described) {
	allowed := maps.Clone(wanted.Labels)
	for key, value := range wanted.Labels {
		if have, has := node.Metadata.Labels[key]; member.Role == roster.Agent && roster.Privileged(key) {
			if delete(allowed, key); !has || have != value {
				reply.Reserved = append(reply.Reserved, key+"="+value)
			}
		}
	}
	// What a server gave itself stays when it has become an agent.
	ownLabels := maps.Clone(member.Labels)
	maps.DeleteFunc(ownLabels, func(key, _ string) bool { return member.Role == roster.Agent && roster.Privileged(key) })
	onNode, labels, others := reconcile(node.Metadata.Labels, ownLabels, allowed, member.Described)
	changes := object{}
	for key := range node.Metadata.Labels {
		if _, stays := onNode[key]; !stays {
			changes[key] = nil
		}
	}
	for key, value := range onNode {
		if have, has := node.Metadata.Labels[key]; !has || have != value {
			changes[key] = value
		}
	}
	spec := object{}
	if node.Spec.ProviderID == "" && wanted.ProviderID != "" {
		spec["providerID"] = wanted.ProviderID
	}
	var otherTaints []string
	spec["taints"], taints, otherTaints = planTaints(member, node.Spec.Taints, wanted.Taints)
	for _, key := range others {
		reply.Others = append(reply.Others, key+"="+wanted.Labels[key])
	}
	slices.Sort(reply.Reserved)
	reply.Others = append(reply.Others, otherTaints...)
	return object{"metadata": object{"resourceVersion": node.Metadata.ResourceVersion, "labels": changes}, "spec": spec}, labels, taints, reply
}

// planTaints treats a taint as a label whose key includes its effect.
func planTaints(member *roster.Member, present []object, wanted []string) (all []object, own, others []string) {
	keyOf := func(taint object) string { return fmt.Sprint(taint["key"], ":", taint["effect"]) }
	valueOf := func(taint object) string { value, _ := taint["value"].(string); return value }
	byKey := func(texts []string) map[string]string {
		values := map[string]string{}
		for _, text := range texts {
			taint, _ := roster.ParseTaint(text)
			values[taint.Key+":"+taint.Effect] = taint.Value
		}
		return values
	}
	had := map[string]string{}
	for _, taint := range present {
		had[keyOf(taint)] = valueOf(taint)
	}
	onNode, owned, othersKeys := reconcile(had, byKey(member.Taints), byKey(wanted), member.Described)
	all = slices.DeleteFunc(slices.Clone(present), func(taint object) bool {
		value, stays := onNode[keyOf(taint)]
		return !stays || value != valueOf(taint)
	})
	for _, text := range wanted {
		taint, _ := roster.ParseTaint(text)
		key := taint.Key + ":" + taint.Effect
		if _, due := onNode[key]; due && !slices.ContainsFunc(all, func(other object) bool { return keyOf(other) == key }) {
			all = append(all, object{"key": taint.Key, "value": taint.Value, "effect": taint.Effect})
		}
		if _, isOwn := owned[key]; isOwn {
			own = append(own, text)
		} else if slices.Contains(othersKeys, key) {
			others = append(others, text)
		}
	}
	return all, own, others
}

// reconcile changes what a Node has by the difference between own, which the node was last given, and wanted. What is
// on the Node already does not become its own by asking, or an agent could ask for an administrator's taint and then take it off.
// Unless described, own may date from a join whose flags the node has not kept, and nothing of it is removed.
func reconcile(present, own, wanted map[string]string, described bool) (onNode, nowOwn map[string]string, others []string) {
	onNode, nowOwn = map[string]string{}, map[string]string{}
	maps.Copy(onNode, present)
	for key, last := range own {
		if _, still := wanted[key]; !still && described && present[key] == last {
			delete(onNode, key)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(wanted)) {
		value := wanted[key]
		last, wasOwn := own[key]
		switch have, has := present[key]; {
		case wasOwn && last == value:
			nowOwn[key] = value
		case !has || wasOwn && have == last:
			onNode[key], nowOwn[key] = value, value
		case have != value:
			others = append(others, key)
		}
	}
	return onNode, nowOwn, others
}

var runtimeClassesResource = schema.GroupVersionResource{Group: "node.k8s.io", Version: "v1", Resource: "runtimeclasses"}

// addRuntimeClasses leaves alone one that is there, which may be a user's or an operator's.
func (n Nodes) addRuntimeClasses(ctx context.Context, handlers []string) (err error) {
	for _, known := range containers.KnownHandlers {
		if !slices.Contains(handlers, known.Name) {
			continue
		}
		class := object{"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": object{"name": known.Class}, "handler": known.Name}
		_, createErr := n.Client.objects.Resource(runtimeClassesResource).Create(ctx, &unstructured.Unstructured{Object: class}, metav1.CreateOptions{FieldManager: fieldManager})
		if !apierrors.IsAlreadyExists(createErr) {
			err = errors.Join(err, createErr)
		}
	}
	return err
}
