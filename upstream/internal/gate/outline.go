package gate

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/kubernetes/pkg/apis/core"
)

// outlinedFields are those that a node may select pods by. Any other would tell what the outline leaves out.
var outlinedFields = []string{"metadata.name", "metadata.namespace", "spec.nodeName", "spec.hostNetwork"}

// outline is what a node may know of another node's pod: enough to tell which NetworkPolicies mean it.
// It names what it keeps, so that a field which Kubernetes gains is hidden too.
func outline(pod *core.Pod) core.Pod {
	o := core.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID, ResourceVersion: pod.ResourceVersion, Labels: pod.Labels},
		Spec:       core.PodSpec{NodeName: pod.Spec.NodeName, HostNetwork: pod.Spec.HostNetwork},
	}
	// A pod that has ended keeps an address in its status that another may have by now.
	if pod.Status.Phase != core.PodSucceeded && pod.Status.Phase != core.PodFailed {
		o.Status.PodIPs = pod.Status.PodIPs
	}
	var named []core.ContainerPort
	for _, container := range slices.Concat(pod.Spec.Containers, pod.Spec.InitContainers) {
		for _, port := range container.Ports {
			if port.Name != "" {
				named = append(named, core.ContainerPort{Name: port.Name, Protocol: port.Protocol, ContainerPort: port.ContainerPort})
			}
		}
	}
	if len(named) > 0 {
		o.Spec.Containers = []core.Container{{Ports: named}}
	}
	return o
}
