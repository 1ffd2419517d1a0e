package volumes

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"muster/internal/finding"
	"muster/internal/kube"
)

var (
	podsResource  = schema.GroupVersionResource{Version: "v1", Resource: "pods"}
	nodesResource = schema.GroupVersionResource{Version: "v1", Resource: "nodes"}
)

type (
	pod struct {
		metav1.ObjectMeta `json:"metadata"`
		Spec              struct {
			NodeName     string            `json:"nodeName"`
			NodeSelector map[string]string `json:"nodeSelector"`
			Affinity     struct {
				Node struct {
					Required struct {
						Terms []affinityTerm `json:"nodeSelectorTerms"`
					} `json:"requiredDuringSchedulingIgnoredDuringExecution"`
				} `json:"nodeAffinity"`
			} `json:"affinity"`
			Tolerations    []kube.Toleration `json:"tolerations"`
			Containers     []named           `json:"containers"`
			InitContainers []named           `json:"initContainers"`
			Volumes        []struct {
				Name      string `json:"name"`
				Ephemeral object `json:"ephemeral"`
				Claim     struct {
					Name string `json:"claimName"`
				} `json:"persistentVolumeClaim"`
			} `json:"volumes"`
		} `json:"spec"`
		Status struct {
			Phase string `json:"phase"`
		} `json:"status"`

		// Whole is all of it, for one that is to be made again.
		Whole object `json:"-"`
	}

	named struct {
		Name string `json:"name"`
	}

	kubeNode struct {
		metav1.ObjectMeta `json:"metadata"`
		Spec              struct {
			Taints []kube.Taint `json:"taints"`
		} `json:"spec"`
		Status struct {
			Conditions []nodeCondition `json:"conditions"`
		} `json:"status"`
	}

	nodeCondition struct {
		Type   string `json:"type"`
		Status string `json:"status"`
	}
)

func (p pod) firstContainer() string {
	return cmp.Or(p.Annotations["kubectl.kubernetes.io/default-container"], append(p.Spec.Containers, named{})[0].Name)
}

func (p pod) hasContainer(name string) bool {
	return slices.Contains(slices.Concat(p.Spec.Containers, p.Spec.InitContainers), named{name})
}

// claims returns NAMESPACE/NAME of each.
func (p pod) claims() (keys []string) {
	for _, v := range p.Spec.Volumes {
		if v.Ephemeral != nil {
			v.Claim.Name = p.Name + "-" + v.Name
		}
		if v.Claim.Name != "" {
			keys = append(keys, p.Namespace+"/"+v.Claim.Name)
		}
	}
	return keys
}

func hasEnded(phase string) bool { return phase == "Succeeded" || phase == "Failed" }

// podsOf returns those that use any of the claims, which are of one namespace, and have not ended.
func podsOf(ctx context.Context, client *kube.Client, claims ...claim) (pods []pod, _ error) {
	ctx, cancel := context.WithTimeout(ctx, taskTimeout)
	defer cancel()
	for options := (metav1.ListOptions{Limit: listPage}); ; {
		page, err := client.Objects().Resource(podsResource).Namespace(claims[0].Namespace).List(ctx, options)
		if err != nil {
			return nil, err
		}
		for _, item := range page.Items {
			var p pod
			if err := runtime.DefaultUnstructuredConverter.FromUnstructured(item.Object, &p); err != nil {
				return nil, err
			}
			if p.Whole = item.Object; !hasEnded(p.Status.Phase) &&
				slices.ContainsFunc(claims, func(c claim) bool { return slices.Contains(p.claims(), c.key()) }) {
				pods = append(pods, p)
			}
		}
		if options.Continue = page.GetContinue(); options.Continue == "" {
			return pods, nil
		}
	}
}

func podNames(pods []pod) string {
	var names []string
	for _, p := range pods {
		names = append(names, p.Name)
	}
	return fmt.Sprintf("%.600s", strings.Join(names, ", "))
}

// isBare reports whether nothing would make the pod again.
func (p pod) isBare() bool { return metav1.GetControllerOf(&p) == nil && p.DeletionTimestamp == nil }

// again is the manifest of a bare pod, for wherever its volume leads.
func (p pod) again() object {
	spec := runtime.DeepCopyJSON(p.Whole["spec"].(object))
	delete(spec, "nodeName")
	delete(spec, "ephemeralContainers")
	return object{"apiVersion": "v1", "kind": "Pod", "spec": spec, "metadata": object{
		"namespace": p.Namespace, "name": p.Name, "labels": p.Labels, "annotations": p.Annotations, "ownerReferences": p.OwnerReferences,
	}}
}

// misfit says why the scheduler would not put the pod on the node, as far as labels and taints tell.
func (p pod) misfit(node kubeNode) string {
	has := labels.Set(node.Labels)
	terms := p.Spec.Affinity.Node.Required.Terms
	owner := metav1.GetControllerOf(&p)
	switch {
	case owner != nil && owner.Kind == "DaemonSet":
		return "it belongs to a DaemonSet"
	case !labels.SelectorFromSet(p.Spec.NodeSelector).Matches(has):
		return "its nodeSelector does not match"
	case len(terms) > 0 && !slices.ContainsFunc(terms, func(term affinityTerm) bool {
		// This fails on the operators that compare numbers, which are left to the scheduler.
		selector, err := metav1.LabelSelectorAsSelector(&metav1.LabelSelector{MatchExpressions: term.Expressions})
		return err != nil || selector.Matches(has)
	}):
		return "its node affinity does not match"
	}
	isReady := slices.Contains(node.Status.Conditions, nodeCondition{"Ready", "True"})
	for _, taint := range node.Spec.Taints {
		// These come off some seconds after a node is back.
		isOutdated := isReady && slices.Contains([]string{"node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable", kube.LostTaint}, taint.Key)
		if !isOutdated && taint.Effect != "PreferNoSchedule" && !slices.ContainsFunc(p.Spec.Tolerations, taint.IsToleratedBy) {
			return "it does not tolerate the taint " + taint.Key
		}
	}
	return ""
}

func (s *Steward) checkFit(ctx context.Context, pods []pod, to string) error {
	found, err := s.Client.Objects().Resource(nodesResource).Get(ctx, to, metav1.GetOptions{})
	var node kubeNode
	if err == nil {
		err = runtime.DefaultUnstructuredConverter.FromUnstructured(found.Object, &node)
	}
	for _, p := range pods {
		if why := p.misfit(node); err == nil && why != "" {
			return finding.New(finding.NotAllowed, "the pod %s/%s could not run on %s: %s", p.Namespace, p.Name, to, why).WithFix("change that first, or choose another node")
		}
	}
	return err
}
